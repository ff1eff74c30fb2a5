#include "model/layers/blocks/scan.h"

#include <cmath>

namespace autotune {

double scan_state_bytes(const Model& model, double values, double depth, double groups) {
  const double channels = values + 2 * depth * groups;
  return values * depth * kFp32Bytes + channels * std::max(0, model.conv_kernel - 1) * 2;
}

Scan::Scan(Shard& shard, double all_heads, double tokens)
    : fused(shard.problem.fuses_mixers()),
      heads(all_heads / shard.layout.tp / shard.layout.cp),
      rows(shard.tokens * shard.layout.cp),
      span(tokens),
      spans(std::ceil(shard.seq_len / span)),
      shard_(shard) {}

double Scan::narrow(double width) const { return rows * heads * width * shard_.element; }

double Scan::wide(double width) const {
  return shard_.layout.micro_batch * spans * span * heads * width * kFp32Bytes;
}

// The tokens are reordered too, since cp deals them out to balance a causal mask.
void Scan::exchange_heads(double bytes) {
  if (shard_.layout.cp == 1) return;
  shard_.exchange("cp_heads", {Group::cp, bytes, Collective::all_to_all, Collective::all_to_all});
  Operator& reorder = shard_.add("reorder", Elementwise{4 * bytes, 4 * bytes, 2});
  reorder.forward_transient = reorder.backward_transient = 2 * bytes;
}

void Scan::project_in(long long width, double scanned, bool kept) {
  const double hidden = shard_.model.hidden;
  const double bytes = rows * scanned * shard_.element;
  shard_.overlap_tp(true);
  shard_.input();
  shard_.norm({"mixer_norm", Role::other_norm}, shard_.local_tokens, hidden);
  Operator& projection =
      shard_.column_linear({"mixer_in", Role::mixer_in}, {hidden, static_cast<double>(width)});
  projection.kept = kept ? bytes : 0;
  projection.backward_transient += bytes;
  exchange_heads(bytes);
}

void Scan::project_out(double width) {
  const Model& model = shard_.model;
  exchange_heads(shard_.tokens * width / shard_.layout.tp * shard_.element);
  shard_.row_linear({"mixer_out", Role::mixer_out}, {width, 1.0 * model.hidden});
  if (model.post_norms)
    shard_.norm({"post_mixer_norm", Role::post_norm}, shard_.local_tokens, model.hidden);
  shard_.residual("mixer_residual");
}

// Unfused, the SiLU is a kernel of its own, and keeps its input.
Operator& Scan::convolve(double channels, double parameters) {
  const double bytes = rows * channels * shard_.element;
  Operator& op = shard_.add("convolution", fused ? Elementwise{2 * bytes, 3 * bytes}
                                                 : Elementwise{6 * bytes, 9 * bytes, 3});
  op.kept = fused ? 0 : bytes;
  op.forward_transient = bytes;
  op.backward_transient = 2 * bytes;
  op.parameters = parameters;
  return op;
}

Operator& Scan::product(Tag tag, GemmShape shape, double of_heads) {
  shape.batch = shard_.layout.micro_batch * spans * of_heads;
  shape.precision =
      fused ? activation_precision(shard_.problem.training.precision) : Precision::fp32;
  return shard_.add(tag, Matmul{.forward = shape, .has_weights = false});
}

}  // namespace autotune
