#include "model/layers/frozen_layers.h"

#include <algorithm>

#include "model/core/transformers.h"
#include "model/layers/autocast.h"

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

// A sharder gives the passes 16-bit copies of all weights.
Widths seen_by_passes(const Shard& shard) {
  return runs_unsharded(shard.problem.training, shard.layout)
             ? widths_of(shard.problem)
             : Widths{shard.element, shard.element, shard.element};
}

// Autocast narrows the inputs of attention and of the head.
bool narrows(const Operator& op) {
  return op.role == Role::attention_output || op.role == Role::head || op.role == Role::score;
}

}  // namespace

Operator& add_like(Operators& block, const Operator& base, std::string_view label,
                   const decltype(Operator::work)& work) {
  return block.emplace_back(Operator{.label = label,
                                     .work = work,
                                     .rerun_by = base.rerun_by,
                                     .freed_by = base.freed_by,
                                     .routed = base.routed});
}

// A quantised layer's result is as wide as its input, so an fp32 stream stays so.
FrozenLayers::FrozenLayers(const Shard& shard, const Operators& described)
    : widths(seen_by_passes(shard)),
      stream(weight_bytes(shard.problem, shard.layout)),
      shard_(shard),
      lora_(shard.problem.training.lora),
      element_(shard.element),
      all_fp32_(has_fp32_stream() && lora_.base_precision != BasePrecision::bf16 &&
                std::ranges::none_of(described, narrows)) {}

// Autocast does not cover the experts' grouped GEMM.
double FrozenLayers::width(const Operator& op) const {
  if (op.routed) return widths.frozen;
  return all_fp32_ ? stream : element_;
}

// A block's last layer reads what the block made, and the others a norm's result.
double FrozenLayers::input_width(const Operator& op) const {
  const bool last =
      op.role == Role::attention_output || op.role == Role::mixer_out || op.role == Role::fc2;
  return last ? width(op) : stream;
}

// apply_autocast has widened the stream and the experts.
void FrozenLayers::widen(Operator& op) const {
  if (!has_fp32_stream() || stays_fp32(op)) return;
  if (op.role == Role::input_norm && op.kept > 0 && !shard_.problem.fuses_norms(shard_.model)) {
    op.kept -= shard_.hidden_bytes();  // it needs no fp32 copy of its input
  } else if (all_fp32_ && !is_norm(op.role)) {
    scale_bytes(op, kFp32Bytes / element_);
  }
}

// A matrix is expanded for its GEMM: a 4-bit one in both passes, and an 8-bit one backward, in two
// kernels. Forward, the 8-bit layer quantises its input instead.
void FrozenLayers::quantize(Operator& op, const std::vector<Piece>& parts, Operators& block) const {
  const GemmShape shape = std::get<Matmul>(op.work).forward;
  const double weights = shape.n * shape.k * shape.batch;
  // All experts are one parameter.
  const bool at_once = op.routed && shard_.problem.training.grouped_gemm;
  const double rows =
      at_once ? shape.n * shape.batch : std::ranges::max(parts, {}, &Piece::out).out;
  const double expanded = rows * shape.k * (element_ + (widths.frozen > element_ ? kFp32Bytes : 0));
  const int count = at_once ? 1 : static_cast<int>(shape.batch * static_cast<double>(parts.size()));
  Elementwise work;
  if (lora_.base_precision == BasePrecision::int4) {
    const bool twice = quantizes_scales(shard_.problem.model, lora_);
    const double each_scale = twice ? 1 + kFp32Bytes / kScaleGroup : kFp32Bytes;
    op.quantized = {weights, weights / 2, weights / kInt4Group * each_scale};
    const double moved = op.quantized.bytes + op.quantized.scale_bytes + weights * element_;
    work = {moved, moved, (twice ? 3 : 1) * count};  // two kernels expand and shift the scales
    op.forward_transient += expanded;
  } else {
    op.quantized = {weights, weights, shape.n * shape.batch * kFp32Bytes};
    const double inputs = count * shape.m * shape.k * (3 * element_ + 1);
    const double outputs = shape.m * shape.n * (2 * kFp32Bytes);  // int32 sums, written and read
    work = {inputs + outputs, weights * (1 + 3 * element_), 3 * count};
    op.forward_transient += rows * shape.m * kFp32Bytes;
    // It holds on to its input. A reentrant checkpoint's first pass builds no graph to hold it in.
    if (!lora_.reentrant) op.pinned = shape.m * shape.k * shape.batch * input_width(op);
  }
  op.backward_transient += expanded;
  add_like(block, op, "dequantize", work).role = Role::dequantize;
}

// The copy is kept for the input's gradient. TRL's chunked loss makes that of one tile at a time.
void FrozenLayers::cast(Operator& op, bool trained, Operators& block) const {
  if (op.routed || (trained ? widths.tables : widths.frozen) == element_) return;
  const Matmul matmul = std::get<Matmul>(op.work);
  const GemmShape& shape = matmul.forward;
  const double weights = shape.n * shape.k * shape.batch;
  const double moved = weights * (kFp32Bytes + element_);
  if (op.role == Role::head && shard_.problem.tiles_loss()) {
    add_like(block, op, "autocast", Elementwise{moved, moved});
    const double tile = std::min(shape.n, kTileVocabulary) * shape.k * element_;
    op.forward_transient += tile;
    op.backward_transient += tile;
  } else {
    add_like(block, op, "autocast", Elementwise{moved, 0, matmul.parts}).kept = weights * element_;
  }
}

}  // namespace autotune
