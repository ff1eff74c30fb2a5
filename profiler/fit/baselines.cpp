#include "profiler/fit/baselines.h"

#include <fmt/format.h>

#include <algorithm>

#include "autotune/error.h"
#include "model/core/framework.h"
#include "model/layers/tower.h"

namespace autotune {
namespace {

constexpr int kTokens = 4096;
constexpr int kExperts = 16;
constexpr int kWidestTp = 8;

// The probe cannot split joined projections, or a norm that reads all heads.
bool splits(const Model& model, int tp) {
  if (model.joined_projections != JoinedProjections::none ||
      model.qk_norm_kind == QkNormKind::projection)
    return tp == 1;
  return model.heads % tp == 0 && model.kv_heads % tp == 0 && model.ffn_hidden % tp == 0 &&
         model.expert_ffn_hidden % tp == 0 && model.shared_expert_ffn_hidden % tp == 0;
}

void keep_one_layer(Model& model, bool moe) {
  model.layers = 1;
  model.vision = {};
  model.mtp_layers = model.dense_layers = model.router_groups = model.router_group_top_k = 0;
  if (moe) {
    model.experts = std::min(model.experts, std::max(kExperts, model.top_k));
  } else {
    model.experts = model.top_k = model.expert_ffn_hidden = model.shared_expert_ffn_hidden = 0;
    model.expert_latent = 0;
    model.shared_expert_gate = model.router_bias = false;
  }
}

}  // namespace

void require_plain_layers(const Model& model) {
  std::string_view kind = Towers(model).untimed();
  if (!model.layer_types.empty() && kind.empty()) kind = "layers that differ (layer_types)";
  if (!model.traced.empty()) kind = "traced layers";
  if (kind.empty() && model.block_pattern.empty()) return;
  throw Error(
      "model",
      fmt::format("model has {}, and measured layers must be dense attention and then an MLP or "
                  "experts; `autotune profile --hardware` still measures its GEMMs and links",
                  kind.empty() ? "layers of one block" : kind));
}

std::vector<Baseline> baselines_of(const Job& job, int ranks) {
  require_plain_layers(job.model);
  const auto usable = [&](int tp) {
    return ranks % tp == 0 && splits(job.model, tp) && (tp == 1 || job.training.lora.rank == 0);
  };
  const auto widest_below = [&](int tp) {
    while (--tp > 1 && !usable(tp)) continue;
    return std::max(tp, 1);
  };
  const int high = widest_below(kWidestTp + 1);
  const int low = widest_below(high / 2 + 1);
  const int tokens = std::min(kTokens, job.training.seq_len);

  std::vector<Baseline> baselines;
  for (const bool moe : {false, true}) {
    if (!Towers(job.model).has(moe ? Part::experts : Part::mlp)) continue;
    const auto add = [&](int tp, int seq_len) {
      const Baseline baseline{moe, tp, seq_len};
      if (usable(tp) && std::count(baselines.begin(), baselines.end(), baseline) == 0)
        baselines.push_back(baseline);
    };
    add(low, tokens);
    add(high, tokens);
    add(low, 2 * tokens);
    for (const int tp : job.layout.tp) add(tp, tokens);
  }
  return baselines;
}

Layout baseline_layout(const Job& job, const Baseline& baseline, int gpus) {
  return {
      .tp = baseline.tp,
      .dp = gpus / baseline.tp,
      .etp = baseline.moe ? baseline.tp : 1,
      .micro_batch = baseline.micro_batch,
      .sequence_parallel = spec_of(job.training.framework).transformer_engine && baseline.tp > 1,
      .zero_stage = 0};
}

Job baseline_job(const Job& job, const Baseline& baseline, int gpus) {
  require_plain_layers(job.model);
  Job small{job.model, job.cluster, job.training};
  keep_one_layer(small.model, baseline.moe);
  if (small.model.positions == Positions::learned)
    small.model.max_positions = std::max(small.model.max_positions, baseline.seq_len);
  small.cluster.gpus = gpus;
  small.cluster.profile.clear();
  small.training.ep_overlap = small.training.cuda_graphs = false;  // hooks see neither
  small.training.document_len = small.training.vision_gpus = 0;
  small.training.images = small.training.image_tokens = 0;
  small.training.frozen = 0;
  small.training.seq_len = baseline.seq_len;
  small.training.global_batch = baseline.micro_batch * gpus / baseline.tp;
  small.layout = pin(baseline_layout(job, baseline, gpus));
  return small;
}

}  // namespace autotune
