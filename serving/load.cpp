#include "serving/load.h"

#include <cmath>

#include "model/cost/layer_cost.h"

namespace autotune {
namespace {

// A pipeline splits its requests into one batch for each stage.
int batches_of(const Replica& replica, double requests) {
  return static_cast<int>(std::fmin(replica.layout.pp, std::ceil(requests)));
}

Served finished(Served served, const Serving& serving) {
  served.request_s = served.first_token_s + (serving.output_tokens - 1) * total_time(served.token);
  return served;
}

// All prompts first, and then all requests decode together.
Served static_batch(Replica& replica, int requests) {
  const Serving& serving = replica.problem.serving;
  const int batches = batches_of(replica, requests);
  const double each = 1.0 * requests / batches;
  const double steps = std::ceil(each * serving.input_tokens / serving.max_prefill_tokens);
  const double chunk = each * serving.input_tokens / steps;
  return finished({steps * total_time(step_time(replica, {0, chunk, chunk}, batches)),
                   step_time(replica, {each}, batches)},
                  serving);
}

TimeByCause mixed_step(Replica& replica, const StepLoad& load, int batches) {
  if (traits_of(replica.problem.serving.engine).mixes_phases || load.decoding == 0)
    return step_time(replica, load, batches);
  TimeByCause both = step_time(replica, {load.decoding}, batches);
  add_causes(both, step_time(replica, {0, load.prefill, load.others_prefill}, batches), 1);
  return both;
}

// The steps of one request: those of its prompt, and one for each later token.
double steps_of(const Serving& serving) {
  return ceil_div(serving.input_tokens, serving.max_prefill_tokens) + serving.output_tokens - 1.0;
}

// Prompts that reach a replica at so many tokens a step, in chunks.
struct Prompts {
  Prompts(double tokens, double chunk) : mean(tokens), carried(std::max(chunk, tokens)) {}

  [[nodiscard]] double chance() const { return mean / carried; }  // that a step has one

  double mean;
  double carried;  // by such a step
};

// In steady state the other requests are spread evenly over their lives, so some steps also carry
// one of their prompts. Replicas that share experts step together, so each also waits for the
// prompts of its peers, which have `peer_load` times its requests.
Served continuous_batch(Replica& replica, double requests, double peer_load) {
  const Serving& serving = replica.problem.serving;
  const int batches = batches_of(replica, requests);
  const double steps = steps_of(serving);
  const double own_steps = ceil_div(serving.input_tokens, serving.max_prefill_tokens);
  const double chunk = serving.input_tokens / own_steps;
  const double others = requests / batches - 1;
  const double decoding = others * (serving.output_tokens - 1) / steps;
  const double prefill = others * serving.input_tokens / steps;
  const double peers = attention_ranks(replica.layout) - 1;
  const Prompts theirs(peers > 0 ? peer_load * (others + 1) * serving.input_tokens / steps : 0,
                       chunk);
  const auto shared = [&](double tokens) { return (tokens + peers * theirs.mean) / (peers + 1); };

  // What does not fit beside a request's own prompt falls into its later steps.
  const double own = std::min<double>(chunk + prefill, serving.max_prefill_tokens);
  const double deferred = own_steps * (chunk + prefill - own) / std::fmax(1, steps - own_steps);
  const Prompts ours(prefill + deferred, chunk);
  const double with_prefill = 1 - (1 - ours.chance()) * std::pow(1 - theirs.chance(), peers);
  const double carried = std::max(ours.carried, theirs.carried);
  Served served;
  if (with_prefill < 1)
    add_causes(served.token, step_time(replica, {decoding + 1}, batches), 1 - with_prefill);
  if (with_prefill > 0) {
    const StepLoad load{decoding + 1, carried, shared(ours.mean) / with_prefill};
    add_causes(served.token, mixed_step(replica, load, batches), with_prefill);
    // In a pipeline, the other batches' prompts hold a request up too, each for one stage's time.
    const double behind = with_prefill * (1 - with_prefill) * (batches - 1) / replica.layout.pp;
    if (behind > 0)
      served.token.bubble += behind * total_time(step_time(replica, {0, carried, carried}, 1));
  }

  served.first_token_s =
      own_steps * total_time(mixed_step(replica, {decoding, own, shared(own)}, batches));
  return finished(served, serving);
}

}  // namespace

Served serve(Replica& replica, int requests, int room, double peer_load) {
  const ServingProblem& problem = replica.problem;
  const Serving& serving = problem.serving;
  // A step's budget of tokens also limits how many requests make progress.
  const int budgeted =
      traits_of(serving.engine).mixes_phases ? problem.request_tokens() - 1 : serving.input_tokens;
  const double fed = replica.layout.pp * steps_of(serving) * serving.max_prefill_tokens / budgeted;
  const int admitted = std::min(requests, room);
  const double running = serving.static_batch ? admitted : std::fmax(1, std::fmin(admitted, fed));
  Served served = serving.static_batch ? static_batch(replica, admitted)
                                       : continuous_batch(replica, running, peer_load);
  // A request waits for the step under way, unless it waits longer for its turn.
  const Seconds for_step = running > 1 && !serving.static_batch ? total_time(served.token) / 2 : 0;
  const Seconds waiting = std::max(for_step, (requests / running - 1) * served.request_s);
  served.first_token_s += waiting;
  served.request_s += waiting;
  return served;
}

// Some replicas may have one request fewer than the rest. Those that share experts still keep the
// pace of the busiest.
Served serve_all(Replica& replica, int concurrency, int room) {
  const int replicas = replica.layout.dp;
  const int most = ceil_div(concurrency, replicas);
  const double peer_load = replicas > 1 ? (concurrency - most) / (most * (replicas - 1.0)) : 1;
  const Served busy = serve(replica, most, room, peer_load);
  const int busy_replicas = concurrency % replicas;
  if (busy_replicas == 0 || most == 1 || attention_ranks(replica.layout) > 1) return busy;

  const Served light = serve(replica, most - 1, room);
  const double busy_rate = 1.0 * busy_replicas * most / busy.request_s;
  const double light_rate = (replicas - busy_replicas) * (most - 1.0) / light.request_s;
  const double share = busy_rate / (busy_rate + light_rate);  // of the requests that finish
  Served mean{.first_token_s = std::lerp(light.first_token_s, busy.first_token_s, share),
              .request_s = std::lerp(light.request_s, busy.request_s, share)};
  add_causes(mean.token, busy.token, share);
  add_causes(mean.token, light.token, 1 - share);
  return mean;
}

}  // namespace autotune
