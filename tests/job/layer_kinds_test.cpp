#include "fixtures.h"
#include "model/layers/counts.h"

namespace autotune {
namespace {

std::string refusal_of_keys(const std::vector<std::string>& keys) {
  return error_of([&] { complete(job_with(keys)); });
}

}  // namespace

TEST_CASE("sizes of layer kinds that do not go together are refused by their key") {
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases = {
      {{"model.block_pattern=MX"}, "block_pattern has an unknown block at position 2"},
      {{"model.block_pattern=-*-"}, "has 3 blocks, which do not divide the 32 layers"},
      {{"model.block_pattern=M-"}, "model.mamba_heads is missing"},
      {{"model.block_pattern=E*"}, "model.experts = 0, but block_pattern has an E"},
      {{"model.mamba_heads=8"}, "needs model.block_pattern with an M"},
      {{"model.block_pattern=M", "model.mamba_heads=64", "model.mamba_head_dim=64",
        "model.mamba_state_dim=16", "model.mamba_groups=5"},
       "5 does not divide the 64 mamba_heads"},
      {{"model.block_pattern=-", "model.sliding_window=8"}, "sliding_window = 8 is not modelled"},
      {{"model.linear_value_heads=8"}, "model.linear_key_head_dim is missing"},
      {{"model=qwen3-next", "model.linear_key_heads=5"}, "5 does not divide the 32 linear_value"},
      {{"model=qwen3-next", "model.sliding_window=64"}, "not modelled with gated DeltaNet"},
      {{"model=glm-5", "model.q_lora_rank=0"}, "model.q_lora_rank is missing"},
      {{"model=glm-5", "model.attention_output_gate=true"}, "not modelled with latent attention"},
  };
  for (const auto& [keys, words] : cases) {
    INFO(words << " in: " << refusal_of_keys(keys));
    CHECK(contains(refusal_of_keys(keys), words));
  }
}

TEST_CASE("a scan's FLOPs grow in step with the sequence") {
  const Model model =
      complete(job_with({"model=qwen3-next", "model.full_attention_every=0"})).model;
  CHECK(flops_per_sequence(model, 1 << 17) == Approx(32 * flops_per_sequence(model, 1 << 12)));
}

TEST_CASE("beyond index_top_k, only the indexer's FLOPs grow with the square of the sequence") {
  const Model model = complete(job_with({"model=glm-5", "model.mtp_layers=0"})).model;
  constexpr int kStep = 8192;
  const double second_difference = flops_per_sequence(model, 3 * kStep) -
                                   2 * flops_per_sequence(model, 2 * kStep) +
                                   flops_per_sequence(model, kStep);
  // One forward pass over half the square, for 32 heads of 128 in each of 78 layers.
  CHECK(second_difference == Approx(2.0 * kStep * kStep * 32 * 128 * 78));
}

}  // namespace autotune
