#pragma once

#include <map>
#include <optional>
#include <vector>

#include "search/bounds.h"
#include "search/leaders.h"
#include "search/space.h"

namespace autotune {

// One thread's view of a space, with the prices that it has already worked out.
class Explorer {
 public:
  Explorer(const Space& space, bool prune);

  // Whether a lower bound rules out a better cost.
  [[nodiscard]] bool beaten(double bound, double cost) const;

  // No layout of the slice that fits is faster. Endless if none can fit.
  Seconds least_time(const Slice& slice);

  // For each of a slice's sizes, offers the best layout that fits, or one for each value that the
  // user listed.
  void find_fastest(const std::vector<Sizes>& slice, Leaders& leaders);

  // Roughly what the sizes need with every layer recomputed.
  double guess_least_memory(const Sizes& sizes);

  // Offers the layout that needs the least memory, with that as its cost.
  void find_smallest(const Sizes& sizes, Leaders& leaders);

 private:
  // The prices of one variant.
  struct Prices {
    Layout layout;
    Placements placements;
    ShardCost shard;
    bool stale = true;  // what follows is that of an earlier shard
    UnitCosts plain;
    UnitCosts whole;                                  // every layer recomputed
    std::vector<std::optional<UnitCosts>> selective;  // by recompute option, on demand
  };
  using Winners = std::map<std::tuple<int, int, std::size_t, int>, Candidate>;

  Prices* prices_for(std::size_t variant, const Sizes& sizes);
  void price_units(Prices& prices);
  Seconds least_time(const Sizes& sizes);
  void try_recomputation(Prices& prices, const Chunks& chunks, Position position,
                         const Step::Bottleneck& bottleneck, const Leaders& leaders,
                         Candidate& winner);
  void try_sizes(const Sizes& sizes, Leaders& leaders);
  const UnitCosts& costs_under(Prices& prices, std::size_t option);
  void list_hopeful_options(Prices& prices, const Interleaving& interleaving, double to_beat);
  void try_split(Prices& prices, const Chunks& chunks, std::size_t variant, std::size_t split,
                 const Leaders& leaders, Winners& winners);

  const Space& space_;
  const Problem& problem_;
  bool prune_;
  Bounds bounds_;
  Step step_;
  std::vector<Prices> prices_;
  std::vector<Modules> too_slow_;
  std::vector<std::pair<Seconds, std::size_t>> hopeful_;  // recompute options, by their least time
};

}  // namespace autotune
