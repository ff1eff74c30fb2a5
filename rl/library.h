#pragma once

// What each library of reinforcement learning really does differently.

#include "autotune/job.h"

namespace autotune {

struct LibrarySpec {
  std::vector<Framework> frameworks;  // of its trainers
  std::vector<Engine> engines;
  std::vector<RlAlgorithm> algorithms;

  bool packs = true;             // sequences into micro-batches, but for DPO's pairs
  bool splits = true;            // it can generate one step ahead, on other GPUs
  bool offloads_trainer = true;  // it can, while the engine runs
  bool always_offloads = false;  // all of it, if the engine shares its GPUs; and the engine sleeps
  bool offloads_reference = true;
  bool swaps_reference = false;  // from the host, into the policy's own tensors
  bool sleeps_on_host = false;   // the sleeping engine's weights are kept there, and not dropped
  bool one_process = false;      // the trainer and a colocated engine share a CUDA context
  bool reference_as_policy = false;  // its weights are as wide as the policy's, not 16 bits
  bool pads = true;  // without packing, a micro-batch is as long as its longest sequence
  Loss loss = Loss::automatic;
  bool skips_old_logprobs = false;  // if a step has one update, whose own forward pass gives them
};

// The job's, or else the usual one for its algorithm and framework.
RlLibrary library_of(const Rl& rl, const Training& training);

const LibrarySpec& spec_of(RlLibrary library);

// With the keys that the library leaves no choice in, where they are open.
Rl closed_by_library(Rl rl, const Training& training);
Training closed_by_library(Training training, const Rl& rl, const Device& gpu);

// The trainer's choices, with those that are open kept to what the library can run.
LayoutChoices limited_by_library(const Rl& rl, const Training& training, LayoutChoices choices);
// For a search: the values that its settings can name, of the keys that are still open.
LayoutChoices searched_in_library(const Rl& rl, const Model& model, const Training& training,
                                  LayoutChoices choices);

}  // namespace autotune
