#pragma once

// Mamba 2 and gated DeltaNet: a projection, a short convolution, a scan that carries a state from
// one span of tokens to the next, a gated norm, and a projection back.

#include "model/layers/shard.h"

namespace autotune {

inline MatrixSet scan_matrices(const Model& /*model*/) {
  return matrix_bits(Matrix::mixer_in, Matrix::mixer_out);
}

// What an engine keeps: the scan's state in fp32, and the last inputs of the convolution.
double scan_state_bytes(const Model& model, double values, double depth, double groups);

// What the two have in common. Under cp a rank scans whole sequences, for its share of the heads.
class Scan {
 public:
  Scan(Shard& shard, double all_heads, double tokens);

  const bool fused;
  const double heads;  // on this rank
  const double rows;   // tokens of the whole sequences
  const double span;   // tokens that are scanned at once
  const double spans;  // of one sequence, the last one padded

  // Bytes of a tensor with `width` elements for each head and token.
  [[nodiscard]] double narrow(double width) const;
  [[nodiscard]] double wide(double width) const;  // in fp32

  // `scanned` is the part of `width` that this rank holds after the cp exchange.
  void project_in(long long width, double scanned, bool kept);
  void project_out(double width);
  // `channels` are this rank's; its parameters are those of its tp share.
  Operator& convolve(double channels, double parameters);
  // An m x k matrix times a k x n one, for each span of each of `of_heads`.
  Operator& product(Tag tag, GemmShape shape, double of_heads);

 private:
  void exchange_heads(double bytes);

  Shard& shard_;
};

}  // namespace autotune
