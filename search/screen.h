#pragma once

// Bounds a step for each set of sizes, without pricing any. Only the routed operators change with
// ep and etp, and they change with nothing else but a rank's tokens. So a slice is priced once, the
// routed operators once for all slices that have those tokens, and a bound is a sum of the two.

#include <map>
#include <memory>

#include "search/bounds.h"
#include "search/leaders.h"
#include "search/room.h"
#include "search/space.h"

namespace autotune {

// What no ep, etp, pp or sharding of a slice can beat, in Megatron's order of ranks.
struct SliceFloor {
  struct Way {  // one for each variant that changes the blocks, and may fit
    bool sequence_parallel = false;
    std::vector<BlockTimes> blocks;      // but for their routed operators
    std::vector<BlockTimes> with_gemms;  // and the FLOPs of those, at the best rate
  };
  std::vector<Way> ways;
  Seconds least_s = kNever;
};

struct Prospect {
  Seconds least_s = 0;
  Sizes sizes;
  double most = kNever;  // a plan of theirs that costs more is known to be beaten
};

// Not for several threads.
class Screen {
 public:
  Screen(const Space& space, Room room, bool prune);

  SliceFloor floor_of(const Slice& slice);

  // Those sizes of a slice that may fit and take at most `most_s`, the most promising first.
  std::vector<Prospect> prospects_of(const Slice& slice, const SliceFloor& floor, Seconds most_s);

  // Whether the routed experts' state takes at most so many bytes under one of the variants.
  bool experts_fit_in(double bytes, const Sizes& sizes, std::span<const std::size_t> variants);

 private:
  // The routed operators of the block of experts, with nothing hidden.
  struct Routed {
    Seconds compute_s = 0;
    Seconds exchange_s = 0;
    Seconds host_s = 0;
    Parameters experts;
  };

  [[nodiscard]] SliceFloor::Way way_of(const Layout& layout) const;
  [[nodiscard]] double least_stretch(const Sizes& sizes) const;
  const Routed& routed_at(const Layout& layout);
  Seconds least_work(const Sizes& sizes, const SliceFloor& floor);

  const Space& space_;
  const Problem& problem_;
  Bounds bounds_;
  Room room_;
  bool prune_;
  int experts_;  // the block whose routed operators are priced apart; -1 if none is
  std::shared_ptr<const Problem> unhidden_;  // the same without ep_overlap
  PricedBlocks blocks_;
  PricedBlocks unhidden_blocks_;
  std::map<std::tuple<double, int, int>, Routed> routed_;  // by tokens, ep and etp
  Layout layout_;
  std::vector<BlockTimes> times_;
};

// A bound and the time that it bounds are summed differently.
inline bool exceeds(double bound, double cost) {
  constexpr double kRounding = 1e-9;
  return bound * (1 - kRounding) > cost;
}

}  // namespace autotune
