#include "serving/group_rules.h"

#include <fmt/format.h>

#include <numeric>

#include "model/core/names.h"
#include "model/layers/layer_types.h"
#include "model/layers/quantization.h"

namespace autotune {
namespace {

constexpr int kFinestExpertGroup = 32;

// A side of a matrix that tp splits.
struct SplitSide {
  Matrix matrix;
  int size;
  bool inputs;
};

std::vector<SplitSide> split_sides(const Model& model, const Layout& layout) {
  const int values = value_dim(model);
  const int mixed = model.mamba_heads * model.mamba_head_dim +
                    model.linear_value_heads * model.linear_value_head_dim;
  const int expert = layout.ep == 1 ? model.expert_ffn_hidden : 0;
  return {{Matrix::attention_output, model.heads * values, true},
          {Matrix::fc2, model.ffn_hidden, true},
          {Matrix::shared_fc2, model.shared_expert_ffn_hidden, true},
          {Matrix::expert_fc2, expert, true},
          {Matrix::mixer_out, mixed, true},
          {Matrix::qkv, model.heads * model.head_dim, false},
          {Matrix::qkv, std::max(model.kv_heads, layout.tp) * model.head_dim, false},
          {Matrix::q_up, model.heads * model.head_dim, false},
          {Matrix::kv_up, model.heads * (model.qk_nope_head_dim + model.v_head_dim), false},
          {Matrix::fc1, model.ffn_hidden, false},
          {Matrix::shared_fc1, model.shared_expert_ffn_hidden, false},
          {Matrix::expert_fc1, expert, false}};
}

// What a rank's part of the side must be a multiple of. Expert kernels pad MXFP4, and can repeat a
// scale over smaller groups for AWQ and GPTQ, and in vLLM for fp8's blocks.
int whole_unit(const ServingProblem& problem, const WeightFormat& format, const SplitSide& side) {
  const int group = std::max(1, side.inputs ? format.group : format.group_outputs);
  if (side.matrix != Matrix::expert_fc1 && side.matrix != Matrix::expert_fc2) return group;
  if (format.precision == WeightPrecision::mxfp4) return 1;
  const std::string& method = problem.model.quantization.method;
  const bool refines =
      method == "awq" || method == "gptq" ||
      (format.group_outputs > 1 && traits_of(problem.serving.engine).refines_blocks);
  return refines ? std::gcd(group, kFinestExpertGroup) : group;
}

bool has_matrix_anywhere(const ServingProblem& problem, Matrix matrix) {
  for (int layer = 0; layer < problem.model.layers; ++layer) {
    if (problem.towers.has_matrix(matrix, layer)) return true;
  }
  return false;
}

}  // namespace

std::optional<Error> cut_group_refusal(const ServingProblem& problem, const Layout& layout) {
  const Model& model = problem.model;
  if (layout.tp == 1 || !serves_checkpoint(model, problem.serving)) return std::nullopt;
  if (model.quantization.method == "bitsandbytes") {
    return Error("layout.tp", fmt::format("layout.tp = {} cannot split the packed weights of a "
                                          "bitsandbytes checkpoint; use 1, with pp",
                                          layout.tp));
  }
  std::vector<SplitSide> sides;
  problem.towers.for_each_sizes(model, [&](const Model& sizes) {
    for (const SplitSide& side : split_sides(sizes, layout)) sides.push_back(side);
  });
  for (const QuantizedWeights& weights : model.quantization.weights) {
    for (const SplitSide& side : sides) {
      const int unit = whole_unit(problem, weights.format, side);
      if (side.size / layout.tp % unit == 0 || !covers(weights, side.matrix) ||
          !has_matrix_anywhere(problem, side.matrix))
        continue;
      const bool expert = side.matrix == Matrix::expert_fc1 || side.matrix == Matrix::expert_fc2;
      return Error(
          "layout.tp",
          fmt::format("layout.tp = {} leaves each rank {} of the {} {} of {}, which cuts a group "
                      "of {} {} weights that share a scale; use a smaller tp{}",
                      layout.tp, side.size / layout.tp, side.size,
                      side.inputs ? "inputs" : "outputs", name_of(side.matrix), unit,
                      name_of(weights.format.precision), expert ? ", or ep = tp" : ", with pp"));
    }
  }
  return std::nullopt;
}

}  // namespace autotune
