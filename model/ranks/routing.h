#pragma once

// How unevenly a router loads the ranks of an ep group.

#include "autotune/job.h"

namespace autotune {

// The busiest rank's rows over the mean, if every token went to as many of its experts as it can.
double worst_imbalance(const Model& model, int ep);

// What real routers make of that ratio, on average over layers and micro-batches.
double usual_imbalance(const Model& model, int ep);

// What the plan is priced at: the job's expert_imbalance, or else the usual one. Experts that are
// padded to a capacity have 1.
double imbalance_of(const Model& model, const Training& training, int ep);

}  // namespace autotune
