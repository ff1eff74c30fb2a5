#pragma once

// A space for each combination of ep_overlap, cuda_graphs and the dispatcher. They change the
// problem's rules as well as its prices, so they are no variants within one space.

#include <deque>
#include <optional>

#include "search/leaders.h"
#include "search/space.h"

namespace autotune {

class Spaces {
 public:
  // Throws if the choices contradict each other under every combination.
  Spaces(const Problem& problem, const LayoutChoices& choices, const LayoutChoices& given);
  Spaces(const Spaces&) = delete;
  Spaces& operator=(const Spaces&) = delete;

  struct Combination {
    Problem problem;
    LayoutChoices choices;
    std::optional<Space> space;  // of those two
    std::size_t extras = 0;      // the plainest has none, and wins ties
    bool counted = false;        // no plainer one has its layouts, or the job lists both
    const Combination* usual_dispatch = nullptr;  // if this one has the other dispatcher, unasked

    // Whether the usual dispatcher is at least as good for every pass of every layer.
    [[nodiscard]] bool loses_dispatch(const Sizes& sizes) const;
  };

  // In the order to search them: the usual dispatcher first, and then those with graphs.
  [[nodiscard]] const std::vector<const Combination*>& all() const { return all_; }
  [[nodiscard]] const Space& plainest() const { return *plainest_; }

  // Whether a search lists only the better of two plans that have the same sizes.
  [[nodiscard]] bool are_rivals(const Candidate& one, const Candidate& other) const;
  [[nodiscard]] bool lists_sizes_once() const;

 private:
  void relate(Combination& each);

  const LayoutChoices& choices_;
  std::deque<Combination> combinations_;
  std::vector<const Combination*> all_;
  const Space* plainest_ = nullptr;
};

}  // namespace autotune
