#pragma once

#include <algorithm>

#include "model/cost/layer_cost.h"

namespace autotune {

// What a rank holds whatever the schedule does, in bytes.
struct StageState {
  Parameters parameters;
  double shared_parameters = 0;  // an embedding of which another stage has a copy
  double layer_parameters = 0;   // that the largest trains
  int ddp_buckets = 0;
  State model;
  double buffers = 0;
  double copies = 0;  // those of the buffers that copy every weight or gradient
  double optimizer_transient = 0;
  double temporaries = 0;  // the largest of any operator
  double gathered = 0;     // by sequence parallelism in one pass, into buffers that are not reused
  double outside = 0;      // of PyTorch's allocator: the CUDA context and communication buffers
  double padding = 0;      // what a padded batch would keep besides, as a share of the activations
  double frozen = 0;       // of model.weights
  double late_gradients = 0;  // those of model.gradients that the step's one backward pass makes
  double held_inputs = 0;     // of layers, with their gradients, until the backward pass ends

  // When the backward pass starts.
  [[nodiscard]] double allocated() const { return model.total() - late_gradients + buffers; }
  // The part of that which is a sum over the layers.
  [[nodiscard]] double of_layers() const { return model.total() - late_gradients + copies; }
};

// It is the same for every vpp and schedule, so its buffers lack what is `received_ahead`.
StageState stage_state(const Problem& problem, const Layout& layout, const PricedBlocks& blocks,
                       LayerCounts layers);

// Of a stage that has one layer, of that kind.
StageState layer_state(const Problem& problem, const Layout& layout, const PricedBlocks& blocks,
                       int kind);

// The hidden states that a stage receives ahead of their turn.
double received_ahead(const Problem& problem, const Layout& layout, LayerCounts layers);

struct StageMemory {
  Usage usage;           // at the peak, above the state
  double gradients = 0;  // that exist then
  double allocated = 0;
  double reserved = 0;
  double evicted = 0;   // cache that does not fit, and is freed and allocated again and again
  double refilled = 0;  // buffers that are allocated anew for each micro-batch
  double likely = 0;    // the least that the stage can run in, by the best guess
  double error = 0;     // one standard deviation of that guess
  double required = 0;  // their sum
};

// What the passes put on top of a stage's state.
struct Load {
  Usage peak;  // of the micro-batches in flight
  Usage last;  // what the backward pass ends with
  // The most that any layer makes, at the peak or not. The allocator keeps blocks for both.
  double logits = 0;
  double temporaries = 0;

  void add_layer(const Usage& usage) {
    logits = std::max(logits, usage.logits);
    temporaries = std::max(temporaries, usage.transient);
  }
};

StageMemory stage_memory(const Problem& problem, const StageState& state, const Load& load);

// One standard deviation of what is outside the allocator. Assumed: docs/model.md gives the reason.
inline constexpr double kOutsideError = 0.25;

// A plan with more is tight, and is ranked after all that have no more.
inline constexpr double kSafeRisk = 0.02;
// The spare memory that leaves that risk, in standard deviations, lies between these.
inline constexpr double kUnsafeDeviations = 2.05;
inline constexpr double kSafeDeviations = 2.06;

// In standard deviations.
inline double headroom_of(const StageMemory& memory, double capacity) {
  return (capacity - memory.likely) / memory.error;
}

double oom_risk(double headroom);
inline double oom_risk(const StageMemory& memory, double capacity) {
  return oom_risk(headroom_of(memory, capacity));
}

}  // namespace autotune
