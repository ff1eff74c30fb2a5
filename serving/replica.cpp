#include "serving/replica.h"

#include <cmath>

#include "model/layers/shard.h"
#include "serving/engine.h"

namespace autotune {
namespace {

// Engines fuse what can be fused, drop the MTP layers, and give each tp rank a whole KV head. Any
// arithmetic on narrow activations is described as fp8's, which has the casts.
Problem forward_problem(const ServingProblem& problem, const Layout& layout) {
  const bool fp8 = fastest_arithmetic(problem).casts;
  Model model = problem.model;
  model.mtp_layers = 0;
  model.dropout = false;
  model.kv_heads = std::max(model.kv_heads, layout.tp);
  for (LayerType& type : model.layer_types) {
    if (type.kv_heads) type.kv_heads = std::max(*type.kv_heads, layout.tp);
  }
  return {.model = model,
          .cluster = problem.cluster,
          .training = {.framework = Framework::other,
                       .precision = fp8 ? Precision::fp8 : Precision::bf16,
                       .attention = Attention::cudnn,
                       .fused_kernels = true,
                       .fp8_recipe = Fp8Recipe::delayed},
          .forward_only = ForwardOnly{}};
}

}  // namespace

std::vector<int> layers_by_stage(int layers, int pp) {
  std::vector<int> stages(pp, layers / pp);
  for (int spare = 0; spare < layers % pp; ++spare) ++stages[pp - 2 - spare];
  return stages;
}

Grid server_grid(const Layout& layout) {
  return {{.tp = layout.tp, .dp = layout.dp, .pp = layout.pp}, "tp-pp-dp"};
}

Grid served_expert_grid(const Layout& layout) {
  return {{.tp = layout.ep, .dp = layout.tp * layout.pp * layout.dp / layout.ep}, "tp-dp"};
}

Replica::Replica(const ServingProblem& the_problem, const Layout& the_layout)
    : problem(the_problem),
      layout(the_layout),
      forward_(forward_problem(problem, layout)),
      formats_(problem, 0, problem.model.layers) {
  int layer = 0;
  for (const int layers : layers_by_stage(problem.model.layers, layout.pp)) {
    std::vector<int> kinds(towers().kinds.size());
    if (stages_.empty() && problem.model.vision.layers > 0) {
      for (const int kind : towers().list.front().layers) ++kinds[kind];
    }
    ServedStage& stage =
        stages_.emplace_back(ServedStage{.layers = layers, .formats = {problem, layer, layers}});
    for (int i = 0; i < layers; ++i) ++kinds[towers().decoder().layers[layer++]];
    kinds[towers().kind_at(Place::embedding)] = stage.first = stages_.size() == 1;
    kinds[towers().kind_at(Place::head)] = stage.last = std::ssize(stages_) == layout.pp;
    for (int block = 0; block < blocks(); ++block) {
      const int times = stage.blocks.emplace_back(towers().occurrences(block, kinds));
      for (const Cache cache : {Cache::tokens, Cache::window, Cache::state}) {
        if (towers().blocks[block].is(cache))
          stage.cached.at(static_cast<std::size_t>(cache)) += times;
      }
    }
  }

  const int domain = used_domain(problem.cluster);
  placements_.tp = place(server_grid(layout), axis::tp, domain);
  placements_.pp = place(server_grid(layout), axis::pp, domain);
  placements_.ep = place(served_expert_grid(layout), axis::tp, domain);
}

// Every tp rank has every token, which the experts' block describes as each bringing its share.
const Operators& Replica::operators(int block, double tokens) {
  forward_.training.seq_len = static_cast<int>(std::fmax(1, std::round(tokens)));
  forward_.forward_only = {tokens, token_exchange_of(problem, layout)};
  describe(forward_,
           {.tp = layout.tp,
            .dp = layout.dp,
            .ep = layout.ep,
            .etp = layout.ep > 1 ? 1 : layout.tp,
            .sequence_parallel = towers().blocks[block].is(Part::experts)},
           block, operators_);
  return operators_;
}

}  // namespace autotune
