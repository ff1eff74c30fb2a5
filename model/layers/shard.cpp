#include "model/layers/shard.h"

#include "model/layers/autocast.h"
#include "model/layers/blocks/vision.h"
#include "model/layers/freezing.h"
#include "model/layers/graphs.h"
#include "model/layers/lora.h"
#include "model/layers/quantization.h"

namespace autotune {
namespace {

// An RMSNorm of plain operators, for each byte of its input: a cast, a square, a mean, a product, a
// cast and the weight; backward, their gradients and the sum of the input's two.
constexpr Elementwise kPlainNorm{18, 46, 6};

bool scales_groups(const Training& training) {
  return training.precision == Precision::nvfp4 || training.fp8_recipe == Fp8Recipe::blockwise ||
         training.fp8_recipe == Fp8Recipe::mxfp8;
}

// Of an element, with its scale: an fp32 one for 128 elements, or in MXFP8 a byte for 32.
double stored_bytes(const Training& training, Precision precision) {
  constexpr double kScaleBytes = 1.0 / 32;
  if (precision == Precision::nvfp4) return kNvfp4Bytes;
  return element_bytes(precision) +
         (precision == Precision::fp8 && scales_groups(training) ? kScaleBytes : 0);
}

// In transformers, Qwen3-Next's and Nemotron-H's norms apply their weight before they cast back, so
// they keep the unscaled result in fp32. Nemotron-H's router keeps an fp32 copy of its input.
void widen_norms(const Shard& shard, Operators& operators) {
  const Model& model = shard.model;
  const bool single = !model.block_pattern.empty();
  if (!(single || model.attention_output_gate) || shard.family != Family::llama ||
      model.norm_in_fp32.has_value())
    return;
  const bool trained = shard.problem.training.lora.rank == 0;  // or no gradient reads that result
  const double more = trained ? kFp32Bytes - shard.element : 0;
  const double head = shard.tokens * model.head_dim / shard.layout.tp * more;
  const double hidden = shard.local_tokens * model.hidden;
  for (Operator& op : operators) {
    if (op.role == Role::q_norm) {
      op.kept += head * model.heads;
    } else if (op.role == Role::k_norm) {
      op.kept += head * model.kv_heads;
    } else if (is_norm(op.role) && op.role != Role::gated_norm) {
      op.kept += hidden * more;
    } else if (op.role == Role::router && single && !model.router_in_fp32 &&
               shard.element < kFp32Bytes) {
      op.kept += hidden * kFp32Bytes;
    }
  }
}

}  // namespace

void describe(const Problem& problem, const Layout& layout, int block, Operators& operators) {
  if (problem.towers.blocks[block].reads_images())
    return describe_vision(problem, layout, problem.towers.blocks[block], operators);
  Shard shard(problem, layout, problem.towers.blocks[block], operators);
  problem.towers.blocks[block].kind->describe(shard);
  widen_norms(shard, operators);
  if (autocasts(problem.training, layout)) apply_autocast(problem, operators);
  if (problem.training.lora.rank > 0) apply_lora(shard, operators);
  if ((problem.training.frozen & frozen::language) != 0) freeze(shard, operators);
}

Shard::Shard(const Problem& the_problem, const Layout& the_layout, const Block& block,
             Operators& operators)
    : problem(the_problem),
      layout(the_layout),
      spec(problem.spec()),
      model(block.sizes),
      family(loads_from_transformers(problem.training) && !problem.fuses_kernels()
                 ? problem.towers.family
                 : Family::none),
      trains(!problem.forward_only),
      seq_len(problem.towers.list[block.tower].length(problem.training)),
      element(problem.activation_bytes()),
      gemm_element(stored_bytes(problem.training, problem.training.precision)),
      tokens(1.0 * layout.micro_batch * seq_len / layout.cp),
      local_tokens(layout.sequence_parallel ? tokens / layout.tp : tokens),
      operators_(operators),
      graphed_(has_graph(problem.training, *block.kind)),
      precision_(problem.training.precision) {
  operators_.clear();
}

void Shard::use_fp8(bool allowed) {
  const Precision job = problem.training.precision;
  precision_ = allowed ? job : activation_precision(job);
}

double Shard::hidden_bytes() const { return local_tokens * model.hidden * element; }

Operator& Shard::add(Tag tag, const decltype(Operator::work)& work) {
  norm_reads_for_cast_ = false;
  static const Operator blank;  // which is copied faster than it is made
  Operator& op = operators_.emplace_back(blank);
  op.label = tag.label;
  op.role = tag.role;
  op.work = work;
  op.rerun_by = op.freed_by = within_;
  op.routed = routed_;
  return op;
}

// A block's input, which its first norm keeps and no recomputation frees. A CUDA graph has a buffer
// of its own for it.
Operator& Shard::input() {
  Operator& op = add({"input", Role::input}, Elementwise{.kernels = 0});
  op.kept = hidden_bytes() * model.residual_streams * (graphed_ ? 2 : 1);
  op.freed_by = 0;
  return op;
}

// Keeps its output, for the linear layer that follows. An unfused RMSNorm is six kernels that pass
// fp32 tensors to each other, and keeps the unscaled result and, in place of the input, its fp32
// copy.
Operator& Shard::norm(Tag tag, double rows, double width) {
  const double bytes = rows * width * element;
  const double wide = rows * width * kFp32Bytes;
  const bool fused = problem.fuses_norms(model);
  Operator& op = add(tag, fused ? Elementwise{2 * bytes, 4 * bytes, 1, StreamKernel::norm,
                                              StreamKernel::norm_backward}
                                : kPlainNorm.times(bytes));
  op.kept = rows * width * stored_bytes(problem.training, precision_) + (fused ? 0 : wide);
  const bool weightless = model.norm == Norm::weightless;
  if (!fused && (weightless || problem.training.lora.rank > 0)) {
    op.kept -= bytes;  // only the weight's gradient reads the unscaled result
  } else if (family == Family::gemma || family == Family::gpt_oss) {
    op.kept += wide - bytes;  // it scales before it casts back
  }
  op.backward_transient = fused ? 3 * bytes : (weightless ? 2 : 4) * wide;
  op.parameters = weightless ? 0 : model.norm == Norm::layer ? 2 * width : width;
  // Transformer Engine's finds the tensor's scale as it goes, or casts with an earlier one.
  norm_reads_for_cast_ =
      spec.transformer_engine && precision_ == Precision::fp8 && !scales_groups(problem.training);
  return op;
}

// Without one, the next linear layer keeps the input itself.
void Shard::pre_norm(const char* label) {
  if (model.pre_norms) {
    norm({label, Role::input_norm}, local_tokens, model.hidden);
  } else {
    add({label, Role::input_norm}, Elementwise{.kernels = 0});
  }
}

// Its reader keeps the output. It keeps its input, which unfused is an fp32 copy.
Operator& Shard::weightless_norm(Tag tag, double rows, double width) {
  Operator& op = norm(tag, rows, width);
  op.kept = rows * width * (problem.fuses_norms() ? element : kFp32Bytes);
  op.parameters = 0;
  return op;
}

void Shard::exchange(Tag tag, const Exchange& exchange) {
  const int ranks = exchange.group == Group::tp   ? layout.tp
                    : exchange.group == Group::cp ? layout.cp
                    : exchange.group == Group::ep ? layout.ep
                                                  : layout.etp;
  const bool happens = trains || exchange.forward != Collective::none;
  if (ranks > 1 && happens && (!defers_sums_ || exchange.group == Group::ep)) add(tag, exchange);
}

// An fp8 GEMM casts its input and its output's gradient, and writes each in both orientations. A
// scale for the whole tensor takes a pass of its own, unless it comes from earlier steps. With such
// a scale Blackwell's GEMMs read either orientation, so Transformer Engine writes one. NVFP4 has a
// scale for the tensor above those of its groups, which no norm can find: it follows a Hadamard
// transform.
void Shard::quantize(double rows, const Weight& weight, double experts) {
  if (!is_quantized(precision_)) return;
  const double reads =
      precision_ == Precision::nvfp4 || problem.training.fp8_recipe == Fp8Recipe::tensorwise ? 2
                                                                                             : 1;
  const bool either = spec.transformer_engine && !scales_groups(problem.training) &&
                      problem.cluster.gpu.architecture == Architecture::blackwell;
  const double bytes = rows * experts * (reads * element + (either ? 1 : 2) * gemm_element);
  const double spared = norm_reads_for_cast_ ? rows * element : 0;
  add({"quantize", Role::cast}, Elementwise{(bytes - spared) * weight.in, bytes * weight.out});
}

Operator& Shard::matmul(Tag tag, double rows, const Weight& weight, double experts) {
  const bool in_gemm = spec.accumulates_in_gemm;
  const double weights = weight.in * weight.out * experts;
  Operator& op = add(tag, Matmul{.forward = {rows, weight.out, weight.in, experts, precision_},
                                 .accumulates = in_gemm && problem.gradient_bytes() == 4,
                                 .parts = weight.parts});
  op.parameters = weights + (weight.bias ? weight.out * experts : 0);
  op.forward_transient = rows * experts * weight.out * element;
  op.backward_transient = rows * experts * weight.in * element + (in_gemm ? 0 : weights * element);
  return op;
}

Operator& Shard::linear(Tag tag, double rows, const Weight& weight, double experts) {
  quantize(rows, weight, experts);
  return matmul(tag, rows, weight, experts);
}

// Splits the outputs. The backward collectives run beside the two gradient GEMMs in any case; only
// tp_overlap hides the forward one. With sequence parallelism the input may be kept split, and
// gathered a second time for the weight gradient.
Operator& Shard::column_linear(Tag tag, const Weight& weight) {
  const Weight local{weight.in, weight.out / layout.tp, weight.bias, weight.parts};
  const double input_bytes = tokens * weight.in * element;
  const double gathered = tokens * weight.in * element_bytes(precision_);
  quantize(tokens, {weight.in * local_tokens / tokens, local.out}, 1);
  const double beside = spec.overlaps_tp_gradients || overlaps_ ? 0.5 : 0;
  if (layout.sequence_parallel) {
    if (!spec.regathers_inputs)
      add("gathered_input", Elementwise{.kernels = 0}).kept = gathered - gathered / layout.tp;
    exchange("tp_gather", {Group::tp, gathered, Collective::all_gather,
                           spec.regathers_inputs ? Collective::all_gather : Collective::none, 1,
                           overlaps_ ? 1.0 : 0.0, beside, overlaps_});
    exchange("tp_scatter", {Group::tp, input_bytes, Collective::none, Collective::reduce_scatter, 1,
                            0, beside, overlaps_});
  } else {
    exchange("tp_reduce", {Group::tp, input_bytes, Collective::none, Collective::all_reduce,
                           spec.transformers_modules ? weight.parts : 1, 0, beside});
  }
  Operator& op = matmul(tag, tokens, local, 1);
  if (layout.sequence_parallel) {
    op.forward_transient += gathered;
    op.backward_transient += gathered;
  }
  return op;
}

// Splits the inputs, and sums the ranks' results.
Operator& Shard::row_linear(Tag tag, const Weight& weight) {
  const Weight local{weight.in / layout.tp, weight.out, weight.bias};
  const double output_bytes = tokens * weight.out * element;
  quantize(tokens, {local.in, weight.out * local_tokens / tokens}, 1);
  if (layout.sequence_parallel) {
    const double cover = overlaps_ ? 1 : 0;
    exchange("tp_scatter", {Group::tp, output_bytes, Collective::reduce_scatter,
                            Collective::all_gather, 1, cover, cover / 2, overlaps_});
  } else {
    exchange("tp_reduce", {Group::tp, output_bytes, Collective::all_reduce});
  }
  Operator& op = matmul(tag, tokens, local, 1);
  op.backward_transient += output_bytes;
  return op;
}

// Keeps its output, for the linear layer that follows. Unfused, a gated one also keeps act(gate).
Operator& Shard::activation(Tag tag, double rows, double width) {
  const double bytes = rows * width * element;
  if (family == Family::gpt2 && model.activation == Activation::gelu) {
    // x/2 * (1 + tanh(...)) also keeps the tanh and both factors.
    Operator& op = add(tag, Elementwise{18 * bytes, 28 * bytes, 8});
    op.kept = 4 * bytes;
    op.backward_transient = 2 * bytes + hidden_bytes();
    return op;
  }
  const bool clamps = model.gated_mlp && model.swiglu_limit > 0;
  if ((problem.towers.family == Family::gpt_oss || (clamps && model.swiglu_offset != 0)) &&
      loads_from_transformers(problem.training)) {
    // gpt-oss's (up + 1) * gate * sigmoid(a * gate) keeps the clamped gate, the sigmoid and both
    // factors. Liger leaves it so.
    Operator& op = add(tag, Elementwise{16 * bytes, 36 * bytes, 7});
    op.kept = 5 * bytes;
    op.forward_transient = bytes;
    op.backward_transient = 2 * bytes + hidden_bytes();
    return op;
  }
  if ((problem.towers.family == Family::gpt_oss || (clamps && model.swiglu_offset != 0)) &&
      spec.transformer_engine && trains) {
    // Megatron clamps both halves and joins them again, before its fused kernel, which keeps them.
    Operator& op = add(tag, Elementwise{11 * bytes, 21 * bytes, 5});
    op.kept = 2 * bytes + rows * width * stored_bytes(problem.training, precision_);
    op.forward_transient = 2 * bytes;
    op.backward_transient = 4 * bytes + hidden_bytes();
    return op;
  }
  if (clamps && loads_from_transformers(problem.training)) {
    // Both clamped inputs are kept beside the activation.
    Operator& op = add(tag, Elementwise{9 * bytes, 23 * bytes, 4});
    op.kept = 4 * bytes;
    op.backward_transient = 2 * bytes + hidden_bytes();
    return op;
  }
  const bool gated = model.gated_mlp;
  const bool split = gated && !problem.fuses_kernels();
  Operator& op = add(tag, split   ? Elementwise{5 * bytes, 13 * bytes, 2}
                          : gated ? Elementwise{3 * bytes, 5 * bytes, 1, StreamKernel::activation,
                                                StreamKernel::activation_backward}
                                  : Elementwise{2 * bytes, 3 * bytes});
  op.kept = rows * width * stored_bytes(problem.training, precision_) + (split ? bytes : 0);
  // The output's gradient takes the place of the output, so only the input's is new.
  op.backward_transient = (gated ? 2 : 1) * bytes + hidden_bytes();
  op.forward_transient = is_quantized(precision_) ? bytes : 0;
  return op;
}

// Bias, dropout and the sum. Dropout keeps a mask of one byte an element, and unless it is fused
// writes its result for the sum to read.
Operator& Shard::residual(Tag tag) {
  const double bytes = hidden_bytes();
  const bool dropout = model.dropout;
  const double passes = problem.fuses_kernels() ? 3.5 : 5.5;
  Operator& op = add(tag, dropout ? Elementwise{passes * bytes, 5.5 * bytes, 2}
                                  : Elementwise{3 * bytes, 3 * bytes});
  op.kept = dropout ? bytes / element : 0;
  op.forward_transient = 2 * bytes;
  op.backward_transient = 2 * bytes;
  return op;
}

}  // namespace autotune
