#pragma once

// What the stages of a pipeline send each other.

#include "model/pipeline/schedule.h"

namespace autotune {

// A micro-batch on its way between two stages.
struct Handover {
  double sent_bytes = 0;
  Transfer regather;  // by the receivers, if each got only its share
};

Handover handover(const Problem& problem, const Layout& layout, const Placements& placements);

// A blocking send holds its stage up. An overlapped one delays only its receiver, and slows the
// computation beside it by this share.
double held_by_sends(const Problem& problem, const Pipeline& pipeline);

// From one chunk to the next, within a domain and between two.
struct SendTimes {
  Seconds near_s = 0;
  Seconds far_s = 0;
};
SendTimes send_times(const Problem& problem, const Layout& layout, const Placements& placements);

}  // namespace autotune
