#pragma once

// Runs the explorers of several threads over a job's spaces, one space after another.

#include <map>

#include "search/explorer.h"
#include "search/spaces.h"

namespace autotune {

struct FoundPlan : Candidate {
  const Spaces::Combination* combination = nullptr;  // of the Finder, which must outlive this

  [[nodiscard]] Estimate estimate() const;
};

// What a search is for.
struct Aim {
  enum class Count { nothing, to_one, all };

  int top = 1;
  Count count = Count::nothing;
  bool any_safe = false;  // the first safe plan will do
  // Only safe plans count. Splits are improved move by move only under 1F1B, whose walk is short.
  bool advises = false;
  const Layout* hint = nullptr;  // a good plan of a like job, whose slice is tried first
};

struct Found {
  std::vector<FoundPlan> plans;
  std::int64_t layouts = 0;  // if counted
};

class Finder {
 public:
  Finder(const Problem& problem, const LayoutChoices& choices, const LayoutChoices& given,
         const SearchOptions& options)
      : spaces_(problem, choices, given), options_(options) {}

  [[nodiscard]] const Space& plainest() const { return spaces_.plainest(); }

  Found find_plans(const Aim& aim);

  // After that: the fastest plan, if it is tight and takes at most `most_s`. No safe one may.
  [[nodiscard]] std::optional<Estimate> find_tight(Seconds most_s) const;

  // The layout that needs the least memory.
  [[nodiscard]] std::optional<Estimate> find_closest() const;

 private:
  using Combination = Spaces::Combination;
  using Prospects = std::vector<Prospect>;

  // What the search of one space leaves for later ones.
  struct Trail {
    std::vector<SliceFloor> floors;  // of each slice; empty if another space has the same
    Prospects tight;
  };

  const std::vector<SliceFloor>& floors_of(const Combination& each,
                                           std::vector<Explorer>& explorers);
  std::vector<Candidate> search_space(const Combination& each, const Found& earlier, const Aim& aim,
                                      std::int64_t* layouts);
  void merge(std::vector<Candidate> plans, const Combination& each, int top, Found& found) const;

  Spaces spaces_;
  SearchOptions options_;
  std::map<const Combination*, Trail> trails_;
};

}  // namespace autotune
