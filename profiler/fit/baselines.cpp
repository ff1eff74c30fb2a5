#include "profiler/fit/baselines.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "autotune/error.h"
#include "model/core/framework.h"
#include "profiler/fit/body_kinds.h"

namespace autotune {
namespace {

constexpr int kTokens = 4096;
constexpr int kWidestTp = 8;

// The probe splits dense attention and MLPs, unless their projections are joined, a norm reads all
// heads or a gate scales them. It splits no layer of one block, and none of Llama 4's.
bool probe_splits(const Model& model, const Towers& towers) {
  return towers.untimed().empty() && model.block_pattern.empty() &&
         model.joined_projections == JoinedProjections::none &&
         model.qk_norm_kind != QkNormKind::projection && !model.attention_head_gate &&
         !model.router_scales_inputs;
}

bool splits(const Model& model, int tp) {
  const Towers towers(model);
  bool divides = true;
  towers.for_each_sizes(model, [&](const Model& sizes) {
    for (const int size : {sizes.heads, sizes.kv_heads, sizes.ffn_hidden, sizes.expert_ffn_hidden,
                           sizes.shared_expert_ffn_hidden})
      divides = divides && size % tp == 0;
  });
  return tp == 1 || (divides && probe_splits(model, towers));
}

}  // namespace

void require_plain_layers(const Model& model) {
  std::string_view kind = Towers(model).untimed();
  if (!model.layer_types.empty() && kind.empty()) kind = "layers that differ (layer_types)";
  if (!model.traced.empty()) kind = "traced layers";
  if (kind.empty() && model.block_pattern.empty()) return;
  throw Error(
      "model",
      fmt::format(
          "model has {}, and this measurement is only of dense attention and then an MLP or "
          "experts; `autotune profile` of a training job with no other options measures "
          "every native layer, and --hardware any model's GEMMs and links",
          kind.empty() ? "layers of one block" : kind));
}

std::vector<Baseline> baselines_of(const Job& job, int ranks) {
  if (!job.model.traced.empty()) {
    throw Error("model",
                "model has traced layers, which the probe does not build; `autotune profile "
                "--hardware` still measures its GEMMs and links");
  }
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
  for (const BodyKind& kind : body_kinds(job.model)) {
    if (kind.first_layer < 0) continue;
    const auto add = [&](int tp, int seq_len) {
      const Baseline baseline{kind.name, tp, seq_len};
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

std::vector<int> table_tps(const Job& job) {
  std::vector<int> wanted = job.layout.tp;
  const bool generates = job.rl && job.rl->algorithm != RlAlgorithm::dpo;
  const bool open = wanted.empty() || (generates && job.rl->rollout.tp == 0);
  if (generates && job.rl->rollout.tp > 0) wanted.push_back(job.rl->rollout.tp);
  for (int tp = 1; open && tp <= std::min(kWidestTp, job.cluster.gpus); tp *= 2)
    wanted.push_back(tp);
  std::set<int> tps;
  for (int tp : wanted) {
    while (!splits(job.model, tp)) --tp;
    tps.insert(tp);
  }
  return {tps.begin(), tps.end()};
}

Layout baseline_layout(const Job& job, const Baseline& baseline, int gpus) {
  // transformers leaves routed experts whole.
  const bool splits_experts = body_kind(job.model, baseline.kind).has_experts &&
                              !spec_of(job.training.framework).transformers_modules;
  return {
      .tp = baseline.tp,
      .dp = gpus / baseline.tp,
      .etp = splits_experts ? baseline.tp : 1,
      .micro_batch = baseline.micro_batch,
      .sequence_parallel = spec_of(job.training.framework).transformer_engine && baseline.tp > 1,
      .zero_stage = 0};
}

Job baseline_job(const Job& job, const Baseline& baseline, int gpus) {
  Job small{one_layer_of(job.model, body_kind(job.model, baseline.kind)), job.cluster,
            job.training};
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
