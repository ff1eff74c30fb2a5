#include "model/layers/blocks/streams.h"

namespace autotune {
namespace {

constexpr int kSinkhornSteps = 40;  // DeepSeek-V4's 20 rounds, over rows and over columns
constexpr int kKernelsOfStep = 3;   // a sum, an epsilon and a division

// Liger has no kernel for them.
bool fuses_streams(const Shard& shard) {
  return shard.problem.fuses_kernels() && !loads_from_transformers(shard.problem.training);
}

// A small fp32 projection of all streams gives each token's `weights`. Plain PyTorch keeps the
// streams in fp32, before and after their norm.
void add_stream_sum(Shard& shard, double weights, int scales) {
  const double width = 1.0 * shard.model.residual_streams * shard.model.hidden;
  const double narrow = shard.local_tokens * width * shard.element;
  const double wide = shard.local_tokens * width * kFp32Bytes;
  const bool fused = fuses_streams(shard);
  Operator& norm = shard.add("stream_norm", fused ? Elementwise{narrow, 2 * narrow}
                                                  : Elementwise{narrow + 6 * wide, 14 * wide, 6});
  norm.kept = fused ? 0 : 2 * wide;
  norm.backward_transient = fused ? 2 * narrow : 2 * wide;
  Operator& projection =
      shard.add("stream_weights",
                Matmul{.forward = {shard.local_tokens, weights, width, 1, Precision::fp32}});
  projection.parameters = weights * (width + 1) + scales;
  projection.kept = 2 * shard.local_tokens * weights * kFp32Bytes;
  Operator& sum =
      shard.add("stream_sum", fused ? Elementwise{narrow + shard.hidden_bytes(), 2 * narrow}
                                    : Elementwise{narrow + 2 * wide, 6 * wide, 3});
  sum.kept = shard.hidden_bytes();  // as the input of the block's norm
  sum.forward_transient = fused ? narrow : wide;
}

}  // namespace

// The weights are those of the sum, of the spread, and of a mix that is made doubly stochastic.
void add_block_input(Shard& shard) {
  shard.input();
  const double streams = shard.model.residual_streams;
  if (streams == 1) return;
  add_stream_sum(shard, streams * (streams + 2), 3);
  const double mix = shard.local_tokens * streams * (streams + 1) * kFp32Bytes;
  const int steps = fuses_streams(shard) ? 1 : kSinkhornSteps;
  shard
      .add("sinkhorn", Elementwise{3 * steps * mix, 6 * steps * mix,
                                   fuses_streams(shard) ? 1 : kKernelsOfStep * steps})
      .kept = steps * mix;
}

void add_block_residual(Shard& shard, const char* label) {
  Operator& op = shard.residual(label);
  const int streams = shard.model.residual_streams;
  if (streams == 1) return;
  const double bytes = streams * shard.hidden_bytes();
  op.work = fuses_streams(shard) ? Elementwise{2 * bytes + shard.hidden_bytes(), 4 * bytes}
                                 : Elementwise{6 * bytes, 10 * bytes, 5};
  op.kept += shard.hidden_bytes();  // the block's output, for the gradient of the spread
  op.forward_transient = op.backward_transient = 3 * bytes;
}

void add_head_input(Shard& shard) {
  shard.input();
  if (shard.model.residual_streams > 1) add_stream_sum(shard, shard.model.residual_streams, 1);
}

}  // namespace autotune
