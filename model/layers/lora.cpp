#include "model/layers/lora.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "autotune/error.h"
#include "model/core/names.h"
#include "model/layers/blocks/traced.h"
#include "model/layers/counts.h"
#include "model/layers/linears.h"

namespace autotune {
namespace {

// bitsandbytes keeps an fp32 scale for each group of 64 4-bit weights, or each row of 8-bit ones.
constexpr double kInt4Group = 64;
constexpr double kScaleGroup = 256;  // 8-bit scales that share an fp32 one

// A quantised checkpoint is loaded as it is, whatever the job asks for.
bool quantizes_scales(const Model& model, const Lora& lora) {
  const Quantization& stored = model.quantization;
  if (stored.weights.empty()) return lora.double_quant;
  const WeightFormat& format = stored.weights.front().format;
  return stored.method == "bitsandbytes" && format.precision == WeightPrecision::int4 &&
         format.scale_bits < 8 * kFp32Bytes;
}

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

constexpr Targets kGateUp = targets::gate_proj | targets::up_proj;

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
  Adapter(const Shard& shard, Operators& block)
      : model_(shard.model),
        lora_(shard.problem.training.lora),
        twice_(quantizes_scales(shard.problem.model, lora_)),
        adapters_(shard.spec.adapters),
        tp_(shard.layout.tp),
        split_(shard.tokens / shard.local_tokens),
        element_(shard.element),
        copies_(adapters_copy_inputs(shard.problem, shard.layout)),
        accumulates_(shard.spec.accumulates_in_gemm),
        grouped_(shard.problem.training.grouped_gemm),
        tiles_loss_(shard.problem.tiles_loss()),
        block_(block) {}

  void add(Operator op) {
    if (trains_copy(op.role)) op.adapter_parameters = op.parameters;
    const auto* matmul = std::get_if<Matmul>(&op.work);
    if (matmul != nullptr && matmul->has_weights) {
      const Linear linear = linear_of(model_, op, adapters_);
      const bool paired = op.role == Role::expert_fc1 && model_.gated_mlp;
      const std::vector<Piece> parts = pieces_of(model_, op);
      return note_input(linear.source, matmul->forward,
                        add_linear(op, linear, parts, paired ? 2 : 1));
    }
    if (op.role == Role::lookup && !trains_copy(op.role)) {
      std::get<Elementwise>(op.work).backward_bytes = 0;
      op.backward_transient = 0;
    }
    block_.push_back(op);
    if (op.role == Role::shared_gate && reaches(0)) {
      const double rows = op.kept / element_ / model_.hidden;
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
        add_like(op, "lora_input", Elementwise{.kernels = 0}).kept =
            shape.m * shape.k * shape.batch * element_;
      }
    }
    for (const TracedMatrix& idle : traced_block(model_).matrices) {
      if (idle.rows > 0 || idle.bare || !reaches(targets_of(idle))) continue;
      add_like({}, "lora_idle", Elementwise{.kernels = 0}).adapter_parameters =
          1.0 * lora_.rank * (idle.inputs + idle.outputs) * idle.count;
    }
  }

  // An input that no gradient reads is freed as soon as the forward pass has used it.
  void release_inputs() {
    for (Operator& op : block_) {
      const auto input = std::ranges::find(inputs_, op.role, &Input::source);
      if (input == inputs_.end()) continue;
      if (input->read) {
        op.kept += input->widened;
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
    double widened = 0;  // an adapter reads 16 bits of what an fp8 GEMM keeps in 8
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

  void note_input(Role source, const GemmShape& shape, bool read) {
    const auto known = std::ranges::find(inputs_, source, &Input::source);
    if (known == inputs_.end()) {
      const double elements = shape.m * shape.k * shape.batch / (is_norm(source) ? split_ : 1);
      inputs_.push_back(
          {source, elements * element_, read, shape.precision == Precision::fp8 ? elements : 0});
    } else {
      known->read = known->read || read;
    }
  }

  Operator& add_like(const Operator& base, std::string_view label,
                     const decltype(Operator::work)& work) {
    return block_.emplace_back(Operator{.label = label,
                                        .work = work,
                                        .rerun_by = base.rerun_by,
                                        .freed_by = base.freed_by,
                                        .routed = base.routed});
  }

  // Returns whether the backward pass reads its input. `matrices` share its parameter.
  bool add_linear(Operator op, const Linear& linear, const std::vector<Piece>& parts,
                  int matrices) {
    const GemmShape shape = std::get<Matmul>(op.work).forward;
    const bool bare = linear.form == Form::merged && adapters_ == Adapters::peft;
    // peft finds no adapter for experts that have biases, as gpt-oss's do, nor for their router.
    const bool merges = bare && !model_.mlp_bias && reaches(parts.front().target);
    const bool differentiated = merges || op.adapter_parameters > 0;
    const double weight_bytes = shape.n * shape.k * shape.batch * element_;
    std::get<Matmul>(op.work).differentiates_weights = differentiated;
    if (!differentiated && !accumulates_) op.backward_transient -= weight_bytes;
    const bool module = linear.form == Form::module || (op.routed && !bare);
    const bool packed = op.routed ? lora_.quantize_experts : module;
    if (packed && lora_.base_precision != BasePrecision::bf16) quantize(op, shape, parts);
    if (merges) add_merge(op, shape, matrices);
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
      read = read || (!copies_ && lora_.dropout == 0);
    }
    return read;
  }

  // A matrix is expanded to 16 bits for its GEMM: a 4-bit one in both passes, and an 8-bit one
  // backward, in two kernels. Forward, the 8-bit layer quantises its input instead.
  void quantize(Operator& op, const GemmShape& shape, const std::vector<Piece>& parts) {
    const double weights = shape.n * shape.k * shape.batch;
    const bool at_once = op.routed && grouped_;  // all experts are one parameter
    const double expanded =
        (at_once ? shape.n * shape.batch : std::ranges::max(parts, {}, &Piece::out).out) * shape.k *
        element_;
    const int count =
        at_once ? 1 : static_cast<int>(shape.batch * static_cast<double>(parts.size()));
    if (lora_.base_precision == BasePrecision::int4) {
      const double scale_bytes = twice_ ? 1 + kFp32Bytes / kScaleGroup : kFp32Bytes;
      op.quantized = {weights, weights / 2, weights / kInt4Group * scale_bytes};
      const double moved = op.quantized.bytes + op.quantized.scale_bytes + weights * element_;
      const int kernels = twice_ ? 3 : 1;  // two of them expand and shift the scales
      add_like(op, "dequantize", Elementwise{moved, moved, kernels * count}).role =
          Role::dequantize;
      op.forward_transient += expanded;
    } else {
      op.quantized = {weights, weights, shape.n * shape.batch * kFp32Bytes};
      const double inputs = count * shape.m * shape.k * (3 * element_ + 1);
      const double outputs = shape.m * shape.n * (2 * kFp32Bytes);  // int32 sums, written and read
      add_like(op, "dequantize",
               Elementwise{inputs + outputs, weights * (1 + 3 * element_), 3 * count})
          .role = Role::dequantize;
      op.forward_transient += expanded / element_ / shape.k * shape.m * kFp32Bytes;
    }
    op.backward_transient += expanded;
  }

  // result + B(A(x)) * scaling. Backward, the input's two gradients are summed. Under tp the ranks
  // also sum A's result or its gradient.
  void add_beside(const Operator& base, const GemmShape& shape) {
    const double rank = lora_.rank;
    const double rows = shape.m * shape.batch;
    const double input = rows * shape.k * element_;
    const double output = rows * shape.n * element_;
    if (copies_) {  // to fp32 by peft, and back by autocast
      const double wide = rows * shape.k * kFp32Bytes;
      const double moved = 2 * (input + wide);
      Operator& cast = add_like(base, "lora_cast", Elementwise{moved, moved, 2});
      cast.kept = input + rank * (shape.k + shape.n) * element_;
      cast.forward_transient = cast.backward_transient = wide;
    }
    if (lora_.dropout > 0) {  // its mask has a byte for each element, and A reads its result
      const double mask = rows * shape.k;
      const double moved = 2 * mask * (copies_ ? kFp32Bytes : element_) + mask;
      Operator& dropout = add_like(base, "lora_dropout", Elementwise{moved, moved});
      dropout.kept = mask + (copies_ ? 0 : input);
      dropout.forward_transient = dropout.backward_transient = copies_ ? mask * kFp32Bytes : 0;
    }
    const auto add_factor = [&](std::string_view label, double n, double k) -> Operator& {
      Operator& factor =
          add_like(base, label, Matmul{{shape.m, n, k, shape.batch, shape.precision}});
      factor.adapter_parameters = n * k * shape.batch;
      factor.expert = base.expert;
      return factor;
    };
    Operator& down = add_factor("lora_a", rank, shape.k);
    down.kept = rows * rank * element_;
    down.backward_transient = output + input;
    if (tp_ > 1 && !base.routed)
      add_like(
          base, "lora_reduce",
          Exchange{Group::tp, rows * rank * element_, Collective::none, Collective::all_reduce});
    add_factor("lora_b", shape.n, rank);
    Operator& sum = add_like(base, "lora_sum", Elementwise{5 * output, 2 * output + 3 * input, 2});
    sum.forward_transient = 2 * output;
    sum.backward_transient = 2 * output;
  }

  // The merged weights are kept for the input's gradient, and get a whole gradient of their own,
  // from which the factors' follow. Matrices that share a parameter each add their rank.
  void add_merge(const Operator& base, const GemmShape& shape, int matrices) {
    const double rank = 1.0 * lora_.rank * matrices;
    const double bytes = shape.n * shape.k * shape.batch * element_;
    const GemmShape product{shape.n, shape.k, rank, shape.batch, shape.precision};
    Operator& merge = add_like(base, "lora_merge", Matmul{.forward = product, .batched = true});
    merge.adapter_parameters = rank * (shape.n + shape.k) * shape.batch;
    merge.expert = base.expert;
    merge.kept = bytes;
    merge.backward_transient = bytes;
    add_like(base, "lora_copy", Elementwise{2 * bytes, 0});
  }

  const Model& model_;
  const Lora& lora_;
  bool twice_;  // the scales are quantised too
  Adapters adapters_;
  int tp_;
  double split_;  // of the tokens, by sequence parallelism
  double element_;
  bool copies_;
  bool accumulates_;
  bool grouped_;
  bool tiles_loss_;
  Operators& block_;
  std::vector<Input> inputs_;
};

[[noreturn]] void refuse_targets(std::string_view why) {
  throw Error("training.lora.targets", fmt::format("training.lora.targets {}", why));
}

void check_traced_lora(const Traced& traced) {
  for (const TracedBlock& block : traced.kinds) {
    for (const TracedMatrix& matrix : block.matrices) {
      if (matrix.bare || matrix.count == 1 || matrix.rows == 0) continue;
      throw Error("training.lora",
                  fmt::format("training.lora is not modelled for {}, which is {} linear modules; "
                              "leave it out to train all weights",
                              matrix.name, matrix.count));
    }
  }
}

}  // namespace

// FSDP and DeepSpeed cast the adapters to 16 bits, and peft's 4-bit layer leaves the input alone.
bool adapters_copy_inputs(const Problem& problem, const Layout& layout) {
  const Lora& lora = problem.training.lora;
  return lora.rank > 0 && problem.training.master_weights &&
         lora.base_precision == BasePrecision::bf16 && layout.zero_stage == 0 &&
         problem.spec().transformers_modules && problem.activation_bytes() < kFp32Bytes;
}

void apply_lora(const Shard& shard, Operators& block) {
  const Operators described = std::exchange(block, {});
  Adapter adapter(shard, block);
  if (!shard.model.traced.empty()) return adapter.add_traced(described);
  for (const Operator& op : described) adapter.add(op);
  adapter.release_inputs();
}

void check_lora(const Model& model, const Training& training) {
  const Lora& lora = training.lora;
  if (lora.rank == 0) return;
  const Adapters adapters = spec_of(training.framework).adapters;
  if (adapters == Adapters::none) {
    throw Error(
        "training.lora",
        fmt::format("training.lora does not exist in {}; use framework: transformers or megatron",
                    name_of(training.framework)));
  }
  if (training.precision == Precision::fp8 &&
      (adapters == Adapters::peft || lora.base_precision != BasePrecision::bf16)) {
    throw Error("training.lora",
                "training.lora is not modelled with precision = fp8 under peft or over quantised "
                "weights; use bf16");
  }
  if (adapters >= Adapters::fused && lora.base_precision != BasePrecision::bf16) {
    throw Error("training.lora.base_precision",
                fmt::format("training.lora.base_precision is bitsandbytes', which {} does not run; "
                            "use bf16, or framework: transformers",
                            name_of(training.framework)));
  }
  if (lora.quantize_experts && lora.base_precision == BasePrecision::bf16) {
    throw Error("training.lora.quantize_experts",
                "training.lora.quantize_experts needs a base_precision of int4 or int8; give one, "
                "or leave it out");
  }
  if (lora.double_quant && lora.base_precision != BasePrecision::int4) {
    throw Error("training.lora.double_quant",
                "training.lora.double_quant needs a base_precision of int4; give that, or leave it "
                "out");
  }
  if (lora.modules_to_save != 0 && adapters != Adapters::peft) {
    throw Error("training.lora.modules_to_save",
                fmt::format("training.lora.modules_to_save is peft's, which {} does not run; leave "
                            "it out, or use framework: transformers",
                            name_of(training.framework)));
  }
  check_traced_lora(model.traced);
  if (model.mtp_layers > 0 && adapters == Adapters::peft) {
    throw Error(
        "training.lora",
        fmt::format("training.lora adapts transformers' model, which has none of the {} MTP "
                    "layers; set model.mtp_layers to 0",
                    model.mtp_layers));
  }
  if (lora.targets != targets::all_linear && !has_llama_names(model))
    refuse_targets("names layers that GPT-2 and NeoX call otherwise; use all-linear");
  const Targets gate_up = lora.targets & kGateUp;
  if (adapters == Adapters::peft && model.experts > 0 && model.gated_mlp && gate_up != 0 &&
      gate_up != kGateUp) {
    refuse_targets(
        "has only one of gate_proj and up_proj, which the experts hold in one parameter; give "
        "both or neither");
  }
  const double score = 1.0 * model.head * model.hidden;  // which is trained in any case
  Training adapted = training;
  adapted.lora.modules_to_save = 0;
  if (trainable_parameters(model, adapted) == score)
    refuse_targets("names no layer that this model has; add o_proj, or use all-linear");
}

}  // namespace autotune
