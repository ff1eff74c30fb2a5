#include <algorithm>
#include <deque>
#include <numeric>

#include "model/core/judge.h"
#include "rl/estimate.h"
#include "search/search.h"
#include "serving/memory.h"

namespace autotune {
namespace {

constexpr int kShares = 8;             // a split gives the engine so many eighths of the GPUs
constexpr int kFewestCandidates = 16;  // layouts of the trainer that are tried with the engine
constexpr int kMostPairs = 64;         // in a micro-batch
// On fewer GPUs, a trainer is at best this much more efficient than on all.
constexpr double kBestGain = 1.25;

constexpr double kWorthLess = 0.99;  // of a step, for which a plan offloads less

constexpr int kOverflows = 2;

// Safe plans first, by expected throughput; those that do not fit last, by what they lack.
std::pair<int, double> rank_of(const RlPlan& plan) {
  if (!plan.fits) return {kOverflows, plan.fullest().required_bytes};
  return {plan.oom_risk > kSafeRisk ? 1 : 0, plan.step_s / (1 - plan.oom_risk)};
}

bool is_safe(const RlPlan& plan) { return rank_of(plan).first == 0; }
bool is_better(const RlPlan& plan, const RlPlan& other) { return rank_of(plan) < rank_of(other); }

// Those that the job and its library admit. The last moves the most.
std::vector<Offloads> offloads_to_try(const RlProblem& problem, bool shares) {
  const Rl& rl = problem.rl;
  const LibrarySpec& library = problem.library();
  std::vector trainers{TrainerOffload::none, TrainerOffload::optimizer, TrainerOffload::all};
  if (shares && library.always_offloads) trainers = {TrainerOffload::all};
  if (!library.offloads_trainer || !(shares || problem.has_critic()))
    trainers = {TrainerOffload::none};
  if (rl.trainer_offload != TrainerOffload::automatic) trainers = {rl.trainer_offload};
  std::vector references{false, true};
  if (!problem.holds_reference() || !library.offloads_reference) references = {false};
  if (library.swaps_reference) references = {true};
  if (rl.reference_offload) references = {*rl.reference_offload};
  std::vector<Offloads> all;
  for (const TrainerOffload trainer : trainers) {
    for (const bool reference : references)
      all.push_back({trainer, reference, shares && rl.rollout.sleep != false});
  }
  return all;
}

// The engine's GPUs in each split to try: whole nodes, if there are several.
std::vector<int> splits_to_try(const RlProblem& problem, const LayoutChoices& choices) {
  const Cluster& cluster = problem.cluster();
  if (problem.rl.rollout.gpus > 0) return {problem.rl.rollout.gpus};
  const int unit = cluster.gpus >= 2 * cluster.gpus_per_node ? cluster.gpus_per_node : 1;
  if (choices.dp.size() == 1) {
    const auto first = [](const std::vector<int>& list) {
      return list.empty() ? 1.0 : list.front();
    };
    const double trainer =
        first(choices.tp) * first(choices.pp) * first(choices.cp) * first(choices.dp);
    if (trainer < cluster.gpus &&
        std::max({choices.tp.size(), choices.pp.size(), choices.cp.size()}) == 1)
      return {cluster.gpus - static_cast<int>(trainer)};
  }
  std::vector<int> counts;
  for (int share = 1; share < kShares; ++share) {
    const int gpus = cluster.gpus / unit * share / kShares * unit;
    if (gpus > 0 && (counts.empty() || counts.back() != gpus)) counts.push_back(gpus);
  }
  return counts;
}

// The batch that the trainer's search ranks layouts by: near the packed micro-batches of an update,
// and one that every legal dp and every listed size divides.
int ranking_batch(const RlProblem& problem, const Problem& update, const LayoutChoices& choices) {
  const int batch = update.training.global_batch;
  if (problem.rl.packing != true) return batch;
  const auto most = [](const std::vector<int>& list) {
    return list.empty() ? 1 : std::ranges::max(list);
  };
  const double unit = 1.0 * std::gcd(batch, update.cluster.gpus) * most(choices.micro_batch) *
                      (most(choices.vpp) > 1 ? most(choices.pp) : 1);
  const double packs = batch * problem.mean_tokens() / update.training.seq_len;
  int fewer = batch;
  while (fewer % 2 == 0 && fewer >= 2 * packs && std::fmod(fewer, 2 * unit) == 0) fewer /= 2;
  return fewer;
}

class RlSearch {
 public:
  RlSearch(const RlProblem& problem, const LayoutChoices& choices, const SearchOptions& options)
      : problem_(problem),
        choices_(trainer_choices(problem, choices)),
        options_(options),
        generators_(problem) {}

  // For each layout of the trainer that is worth trying, its best plan; the best first.
  // Only as a `last_resort` does the trainer offload within an update.
  std::vector<RlPlan> plans_with(int engine_gpus, bool last_resort) {
    const int gpus = problem_.cluster().gpus - engine_gpus;
    const std::vector<Offloads> offloads = offloads_to_try(problem_, shares(gpus));
    std::vector<RlPlan> plans;
    const Problem update = fullest_update(problem_, gpus);
    const int batch = update.training.global_batch;
    for (const int ranked : {ranking_batch(problem_, update, choices_), batch}) {
      for (const Layout& layout : trainer_layouts(update, ranked, offloads.back(), last_resort))
        plans.push_back(best_plan(sides_.emplace_back(problem_, gpus, pin(layout)), offloads));
      std::ranges::stable_sort(plans, is_better);
      if (ranked == batch || (!plans.empty() && is_safe(plans.front()))) break;
      plans.clear();
    }
    return plans;
  }

  RlPlan pinned_plan(int engine_gpus) {
    const int gpus = problem_.cluster().gpus - engine_gpus;
    return best_plan(sides_.emplace_back(problem_, gpus, choices_),
                     {offloads_to_try(problem_, shares(gpus)).back()}, true);
  }

  // Of an engine that has so many GPUs to itself. Infinite if none of its layouts fits.
  Seconds least_generation(int gpus) {
    Seconds least_s = std::numeric_limits<double>::infinity();
    for (const auto& generator : generators_.on(gpus)) {
      const EngineMemory& memory = generator->memory_within(problem_.room(), true);
      if (memory.holds_request)
        least_s = std::min(least_s, generator->run(memory, generators_.sample()).seconds);
    }
    return least_s;
  }

  [[nodiscard]] std::int64_t candidates() const { return candidates_; }

 private:
  [[nodiscard]] bool shares(int trainer_gpus) const {
    return problem_.engine && trainer_gpus == problem_.cluster().gpus;
  }

  // A `plain` engine splits its experts by tp, as engines do by default.
  RlPlan best_plan(TrainerSide& side, const std::vector<Offloads>& offloads, bool plain = false) {
    throw_if_stopped(options_.stop);
    std::vector<Generator*> engines{nullptr};
    if (problem_.engine) {
      const int all = problem_.cluster().gpus;
      engines.clear();
      for (const auto& each : generators_.on(side.gpus < all ? all - side.gpus : all))
        engines.push_back(each.get());
    }
    const auto spreads = [](const Generator* each) { return each->layout().ep > 1; };
    if (plain && problem_.engine && !std::ranges::all_of(engines, spreads))
      std::erase_if(engines, spreads);
    std::optional<RlPlan> best;
    for (auto each = offloads.rbegin(); each != offloads.rend(); ++each) {
      const auto [tier, cost] = best ? rank_of(*best) : std::pair{kOverflows + 1, 0.0};
      for (Generator* engine : engines) {
        RlPlan plan = plan_step(problem_, side, *each, engine, generators_);
        if (rank_of(plan) < std::pair{tier, kWorthLess * cost} && (!best || is_better(plan, *best)))
          best = std::move(plan);
      }
    }
    return std::move(best).value();
  }

  // The least that the other models need, under these offloads.
  Companions companions(int gpus, const Offloads& offloads) {
    const bool stays = offloads.trainer == TrainerOffload::none;
    const double critics = problem_.has_critic() ? 1 : 0;
    Companions others{
        .weight_copies = (offloads.reference ? 0 : reference_share(problem_)) +
                         (offloads.trainer == TrainerOffload::optimizer ? critics : 0),
        .state_copies = stays ? critics : 0};
    if (!shares(gpus)) return others;
    EngineMemory least{.allocated = std::numeric_limits<double>::infinity()};
    for (const auto& generator : generators_.on(gpus)) {
      const EngineMemory& memory = generator->memory_within(0, false);
      if (memory.awake() < least.awake()) least = memory;
    }
    others.bytes = offloads.sleeps ? least.asleep : least.awake();
    if (!offloads.sleeps) return others;
    others.beside_weights =
        offloads.trainer == TrainerOffload::all ? least.weights : least.allocated;
    others.beside_state = stays ? least.allocated : 0;
    return others;
  }

  // Those that fit beside the other models, or else the one that comes closest. Only a last resort
  // throws if none is legal.
  std::vector<Layout> trainer_layouts(const Problem& update, int batch, const Offloads& offloads,
                                      bool last_resort) {
    const int sequences = problem_.item_sequences();
    Problem ranked = in_sequences(problem_, update);
    ranked.training.global_batch = batch * sequences;
    ranked.companions = companions(update.cluster.gpus, offloads);
    LayoutChoices choices =
        searched_in_library(problem_.rl, update.model, update.training, choices_);
    if (sequences > 1 && choices.micro_batch.empty()) {
      for (int pairs = 1; pairs <= kMostPairs; ++pairs) choices.micro_batch.push_back(pairs);
    }
    for (int& size : choices.micro_batch) size *= sequences;
    SearchOptions options = options_;
    options.top = std::max(options.top, kFewestCandidates);
    options.advise = false;
    SearchResult found;
    try {
      found = last_resort ? autotune::search_layouts(ranked, choices, options)
                          : rank_layouts(ranked, choices, options, true);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::illegal_layout) throw;
      if (batch < update.training.global_batch) return {};
      if (sequences > 1) first_layout(update, choices_);  // whose message counts pairs
      throw;
    }
    candidates_ += found.candidates;
    if (found.closest) found.plans.push_back(*found.closest);
    std::vector<Layout> layouts;
    for (Estimate& plan : found.plans) {
      plan.layout.micro_batch /= sequences;
      layouts.push_back(std::move(plan.layout));
    }
    return layouts;
  }

  const RlProblem& problem_;
  LayoutChoices choices_;
  SearchOptions options_;
  Generators generators_;
  std::deque<TrainerSide> sides_;
  std::int64_t candidates_ = 0;
};

// GPU-seconds of the trainer's own work in a step.
double trainer_work(const RlPlan& plan) {
  double work = 0;
  for (const RlPhase& phase : plan.phases) {
    if (!phase.engine && phase.name != "weight_sync" && phase.name != "reward")
      work += phase.gpus * (phase.seconds - phase.swap_s);
  }
  return work;
}

// The best plan of each split that could be the best of them. A split's trainer is taken to scale
// like the best one that is known. `refusal` gets the first split that is illegal.
std::vector<RlPlan> split_plans(RlSearch& search, const RlProblem& problem,
                                const std::vector<int>& counts, double work, bool last_resort,
                                std::optional<Error>& refusal) {
  const auto attempt = [&refusal](auto action) {
    try {
      action();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::illegal_layout) throw;
      if (!refusal) refusal = error;
    }
  };
  std::map<int, Seconds> open;
  for (const int gpus : counts) attempt([&] { open.emplace(gpus, search.least_generation(gpus)); });
  std::vector<RlPlan> plans;
  Seconds best_s = std::numeric_limits<double>::infinity();  // until the weights move
  while (!open.empty()) {
    const auto bound = [&](const auto& split) {
      const double trainer = problem.cluster().gpus - split.first;
      // Until one trainer is known, an even split goes first.
      return work > 0 ? std::max(split.second, work / trainer / kBestGain)
                      : (std::isinf(split.second) ? split.second : std::abs(trainer - split.first));
    };
    const auto next = std::ranges::min_element(open, {}, bound);
    if (bound(*next) >= best_s && !plans.empty()) break;
    const int gpus = next->first;
    open.erase(next);
    attempt([&] {
      std::vector<RlPlan> found = search.plans_with(gpus, last_resort);
      if (found.empty()) return;
      if (is_safe(found.front())) {
        work = trainer_work(found.front());
        best_s = std::min(best_s, found.front().phases.back().start_s);
      }
      if (counts.size() > 1) found.resize(1);
      plans.insert(plans.end(), found.begin(), found.end());
    });
  }
  return plans;
}

}  // namespace

Estimate estimate_choices(const RlProblem& problem, const LayoutChoices& choices) {
  RlSearch search(problem, choices, {});
  if (problem.rl.placement != RlPlacement::split)
    return estimate_plan(problem, search.pinned_plan(0));
  const std::vector<int> counts = splits_to_try(problem, choices);
  const int engine_gpus = counts[counts.size() / 2];
  try {
    return estimate_plan(problem, search.pinned_plan(engine_gpus));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::illegal_layout) throw;
    throw Error(error.key(),
                fmt::format("{}. The engine has {} of the {} GPUs, and the trainer the other {}",
                            error.what(), engine_gpus, problem.cluster().gpus,
                            problem.cluster().gpus - engine_gpus),
                error.kind());
  }
}

SearchResult search_layouts(const RlProblem& problem, const LayoutChoices& choices,
                            const SearchOptions& options) {
  check_options(options);
  RlSearch search(problem, choices, options);
  const RlPlacement placement = problem.rl.placement;
  std::vector<RlPlan> plans;
  std::optional<Error> refusal;
  try {
    if (placement != RlPlacement::split) plans = search.plans_with(0, true);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::illegal_layout) throw;
    refusal = error;
  }
  if (problem.engine && problem.library().splits && placement != RlPlacement::colocated) {
    const double work = !plans.empty() && plans.front().fits ? trainer_work(plans.front()) : 0;
    const std::vector<int> counts = splits_to_try(problem, choices);
    std::vector<RlPlan> splits = split_plans(search, problem, counts, work, false, refusal);
    if (std::ranges::none_of(plans, is_safe) && std::ranges::none_of(splits, is_safe))
      splits = split_plans(search, problem, counts, work, true, refusal);
    plans.insert(plans.end(), splits.begin(), splits.end());
  }
  if (plans.empty()) throw Error(refusal.value());
  std::ranges::stable_sort(plans, is_better);

  SearchResult result{.candidates = search.candidates()};
  for (const RlPlan& plan : plans) {
    if (plan.fits && std::ssize(result.plans) < options.top)
      result.plans.push_back(estimate_plan(problem, plan));
  }
  if (result.plans.empty()) result.closest = estimate_plan(problem, plans.front());
  return result;
}

}  // namespace autotune
