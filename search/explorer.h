#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "autotune/search.h"
#include "search/balancer.h"
#include "search/screen.h"
#include "search/unloader.h"

namespace autotune {

enum class Ranking {
  safe_first,  // and then by expected throughput
  safe_only,   // for advice, which improves splits move by move only under 1F1B
  fastest      // of all that fit
};

// One thread's view of a space, with the prices that it has already worked out.
class Explorer {
 public:
  Explorer(const Space& space, const SearchOptions& options, Ranking ranking);

  // What a set of sizes must cost at most to be of use.
  void cap_by(std::function<double(const Sizes&)> ceiling) { ceiling_ = std::move(ceiling); }

  // It is asked only about sizes that might otherwise lead.
  void leave_out(std::function<bool(const Sizes&)> unwanted) { unwanted_ = std::move(unwanted); }

  // Throws if the caller has asked the search to stop.
  void check_stop() const;

  // Whether a lower bound rules out a better cost.
  [[nodiscard]] bool beaten(double bound, double cost) const;

  Screen& screen() { return screen_; }

  // The sizes at which a tight layout was seen so far, each with a bound on such layouts' time.
  [[nodiscard]] const std::vector<Prospect>& tight_prospects() const { return tight_; }

  // Spends a limited effort on each of a slice's sizes, and offers what it finds to `scouted`, and
  // to `leaders` too if nothing was left untried. Returns the other sizes that may yet lead.
  std::vector<Prospect> scout(const std::vector<Prospect>& prospects, Leaders& scouted,
                              Leaders& leaders);

  // For each of the sizes, offers the best layout that fits, or one for each value that the user
  // listed.
  void find_fastest(const std::vector<Prospect>& prospects, Leaders& leaders);

  // Roughly what the sizes need with every layer recomputed, or infinity if that is above `most`.
  double guess_least_memory(const Sizes& sizes, double most);

  // Offers the layout that needs the least memory, with that as its cost.
  void find_smallest(const Sizes& sizes, Leaders& leaders);

 private:
  // The prices of one variant.
  struct Prices {
    Layout layout;
    Placements placements;
    PricedBlocks blocks;
    PricedStages stages;
    Room::Needs needs;
    // What follows is empty until it is needed.
    LayerCosts plain;
    LayerCosts whole;                                  // every layer recomputed
    std::vector<std::optional<LayerCosts>> selective;  // by recompute option, on demand
  };
  using Winners = std::map<std::tuple<int, int, std::size_t, int, PipelineSchedule>, Candidate>;

  // A variant with an interleaving.
  struct Branch {
    std::size_t variant = 0;
    const Interleaving* interleaving = nullptr;
    std::span<const double> waited_for;  // under each split that is tried next
    bool modules_suffice = true;         // it may fit if all that are searched are recomputed
    Seconds overhead_s = 0;              // which the bounds on its layers' time leave out
    Seconds least_s = 0;                 // under any split
    // The recompute options that may win, by their least time; on demand.
    std::optional<std::vector<std::pair<Seconds, std::size_t>>> hopeful;
  };

  [[nodiscard]] double risk_weight(double oom_risk) const;
  Prices* prices_for(std::size_t variant, const Sizes& sizes);
  void price_layers(Prices& prices);
  void price_recomputed_layers(Prices& prices);
  void add_branches(std::size_t variant, Prices& prices, double to_beat,
                    std::vector<Branch>& branches);
  const std::vector<std::size_t>& variants_at(const Slice& slice);
  const LayerCosts& costs_under(Prices& prices, std::size_t option);
  Prices& prices_of(const Branch& branch);
  [[nodiscard]] double to_beat(const Leaders& leaders) const;
  std::vector<Branch> branches_of(const Sizes& sizes, const Leaders& leaders);
  [[nodiscard]] bool layers_can_fit(const Prices& prices, const LayerCosts& costs) const;
  [[nodiscard]] bool modules_can_fit(const Prices& prices, Modules recomputed) const;
  [[nodiscard]] bool may_fit(const Branch& branch, std::size_t index) const;
  bool has_hopeful_options(Branch& branch, double to_beat);
  bool some_option_can_win(const Branch& branch, double to_beat);
  bool try_sizes(const Prospect& prospect, const Leaders& shared, std::int64_t effort);
  void offer_winners(Leaders& leaders) const;
  void try_splits_by_count(std::vector<Branch>& branches, const Leaders& leaders);
  [[nodiscard]] const LayerCosts& likely_costs(const Prices& prices) const;
  void try_splits_by_cost(std::vector<Branch>& branches, const Leaders& leaders);
  void try_new_split(Branch& branch, const Chunks& chunks, std::size_t split,
                     const Leaders& leaders);
  void try_splits_by_room(Branch& branch, const Chunks& start, std::size_t split,
                          const Leaders& leaders);
  void try_split(Branch& branch, const Chunks& chunks, std::size_t split, const Leaders& leaders);
  std::pair<int, int> layers_that_may_fit(Prices& prices, const Chunks& chunks, std::size_t index);
  void try_recomputation(Prices& prices, const Chunks& chunks, Position position,
                         const Step::Bottleneck& bottleneck, const Leaders& leaders,
                         Candidate& winner);

  const Space& space_;
  const Problem& problem_;
  Ranking ranking_;
  bool prune_;
  std::stop_token stop_;
  Bounds bounds_;
  Room room_;
  Room any_room_;  // under every ranking, so that all of them try the same splits
  Screen screen_;
  Step step_;
  std::optional<Slice> slice_;  // in hand
  std::vector<std::size_t> variants_;
  std::vector<Prices> prices_;
  Modules all_modules_ = 0;         // that some option recomputes
  bool recomputes_layers_ = false;  // some option does, whole or per-op
  std::vector<Modules> too_slow_;
  std::vector<std::size_t> thorough_;  // the options for which stages are unloaded
  Balancer balancer_;
  Unloader unloader_;
  std::function<double(const Sizes&)> ceiling_;
  std::function<bool(const Sizes&)> unwanted_;
  std::vector<Prospect> tight_;
  Seconds least_tight_s_ = kNever;  // of the sizes in hand
  Winners winners_;                 // of the sizes in hand
  std::int64_t effort_ = 0;         // the chunks that may yet be priced for them
};

}  // namespace autotune
