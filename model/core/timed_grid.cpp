#include "model/core/timed_grid.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "model/core/measured.h"

namespace autotune {
namespace {

// The share of the modelled time by which two sizes must differ for their slope to outweigh noise.
constexpr double kClearGrowth = 0.2;

// The last step shows how much of the slowdown grows with the work. The rest is a fixed cost.
// Further work is never cheaper than both the model and the last point say.
TimePair beyond(const TimePair& before, const TimePair& last, double steps) {
  const Seconds growth_s = last.modelled_s - before.modelled_s;
  if (growth_s <= 0) return last;
  const double slope =
      std::max((last.measured_s - before.measured_s) / growth_s, std::min(1.0, last.slowdown()));
  const double usual = std::min(slope, std::max(1.0, last.slowdown()));
  const double marginal =
      std::lerp(usual, slope, std::min(1.0, growth_s / last.modelled_s / kClearGrowth));
  return {last.measured_s + steps * marginal * growth_s, last.modelled_s + steps * growth_s};
}

// Both times are taken as straight between two sizes, so what the model knows of their shape stays
// in the modelled time that the slowdown multiplies.
TimePair along(const auto& points, double size, auto times_of) {
  auto high = points.lower_bound(size);
  if (high == points.begin() || points.size() == 1) return times_of(points.begin()->second);
  if (high == points.end()) --high;
  const auto low = std::prev(high);
  const TimePair a = times_of(low->second);
  const TimePair b = times_of(high->second);
  const double share = (size - low->first) / (high->first - low->first);
  if (share > 1) return beyond(a, b, share - 1);
  return {std::lerp(a.measured_s, b.measured_s, share),
          std::lerp(a.modelled_s, b.modelled_s, share)};
}

double slowdown_at_tp(const TimedGrid::ByBatch& batches, GridPoint at, bool by_tokens) {
  if (by_tokens && batches.size() == 1) at.seq_len *= at.batch / batches.begin()->first;
  const auto at_seq_len = [&at](const TimedGrid::BySeqLen& lengths) {
    return along(lengths, at.seq_len, [](const TimePair& times) { return times; });
  };
  return along(batches, at.batch, at_seq_len).slowdown();
}

}  // namespace

double TimedGrid::slowdown(GridPoint at, bool by_tokens) const {
  if (empty()) return 1;
  at.tp = std::clamp(at.tp, by_tp_.begin()->first, by_tp_.rbegin()->first);
  const auto high = by_tp_.lower_bound(at.tp);
  const double above = slowdown_at_tp(high->second, at, by_tokens);
  if (high->first == at.tp) return above;
  const auto low = std::prev(high);
  return std::lerp(slowdown_at_tp(low->second, at, by_tokens), above,
                   std::log(at.tp / low->first) / std::log(high->first / low->first));
}

bool TimedGrid::reaches(const GridPoint& at) const {
  constexpr int kReach = MeasuredLayers::kReach;
  if (empty()) return true;
  double most_tokens = 0;
  for (const auto& [tp, batches] : by_tp_) {
    for (const auto& [batch, lengths] : batches)
      most_tokens = std::max(most_tokens, batch * lengths.rbegin()->first);
  }
  return kReach * at.tp >= by_tp_.begin()->first && at.tp <= kReach * by_tp_.rbegin()->first &&
         at.batch * at.seq_len <= kReach * most_tokens;
}

}  // namespace autotune
