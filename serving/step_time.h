#pragma once

// How long one step of an engine takes.

#include "autotune/estimate.h"
#include "serving/replica.h"

namespace autotune {

// What one replica puts through its stages together.
struct StepLoad {
  double decoding = 0;        // requests, with one token each
  double prefill = 0;         // tokens
  double others_prefill = 0;  // on each replica that shares the experts, on average
  double context = 0;         // a decoding request's cached tokens; 0 is input + output / 2
};

Seconds total_time(const TimeByCause& time);

// One block's share of a step, without sampling and before a profile's layer times correct it.
TimeByCause modelled_block_time(Replica& replica, int block, const StepLoad& load);

// Whether a profile's layer times are far from the job's prompt, or from so many decoding requests.
bool beyond_table(const Replica& replica, double decoding);

// Until the same requests can step again, while `in_flight` such batches fill the pipeline.
TimeByCause step_time(Replica& replica, const StepLoad& load, int in_flight);

}  // namespace autotune
