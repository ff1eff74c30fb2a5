#include "rl/estimate.h"

#include <fmt/format.h>

#include <cmath>

#include "model/core/names.h"
#include "model/core/timed_grid.h"
#include "model/hardware/kernel_time.h"
#include "model/layers/counts.h"
#include "model/step/estimate.h"
#include "model/step/notes.h"
#include "model/step/uncertainty.h"

namespace autotune {
namespace {

constexpr double kHour = 3600;
constexpr double kDay = 24 * kHour;
constexpr double kUnmeasured = 1.5;  // how much wider a range is where no run checks it

bool is_split(const RlProblem& problem, const RlPlan& plan) {
  return plan.trainer->gpus < problem.cluster().gpus;
}

Rl settings_of(const RlProblem& problem, const RlPlan& plan) {
  Rl rl = problem.rl;
  rl.placement = is_split(problem, plan) ? RlPlacement::split : RlPlacement::colocated;
  rl.trainer_offload = plan.offloads.trainer;
  rl.reference_offload = plan.offloads.reference;
  if (plan.generator == nullptr) return rl;
  const Layout& layout = plan.generator->layout();
  const Serving& serving = plan.generator->settings();
  rl.rollout = {.engine = serving.engine,
                .gpus = problem.cluster().gpus - plan.trainer->gpus,
                .tp = layout.tp,
                .pp = layout.pp,
                .ep = layout.ep,
                .weight_precision = serving.weight_precision,
                .kv_precision = serving.kv_precision,
                .memory_fraction = plan.engine.fraction,
                .max_batch = serving.max_batch,
                .max_prefill_tokens = serving.max_prefill_tokens,
                .sleep = plan.offloads.sleeps};
  return rl;
}

// In a split step, the side that ends first hides behind the other.
std::string bound_of(const RlProblem& problem, const RlPlan& plan) {
  const bool hidden =
      is_split(problem, plan) && plan.phases.front().seconds < plan.phases.back().start_s;
  const bool hides = is_split(problem, plan) && !hidden;
  return std::ranges::max(plan.phases, {},
                          [&](const RlPhase& phase) {
                            const bool waited =
                                phase.name == "weight_sync" || (phase.engine ? !hidden : !hides);
                            return waited ? phase.seconds : 0;
                          })
      .name;
}

RlFigures rl_figures(const RlProblem& problem, const RlPlan& plan) {
  RlFigures figures{.settings = settings_of(problem, plan),
                    .phases = plan.phases,
                    .bound = bound_of(problem, plan),
                    .update_s = plan.trainer->policy.update_s};
  if (plan.generator == nullptr) return figures;
  figures.longest_response = static_cast<int>(std::lround(plan.drained.longest));
  figures.kv_tokens = to_bytes(plan.engine.kv_tokens * plan.generator->layout().dp);
  figures.holds_request = plan.engine.holds_request;
  figures.cache_use = plan.drained.cache_use;
  figures.drain_share = 1 - plan.drained.half_s / plan.drained.seconds;
  return figures;
}

// The measured runs are colocated GRPO, on Megatron and vLLM, with no doubt about the trainer.
bool is_measured(const RlProblem& problem, const RlPlan& plan) {
  const Problem& trainer = problem.trainer;
  const bool doubted = trainer.calibration.untried || !trainer.untimed().empty() ||
                       trainer.training.images > 0 ||
                       trainer.training.seq_len > kLongestWellMeasuredSequence;
  return !doubted && !is_split(problem, plan) && trainer.spec().transformer_engine &&
         problem.rl.rollout.engine == Engine::vllm && !problem.has_critic();
}

std::array<Seconds, 2> range_of(const RlProblem& problem, const RlPlan& plan) {
  const TrainedModel& policy = plan.trainer->policy;
  if (!problem.engine) {
    const double scale = plan.step_s / policy.update_s;
    return {scale * policy.update_s_range[0], scale * policy.update_s_range[1]};
  }
  const double error = problem.constants.error * (is_measured(problem, plan) ? 1 : kUnmeasured);
  return {plan.step_s * std::exp(-error), plan.step_s * std::exp(error)};
}

// Each forward pass is a third of an update.
double all_phases_flops(const RlProblem& problem) {
  const Rl& rl = problem.rl;
  const int length = static_cast<int>(problem.mean_tokens());
  const double models = problem.has_critic() ? 2 : 1;
  const double forwards = (problem.engine ? 1 : 0) + (rl.old_logprobs == true ? 1 : 0) +
                          (rl.reference ? 1 : 0) + models - 1;
  const Problem& trainer = problem.trainer;
  const double whole = flops_per_sequence(trainer.model, length);
  const double update = trainer.training.lora.rank > 0
                            ? lora_flops_per_sequence(trainer.model, trainer.training, length)
                            : whole;
  return problem.step_tokens() / length * (forwards * whole / 3 + models * rl.epochs * update);
}

std::string overflow_of(const RlProblem& problem, const RlPlan& plan) {
  const RlPhase& phase = plan.fullest();
  const Bytes capacity = problem.cluster().gpu.memory;
  if (plan.fits) {
    return fmt::format("Tight: {} has {:.1f} GiB to spare, and a {:.1f}% risk of running out.",
                       phase.name, in_gib(capacity - phase.required_bytes), 100 * plan.oom_risk);
  }
  if (phase.required_bytes > capacity) {
    return fmt::format(
        "The phase that overflows is {}. It needs {:.1f} GiB, {:.1f} more than the GPU's {:.1f}; "
        "{:.1f} GiB of that are of the models that wait.",
        phase.name, in_gib(phase.required_bytes), in_gib(phase.required_bytes - capacity),
        in_gib(capacity), in_gib(phase.others_bytes));
  }
  if (plan.generator == nullptr || plan.engine.holds_request)
    return host_memory_note(plan.host_bytes, problem.cluster());
  return fmt::format(
      "The phase that overflows is generation. At a memory fraction of {:.2f}, the engine's "
      "{:.1f} GiB of weights leave no cache for a request of {} tokens.",
      plan.engine.fraction, in_gib(plan.engine.weights), problem.trainer.training.seq_len);
}

std::vector<std::string> notes_of(const RlProblem& problem, const RlPlan& plan) {
  std::vector<std::string> notes = plan.trainer->resolved.notes;
  const auto add = [&notes](bool holds, std::string note) {
    if (holds) notes.push_back(std::move(note));
  };
  if (!plan.fits || plan.oom_risk > kSafeRisk)
    notes.insert(notes.begin(), overflow_of(problem, plan));
  add(is_split(problem, plan),
      "Split, the trainer learns from sequences of the weights one step before. Set rl.placement: "
      "colocated to stay on policy.");
  add(plan.fits && plan.drained.cache_use > 1,
      fmt::format("A replica's requests would take {:.1f} times its cache, so some wait, and some "
                  "are computed twice.",
                  plan.drained.cache_use));
  add(plan.host_bytes > 0 && plan.fits, host_memory_note(plan.host_bytes, problem.cluster()));
  add(plan.generator != nullptr && plan.generator->extrapolates_profile(),
      std::string(kBeyondTable));
  add(!problem.engine, "No measured run checks the time of DPO's reference pass.");
  add(problem.engine && !is_measured(problem, plan),
      "The range is wider: no measured step is like this one. Those are of colocated GRPO, on "
      "Megatron and vLLM.");
  const Problem& policy = plan.trainer->policy.problem();
  if (!problem.engine) add_moe_note(notes, policy);  // only then is the range the trainer's
  std::vector<std::string> evidence;
  add_evidence_notes(evidence, policy, plan.trainer->policy.layout());
  if (problem.engine) {
    const std::vector<std::string>& caveats = problem.engine->calibration.caveats;
    for (const std::string& note : caveats) add(std::ranges::count(evidence, note) == 0, note);
  }
  notes.insert(notes.end(), evidence.begin(), evidence.end());
  return notes;
}

}  // namespace

Estimate estimate_plan(const RlProblem& problem, const RlPlan& plan) {
  TrainedModel& policy = plan.trainer->policy;
  const Resolved& resolved = plan.trainer->resolved;
  PricedLayout priced(policy.problem(), policy.layout(), resolved.split);
  Estimate result = bare_estimate(priced);
  result.layout = resolved.layout;
  result.micro_batches = policy.micro_batches;
  result.time = policy.causes;

  result.fits = plan.fits;
  result.oom_risk = plan.oom_risk;
  result.tight = plan.fits && plan.oom_risk > kSafeRisk;
  result.required_bytes = plan.fullest().required_bytes;
  const Bytes cached = result.peak_reserved_bytes - result.peak_allocated_bytes;
  for (const RlPhase& phase : plan.phases) {
    if (!phase.engine)
      result.peak_allocated_bytes =
          std::max(result.peak_allocated_bytes, phase.peak_allocated_bytes);
  }
  result.peak_reserved_bytes = result.peak_allocated_bytes + cached;
  result.host_required_bytes = to_bytes(plan.host_bytes);

  const Cluster& cluster = problem.cluster();
  const Training& training = problem.trainer.training;
  result.step_s = plan.step_s;
  result.step_s_range = range_of(problem, plan);
  result.tokens_per_s = problem.step_tokens() / plan.step_s;
  result.mfu = all_phases_flops(problem) /
               (plan.step_s * cluster.gpus * peak_flops(cluster.gpu, training.precision));
  result.days = training.tokens / result.tokens_per_s / kDay;
  result.cost = result.days * kDay / kHour * cluster.gpus * cluster.price_per_gpu_hour;
  result.notes = notes_of(problem, plan);
  result.rl = rl_figures(problem, plan);
  return result;
}

}  // namespace autotune
