#include "src/output/rl_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "model/core/names.h"
#include "rl/defaults.h"

namespace autotune {
namespace {

constexpr double kTimelineWidth = 36;

bool generates(const Rl& rl) { return rl.algorithm != RlAlgorithm::dpo; }

std::string timeline_bar(const RlPhase& phase, double step_s) {
  const auto column = [step_s](double time_s) {
    return static_cast<std::size_t>(std::lround(time_s / step_s * kTimelineWidth));
  };
  const std::size_t start = std::min(column(phase.start_s), column(step_s) - 1);
  const std::size_t end = std::max(column(phase.start_s + phase.seconds), start + 1);
  return std::string(start, '.') + std::string(end - start, '#');
}

std::string describe_offloads(const Rl& rl) {
  const bool reference = rl.reference_offload == true && rl.reference;
  if (rl.trainer_offload == TrainerOffload::none) return reference ? "ref" : "none";
  return std::string(name_of(rl.trainer_offload)) + (reference ? ", ref" : "");
}

}  // namespace

Job as_planned(Job job, const Estimate& plan) {
  if (plan.rl) job.rl = plan.rl->settings;
  return job;
}

std::string describe_rl(const Job& job) {
  const Rl rl = with_defaults(job.rl.value(), job.training);
  std::string text = fmt::format("{} in {}: ", name_of(rl.algorithm), name_of(rl.library));
  if (generates(rl)) {
    text += fmt::format(
        "{} on {}, in {}; ", counted(rl.rollouts, "rollout"), name_of(rl.rollout.engine),
        counted(1LL * rl.epochs * rl.rollouts / job.training.global_batch, "update"));
  }
  text += fmt::format("prompts of {}, and responses of {} on average and {} at most",
                      counted(rl.prompt_tokens, "token"), grouped(rl.response_tokens),
                      grouped(rl.max_response_tokens));
  if (rl.packing == true) {
    text += rl.micro_batch_tokens > 0
                ? "; packed into micro-batches of " + counted(rl.micro_batch_tokens, "token")
                : "; packed";
  }
  return rl.reference ? text : text + "; no reference";
}

std::string describe_rl_choices(const Rl& settings) {
  constexpr std::string_view kLabel = "rl: {";
  std::vector<std::string> entries;
  const auto add = [&entries](std::string_view key, const auto& value) {
    entries.push_back(fmt::format("{}: {},", key, value));
  };
  if (generates(settings)) {
    add("placement", name_of(settings.placement));
    add("trainer_offload", name_of(settings.trainer_offload));
  }
  add("reference_offload", settings.reference_offload == true);
  if (generates(settings)) {
    const Rollout& rollout = settings.rollout;
    add("rollout: {engine", name_of(rollout.engine));
    if (rollout.gpus > 0) add("gpus", rollout.gpus);
    add("tp", rollout.tp);
    if (rollout.pp > 1) add("pp", rollout.pp);
    if (rollout.ep > 1) add("ep", rollout.ep);
    add("memory_fraction", fmt::format("{}}}", rollout.memory_fraction));
  }
  entries.back().back() = '}';
  return hang(kLabel, fill(entries, kColumns - kLabel.size()));
}

std::string describe_placement(const Rl& settings) {
  if (!generates(settings)) return "no engine";
  const Rollout& rollout = settings.rollout;
  return fmt::format("{} engine at tp {}{}",
                     rollout.gpus > 0
                         ? fmt::format("split, {} for the", counted(rollout.gpus, "GPU"))
                         : "colocated",
                     rollout.tp, rollout.ep > 1 ? fmt::format(" and ep {}", rollout.ep) : "");
}

std::string describe_bound(const Estimate& plan) {
  const RlFigures& figures = plan.rl.value();
  const RlPhase& phase = *std::ranges::find(figures.phases, figures.bound, &RlPhase::name);
  std::string text = fmt::format("{} bounds the step, with {} of it.", phase.name,
                                 percent(phase.seconds / plan.step_s));
  if (phase.engine) {
    text += fmt::format(
        " The longest response has {}, and {} of the phase comes after half of the responses have "
        "ended.",
        counted(figures.longest_response, "token"), percent(figures.drain_share));
  }
  if (figures.settings.placement != RlPlacement::split) return text;
  const double until_s = figures.phases.back().start_s;
  const RlPhase& last = figures.phases[figures.phases.size() - 2];
  const double engine_s = until_s - figures.phases.front().seconds;
  const double trainer_s = until_s - last.start_s - last.seconds;
  return text + fmt::format(" The {} waits {} s for the other side.",
                            engine_s > trainer_s ? "engine" : "trainer",
                            significant(std::max(engine_s, trainer_s)));
}

std::string phase_table(const Estimate& plan, Style style) {
  std::vector<Row> rows;
  for (const RlPhase& phase : plan.rl.value().phases) {
    rows.push_back({{phase.name, grouped(phase.gpus), significant(phase.seconds),
                     phase.swap_s > 0 ? significant(phase.swap_s) : "", gib(phase.required_bytes),
                     gib(phase.others_bytes), timeline_bar(phase, plan.step_s)},
                    phase.required_bytes > plan.capacity_bytes ? Tone::bad : Tone::plain});
  }
  return table({{"phase", Align::left},
                {"GPUs"},
                {"seconds"},
                {"swaps"},
                {"needs GiB"},
                {"others"},
                {"timeline", Align::left}},
               rows, style) +
         paragraph(
             "Swaps are the seconds that move state to and from the host. Others is what the "
             "models that wait leave on the fullest GPU.");
}

std::vector<Column> rl_columns(const Job& job) {
  if (!generates(job.rl.value())) return {{"offload", Align::left}};
  return {{"engine"}, {"its tp"}, {"fraction"}, {"offload", Align::left}};
}

std::vector<std::string> rl_cells(const Job& job, const RlFigures& figures) {
  const Rl& rl = figures.settings;
  if (!generates(job.rl.value())) return {describe_offloads(rl)};
  const Rollout& rollout = rl.rollout;
  return {rollout.gpus > 0 ? counted(rollout.gpus, "GPU") : "shared",
          std::to_string(rollout.tp) + (rollout.ep > 1 ? " ep" : ""),
          fmt::format("{:.2f}", rollout.memory_fraction), describe_offloads(rl)};
}

}  // namespace autotune
