#include "model/fetching.h"

#include <cmath>

namespace autotune {
namespace {

constexpr double kPrefetchBucket = 5e7;
constexpr double kReuseDistance = 1e9;  // a weight that is needed again within it stays gathered

// A call takes whole matrices, until they fill its bucket.
void split(Transfer& transfer, double bucket_bytes, double matrices) {
  transfer.calls =
      std::clamp(std::ceil(transfer.bytes / bucket_bytes), 1.0, std::max(1.0, matrices));
  transfer.bytes /= transfer.calls;
}

}  // namespace

UnitTransfers fetch_by_matrix(const StateTransfers& whole, double parameters,
                              const Linears& linears, double element, bool frees) {
  UnitTransfers unit{whole};
  for (Transfer& gather : unit.shards.gathers)
    split(gather, kPrefetchBucket * element, linears.count);
  for (Transfer& reduction : unit.shards.reductions)
    split(reduction, kDeepSpeedBucket * element, linears.count);
  if (!frees || parameters == 0) return unit;

  unit.waited = linears.oversized / parameters;
  // A layer beyond the reuse distance loses its first matrices before the backward pass returns to
  // them. It never loses the last.
  const double lost = std::max(0.0, parameters / kReuseDistance - 1);
  unit.regathers.gathers = unit.shards.gathers;
  for (Transfer& gather : unit.regathers.gathers)
    gather.calls = std::min(std::round(lost * gather.calls), gather.calls - 1);
  return unit;
}

// The last prefetch starts just under the limit.
double most_live(double largest_matrix, double table) {
  return std::max(table, kLiveParameters + std::max(largest_matrix, kPrefetchBucket));
}

}  // namespace autotune
