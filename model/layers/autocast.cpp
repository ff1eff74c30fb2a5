#include "model/layers/autocast.h"

#include <algorithm>
#include <array>

#include "model/layers/widths.h"

namespace autotune {
namespace {

// The linear layers that read the output of a block's input norm.
constexpr std::array kReaders{Role::qkv,    Role::q_down, Role::kv_down, Role::fc1,
                              Role::router, Role::head,   Role::score};

// The grouped GEMM knows no autocast, so routed experts run in fp32.
bool casts_weights(const Operator& op) {
  const auto* matmul = std::get_if<Matmul>(&op.work);
  return matmul != nullptr && matmul->has_weights && !op.routed;
}

}  // namespace

bool stays_fp32(const Operator& op) {
  return op.routed || op.role == Role::input || op.role == Role::lookup ||
         op.role == Role::positions;
}

void scale_bytes(Operator& op, double factor) {
  op.kept *= factor;
  op.forward_transient *= factor;
  op.backward_transient *= factor;
  if (auto* work = std::get_if<Elementwise>(&op.work)) {
    work->forward_bytes *= factor;
    work->backward_bytes *= factor;
  }
}

bool autocasts(const Training& training, const Layout& layout) {
  const Lora& lora = training.lora;
  const Targets before_attention = targets::q_proj | targets::k_proj | targets::v_proj;
  const bool widened = lora.dora && lora.base_precision != BasePrecision::bf16 &&
                       (lora.targets & ~before_attention) != 0;
  return runs_unsharded(training, layout) && training.precision != Precision::fp32 &&
         (loads_in_fp32(training) || widened);
}

double weight_bytes(const Problem& problem, const Layout& layout) {
  return autocasts(problem.training, layout) ? kFp32Bytes : problem.activation_bytes();
}

void apply_autocast(const Problem& problem, Operators& block) {
  const double narrow = problem.activation_bytes();
  const double more = kFp32Bytes - narrow;
  for (Operator& op : block) {
    if (!stays_fp32(op) || (op.routed && !loads_in_fp32(problem.training))) continue;
    scale_bytes(op, kFp32Bytes / narrow);
    if (auto* matmul = std::get_if<Matmul>(&op.work)) matmul->forward.precision = Precision::fp32;
  }
  if (problem.training.lora.rank > 0) return;  // FrozenLayers has the copies
  double stream = 0;                           // elements of the residual stream
  double copies = 0;  // of the norm's output, one for each tensor that multiplies it
  Operator casts{.label = "autocast", .work = Elementwise{.kernels = 0}};
  auto& work = std::get<Elementwise>(casts.work);
  for (Operator& op : block) {
    if (!casts_weights(op)) continue;
    const Matmul& matmul = std::get<Matmul>(op.work);
    work.forward_bytes += op.parameters * (kFp32Bytes + narrow);
    work.kernels += matmul.parts;
    if (std::ranges::find(kReaders, op.role) == kReaders.end()) continue;
    stream = matmul.forward.m * matmul.forward.k;
    copies += matmul.parts;
    work.forward_bytes += matmul.parts * stream * (kFp32Bytes + narrow);
    work.kernels += matmul.parts;
  }
  work.backward_bytes = work.forward_bytes;

  const auto norm = std::ranges::find(block, Role::input_norm, &Operator::role);
  if (norm == block.end()) return;
  // An unfused RMSNorm had an fp32 copy of its input; now that is its unscaled result. Gemma's and
  // gpt-oss's had both in fp32 already.
  const Family family = problem.towers.family;
  const bool had_both =
      !problem.fuses_norms() && (family == Family::gemma || family == Family::gpt_oss);
  norm->kept += stream * ((copies - 1) * narrow - (had_both ? more : 0));
  casts.rerun_by = norm->rerun_by;
  block.insert(norm + 1, casts);
}

double cast_parameters(const Operators& block) {
  double parameters = 0;
  for (const Operator& op : block) parameters += casts_weights(op) ? op.parameters : 0;
  return parameters;
}

}  // namespace autotune
