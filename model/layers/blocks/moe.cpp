#include <algorithm>
#include <cmath>

#include "model/core/judge.h"
#include "model/layers/blocks/mlp.h"
#include "model/layers/blocks/streams.h"
#include "model/layers/layer_types.h"
#include "model/ranks/dispatch.h"
#include "model/ranks/routing.h"
#include "model/ranks/topology.h"

namespace autotune {
namespace {

constexpr double kWeightedPieceBytes = 256 * kMiB;  // transformers'

// The calls with which each of Megatron's dispatchers finds how many rows go where.
constexpr int kLocalCounting = 3;      // a sum, a cast and a copy to the host
constexpr int kAllToAllCounting = 12;  // also a gather of all ranks' counts, and their sums
constexpr int kDeepEpCounting = 14;    // the layout, and indices turned back into a mask
constexpr int kHybridEpCounting = 2;   // a gather of the masks, and one kernel

// Of this rank's tokens, as the routed experts read them.
double routed_bytes(const Shard& shard) {
  return shard.local_tokens * routed_width(shard.model) * shard.element;
}

void add_expert_norm(Shard& shard, const char* label) {
  if (shard.model.expert_norms)
    shard.norm({label, Role::post_norm}, shard.local_tokens, shard.model.hidden);
}

// Scores are computed and kept in fp32.
void add_router(Shard& shard) {
  const Model& model = shard.model;
  const double scores = shard.local_tokens * model.experts * kFp32Bytes;
  shard.use_fp8(false);
  add_expert_norm(shard, "router_norm");
  if (model.expert_norms)
    shard.add("expert_scales", Elementwise{.kernels = 0}).parameters = model.experts;
  const bool copies = shard.family == Family::deepseek ||
                      (model.router_in_fp32 && loads_from_transformers(shard.problem.training));
  if (copies && shard.element < kFp32Bytes) {
    const double wide = shard.local_tokens * model.hidden * kFp32Bytes;
    const double moved = shard.hidden_bytes() + wide;
    shard.add("router_cast", Elementwise{moved, moved}).kept = wide;
  }
  shard.linear({"router", Role::router}, shard.local_tokens,
               {1.0 * model.hidden, 1.0 * model.experts, model.router_bias});
  shard.use_fp8(true);
  shard.add("top_k", Elementwise{10 * scores, 10 * scores, 10}).kept = 3 * scores;
}

// Every rank waits for the busiest.
double imbalance(const Shard& shard) {
  return imbalance_of(shard.model, shard.problem.training, shard.layout.ep);
}

// The way to the experts, and the same way back.
struct Route {
  Exchange exchange;
  Elementwise permute;
  HostSync counting;
  bool sends_scores = false;  // in calls of their own
};

Route route_of(const Shard& shard, double sent_bytes, double row_bytes, double local_experts) {
  const Problem& problem = shard.problem;
  const Layout& layout = shard.layout;
  Exchange exchange{Group::ep, sent_bytes, Collective::all_to_all, Collective::all_to_all};
  if (dispatcher_of(shard.model, problem.cluster, problem.training, layout) == Dispatcher::deepep) {
    // A token is sent once to each rank that has one of its experts, and is copied only there.
    const double ranks = places_reached(shard.model, layout.ep);
    const int domains = ceil_div(layout.ep, used_domain(problem.cluster));
    exchange.bytes = std::min<double>(ranks * imbalance(shard), layout.ep) * routed_bytes(shard);
    exchange.network_share = places_reached(shard.model, domains) / ranks;
    return {exchange,
            {exchange.bytes + row_bytes, exchange.bytes + row_bytes},
            {needs_hybrid_ep(problem.cluster) ? kHybridEpCounting : kDeepEpCounting}};
  }
  // Rows are ordered by expert before they leave, and again on arrival from several ranks.
  const bool leaves = layout.ep * layout.etp > 1;
  const bool sorts = local_experts > 1 && leaves;
  const double moved = routed_bytes(shard) + sent_bytes + (sorts ? 2 * row_bytes : 0);
  return {exchange,
          {moved, moved, sorts ? 2 : 1},
          {leaves ? kAllToAllCounting : kLocalCounting},
          shard.spec.weights_rows_in_experts};
}

// The experts' outputs are kept in their own order and in the tokens'. They are weighted and summed
// in fp32, a piece at a time.
void add_weighted_sum(Shard& shard, double rows) {
  const Model& model = shard.model;
  const double narrow = rows * routed_width(model) * shard.element;
  const double wide = rows * routed_width(model) * kFp32Bytes;
  const double piece = std::min(wide, kWeightedPieceBytes);
  const double forward = routed_bytes(shard) + piece + piece / model.top_k;
  Operator& sum =
      shard.add("weighted_sum", Elementwise{narrow + 2 * wide, 2 * narrow + 4 * wide, 3});
  sum.kept = 2 * narrow;
  sum.forward_transient = forward;
  sum.backward_transient = forward + piece + narrow;
}

// The size of one of the router's scores. Megatron also sums etp ranks' results in that precision.
double score_bytes(const Shard& shard) {
  const bool wide = shard.spec.weights_rows_in_experts && routes_in_fp32(shard.model, shard.layout);
  return wide ? kFp32Bytes : shard.element;
}

// Megatron weights a row inside its expert, so the row's score follows it there.
void add_score_exchanges(Shard& shard, double sent) {
  const double bytes = sent * score_bytes(shard);
  shard.exchange("row_scores", {Group::ep, bytes, Collective::all_to_all, Collective::all_to_all});
  shard.exchange("row_scores", {Group::etp, bytes * shard.layout.etp, Collective::all_gather,
                                Collective::reduce_scatter});
}

// Megatron scales an expert's last bias by each row's score, one expert at a time and in the
// scores' precision, and then joins the rows again.
void add_weighted_bias(Shard& shard, double row_bytes, double experts) {
  const double wide = row_bytes / shard.element * score_bytes(shard);
  Operator& bias =
      shard.add("expert_bias", Elementwise{2 * row_bytes + 6 * wide, 4 * row_bytes + 8 * wide,
                                           2 * static_cast<int>(experts) + 2});
  bias.forward_transient = row_bytes + 2 * wide;
  bias.backward_transient = 2 * wide;
}

void add_etp_sum(Shard& shard, double row_bytes) {
  const int etp = shard.layout.etp;
  const double summed = row_bytes / shard.element * score_bytes(shard);
  if (etp > 1 && summed > row_bytes) {
    const double moved = (row_bytes + summed) * (1 + 1.0 / etp);
    Operator& cast = shard.add("etp_cast", Elementwise{moved, moved, 2});
    cast.forward_transient = cast.backward_transient = row_bytes + summed + summed / etp;
  }
  shard.exchange("etp_scatter",
                 {Group::etp, summed, Collective::reduce_scatter, Collective::all_gather});
}

// An engine may show every rank the tokens of all replicas, whichever experts they chose, or have
// all tokens on every rank from the start.
void add_travel(Shard& shard, Tag tag, const Exchange& routed, Collective of_all) {
  const auto& step = shard.problem.forward_only;
  if (step && step->exchange == TokenExchange::all_gather) {
    const double tokens = step->tokens * std::max(1, shard.layout.ep / shard.layout.tp);
    shard.exchange(tag, {Group::ep, shard.element * tokens * routed_width(shard.model), of_all});
  } else if (!step || step->exchange != TokenExchange::none) {
    shard.exchange(tag, routed);
  }
}

// With even routing a rank's experts receive as many rows as its tokens send out, whatever ep is.
// Expert tensor parallelism then gathers the rows of etp ranks.
void add_routed_experts(Shard& shard) {
  const Model& model = shard.model;
  const Layout& layout = shard.layout;
  const double factor = shard.problem.training.capacity_factor;
  const double routed = shard.local_tokens * model.top_k;
  const double sent = factor > 0 ? std::ceil(routed * factor / model.experts) * model.experts
                                 : routed * imbalance(shard);
  const double rows = sent * layout.etp;
  const double experts = 1.0 * model.experts / layout.ep;
  const double hidden = routed_width(model);
  const double width = 1.0 * model.expert_ffn_hidden / layout.etp;
  const double up = model.gated_mlp ? 2 * width : width;
  const double sent_bytes = sent * hidden * shard.element;
  const double row_bytes = rows * hidden * shard.element;
  const Route route = route_of(shard, sent_bytes, row_bytes, experts);

  if (factor == 0 && shard.trains) shard.add("count_tokens", route.counting);
  add_travel(shard, "dispatch", route.exchange, Collective::all_gather);
  shard.exchange("etp_gather",
                 {Group::etp, row_bytes, Collective::all_gather, Collective::reduce_scatter});
  if (route.sends_scores) add_score_exchanges(shard, sent);
  Operator& permuted = shard.add({"permute", Role::permute}, route.permute);
  permuted.kept = rows * hidden * shard.gemm_element;
  permuted.forward_transient = 2 * row_bytes;
  permuted.backward_transient = 2 * row_bytes;

  Operator& fc1 = shard.linear({"expert_fc1", Role::expert_fc1}, rows / experts,
                               {hidden, up, model.mlp_bias}, experts);
  fc1.kept = rows * up * shard.element;
  fc1.expert = true;
  shard.within(modules::moe | modules::moe_act);
  shard.activation({"expert_activation", Role::expert_activation}, rows, width);
  shard.within(modules::moe);
  Operator& fc2 = shard.linear({"expert_fc2", Role::expert_fc2}, rows / experts,
                               {width, hidden, model.mlp_bias}, experts);
  fc2.backward_transient += row_bytes;
  fc2.expert = true;

  if (model.mlp_bias && shard.spec.weights_rows_in_experts && shard.trains)
    add_weighted_bias(shard, row_bytes, experts);

  add_etp_sum(shard, row_bytes);
  add_travel(shard, "combine", route.exchange, Collective::reduce_scatter);
  Operator& restored = shard.add("unpermute", route.permute);
  restored.forward_transient = 2 * row_bytes + sent_bytes;
  restored.backward_transient = 2 * row_bytes;
  if (shard.family != Family::none) add_weighted_sum(shard, sent);
}

// transformers' Llama 4 gives every token to every expert, scaled by 0 where it was not chosen. It
// keeps the repeated tokens before and after the scale, and multiplies them as one batch.
void add_all_experts(Shard& shard) {
  const Model& model = shard.model;
  const double rows = shard.local_tokens * model.experts;
  const double hidden = routed_width(model);
  const double width = model.expert_ffn_hidden;
  const double up = model.gated_mlp ? 2 * width : width;
  const double bytes = rows * hidden * shard.element;
  const auto product = [&](Tag tag, double in, double out) -> Operator& {
    Operator& op = shard.linear(tag, shard.local_tokens, {in, out, model.mlp_bias}, model.experts);
    std::get<Matmul>(op.work).batched = true;
    op.expert = true;
    return op;
  };
  refuse_adapters(shard.problem, true, "router_scales_inputs");
  shard.route(true);
  Operator& repeated = shard.add("repeat_tokens", Elementwise{bytes, bytes});
  repeated.kept = bytes;
  repeated.backward_transient = 2 * bytes;
  shard.route(false);  // autocast knows a batched GEMM
  shard.add({"scale_tokens", Role::permute}, Elementwise{2 * bytes, 5 * bytes}).kept = bytes;
  product({"expert_fc1", Role::expert_fc1}, hidden, up).kept = rows * up * shard.element;
  shard.activation({"expert_activation", Role::expert_activation}, rows, width);
  product({"expert_fc2", Role::expert_fc2}, width, hidden).backward_transient += bytes;
  shard.add("sum_experts", Elementwise{bytes, bytes});
}

// Every rank projects its own tokens into the experts' latent space, and back.
void add_experts_branch(Shard& shard) {
  const Model& model = shard.model;
  const double hidden = model.hidden;
  const double latent = model.expert_latent;
  add_expert_norm(shard, "experts_norm");
  if (latent > 0)
    shard.linear({"latent_down", Role::expert_latent}, shard.local_tokens, {hidden, latent});
  if (may_run_all_experts(model, shard.problem.training) &&
      shard.layout.ep * shard.layout.etp == 1) {
    add_all_experts(shard);
  } else {
    shard.route(true);
    add_routed_experts(shard);
    shard.route(false);
  }
  if (latent > 0) {
    shard.add("latent_sum", Elementwise{.kernels = 0}).kept = routed_bytes(shard);
    shard.linear({"latent_up", Role::expert_latent}, shard.local_tokens, {latent, hidden});
  }
  add_expert_norm(shard, "post_experts_norm");
}

// In an engine every tp rank has every token, and the block ends by summing their results.
void add_moe(Shard& shard) {
  const Model& model = shard.model;
  shard.defer_sums(!shard.trains);
  add_block_input(shard);
  shard.within(modules::layernorm);
  shard.use_fp8(false);  // the router reads its output too
  shard.pre_norm("mlp_norm");
  shard.use_fp8(true);
  if (model.shared_expert_ffn_hidden > 0) {
    shard.within(modules::moe | modules::shared_experts);
    add_feed_forward(shard, model.shared_expert_ffn_hidden);
    if (model.shared_expert_gate) {
      const double bytes = shard.hidden_bytes();
      Operator& gate =
          shard.add({"shared_gate", Role::shared_gate}, Elementwise{3 * bytes, 6 * bytes, 3});
      gate.kept = bytes;
      gate.parameters = model.hidden;
    }
    add_expert_norm(shard, "post_shared_norm");
  }
  shard.within(modules::moe);
  add_router(shard);
  add_experts_branch(shard);
  add_mlp_end(shard);
  shard.defer_sums(false);
  if (const auto& step = shard.problem.forward_only) {
    shard.exchange("tp_reduce", {Group::tp, shard.element * step->tokens * model.hidden,
                                 Collective::all_reduce});
  }
}

void check_moe(Judge& judge, const Problem& problem, const Model& model, const Layout& layout) {
  if (!problem.spec().even_splits) return;
  judge.divides("layout.tp", layout.tp, model.shared_expert_ffn_hidden,
                "the shared experts' width of {}");
}

void check_moe_fp8(Judge& judge, const Problem& problem, const Model& model, const Layout& layout) {
  check_fp8_side(judge, problem, model.expert_latent, 1, "expert_latent");
  check_fp8_side(judge, problem, model.expert_ffn_hidden, layout.etp, "expert_ffn_hidden");
  check_fp8_side(judge, problem, model.shared_expert_ffn_hidden, layout.tp,
                 "shared_expert_ffn_hidden");
}

MatrixSet moe_matrices(const Model& model) {
  using enum Matrix;
  return matrix_bits(expert_fc1, expert_fc2) |
         (model.expert_latent > 0 ? matrix_bits(expert_latent) : 0) |
         (model.shared_expert_ffn_hidden > 0 ? matrix_bits(shared_fc1, shared_fc2) : 0);
}

}  // namespace

const BlockKind kMoe{Part::experts, add_moe, check_moe, check_moe_fp8, moe_matrices};

}  // namespace autotune
