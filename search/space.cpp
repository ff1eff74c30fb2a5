#include "search/space.h"

#include <algorithm>
#include <numeric>

#include "model/core/deepspeed_sizes.h"
#include "model/core/launch_limits.h"
#include "model/core/layout_keys.h"
#include "model/ranks/grid.h"
#include "model/state/sharding.h"
#include "search/resolve.h"
#include "search/splits.h"

namespace autotune {
namespace {

// The limits of an open key. A list or a pin may go beyond them.
constexpr int kLargestMicroBatch = 128;
constexpr int kLargestVpp = 32;
constexpr int kLargestZeroBubbleVpp = 4;
constexpr int kLargestCp = 256;
constexpr int kLargestTensorSplit = 128;

std::vector<int> chosen_or_divisors(const std::vector<int>& chosen, int whole, int most) {
  std::vector<int> divisors = chosen;
  std::erase_if(divisors, [whole](int size) { return whole % size != 0; });
  if (!chosen.empty()) return divisors;
  for (int d = 1; d <= std::min(whole, most); ++d) {
    if (whole % d == 0) divisors.push_back(d);
  }
  return divisors;
}

void note_waits(Interleaving& interleaving, const std::vector<double>& waits) {
  std::vector<double>& least = interleaving.waited_for;
  if (least.empty()) least = waits;
  for (std::size_t kind = 0; kind < waits.size(); ++kind)
    least[kind] = std::min(least[kind], waits[kind]);
}

Interleaving interleaving_of(const Space& space, const Splitter& splitter,
                             PipelineSchedule schedule, int pp, int vpp) {
  const Pipeline pipeline{pp, vpp, 1, &schedule_of(schedule)};
  Interleaving interleaving{.schedule = schedule, .vpp = vpp};
  for (Split& split : splitter.splits(pipeline, OnRefusal::answer)) {
    if (!space.admits(split)) continue;
    const Chunks& chunks =
        interleaving.splits.emplace_back(space.problem(), std::move(split), pipeline);
    note_waits(interleaving, layers_waited_for(chunks, pipeline));
    for (const RecomputeOption& option : space.recompute()) {
      const auto [fewest, most] = option.chunk_layers(vpp, chunks.largest());
      interleaving.layouts += most - fewest + 1;
    }
  }
  return interleaving;
}

std::vector<int> vpp_values(const LayoutChoices& choices, const Splitter& splitter, int pp) {
  if (!choices.vpp.empty()) return choices.vpp;
  int most = pp == 1 ? 1 : kLargestVpp;
  for (const Split& split : splitter.written()) most = std::max(most, split.chunks() / pp);
  std::vector<int> values(most);
  std::iota(values.begin(), values.end(), 1);
  return values;
}

// Unasked, GPipe is tried with one chunk. A V's end stages are no ends of the model.
std::vector<PipelineSchedule> schedules_for(const Problem& problem, const LayoutChoices& choices,
                                            int pp, int vpp) {
  using enum PipelineSchedule;
  std::vector<PipelineSchedule> schedules = choices.schedule;
  const bool open = schedules.empty();
  if (open) schedules = {one_f_one_b};
  if (open && pp > 1 && problem.spec().schedules == kEverySchedule) {
    if (vpp == 1) schedules.push_back(gpipe);
    if (vpp <= kLargestZeroBubbleVpp || !choices.vpp.empty()) schedules.push_back(zero_bubble);
    if (choices.first_stage_layers.empty() && choices.last_stage_layers.empty())
      schedules.insert(schedules.end(), {zbv, dualpipev});
  }
  std::erase_if(schedules, [vpp](PipelineSchedule each) { return is_vee(each) && vpp != 2; });
  return schedules;
}

}  // namespace

std::vector<double> layers_waited_for(const Chunks& chunks, const Pipeline& pipeline) {
  const int pp = pipeline.pp;
  std::vector<double> waits(chunks.on_stage(0).size());
  for (int chunk = 0; pipeline.schedule->waits_at_both_ends() && chunk < pp; ++chunk) {
    chunks.for_each_run(chunk, 0, [&](int kind, int times, bool /*recomputed*/) {
      waits[kind] += times * (pp - 1.0 - chunk) / pp;
    });
  }
  return waits;
}

void Sizes::apply_to(Layout& layout, int gpus) const {
  layout.tp = slice.tp;
  layout.cp = slice.cp;
  layout.micro_batch = slice.micro_batch;
  layout.ep = ep;
  layout.etp = etp;
  layout.pp = pp;
  layout.schedule = PipelineSchedule::one_f_one_b;  // until an interleaving gives its own
  layout.dp = std::max(1, gpus / slice.tp / slice.cp / pp);
}

Space::Space(const Problem& problem, const LayoutChoices& choices, const LayoutChoices& given)
    : problem_(problem),
      choices_(choices),
      given_(given),
      splits_are_listed_(autotune::splits_are_listed(choices)) {
  check_orders(choices);
  const Model& model = problem.model;
  const int gpus = problem.cluster.gpus;
  variants_ = variants_of(problem, choices);
  recompute_ = recompute_options(problem, choices, true);
  const auto alike = [](const auto& all) {
    return std::ranges::all_of(all, [&all](const auto& one) { return one.group == all[0].group; });
  };
  one_group_ = alike(variants_) && alike(recompute_) && !splits_are_listed_ && !vpp_is_listed() &&
               choices.schedule.size() < 2;

  const auto micro_batches =
      chosen_or_divisors(choices.micro_batch, problem.training.global_batch, kLargestMicroBatch);
  for (const int tp :
       chosen_or_divisors(choices.tp, std::gcd(gpus, model.heads), kLargestTensorSplit)) {
    for (const int cp : chosen_or_divisors(
             choices.cp, std::gcd(gpus / tp, problem.training.seq_len), kLargestCp)) {
      for (const int micro_batch : micro_batches) slices_.push_back({tp, cp, micro_batch});
    }
  }
  const bool moe = model.experts > 0;
  ep_ = chosen_or_divisors(choices.ep, moe ? std::gcd(gpus, model.experts) : 1, gpus);
  etp_ = chosen_or_divisors(choices.etp, moe ? std::gcd(gpus, model.expert_ffn_hidden) : 1,
                            kLargestTensorSplit);

  const Splitter splitter(problem, choices);
  for (const int pp : chosen_or_divisors(choices.pp, gpus, most_chunks(model))) {
    for (const int vpp : vpp_values(choices, splitter, pp)) {
      if (1LL * pp * vpp > most_chunks(model) || (pp == 1 && vpp > 1)) continue;
      for (const PipelineSchedule schedule : schedules_for(problem, choices, pp, vpp)) {
        Interleaving interleaving = interleaving_of(*this, splitter, schedule, pp, vpp);
        if (interleaving.layouts > 0) pipelines_[pp].push_back(std::move(interleaving));
      }
    }
  }
  keeps_to_export_ = has_layout();
}

bool Space::has_layout() const {
  return std::ranges::any_of(slices_, [this](const Slice& slice) { return count(slice) > 0; });
}

bool Space::admits(const Split& split) const {
  return splits_are_listed_ || !launch_limit(problem_.training, split.layers);
}

std::vector<int> Space::stages_of(const Slice& slice) const {
  const std::vector<int>& dp = choices_.dp;
  const int gpus = problem_.cluster.gpus;
  Layout layout;
  std::vector<int> stages;
  for (const auto& [pp, interleavings] : pipelines_) {
    Sizes{.slice = slice, .pp = pp}.apply_to(layout, gpus);
    if (!dp.empty() && std::find(dp.begin(), dp.end(), layout.dp) == dp.end()) continue;
    if (legal_sizes(problem_, layout, OnRefusal::answer)) stages.push_back(pp);
  }
  return stages;
}

std::vector<Sizes> Space::sizes_of(const Slice& slice,
                                   const std::function<bool(int pp)>& wanted) const {
  const int gpus = problem_.cluster.gpus;
  std::vector<int> stages = stages_of(slice);
  if (wanted) std::erase_if(stages, std::not_fn(wanted));
  Layout layout;
  std::vector<Sizes> all;
  for (const int ep : ep_) {
    for (const int etp : etp_) {
      bool legal = false;
      for (const int pp : stages) {
        const Sizes sizes{slice, ep, etp, pp};
        layout.ep = ep;
        layout.etp = etp;
        layout.pp = pp;
        if (!experts_fill_stage(problem_, layout)) continue;
        if (!legal) sizes.apply_to(layout, gpus);
        legal = legal || legal_sizes(problem_, layout, OnRefusal::answer);
        if (!legal) break;
        all.push_back(sizes);
      }
    }
  }
  return all;
}

std::vector<std::size_t> Space::variants_at(const Slice& slice) const {
  const Layout& first = variants_.front().values;
  Layout layout;
  Sizes{slice}.apply_to(layout, problem_.cluster.gpus);
  std::vector<std::size_t> possible;
  for (std::size_t index = 0; index < variants_.size(); ++index) {
    const Layout& values = variants_[index].values;
    if (slice.tp == 1 && (values.sequence_parallel != first.sequence_parallel ||
                          values.tp_overlap != first.tp_overlap))
      continue;
    if (slice.cp == 1 && values.cp_exchange != first.cp_exchange) continue;
    variants_[index].apply_to(layout, problem_);
    if (order_is_listed() ||
        legal_options(problem_, layout, OnRefusal::answer, OptionRules::of_slice))
      possible.push_back(index);
  }
  return possible;
}

// Of sizes that differ only in ep and etp, on which neither a variant nor a schedule depends.
std::int64_t Space::count(std::span<const Sizes> all, std::span<const std::size_t> variants) const {
  Layout layout;
  all.front().apply_to(layout, problem_.cluster.gpus);
  std::int64_t layouts = 0;
  for (const Interleaving& interleaving : interleavings(layout.pp)) {
    interleaving.apply_to(layout);
    if (legal_schedule(problem_, layout, OnRefusal::answer)) layouts += interleaving.layouts;
  }
  Interleaving{}.apply_to(layout);
  std::int64_t legal = 0;
  for (const std::size_t variant : variants) {
    if (layouts == 0 || !apply_if_new(variant, layout)) continue;
    for (const Sizes& sizes : all) {
      layout.ep = sizes.ep;
      layout.etp = sizes.etp;
      if (allows(layout)) ++legal;
    }
  }
  return legal * layouts;
}

std::int64_t Space::count(const Sizes& sizes) const {
  return count({&sizes, 1}, variants_at(sizes.slice));
}

std::int64_t Space::count(const Slice& slice) const {
  const std::vector<Sizes> all = sizes_of(slice);
  if (all.empty()) return 0;
  const std::vector<std::size_t> variants = variants_at(slice);
  std::int64_t layouts = 0;
  std::vector<Sizes> alike;
  for (const auto& pipeline : pipelines_) {
    alike.clear();
    std::ranges::copy_if(all, std::back_inserter(alike),
                         [&pipeline](const Sizes& sizes) { return sizes.pp == pipeline.first; });
    if (!alike.empty()) layouts += count(alike, variants);
  }
  return layouts;
}

bool Space::apply_variant(std::size_t index, Layout& layout) const {
  return apply_if_new(index, layout) && allows(layout);
}

bool Space::apply_if_new(std::size_t index, Layout& layout) const {
  const Variant& variant = variants_[index];
  const Layout& values = variant.values;
  const Layout& first = variants_.front().values;
  if (values.zero_stage < 3 && values.reshard_after_forward != first.reshard_after_forward)
    return false;
  // Unasked, the search shards weights only where that is well trodden: over several ranks, and
  // with no pipeline unless sharding is the framework's own default.
  const bool lone = layout.dp * layout.cp == 1 && (values.zero_stage > 0 || layout.tp == 1);
  if (choices_.zero_stage.empty() && values.zero_stage != first.zero_stage &&
      (lone || (values.zero_stage > 1 && layout.pp > 1)))
    return false;
  variant.apply_to(layout, problem_);
  if (values.sync_each_batch != first.sync_each_batch && !may_defer_reduction(problem_, layout))
    return false;
  const auto repeats = [&](const DeepSpeedSize& size) {
    return values.*size.value != first.*size.value && !size.applies_to(layout);
  };
  if (variant.sizes_buckets && std::ranges::any_of(kDeepSpeedSizes, repeats)) return false;
  return values.shard_size == first.shard_size ||
         (values.zero_stage > 0 &&
          (values.shard_size != Variant::kOneDomain || layout.shard_size > 1));
}

bool Space::allows(const Layout& layout) const {
  if (order_is_listed() && !order_covers(layout)) return false;
  return legal_options(problem_, layout, OnRefusal::answer,
                       order_is_listed() ? OptionRules::all : OptionRules::others) &&
         !(keeps_to_export_ && launch_limit(problem_.model, problem_.training, layout, given_));
}

}  // namespace autotune
