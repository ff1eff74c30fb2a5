#pragma once

// Every legal layout that the choices admit, as a product that is never written out.

#include <functional>
#include <map>
#include <vector>

#include "search/options.h"

namespace autotune {

// The sizes that fix the shapes of all but the experts.
struct Slice {
  int tp = 1;
  int cp = 1;
  int micro_batch = 1;

  bool operator==(const Slice&) const = default;
};

struct Sizes {
  Slice slice;
  int ep = 1;
  int etp = 1;
  int pp = 1;

  void apply_to(Layout& layout, int gpus) const;
};

// The layers, by kind, for which a stage waits on average, to pass the first micro-batch on and the
// last one back.
std::vector<double> layers_waited_for(const Chunks& chunks, const Pipeline& pipeline);

// A schedule, with a number of chunks on each stage.
struct Interleaving {
  PipelineSchedule schedule = PipelineSchedule::one_f_one_b;
  int vpp = 1;
  std::vector<Chunks> splits;
  std::vector<double> waited_for;  // the least of each kind over the splits
  std::int64_t layouts = 0;        // splits times ways to recompute

  void apply_to(Layout& layout) const {
    layout.schedule = schedule;
    layout.vpp = vpp;
  }
};

class Space {
 public:
  // It keeps to what the framework's export can express, unless the keys that the job has `given`
  // ask for more, or leave nothing else.
  Space(const Problem& problem, const LayoutChoices& choices, const LayoutChoices& given);
  Space(const Problem& problem, const LayoutChoices& choices) : Space(problem, choices, choices) {}

  [[nodiscard]] const Problem& problem() const { return problem_; }
  [[nodiscard]] const std::vector<Slice>& slices() const { return slices_; }
  [[nodiscard]] const std::vector<Variant>& variants() const { return variants_; }
  [[nodiscard]] const std::vector<RecomputeOption>& recompute() const { return recompute_; }
  [[nodiscard]] bool keeps_to_export() const { return keeps_to_export_; }
  [[nodiscard]] bool order_is_listed() const { return !choices_.order.empty(); }
  [[nodiscard]] bool vpp_is_listed() const { return !choices_.vpp.empty(); }
  [[nodiscard]] bool schedule_is_listed() const { return !choices_.schedule.empty(); }
  [[nodiscard]] bool splits_are_listed() const { return splits_are_listed_; }

  // Whether each set of sizes has only one plan.
  [[nodiscard]] bool one_group() const { return one_group_; }

  // The legal completions of a slice, pp varying fastest. `wanted` may leave some pp out.
  [[nodiscard]] std::vector<Sizes> sizes_of(const Slice& slice,
                                            const std::function<bool(int pp)>& wanted = {}) const;
  [[nodiscard]] bool has_sizes(const Slice& slice) const { return !stages_of(slice).empty(); }

  // The variants that may be legal at some of those.
  [[nodiscard]] std::vector<std::size_t> variants_at(const Slice& slice) const;

  // The legal layouts that have these sizes.
  [[nodiscard]] std::int64_t count(const Slice& slice) const;
  [[nodiscard]] std::int64_t count(const Sizes& sizes) const;

  // Applies one of its slice's variants to a layout that has its sizes, and tells whether the
  // result is legal and no earlier variant's too.
  bool apply_variant(std::size_t index, Layout& layout) const;

  [[nodiscard]] bool admits(const Split& split) const;

  // legal_schedule decides which of them a batch admits.
  [[nodiscard]] const std::vector<Interleaving>& interleavings(int pp) const {
    return pipelines_.at(pp);
  }

 private:
  [[nodiscard]] bool has_layout() const;
  [[nodiscard]] std::vector<int> stages_of(const Slice& slice) const;
  bool apply_if_new(std::size_t index, Layout& layout) const;
  [[nodiscard]] bool allows(const Layout& layout) const;
  [[nodiscard]] std::int64_t count(std::span<const Sizes> all,
                                   std::span<const std::size_t> variants) const;

  const Problem& problem_;
  const LayoutChoices& choices_;
  const LayoutChoices& given_;
  bool keeps_to_export_ = true;
  std::vector<Slice> slices_;
  std::vector<int> ep_;
  std::vector<int> etp_;
  std::map<int, std::vector<Interleaving>> pipelines_;  // by pp
  std::vector<Variant> variants_;
  std::vector<RecomputeOption> recompute_;
  bool splits_are_listed_;
  bool one_group_ = false;
};

}  // namespace autotune
