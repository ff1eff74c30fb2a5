#include "rl/trainer.h"

#include <cmath>

#include "model/layers/forward.h"
#include "model/step/uncertainty.h"
#include "rl/lengths.h"

namespace autotune {
namespace {

constexpr int kPackMultiple =
    128;  // libraries pad a packed micro-batch, so that cp and tp divide it

Layout with_sequences(const RlProblem& problem, Layout layout) {
  layout.micro_batch *= problem.item_sequences();
  return layout;
}

// The length that a micro-batch of separate sequences is computed at. TRL pads a rank's rollouts
// together.
double padded_length(const RlProblem& problem, const Layout& layout) {
  if (!problem.library().pads) return problem.mean_tokens();
  const bool together = problem.engine && problem.library().one_process;
  const int responses = together ? problem.rl.rollouts / layout.dp : layout.micro_batch;
  return problem.rl.prompt_tokens + Lengths(problem.rl).longest_of(std::max(1, responses));
}

// A rank's sequences fill as few micro-batches as hold them, and all of them evenly.
Problem usual_update(const RlProblem& problem, Problem update, const Layout& layout) {
  Training& training = update.training;
  if (problem.rl.packing != true) {
    training.seq_len = static_cast<int>(std::ceil(padded_length(problem, layout)));
    return update;
  }
  const int sequences = training.global_batch / layout.dp;
  const double tokens = sequences * problem.mean_tokens();
  const int round = layout.vpp > 1 ? layout.pp : 1;
  const double fewest = tokens / layout.micro_batch / training.seq_len;
  const int count = round * static_cast<int>(std::ceil(fewest / round));
  training.global_batch = layout.dp * layout.micro_batch * count;
  training.seq_len = static_cast<int>(std::ceil(tokens / count / layout.micro_batch));
  if (training.document_len > 0)
    training.document_len = static_cast<int>(std::ceil(Lengths(problem.rl).seen_by_token()));
  return update;
}

// The busiest stage runs every micro-batch, and the first of them passes the other stages too.
Seconds forward_time(const Problem& problem, Step& step) {
  const ChunkTimes times = step.chunk_times();
  const Pipeline& pipeline = step.pipeline();
  Seconds busiest_s = 0;
  Seconds all_s = 0;
  for (int stage = 0; stage < pipeline.pp; ++stage) {
    Seconds own_s = 0;
    for (int chunk = 0; chunk < pipeline.vpp; ++chunk)
      own_s += times[pipeline.chunk_on(stage, chunk)].forward_s;
    busiest_s = std::max(busiest_s, own_s);
    all_s += own_s;
  }
  return (pipeline.micro_batches * busiest_s + (all_s - busiest_s) / pipeline.vpp) *
         (1 + straggling_share(problem));
}

}  // namespace

Problem fullest_update(const RlProblem& problem, int gpus) {
  Problem update = problem.trainer;
  update.cluster.gpus = gpus;
  update.scores_tokens = true;
  if (problem.rl.packing != true) return update;
  Training& training = update.training;
  if (training.attention != Attention::unfused) training.document_len = training.seq_len;
  const int budget = std::max(training.seq_len, problem.rl.micro_batch_tokens);
  training.seq_len = ceil_div(budget, kPackMultiple) * kPackMultiple;
  return update;
}

Problem in_sequences(const RlProblem& problem, Problem update, bool critic) {
  update.training.global_batch *= problem.item_sequences();
  if (!critic) return update;
  update.model.head = 1;
  update.towers = Towers(update.model);
  return update;
}

LayoutChoices trainer_choices(const RlProblem& problem, LayoutChoices choices) {
  if (problem.rl.micro_batch_tokens > 0) {
    if (!choices.micro_batch.empty() && choices.micro_batch != std::vector{1}) {
      throw Error("layout.micro_batch",
                  "layout.micro_batch and rl.micro_batch_tokens both size a micro-batch; leave one "
                  "of them out");
    }
    choices.micro_batch = {1};
  }
  return limited_by_library(problem.rl, problem.trainer.training, std::move(choices));
}

TrainedModel::TrainedModel(const RlProblem& problem, const Problem& update,
                           const Resolved& resolved, bool critic)
    : fullest_(in_sequences(problem, update, critic)),
      priced_(fullest_, with_sequences(problem, resolved.layout), resolved.split) {
  const Problem usual = usual_update(problem, fullest_, layout());
  PricedLayout timed(usual, layout(), resolved.split);
  update_s = timed.step().time();
  causes = timed.step().time_by_cause();
  update_s_range = step_range(usual, update_s, network_share(causes, update_s, placements()));
  forward_s = forward_time(usual, timed.step());
  micro_batches = usual.micro_batches(layout());
}

StageMemory TrainedModel::forward_memory(int stage, const State& resident, bool amid_update) {
  const Towers& towers = fullest_.towers;
  const LayerCounts layers = priced_.chunks().on_stage(stage);
  const double hidden = hidden_state_bytes(fullest_, layout());
  Load load;
  const auto add = [&load](const Usage& usage) {
    load.peak.raise_to(usage);
    load.add_layer(usage);
  };
  for (std::size_t kind = 0; kind < layers.size(); ++kind) {
    if (layers[kind] == 0) continue;
    if (towers.kinds[kind].place == Place::head) {
      add(priced_.kept_costs()[kind].pass.forward_peak);
      continue;
    }
    // Beside a block's own tensors: the residual stream, and its normalized copy.
    for (const int block : towers.kinds[kind].blocks)
      add({.transient = largest_pair(priced_.blocks()[block].operators) + 2 * hidden});
  }
  StageState own = state(stage);
  if (amid_update) {
    load.peak = load.peak.plus(priced_.step().kept_by(stage));
    own.model.gradients -= own.late_gradients;
  } else {
    own.model = resident;
  }
  own.optimizer_transient = own.held_inputs = own.late_gradients = 0;
  return stage_memory(fullest_, own, load);
}

State TrainedModel::waiting(int stage, TrainerOffload offload) {
  const State& whole = state(stage).model;
  if (offload == TrainerOffload::all) return {};
  return {whole.weights, fullest_.spec().frees_gradients ? 0 : whole.gradients,
          offload == TrainerOffload::optimizer ? 0 : whole.optimizer};
}

// PyTorch's FSDP keeps the policy's weights in fp32 at rest.
double reference_share(const RlProblem& problem) {
  if (!problem.holds_reference()) return 0;
  const Problem& trainer = problem.trainer;
  const bool wide = trainer.spec().sharder == SharderKind::fsdp && trainer.training.master_weights;
  return wide && !problem.library().reference_as_policy ? trainer.activation_bytes() / kFp32Bytes
                                                        : 1;
}

}  // namespace autotune
