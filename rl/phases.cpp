#include "rl/phases.h"

#include <cmath>

#include "model/layers/autocast.h"
#include "model/rules/speedups.h"
#include "model/state/offload.h"

namespace autotune {
namespace {

// What one GPU needs in a phase.
struct Need {
  StageMemory own;
  double inside = 0;   // of other models, in the same process
  double outside = 0;  // and in another

  [[nodiscard]] double likely() const { return own.likely + inside + outside; }
};

// A process that only holds memory is as uncertain as what it has outside its allocator.
StageMemory resting(double allocated, double outside, double others_outside) {
  return {.allocated = allocated,
          .likely = allocated + outside,
          .error = kOutsideError * (outside + others_outside)};
}

class StepPlanner {
 public:
  StepPlanner(const RlProblem& problem, RlPlan& plan)
      : problem_(problem),
        rl_(problem.rl),
        plan_(plan),
        side_(*plan.trainer),
        policy_(side_.policy),
        offload_(plan.offloads.trainer),
        shares_(plan.generator != nullptr && side_.gpus == problem.cluster().gpus) {}

  // What is safe for the engine to take.
  double engine_room() {
    if (!shares_)
      return problem_.room() - side_.sync.buffer - kSafeDeviations * kOutsideError * kGiB;
    return problem_.room() - most([&](int stage) {
             if (plan_.offloads.sleeps)
               return trainer_at_rest(stage) + kSafeDeviations * kOutsideError * 2 * context(stage);
             const Need update = update_of(policy_, stage);
             return update.own.likely + update.inside + kSafeDeviations * update.own.error +
                    side_.sync.buffer;
           });
  }

  void add_phases() {
    if (plan_.generator != nullptr) add_generation();
    if (!shares_) now_s_ = 0;
    if (rl_.reward_s > 0 || plan_.generator != nullptr) add_reward();
    if (rl_.old_logprobs == true) add_forward("old_logprobs", policy_);
    if (rl_.reference) add_reference();
    if (side_.critic) {
      add_forward("values", *side_.critic);
      add_update("critic_update", *side_.critic);
    }
    add_update("update", policy_);
    if (plan_.generator != nullptr) {
      now_s_ = std::max(now_s_, plan_.phases.front().seconds);
      add_sync();
    }
    plan_.step_s = now_s_;
    plan_.host_bytes = host_bytes();
  }

 private:
  template <class Value>
  double most(Value value) {
    double largest = 0;
    for (int stage = 0; stage < policy_.layout().pp; ++stage)
      largest = std::max(largest, value(stage));
    return largest;
  }

  double context(int stage) { return policy_.state(stage).outside; }
  double reference(int stage) {
    return reference_share(problem_) * policy_.state(stage).model.weights;
  }

  // The trainer's other models, while `running` has its turn.
  double others(const TrainedModel* running, int stage) {
    double bytes = plan_.offloads.reference ? 0 : reference(stage);
    if (running != &policy_) bytes += policy_.waiting(stage, offload_).total();
    if (side_.critic && running != &*side_.critic)
      bytes += side_.critic->waiting(stage, offload_).total();
    return bytes;
  }

  double trainer_at_rest(int stage) { return others(nullptr, stage) + context(stage); }

  [[nodiscard]] double engine_at_rest() const {
    if (!shares_) return 0;
    return plan_.offloads.sleeps ? plan_.engine.asleep : plan_.engine.awake();
  }

  Need update_of(TrainedModel& model, int stage) {
    return {model.update_memory(stage), others(&model, stage), engine_at_rest()};
  }

  // A model's weights, and what else of its state never leaves.
  State for_forward(TrainedModel& model, int stage) {
    return offload_ == TrainerOffload::all ? State{.weights = model.state(stage).model.weights}
                                           : model.waiting(stage, offload_);
  }

  // To the GPU and back.
  template <class Value>
  Seconds swap_time(Value bytes) {
    const double moved = 2 * most(bytes);
    return moved > 0 ? host_link_time(moved, problem_.cluster()) / problem_.constants.swap_rate : 0;
  }

  template <class Needs>
  RlPhase& add(std::string name, Seconds work_s, Seconds swap_s, Needs needs) {
    RlPhase phase{.name = std::move(name),
                  .layout = side_.resolved.layout,
                  .gpus = side_.gpus,
                  .start_s = now_s_,
                  .seconds = work_s + swap_s,
                  .swap_s = swap_s};
    const Cluster& cluster = problem_.cluster();
    for (int stage = 0; stage < policy_.layout().pp; ++stage) {
      const Need need = needs(stage);
      const double others = need.inside + need.outside;
      const Bytes required = to_bytes(need.likely() + need.own.error) + cluster.memory_margin;
      if (required > phase.required_bytes) phase.others_bytes = to_bytes(others);
      phase.required_bytes = std::max(phase.required_bytes, required);
      phase.peak_allocated_bytes =
          std::max(phase.peak_allocated_bytes, to_bytes(need.own.allocated + need.inside));
      phase.oom_risk = std::max(
          phase.oom_risk, oom_risk(need.own, static_cast<double>(cluster.gpu.memory) - others));
    }
    now_s_ += phase.seconds;
    return plan_.phases.emplace_back(std::move(phase));
  }

  void move_to_engine(RlPhase& phase) const {
    phase.engine = true;
    phase.layout = plan_.generator->layout();
    phase.gpus = phase.layout.tp * phase.layout.pp * phase.layout.dp;
  }

  // An engine on its own GPUs receives the weights beside all that it holds.
  void add_generation() {
    const EngineMemory& engine = plan_.engine;
    move_to_engine(add("generation", plan_.drained.seconds, 0, [&](int stage) {
      if (!shares_) return Need{resting(engine.allocated + side_.sync.buffer, engine.asleep, 0)};
      return Need{resting(engine.allocated, engine.asleep, context(stage)), 0,
                  trainer_at_rest(stage)};
    }));
  }

  void add_reward() {
    const double tokens = plan_.generator != nullptr ? problem_.step_tokens() : 0;
    add("reward", rl_.reward_s + tokens * problem_.constants.driver_token_s, 0, [&](int stage) {
      return Need{resting(0, context(stage), 0), others(nullptr, stage), engine_at_rest()};
    });
  }

  void add_forward(const char* name, TrainedModel& model) {
    const Seconds swap_s = swap_time([&](int stage) {
      return for_forward(model, stage).total() - model.waiting(stage, offload_).total();
    });
    add(name, problem_.batches() * model.forward_s, swap_s, [&](int stage) {
      return Need{model.forward_memory(stage, for_forward(model, stage)), others(&model, stage),
                  engine_at_rest()};
    });
  }

  // It runs in the policy's own tensors under LoRA, and where the library swaps its weights in.
  void add_reference() {
    const bool in_place = !problem_.holds_reference() || problem_.library().swaps_reference;
    const bool amid_update = !problem_.engine && problem_.library().one_process;
    const auto visiting = [&](int stage) {
      return plan_.offloads.reference ? reference(stage) : 0;
    };
    const Seconds swap_s =
        swap_time([&](int stage) { return (in_place ? 1.5 : 1) * visiting(stage); });
    // Beside the policy's own 16-bit copies, autocast then keeps those of the reference.
    const Problem& trainer = policy_.problem();
    const double casts = amid_update && autocasts(trainer.training, policy_.layout())
                             ? trainer.activation_bytes() / kFp32Bytes
                             : 0;
    add("reference_logprobs", problem_.batches() * policy_.forward_s, swap_s, [&](int stage) {
      const State resident =
          in_place ? for_forward(policy_, stage) : policy_.waiting(stage, offload_);
      return Need{
          policy_.forward_memory(stage, resident, amid_update),
          others(&policy_, stage) + (in_place ? 0 : visiting(stage)) + casts * reference(stage),
          engine_at_rest()};
    });
  }

  // Gradients are freed, and not moved.
  double offloaded(TrainedModel& model, int stage) {
    const State kept = model.waiting(stage, offload_);
    const State& whole = model.state(stage).model;
    return whole.weights - kept.weights + whole.optimizer - kept.optimizer;
  }

  void add_update(const char* name, TrainedModel& model) {
    add(name, 1.0 * rl_.epochs * problem_.batches() * model.update_s,
        swap_time([&](int stage) { return offloaded(model, stage); }),
        [&](int stage) { return update_of(model, stage); });
  }

  [[nodiscard]] double engine_on_host() const {
    return shares_ && plan_.offloads.sleeps && problem_.library().sleeps_on_host
               ? plan_.engine.weights
               : 0;
  }

  // A sleeping engine wakes its weights first, and its cache once the trainer's weights have left.
  void add_sync() {
    const WeightSync& sync = side_.sync;
    const RlConstants& constants = problem_.constants;
    const bool wakes = shares_ && plan_.offloads.sleeps;
    const Seconds work_s = sync.gather_s + sync.tensors * constants.tensor_host_s +
                           (shares_ ? 0 : sync.send_s) + (wakes ? constants.switch_s : 0);
    const Seconds swap_s = swap_time([&](int stage) {
      return for_forward(policy_, stage).total() - policy_.waiting(stage, offload_).total() +
             engine_on_host();
    });
    add("weight_sync", work_s, swap_s, [&](int stage) {
      return Need{resting(for_forward(policy_, stage).total() + sync.buffer, context(stage),
                          shares_ ? plan_.engine.asleep : 0),
                  others(&policy_, stage), engine_at_rest() + (wakes ? plan_.engine.weights : 0)};
    });
  }

  double host_bytes() {
    std::vector<double> stages(policy_.layout().pp);
    for (int stage = 0; stage < std::ssize(stages); ++stage) {
      double& bytes = stages[stage];
      bytes = offloaded(policy_, stage) + policy_.state(stage).model.host + engine_on_host() +
              (plan_.offloads.reference ? reference(stage) : 0);
      if (side_.critic)
        bytes += offloaded(*side_.critic, stage) + side_.critic->state(stage).model.host;
    }
    if (std::ranges::max(stages) == 0) return 0;
    return fullest_node(stages, policy_.problem().cluster, policy_.layout());
  }

  const RlProblem& problem_;
  const Rl& rl_;
  RlPlan& plan_;
  TrainerSide& side_;
  TrainedModel& policy_;
  TrainerOffload offload_;
  bool shares_;  // the engine has the trainer's GPUs
  Seconds now_s_ = 0;
};

}  // namespace

TrainerSide::TrainerSide(const RlProblem& problem, int trainer_gpus, const LayoutChoices& pinned)
    : gpus(trainer_gpus),
      update(settled(fullest_update(problem, gpus), pinned)),
      resolved(resolve_layout(update, pinned)),
      policy(problem, update, resolved, false),
      sync(weight_sync(problem, policy)) {
  if (problem.has_critic()) critic.emplace(problem, update, resolved, true);
}

const RlPhase& RlPlan::fullest() const {
  return *std::ranges::max_element(phases, {}, &RlPhase::required_bytes);
}

RlPlan plan_step(const RlProblem& problem, TrainerSide& trainer, const Offloads& offloads,
                 Generator* generator, Generators& generators) {
  RlPlan plan{.trainer = &trainer, .offloads = offloads, .generator = generator};
  StepPlanner planner(problem, plan);
  const Cluster& cluster = problem.cluster();
  if (generator != nullptr) {
    plan.engine = generator->memory_within(planner.engine_room(), trainer.gpus < cluster.gpus);
    plan.drained = generator->run(plan.engine, generators.sample());
  }
  planner.add_phases();
  plan.oom_risk = std::ranges::max(plan.phases, {}, &RlPhase::oom_risk).oom_risk;
  plan.fits = plan.fullest().required_bytes <= cluster.gpu.memory &&
              (generator == nullptr || plan.engine.holds_request) &&
              plan.host_bytes <= static_cast<double>(cluster.host_memory);
  return plan;
}

}  // namespace autotune
