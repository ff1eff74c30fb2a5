#include "model/step/notes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "model/cost/slowdowns.h"
#include "model/layers/quantization.h"
#include "model/ranks/routing.h"
#include "model/rules/rules.h"
#include "model/state/sharding.h"
#include "model/step/uncertainty.h"

namespace autotune {
namespace {

constexpr double kMuchWaiting = 0.1;

struct Kind {
  const char* name;
  Bytes bytes;
  const char* cure;
};

std::string memory_note(const Problem& problem, const Estimate& result) {
  const auto worst = std::max_element(
      result.stages.begin(), result.stages.end(),
      [](const Stage& a, const Stage& b) { return a.required_bytes < b.required_bytes; });
  const auto index = worst - result.stages.begin();
  if (result.fits) {
    return fmt::format(
        "Tight: stage {} has {:.1f} GiB to spare, and a {:.1f}% risk of running out.", index,
        in_gib(result.capacity_bytes - result.required_bytes), 100 * result.oom_risk);
  }
  const MemoryByKind& memory = worst->memory;
  const bool holds_whole = may_defer_reduction(problem, result.layout) &&
                           !result.layout.sync_each_batch && memory.gradients > memory.weights;
  const std::array kinds{
      Kind{"weights, gradients and optimizer state",
           memory.weights + memory.gradients + memory.optimizer,
           holds_whole ? "sync_each_batch: true, which shards the gradients"
                       : "more model parallelism or more GPUs"},
      Kind{"activations", memory.activations + memory.transient,
           "recomputation, a smaller micro_batch, or more tp or cp"},
      Kind{"logits", memory.logits,
           result.layout.eval_batch > result.layout.micro_batch
               ? "a smaller eval_batch"
               : "a smaller micro_batch, or more tp or cp, but not recomputation"}};
  const Kind& largest = *std::max_element(
      kinds.begin(), kinds.end(), [](const Kind& a, const Kind& b) { return a.bytes < b.bytes; });
  return fmt::format(
      "Stage {} needs {:.1f} GiB, {:.1f} GiB more than the GPU's {:.1f}. The largest "
      "part is {} ({:.1f} GiB), which shrink with {}.",
      index, in_gib(result.required_bytes), in_gib(result.required_bytes - result.capacity_bytes),
      in_gib(result.capacity_bytes), largest.name, in_gib(largest.bytes), largest.cure);
}

std::string routing_note(const Problem& problem, const Estimate& result) {
  const double survives = result.survives_imbalance;
  return fmt::format(
      "The busiest of {} expert ranks gets {:.2f} times the mean load, {}. The plan {}.",
      result.layout.ep, result.expert_imbalance,
      problem.training.expert_imbalance > 0 ? "by training.expert_imbalance"
                                            : "as under a real router",
      survives == 0 ? "does not fit even if routing is balanced"
      : survives == worst_imbalance(problem.model, result.layout.ep)
          ? "fits however tokens are routed"
          : fmt::format("fits up to an imbalance of {:.2f}", survives));
}

// "7, 8 (x6), 6"
std::string layers_by_stage(const std::vector<Stage>& stages) {
  std::vector<std::string> parts;
  for (auto run = stages.begin(); run != stages.end();) {
    const auto end =
        std::find_if(run, stages.end(), [&](const Stage& s) { return s.layers != run->layers; });
    parts.push_back(end - run > 1 ? fmt::format("{} (x{})", run->layers, end - run)
                                  : std::to_string(run->layers));
    run = end;
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

bool extrapolates(const MeasuredLayers& layers, const Training& training, const Layout& layout) {
  constexpr int kReach = MeasuredLayers::kReach;
  return layout.tp > kReach * layers.most_tp || kReach * layout.tp < layers.least_tp ||
         1.0 * layout.micro_batch * training.seq_len / layout.cp > kReach * layers.most_tokens;
}

bool even(const Estimate& result) {
  const int first = result.stages.front().chunk_layers.front();
  return std::all_of(result.stages.begin(), result.stages.end(), [first](const Stage& stage) {
    return std::count(stage.chunk_layers.begin(), stage.chunk_layers.end(), first) ==
           std::ssize(stage.chunk_layers);
  });
}

// Tuned MoE recipes turn both on. A layout that has chosen them needs no advice.
void add_unused_speedups(std::vector<std::string>& notes, const Problem& problem,
                         const Estimate& result) {
  const Training& training = problem.training;
  const Layout& layout = result.layout;
  if (problem.model.experts == 0 || !problem.spec().has_speedups || problem.chose_speedups ||
      layout.recompute == Recompute::full) {
    return;
  }
  const auto offer = [&](OpenFlag Training::*speedup, std::string_view key, Seconds waiting_s,
                         std::string_view what) {
    if (training.*speedup || waiting_s <= kMuchWaiting * result.step_s) return;
    Problem changed = problem;
    changed.training.*speedup = true;
    if (!legal_sizes(changed, layout, OnRefusal::answer) ||
        !legal_options(changed, layout, OnRefusal::answer)) {
      return;
    }
    notes.push_back(
        fmt::format("{:.0f}% of the step waits for {}; a search with training.{}: true may hide "
                    "part of that.",
                    100 * waiting_s / result.step_s, what, key));
  };
  if (takes_ep_overlap(problem.model, training)) {
    offer(&Training::ep_overlap, "ep_overlap", result.time.ep_communication,
          "the experts' exchanges");
  }
  offer(&Training::cuda_graphs, "cuda_graphs", result.time.host, "the host");
}

}  // namespace

std::string host_memory_note(double bytes, const Cluster& cluster) {
  const std::string needs = fmt::format("A node needs {:.1f} GiB of host memory", in_gib(bytes));
  const double has = in_gib(cluster.host_memory);
  if (in_gib(bytes) <= has)
    return fmt::format("{}, and cluster.host_memory is {:.1f} GiB.", needs, has);
  return fmt::format(
      "{}, more than its cluster.host_memory of {:.1f} GiB; offload less, or use more nodes.",
      needs, has);
}

void add_moe_note(std::vector<std::string>& notes, const Problem& problem) {
  if (problem.model.experts == 0) return;
  notes.push_back(fmt::format("The range is wider for MoE: few runs are on record{}.",
                              guesses_routing(problem) ? ", and routers differ" : ""));
}

void add_evidence_notes(std::vector<std::string>& notes, const Problem& problem,
                        const Layout& layout) {
  if (problem.training.seq_len > kLongestWellMeasuredSequence) {
    notes.emplace_back("The range is wider: few measured runs have sequences this long.");
  }
  if (!problem.model.traced.empty()) {
    notes.push_back(
        fmt::format("The range is wider: the model is traced from {}, as plain PyTorch runs it, "
                    "and no run or profile has timed it.",
                    problem.model.traced.source));
  } else if (const std::string_view layers = problem.untimed(); !layers.empty()) {
    notes.push_back(
        fmt::format("The range is wider: the time of {} is an extrapolation from GEMMs and "
                    "attention, since no run or profile has timed it.",
                    layers));
  }
  if (std::string start = starting_precision_note(problem.model, problem.training); !start.empty())
    notes.push_back(std::move(start));
  if (problem.training.precision == Precision::nvfp4) {
    notes.emplace_back(
        "No nvfp4 run is on record. Its GEMMs are assumed to reach the share of their peak that "
        "fp8's do, and every layer is in nvfp4.");
  }
  if (problem.calibration.untried)
    notes.emplace_back("The range is wider: no training run on this GPU is on record.");
  if (!problem.calibration.borrowed_from.empty()) {
    notes.push_back(fmt::format("This GPU has no GEMM timings, and borrows the curves of {} GPUs.",
                                problem.calibration.borrowed_from));
  }
  notes.insert(notes.end(), problem.calibration.caveats.begin(), problem.calibration.caveats.end());
  if (problem.layers && extrapolates(*problem.layers, problem.training, layout)) {
    notes.push_back(fmt::format(
        "The profile is extrapolated: it was measured at tp {} to {}, and up to {} tokens.",
        problem.layers->least_tp, problem.layers->most_tp, problem.layers->most_tokens));
  }
  if (problem.table && !problem.table->of(TimedLayer::block, TimedOp::forward)
                            .kernels.reaches(grid_point(problem.training, layout)))
    notes.emplace_back(kBeyondTable);
}

std::vector<std::string> notes_on(const Problem& problem, const Placements& placements,
                                  const Estimate& result) {
  std::vector<std::string> notes;
  if (!result.fits || result.tight) notes.push_back(memory_note(problem, result));
  if (result.expert_imbalance > 0) notes.push_back(routing_note(problem, result));
  if (!even(result)) {
    notes.push_back(fmt::format("Layers are split unevenly, as {}. The stages hold {}.",
                                result.layout.pipeline_layout, layers_by_stage(result.stages)));
  }
  if (placements.tp.domains() > 1) {
    notes.emplace_back("tp groups cross the network, so every layer waits for it.");
  }
  add_unused_speedups(notes, problem, result);
  if (const double waiting = network_share(result.time, result.step_s, placements);
      waiting > kMuchWaiting) {
    notes.push_back(
        fmt::format("The range is wider: {:.0f}% of the step waits for the network, and clusters "
                    "differ most there.",
                    100 * waiting));
  }
  add_moe_note(notes, problem);
  add_evidence_notes(notes, problem, result.layout);
  return notes;
}

}  // namespace autotune
