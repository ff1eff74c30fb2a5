#include "serving/replica.h"

#include <cmath>

#include "serving/engine.h"

namespace autotune {
namespace {

// Engines fuse what can be fused, drop the MTP layers, and give each tp rank a whole KV head. Any
// arithmetic on narrow activations is described as fp8's, which has the casts.
Problem forward_problem(const ServingProblem& problem, const Layout& layout) {
  const bool fp8 = fastest_arithmetic(problem).casts;
  Problem forward{problem.model,
                  problem.cluster,
                  {.framework = Framework::other,
                   .global_batch = 1,
                   .precision = fp8 ? Precision::fp8 : Precision::bf16,
                   .grad_precision = GradPrecision::bf16,
                   .attention = Attention::cudnn,
                   .fused_kernels = true,
                   .loss = Loss::fused,
                   .fp8_recipe = Fp8Recipe::delayed}};
  forward.model.mtp_layers = 0;
  forward.model.dropout = false;
  forward.model.kv_heads = std::max(forward.model.kv_heads, layout.tp);
  return forward;
}

bool only_trains(const Operator& op) {
  if (const auto* exchange = std::get_if<Exchange>(&op.work))
    return exchange->forward == Collective::none || op.name == "loss_sums" ||
           op.name == "tp_target";
  return std::holds_alternative<HostSync>(op.work) || op.name == "loss" || op.name == "rearrange";
}

// Every rank gets the tokens of all replicas, whichever experts they chose.
void gather_all_tokens(Block& block, double bytes) {
  for (Operator& op : block) {
    if (op.name == "dispatch") op.work = Exchange{Group::ep, bytes, Collective::all_gather};
    if (op.name == "combine") op.work = Exchange{Group::ep, bytes, Collective::reduce_scatter};
  }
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
      as_trained_(forward_problem(problem, layout)),
      formats_(problem, 0, problem.model.layers) {
  int layer = 0;
  for (const int layers : layers_by_stage(problem.model.layers, layout.pp)) {
    ServedStage& stage =
        stages_.emplace_back(ServedStage{.layers = layers, .formats = {problem, layer, layers}});
    for (int i = 0; i < layers; ++i) {
      const LayerKind kind = layer_kind(problem.model, layer++);
      if (kind.has_mixer) ++stage.blocks[static_cast<std::size_t>(kind.mixer)];
      if (kind.has_mlp) ++stage.blocks[static_cast<std::size_t>(kind.mlp())];
    }
  }
  stages_.front().blocks[static_cast<std::size_t>(BlockKind::embedding)] = 1;
  stages_.back().blocks[static_cast<std::size_t>(BlockKind::head)] = 1;

  const int domain = used_domain(problem.cluster);
  placements_.tp = place(server_grid(layout), axis::tp, domain);
  placements_.pp = place(server_grid(layout), axis::pp, domain);
  placements_.ep = place(served_expert_grid(layout), axis::tp, domain);
}

// Every tp rank has every token, which the experts' block describes as each bringing its share.
// Their results are then summed, or gathered if an exchange has returned them to their owners.
const Block& Replica::operators(BlockKind kind, double tokens) {
  as_trained_.training.seq_len = static_cast<int>(std::fmax(1, std::round(tokens)));
  const bool experts = kind == BlockKind::moe;
  describe(as_trained_,
           {.tp = layout.tp,
            .dp = layout.dp,
            .ep = layout.ep,
            .etp = layout.ep > 1 ? 1 : layout.tp,
            .sequence_parallel = experts},
           kind, block_);
  const TokenExchange way = token_exchange_of(problem, layout);
  const bool dispatches = way != TokenExchange::none;
  std::erase_if(block_, [&](const Operator& op) {
    const auto* exchange = std::get_if<Exchange>(&op.work);
    return only_trains(op) ||
           (experts && exchange != nullptr && !(dispatches && exchange->group == Group::ep));
  });
  if (experts && way == TokenExchange::all_gather)
    gather_all_tokens(block_, hidden_bytes(tokens * attention_ranks(layout)));
  if (experts && !block_.empty() && layout.tp > 1) {
    block_.push_back(
        {"tp_reduce", Exchange{Group::tp, hidden_bytes(tokens), Collective::all_reduce}});
  }
  return block_;
}

}  // namespace autotune
