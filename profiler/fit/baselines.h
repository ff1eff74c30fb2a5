#pragma once

// The small runs from which a model's layers are fitted: one layer, at a few sizes.

#include <string>
#include <vector>

#include "autotune/job.h"

namespace autotune {

struct Baseline {
  std::string kind;  // a BodyKind's name
  int tp = 1;
  int seq_len = 0;
  int micro_batch = 1;

  bool operator==(const Baseline&) const = default;
};

// For each kind of layer that the completed job has: tp 4 and tp 8 at 4k tokens, and tp 4 at 8k.
// They are smaller where the model, the job's sequence or `ranks` is, which each tp must divide. A
// tp that the job lists is measured too.
std::vector<Baseline> baselines_of(const Job& job, int ranks);

// The sizes of tp for a table of layer times: those that the job lists, and for an open one 1, 2, 4
// and 8 as far as it has GPUs. Where the probe cannot split the model that far, it is the next size
// below.
std::vector<int> table_tps(const Job& job);

Layout baseline_layout(const Job& job, const Baseline& baseline, int gpus);

// The one-layer job, on `gpus` GPUs, with its layout pinned.
Job baseline_job(const Job& job, const Baseline& baseline, int gpus);

// Throws unless every layer is dense attention and then an MLP or experts, at the model's sizes.
// AIOB's files, tables of layer times and warm-ups know no others.
void require_plain_layers(const Model& model);

}  // namespace autotune
