#pragma once

#include <string_view>

#include "model/operator.h"
#include "model/problem.h"

namespace autotune {

// A weight matrix of the whole model, before it is split.
struct Weight {
  double in = 0;
  double out = 0;
  bool bias = false;
  int parts = 1;  // linear layers that read the same input, in the Trainer's models
};

// Which of transformers' modeling files runs, among those that keep different tensors.
enum class Modeling { none, llama, gpt2, neox, gemma, deepseek, gpt_oss };

// Writes the operators that one rank runs on one micro-batch. It knows how a layout splits a
// tensor and what moves between ranks, so that blocks.cpp can state only the architecture.
class Shard {
 public:
  Shard(const Problem& problem, const Layout& layout, Block& block);

  const Problem& problem;
  const Layout& layout;
  const double element;       // bytes of an activation
  const double gemm_element;  // bytes of an activation that only a GEMM reads
  const double tokens;        // that a tensor-parallel operator sees
  const double local_tokens;  // that a norm sees: fewer under sequence parallelism

  // Operators added from here on are run again, and freed, when any of `modules` is recomputed.
  void within(Modules modules) { within_ = modules; }
  void route(bool routed) { routed_ = routed; }
  // Whether the linear layers added from here on may use tp_overlap and fp8.
  void overlap_tp(bool allowed) { overlaps_ = allowed && layout.tp_overlap; }
  void use_fp8(bool allowed);

  // The returned reference is valid until the next operator is added.
  Operator& add(std::string_view name, const decltype(Operator::work)& work);
  Operator& input();
  Operator& norm(std::string_view name, double rows, double width);
  Operator& column_linear(std::string_view name, const Weight& weight);
  Operator& row_linear(std::string_view name, const Weight& weight);
  Operator& linear(std::string_view name, double rows, const Weight& weight, double experts = 1);
  Operator& activation(std::string_view name, double rows, double width);
  Operator& residual(std::string_view name);
  void exchange(std::string_view name, const Exchange& exchange);

  [[nodiscard]] Modeling modeling() const;
  [[nodiscard]] double hidden_bytes() const;  // of the residual stream on this rank

 private:
  void quantize(double rows, const Weight& weight, double experts);
  Operator& matmul(std::string_view name, double rows, const Weight& weight, double experts);

  Block& block_;
  const FrameworkTraits& traits_;
  Precision precision_;
  Modules within_ = 0;
  bool routed_ = false;
  bool overlaps_ = false;
  bool norm_reads_for_cast_ = false;  // the last operator spares an fp8 cast one read of its output
};

}  // namespace autotune
