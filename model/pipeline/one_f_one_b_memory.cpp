#include <algorithm>
#include <limits>
#include <utility>

#include "model/pipeline/one_f_one_b.h"

namespace autotune {
namespace {

// A pass through a chunk of one makeup, in bytes.
struct Footprint {
  double kept = 0;
  double forward = 0;  // what each pass's peak adds to that
  double backward = 0;
  const PassCost* pass = nullptr;
};

// The last stands for the forward passes that a step no longer has.
std::span<const Footprint> footprints_of(std::span<const PassCost> passes, WalkStorage& storage) {
  auto& all = kept_in<std::vector<Footprint>>(storage.footprints);
  if (all.size() <= passes.size()) all.resize(passes.size() + 1);
  auto own = all.begin();
  for (const PassCost& pass : passes) {
    const double kept = pass.kept.total();
    *own++ = {kept, pass.forward_peak.total() - kept, pass.backward_peak.total() - kept, &pass};
  }
  *own++ = {.forward = -std::numeric_limits<double>::infinity()};
  return {all.begin(), own};
}

}  // namespace

// Slot n of the schedule is forward pass n, if there is one, and then backward pass n - warmup.
// Passes come in runs of pp on one chunk. While neither run ends, memory is linear in n, so only
// the ends of such a stretch can be the peak. After the warm-up the pattern repeats every vpp runs.
Usage OneFOneB::peak_in_flight(const Pipeline& pipeline, int stage, const ChunkCosts& chunks,
                               WalkStorage& storage) const {
  const int pp = pipeline.pp;
  const int warmup = warmup_passes(pipeline, stage);
  if (pipeline.vpp == 1) {
    const PassCost& chunk = chunks.pass(stage);
    Usage own = chunk.forward_peak;
    own.raise_to(chunk.backward_peak);
    return own.plus({std::min(warmup, pipeline.micro_batches - 1) * chunk.kept.total()});
  }

  const std::span footprints = footprints_of(chunks.passes, storage);
  const int* makeups = chunks.makeups.data();
  const int count = pipeline.chunks();
  int rounds = pipeline.micro_batches / pp;  // of forward passes, with the current one
  int next = stage;
  const auto next_run = [&] {
    if (next >= count) {
      next = stage;
      --rounds;
    }
    const int makeup = makeups[std::exchange(next, next + pp)];
    return rounds > 0 ? &footprints[makeup] : &footprints.back();
  };

  const Footprint* forward = next_run();
  const Usage* peak = &forward->pass->forward_peak;
  double most = 0;
  double held = 0;
  int begun = warmup;  // passes of the forward run, when a backward run starts
  for (; begun >= pp; begun -= pp) {
    held += pp * forward->kept;
    if (held + forward->forward > most) {
      most = held + forward->forward;
      peak = &forward->pass->forward_peak;
    }
    forward = next_run();
  }
  held += begun * forward->kept;

  const auto stretch = [&](const Footprint& backward, double slots) {
    const double first = held + forward->kept;
    held += slots * (forward->kept - backward.kept);
    const double highest =
        std::max(first, held + backward.kept) + std::max(forward->forward, backward.backward);
    if (highest <= most) return;
    most = highest;
    peak = forward->forward >= backward.backward ? &forward->pass->forward_peak
                                                 : &backward.pass->backward_peak;
  };
  for (int chunk = stage + count - pp; chunk >= 0; chunk -= pp) {
    const Footprint& backward = footprints[makeups[chunk]];
    stretch(backward, pp - begun);
    forward = next_run();
    if (begun > 0) stretch(backward, begun);
  }
  return peak->plus({std::max(0.0, most - peak->total())});
}

int OneFOneB::least_in_flight(const Pipeline& pipeline, int stage) const {
  const int in_last_chunk = warmup_passes(pipeline, stage) + 1 - (pipeline.vpp - 1) * pipeline.pp;
  return std::min({in_last_chunk, pipeline.pp, pipeline.micro_batches});
}

}  // namespace autotune
