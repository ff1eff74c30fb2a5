#include "model/step/estimate.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "model/hardware/kernel_time.h"
#include "model/layers/blocks/vision.h"
#include "model/layers/counts.h"
#include "model/ranks/routing.h"
#include "model/rules/speedups.h"
#include "model/state/offload.h"
#include "model/step/notes.h"
#include "model/step/priced_layout.h"
#include "model/step/survival.h"
#include "model/step/uncertainty.h"
#include "model/step/vision_ranks.h"

namespace autotune {
namespace {

constexpr double kSecondsPerHour = 3600;
constexpr double kHoursPerDay = 24;

// Without its layers.
Stage stage_bytes(const Problem& problem, const StageState& state, const StageMemory& memory) {
  Stage stage{.required_bytes = to_bytes(memory.required) + problem.cluster.memory_margin,
              .memory = {to_bytes(state.model.weights), to_bytes(memory.gradients),
                         to_bytes(state.model.optimizer), to_bytes(memory.usage.activations),
                         to_bytes(memory.usage.logits), to_bytes(memory.usage.transient),
                         to_bytes(state.buffers)}};
  const MemoryByKind& kinds = stage.memory;
  stage.peak_allocated_bytes = kinds.weights + kinds.gradients + kinds.optimizer +
                               kinds.activations + kinds.logits + kinds.transient + kinds.buffers;
  stage.peak_reserved_bytes =
      stage.peak_allocated_bytes + to_bytes(memory.reserved - memory.allocated);
  // Each part saturates alone, so their sum can pass a saturated whole.
  stage.required_bytes = std::max(stage.required_bytes, stage.peak_allocated_bytes);
  return stage;
}

Stage report_stage(const Problem& problem, const Step& step, const Split& split, int index) {
  const Pipeline& pipeline = step.pipeline();
  const StageState& state = step.state(index);
  Stage stage = stage_bytes(problem, state, step.memory(index));
  stage.layers = split.stage_layers(pipeline, index);
  stage.parameters = std::llround(state.parameters.dense + state.parameters.expert +
                                  state.parameters.frozen.count);
  for (int own = 0; own < pipeline.vpp; ++own)
    stage.chunk_layers.push_back(split.layers[pipeline.chunk_on(index, own)]);
  return stage;
}

double tokens_per_s(const Problem& problem, Seconds step_s) {
  return 1.0 * problem.training.global_batch * problem.training.seq_len / step_s;
}

double mfu_of(const Problem& problem, double flops, Seconds step_s) {
  const Training& training = problem.training;
  return flops / (step_s * (problem.cluster.gpus + training.vision_gpus) *
                  peak_flops(problem.cluster.gpu, training.precision));
}

void report_memory(Estimate& result, const Problem& problem, const Step& step, const Split& split) {
  for (int index = 0; index < result.layout.pp; ++index) {
    const Stage& stage = result.stages.emplace_back(report_stage(problem, step, split, index));
    result.peak_allocated_bytes = std::max(result.peak_allocated_bytes, stage.peak_allocated_bytes);
    result.peak_reserved_bytes = std::max(result.peak_reserved_bytes, stage.peak_reserved_bytes);
    result.required_bytes = std::max(result.required_bytes, stage.required_bytes);
  }
  result.capacity_bytes = problem.cluster.gpu.memory;
  result.oom_risk = oom_risk(step.fit(std::numeric_limits<double>::infinity()).headroom);
  if (result.layout.ep == 1 || problem.training.capacity_factor > 0) return;
  result.expert_imbalance = imbalance_of(problem.model, problem.training, result.layout.ep);
}

void report_rates(Estimate& result, const Problem& problem, const PricedLayout& priced) {
  const Training& training = problem.training;
  const int gpus = problem.cluster.gpus + training.vision_gpus;
  result.step_s_range = step_range(problem, result.step_s,
                                   network_share(result.time, result.step_s, priced.placements()));
  result.tokens_per_s = tokens_per_s(problem, result.step_s);
  const double hours = training.tokens / result.tokens_per_s / kSecondsPerHour;
  result.days = hours / kHoursPerDay;
  result.cost = hours * gpus * problem.cluster.price_per_gpu_hour;
  result.mfu = mfu_of(problem, step_flops(problem), result.step_s);
}

// Of a job with training.frozen, whose adapters, if any, are all that is trained.
double unfrozen_parameters(Problem problem) {
  problem.training.framework = Framework::other;
  problem.training.vision_gpus = 0;
  const std::vector<int> layers = problem.towers.counts(0);
  PricedBlocks blocks(problem);
  blocks.update({}, {});
  const Parameters held = stage_state(problem, {}, blocks, layers).parameters;
  return held.dense + held.expert;
}

void note_vision(Estimate& result, const Problem& problem) {
  if (problem.training.images > 0)
    result.notes.emplace_back("The range is wider: no measured run with images is on record.");
  if (problem.model.vision.layers == 0 || problem.training.images > 0) return;
  result.notes.emplace_back(problem.spec().loads_vision
                                ? "No sequence has an image, but the vision tower is loaded. Give "
                                  "training.images if some have."
                                : "No sequence has an image, so the vision tower is left out. Give "
                                  "training.images if some have.");
}

// After the other notes, which speak of the GPU when a layout does not fit.
void report_host(Estimate& result, const Problem& problem, const Step& step) {
  if (result.layout.offload == Offload::none) return;
  const double bytes = step.host_bytes();
  result.host_required_bytes = to_bytes(bytes);
  const bool has_room = step.fits_host();
  if (!has_room) result.fits = result.tight = false;
  result.notes.insert(has_room ? result.notes.end() : result.notes.begin(),
                      host_memory_note(bytes, problem.cluster));
  result.notes.emplace_back(
      "Offload's time rests on assumed rates for the host's link and memory; few measured runs "
      "check it.");
}

}  // namespace

double step_flops(const Problem& problem) {
  const Training& training = problem.training;
  const int length = problem.attended_len();
  const bool language =
      (training.frozen & frozen::language) == 0;  // else it has one gradient of two
  double flops = training.lora.rank > 0
                     ? lora_flops_per_sequence(problem.model, training, length)
                     : flops_per_sequence(problem.model, length) * (language ? 1 : 2.0 / 3);
  if (training.images > 0) flops += vision_flops(problem) * length / training.seq_len;
  return 1.0 * training.global_batch * training.seq_len / length * flops;
}

Figures figures_of(const Problem& problem, Step& step, double flops) {
  Fit fit;
  Figures figures{.capacity_bytes = problem.cluster.gpu.memory};
  const auto capacity = static_cast<double>(figures.capacity_bytes);
  for (int index = 0; index < step.pipeline().pp; ++index) {
    const StageMemory memory = step.memory(index);
    const Stage stage = stage_bytes(problem, step.state(index), memory);
    fit.evicted = std::max(fit.evicted, memory.evicted);
    fit.refilled = std::max(fit.refilled, memory.refilled);
    figures.peak_allocated_bytes =
        std::max(figures.peak_allocated_bytes, stage.peak_allocated_bytes);
    figures.peak_reserved_bytes = std::max(figures.peak_reserved_bytes, stage.peak_reserved_bytes);
    figures.required_bytes = std::max(figures.required_bytes, stage.required_bytes);
    fit.headroom = std::min(fit.headroom, headroom_of(memory, capacity));
  }
  figures.oom_risk = oom_risk(fit.headroom);
  figures.step_s = step.time(fit);
  figures.fits = figures.required_bytes <= figures.capacity_bytes && step.fits_host();
  figures.tight = figures.fits && figures.oom_risk > kSafeRisk;
  figures.tokens_per_s = tokens_per_s(problem, figures.step_s);
  figures.mfu = mfu_of(problem, flops, figures.step_s);
  return figures;
}

Figures figures_of(const Estimate& plan) {
  return {plan.fits,
          plan.tight,
          plan.oom_risk,
          plan.step_s,
          plan.tokens_per_s,
          plan.mfu,
          plan.peak_allocated_bytes,
          plan.peak_reserved_bytes,
          plan.required_bytes,
          plan.capacity_bytes};
}

void record_split(Layout& layout, const Split& split, const Model& model) {
  layout.pipeline_layout = format_split(split, model);
  layout.first_stage_layers = split.stage_layers(pipeline_of(layout), 0);
  layout.last_stage_layers = split.stage_layers(pipeline_of(layout), layout.pp - 1);
}

Estimate bare_estimate(PricedLayout& priced) {
  const Problem& problem = priced.problem();
  const Split& split = priced.chunks().split();
  Layout layout = priced.layout();
  record_split(layout, split, problem.model);
  record_speedups(layout, problem);
  const ParameterCount parameters = count_parameters(problem.model);
  Estimate result{.parameters = std::llround(parameters.total),
                  .active_parameters = std::llround(parameters.active),
                  .trainable_parameters =
                      std::llround(problem.training.frozen != 0 ? unfrozen_parameters(problem)
                                   : problem.training.lora.rank == 0
                                       ? parameters.total
                                       : trainable_parameters(problem.model, problem.training)),
                  .layout = layout,
                  .micro_batches = problem.micro_batches(layout)};
  report_memory(result, problem, priced.step(), split);
  result.step_s = priced.step().time();
  result.time = priced.step().time_by_cause();
  if (problem.training.vision_gpus > 0) add_vision_ranks(result, problem);
  result.fits = result.required_bytes <= result.capacity_bytes;
  result.tight = result.fits && result.oom_risk > kSafeRisk;
  report_rates(result, problem, priced);
  return result;
}

Estimate estimate_layout(const Problem& problem, const Layout& layout, const Split& split) {
  PricedLayout priced(problem, layout, split);
  Estimate result = bare_estimate(priced);
  if (result.expert_imbalance > 0)
    result.survives_imbalance = survived_imbalance(problem, result.layout, split);
  const std::vector<std::string> notes = notes_on(problem, priced.placements(), result);
  result.notes.insert(result.notes.end(), notes.begin(), notes.end());
  note_vision(result, problem);
  report_host(result, problem, priced.step());
  return result;
}

}  // namespace autotune
