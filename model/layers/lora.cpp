#include "model/layers/lora.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "autotune/error.h"
#include "model/core/names.h"
#include "model/layers/blocks/traced.h"
#include "model/layers/dora.h"
#include "model/layers/frozen_layers.h"

namespace autotune {
namespace {

enum class Form {
  module,  // an nn.Linear, beside which the adapter runs
  merged,  // a bare parameter, to which peft adds the adapter's product in each forward pass
  head     // the output layer, or another that all-linear leaves out
};

struct Linear {
  Role role;
  Role source;  // keeps the input, which only a weight's gradient reads
  Form form = Form::module;
};

constexpr std::array kLinears{Linear{Role::qkv, Role::input_norm},
                              Linear{Role::q_down, Role::input_norm},
                              Linear{Role::kv_down, Role::input_norm},
                              Linear{Role::q_up, Role::q_norm},
                              Linear{Role::kv_up, Role::kv_norm},
                              Linear{Role::attention_output, Role::context},
                              Linear{Role::mixer_in, Role::other_norm},
                              Linear{Role::mixer_out, Role::gated_norm},
                              Linear{Role::fc1, Role::input_norm},
                              Linear{Role::fc2, Role::activation},
                              Linear{Role::expert_latent, Role::input_norm},
                              Linear{Role::router, Role::input_norm, Form::merged},
                              Linear{Role::expert_fc1, Role::permute, Form::merged},
                              Linear{Role::expert_fc2, Role::expert_activation, Form::merged},
                              Linear{Role::head, Role::input_norm, Form::head},
                              Linear{Role::score, Role::input_norm, Form::head}};

Linear linear_of(const Model& model, const Operator& op, Adapters adapters) {
  if (op.role == Role::q_up && model.q_lora_rank == 0) return {op.role, Role::input_norm};
  const auto* found = std::ranges::find(kLinears, op.role, &Linear::role);
  if (found != kLinears.end()) return *found;
  if (adapters != Adapters::peft) return {op.role, op.role, Form::head};  // no target names it
  throw Error("training.lora",
              fmt::format("training.lora cannot be counted for this model, as the adapters of its "
                          "{} layer are not modelled; leave it out to train all weights",
                          op.label));
}

// peft picks a module by the last part of its name. The experts' gate and up are one parameter.
Targets targets_of(const TracedMatrix& matrix) {
  const std::string_view name = std::string_view(matrix.name).substr(matrix.name.rfind('.') + 1);
  if (matrix.routed && name == "gate_up_proj") return kGateUp;
  const auto* found = std::ranges::find(kTargetNames, name);
  return found == kTargetNames.end() ? 0
                                     : 1U << static_cast<unsigned>(found - kTargetNames.begin());
}

// `out` is what this rank has of all their outputs.
std::vector<Piece> traced_pieces(std::span<const TracedMatrix> matrices, double out) {
  double whole = 0;
  for (const TracedMatrix& each : matrices) whole += each.outputs;
  std::vector<Piece> parts;
  for (const TracedMatrix& each : matrices)
    parts.push_back({each.outputs * out / whole, targets_of(each)});
  return parts;
}

class Adapter {
 public:
  Adapter(const Shard& shard, const Operators& described, Operators& block)
      : shard_(shard),
        model_(shard.model),
        lora_(shard.problem.training.lora),
        frozen_(shard, described),
        adapters_(shard.spec.adapters),
        tp_(shard.layout.tp),
        split_(shard.tokens / shard.local_tokens),
        element_(shard.element),
        stream_(shard.local_tokens * model_.hidden * frozen_.stream),
        accumulates_(shard.spec.accumulates_in_gemm),
        tiles_loss_(shard.problem.tiles_loss()),
        block_(block) {}

  void add(Operator op) {
    if (trains_copy(op.role)) op.adapter_parameters = op.parameters;
    const auto* matmul = std::get_if<Matmul>(&op.work);
    if (matmul != nullptr && matmul->has_weights) {
      const Linear linear = linear_of(model_, op, adapters_);
      const bool paired = op.role == Role::expert_fc1 && model_.gated_mlp;
      std::vector<Piece> parts = pieces_of(model_, op);
      for (const Joined& joined : joined_linears(model_)) {
        if (joined.role == op.role) parts = {{matmul->forward.n, joined.targets}};
      }
      return note_input(linear.source, op, add_linear(op, linear, parts, paired ? 2 : 1));
    }
    frozen_.widen(op);
    if (op.role == Role::lookup && !trains_copy(op.role)) {
      std::get<Elementwise>(op.work).backward_bytes = 0;
      op.backward_transient = 0;
    }
    block_.push_back(op);
    if (op.role == Role::shared_gate && reaches(0)) {
      const double rows = op.kept / frozen_.width(op) / model_.hidden;
      if (adapters_ == Adapters::peft) add_beside(op, {rows, 1, 1.0 * model_.hidden});
    }
  }

  // A traced block keeps no input that only a weight's gradient reads, so adapters add theirs.
  void add_traced(const Operators& described) {
    const auto linears = traced_linears(traced_block(model_));
    auto next = linears.begin();
    std::set<int> kept{0};
    for (const Operator& op : described) {
      const auto* matmul = std::get_if<Matmul>(&op.work);
      if (matmul == nullptr || !matmul->has_weights || op.role == Role::head) {
        add(op);
        continue;
      }
      const GemmShape& shape = matmul->forward;
      const std::span<const TracedMatrix> matrices = *next++;
      const std::vector<Piece> parts = traced_pieces(matrices, shape.n);
      const Targets target = parts.front().target;
      const Linear linear{op.role, op.role, matrices.front().bare ? Form::merged : Form::module};
      if (add_linear(op, linear, parts, target == kGateUp ? 2 : 1) &&
          kept.insert(matrices.front().input).second) {
        add_like(block_, op, "lora_input", Elementwise{.kernels = 0}).kept =
            shape.m * shape.k * shape.batch * element_;
      }
    }
    for (const TracedMatrix& idle : traced_block(model_).matrices) {
      if (idle.rows > 0 || idle.bare || !reaches(targets_of(idle))) continue;
      add_like(block_, {}, "lora_idle", Elementwise{.kernels = 0}).adapter_parameters =
          (1.0 * lora_.rank * (idle.inputs + idle.outputs) + (lora_.dora ? idle.outputs : 0)) *
          idle.count;
    }
  }

  // An input that no gradient reads is freed as soon as the forward pass has used it.
  void release_inputs() {
    for (Operator& op : block_) {
      const auto input = std::ranges::find(inputs_, op.role, &Input::source);
      if (input == inputs_.end()) continue;
      if (input->read) {
        op.kept += input->widened;
        // A rebuilt 8-bit layer holds it while its gradient passes.
        if (lora_.reentrant && lora_.base_precision == BasePrecision::int8)
          op.backward_transient += input->bytes;
        continue;
      }
      const double freed = std::min(op.kept, input->bytes);
      op.kept -= freed;
      op.forward_transient += freed;
      // The output's gradient had taken the output's place.
      if (is_activation(op.role)) op.backward_transient += freed;
    }
  }

 private:
  struct Input {
    Role source;
    double bytes = 0;
    bool read = false;
    double widened = 0;  // if it is read: an fp8 GEMM's in 16 bits, or a norm's result in fp32
  };

  [[nodiscard]] bool reaches(Targets target) const {
    return lora_.targets == targets::all_linear || (lora_.targets & target) != 0;
  }

  // peft keeps the frozen module beside it.
  [[nodiscard]] bool trains_copy(Role role) const {
    const Tables table = role == Role::lookup ? tables::embed_tokens
                         : role == Role::head ? tables::lm_head
                                              : 0;
    return role == Role::score || (lora_.modules_to_save & table) != 0;
  }

  void note_input(Role source, const Operator& op, bool read) {
    const GemmShape& shape = std::get<Matmul>(op.work).forward;
    const auto known = std::ranges::find(inputs_, source, &Input::source);
    if (known == inputs_.end()) {
      const double elements = shape.m * shape.k * shape.batch / (is_norm(source) ? split_ : 1);
      const double described = is_norm(source) ? element_ : frozen_.width(op);
      const double more =
          shape.precision == Precision::fp8 ? 1 : frozen_.input_width(op) - described;
      inputs_.push_back({source, elements * described, read, elements * more});
    } else {
      known->read = known->read || read;
    }
  }

  // Returns whether the backward pass reads its input. `matrices` share its parameter.
  bool add_linear(Operator op, const Linear& linear, const std::vector<Piece>& parts,
                  int matrices) {
    frozen_.widen(op);
    const GemmShape shape = std::get<Matmul>(op.work).forward;
    const bool bare = linear.form == Form::merged && adapters_ == Adapters::peft;
    const bool found = bare && finds_experts(model_) && reaches(parts.front().target);
    const bool merges = found || (bare && op.routed && lora_.target_experts);
    const bool differentiated = merges || op.adapter_parameters > 0;
    const double weight_bytes = shape.n * shape.k * shape.batch * frozen_.width(op);
    std::get<Matmul>(op.work).differentiates_weights = differentiated;
    if (!differentiated && !accumulates_) op.backward_transient -= weight_bytes;
    const bool module = linear.form == Form::module || (op.routed && !bare);
    const bool packed = op.routed ? lora_.quantize_experts : module;
    if (packed && lora_.base_precision != BasePrecision::bf16) {
      frozen_.quantize(op, parts, block_);
    } else {
      frozen_.cast(op, trains_copy(op.role), block_);
    }
    if (merges) add_merge(op, shape, found ? matrices : 1);
    block_.push_back(op);
    if (!module) return differentiated || (op.role == Role::head && tiles_loss_);

    // bitsandbytes' 8-bit layer holds on to its input, though it never reads it again.
    const bool read = packed && lora_.base_precision == BasePrecision::int8;
    // Mamba's kernel reads the last projection's weight itself, so peft refuses to adapt it.
    if (op.role == Role::mixer_out && model_.mamba_heads > 0 && adapters_ == Adapters::peft)
      return read;
    return add_adapters(op, shape, parts) || read;
  }

  // Beside each part that is a target. Returns whether one reads the layer's own input.
  bool add_adapters(const Operator& op, const GemmShape& shape, const std::vector<Piece>& parts) {
    bool read = false;
    const auto is_reached = [this](const Piece& part) { return reaches(part.target); };
    const bool joined = adapters_ >= Adapters::fused && std::ranges::all_of(parts, is_reached);
    for (const Piece& part : joined ? std::vector{Piece{shape.n, parts.front().target}} : parts) {
      if (!is_reached(part)) continue;
      const double sharing = adapters_ == Adapters::bridge ? shape.batch : 1;
      add_beside(op, {shape.m * sharing, part.out, shape.k, shape.batch / sharing,
                      activation_precision(shape.precision)});
      read = read || (!copies_input(op) && lora_.dropout == 0);
    }
    return read;
  }

  // Autocast narrows an fp32 input for each adapter. peft has widened a 16-bit one to the adapter's
  // width, unless the layer is quantised.
  [[nodiscard]] bool copies_input(const Operator& op) const {
    const bool widened =
        frozen_.widths.trained > element_ && lora_.base_precision == BasePrecision::bf16;
    return !op.routed && (widened || frozen_.input_width(op) > element_);
  }

  // What comes between a layer's input and an adapter. Returns the bytes that nothing keeps, but
  // that Python holds until the adapter ends: that input, its fp32 form and the block's stream.
  double add_input(const Operator& base, double elements, double output) {
    const bool copies = copies_input(base);
    if (!copies && lora_.dropout == 0) return 0;
    const double narrow = elements * element_;
    const double read = copies ? elements * kFp32Bytes : narrow;
    const double given = elements * frozen_.input_width(base);
    const double held = given + (read > given ? read : 0) + 2 * stream_;
    const double dropped = lora_.dropout > 0 ? read : 0;
    if (dropped > 0) {  // its mask has a byte for each element
      const double moved = 2 * read + elements;
      Operator& dropout = add_like(block_, base, "lora_dropout", Elementwise{moved, moved});
      dropout.kept = elements + (copies ? 0 : dropped);
      dropout.forward_transient = held + output;
    }
    if (copies) {
      const int casts = read > given ? 2 : 1;
      const double moved = casts * (narrow + read);
      Operator& cast = add_like(block_, base, "lora_cast", Elementwise{moved, moved, casts});
      cast.kept = narrow;
      cast.forward_transient = held + output + dropped;
      cast.backward_transient = read + dropped;
    }
    return held;
  }

  // result + B(A(x)) * scaling. Backward, the input's two gradients are summed. Under tp the ranks
  // also sum A's result or its gradient.
  void add_beside(const Operator& base, const GemmShape& shape) {
    const double rank = lora_.rank;
    const double rows = shape.m * shape.batch;
    const double input = rows * shape.k * element_;
    const double output = rows * shape.n * frozen_.width(base);
    const double held = add_input(base, rows * shape.k, output);
    const Dora dora(shard_, frozen_, base, shape, held);
    if (lora_.dora) dora.add_norms(block_);
    const auto add_factor = [&](std::string_view label, double n, double k) -> Operator& {
      Operator& factor =
          add_like(block_, base, label, Matmul{{shape.m, n, k, shape.batch, shape.precision}});
      factor.adapter_parameters = n * k * shape.batch;
      factor.expert = base.expert;
      if (frozen_.widths.trained > element_)  // autocast's copy
        factor.kept = factor.adapter_parameters * element_;
      return factor;
    };
    Operator& down = add_factor("lora_a", rank, shape.k);
    down.kept += rows * rank * element_;
    down.backward_transient = output + input;
    if (tp_ > 1 && !base.routed)
      add_like(
          block_, base, "lora_reduce",
          Exchange{Group::tp, rows * rank * element_, Collective::none, Collective::all_reduce});
    add_factor("lora_b", shape.n, rank);
    if (lora_.dora) return dora.add_scaling(block_);
    Operator& sum =
        add_like(block_, base, "lora_sum", Elementwise{5 * output, 2 * output + 3 * input, 2});
    sum.forward_transient = 2 * output + held;
    sum.backward_transient = 2 * output;
  }

  // The merged weights are kept for the input's gradient, and get a whole gradient of their own,
  // from which the factors' follow. Matrices that share a parameter each add their rank.
  void add_merge(const Operator& base, const GemmShape& shape, int matrices) {
    const double rank = 1.0 * lora_.rank * matrices;
    const double bytes = shape.n * shape.k * shape.batch * frozen_.width(base);
    const GemmShape product{shape.n, shape.k, rank, shape.batch, shape.precision};
    Operator& merge =
        add_like(block_, base, "lora_merge", Matmul{.forward = product, .batched = true});
    merge.adapter_parameters = rank * (shape.n + shape.k) * shape.batch;
    merge.expert = base.expert;
    const bool copies = frozen_.widths.trained > frozen_.width(base);  // of the factors
    merge.kept = bytes + (copies ? merge.adapter_parameters * element_ : 0);
    merge.backward_transient = bytes;
    add_like(block_, base, "lora_copy", Elementwise{2 * bytes, 0});
  }

  const Shard& shard_;
  const Model& model_;
  const Lora& lora_;
  FrozenLayers frozen_;
  Adapters adapters_;
  int tp_;
  double split_;  // of the tokens, by sequence parallelism
  double element_;
  double stream_;  // bytes of the residual stream
  bool accumulates_;
  bool tiles_loss_;
  Operators& block_;
  std::vector<Input> inputs_;
};

}  // namespace

// Nor does it find those that have biases, as gpt-oss's do.
bool finds_experts(const Model& model) { return !model.peft_skips_experts && !model.mlp_bias; }

bool merges_adapters(const Model& model, const Lora& lora) {
  const bool found = finds_experts(model) && (lora.targets & (kGateUp | targets::down_proj)) != 0;
  return model.experts > 0 && (found || lora.target_experts);
}

Targets whole_targets(const Model& model, Targets set) {
  for (const Joined& joined : joined_linears(model)) {
    if ((set & joined.targets) != 0) set |= joined.targets;
  }
  return set;
}

void apply_lora(const Shard& shard, Operators& block) {
  const Operators described = std::exchange(block, {});
  Adapter adapter(shard, described, block);
  if (!shard.model.traced.empty()) return adapter.add_traced(described);
  for (const Operator& op : described) adapter.add(op);
  adapter.release_inputs();
}

}  // namespace autotune
