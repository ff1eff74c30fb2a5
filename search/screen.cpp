#include "search/screen.h"

#include <algorithm>
#include <utility>

#include "model/cost/slowdowns.h"
#include "model/hardware/kernel_time.h"

namespace autotune {
namespace {

// The sizes of a slice then differ in more than their routed operators. A listed order moves the
// ranks, and experts that see every token at ep 1 see only their own above it.
bool has_no_floor(const Space& space) {
  const Problem& problem = space.problem();
  return space.order_is_listed() || may_run_all_experts(problem.model, problem.training);
}

// A profile's times depend on the whole layout.
int block_priced_apart(const Space& space) {
  const Problem& problem = space.problem();
  if (problem.layers || problem.table || has_no_floor(space)) return -1;
  return problem.towers.find(Part::experts);
}

std::shared_ptr<const Problem> without_overlap(Problem problem) {
  problem.training.ep_overlap = false;
  return std::make_shared<const Problem>(std::move(problem));
}

// An MoE block's FLOPs are the same at every ep and etp.
Seconds least_routed_time(const Problem& problem, const Operator& op) {
  const auto* matmul = std::get_if<Matmul>(&op.work);
  if (matmul == nullptr) return 0;
  const Precision precision = matmul->forward.precision;
  return (matmul->differentiates_weights ? 3 : 2) * matmul->forward.flops() /
         problem.calibration.run.gemm_rate(precision) /
         best_gemm_flops(precision, problem.cluster.gpu, problem.calibration);
}

// In a pipeline ep_overlap needs interleaving, which many batches do not admit.
bool can_overlap(const Problem& problem, Layout& layout) {
  Interleaving{.vpp = layout.pp == 1 ? 1 : 2}.apply_to(layout);
  return legal_schedule(problem, layout, OnRefusal::answer);
}

}  // namespace

Screen::Screen(const Space& space, Room room, bool prune)
    : space_(space),
      problem_(space.problem()),
      bounds_(problem_),
      room_(std::move(room)),
      prune_(prune),
      experts_(block_priced_apart(space)),
      unhidden_(without_overlap(problem_)),
      blocks_(problem_),
      unhidden_blocks_(*unhidden_) {}

SliceFloor::Way Screen::way_of(const Layout& layout) const {
  SliceFloor::Way way{layout.sequence_parallel};
  for (int index = 0; index < blocks_.size(); ++index) {
    const PricedBlock& block = blocks_[index];
    BlockTimes& sum = way.blocks.emplace_back();
    Seconds gemms_s = 0;
    for (std::size_t i = 0; i < block.operators.size(); ++i) {
      const Price& price = block.prices[i];
      if (block.operators[i].routed) {
        gemms_s += least_routed_time(problem_, block.operators[i]);
      } else {
        sum.gpu_s += price.forward_s + price.backward_s;
        sum.host_s += price.forward_host_s + price.backward_host_s;
      }
    }
    const PassSlowdowns measured = measured_slowdowns(problem_, layout, index);
    way.with_gemms.emplace_back(sum).gpu_s +=
        gemms_s * std::min(measured.forward.gemm, measured.backward.gemm);
  }
  return way;
}

SliceFloor Screen::floor_of(const Slice& slice) {
  const int gpus = problem_.cluster.gpus;
  if (has_no_floor(space_) || gpus % (1LL * slice.tp * slice.cp) != 0) return {.least_s = 0};
  SliceFloor floor;
  if (!space_.has_sizes(slice)) return floor;
  Layout layout;
  Sizes{slice}.apply_to(layout, gpus);
  for (const std::size_t index : space_.variants_at(slice)) {
    const Variant& variant = space_.variants()[index];
    if (variant.values.zero_stage != space_.variants().front().values.zero_stage) continue;
    variant.apply_to(layout, problem_);
    // Nothing travels in a layer's passes at this stage, and autocast makes no copies.
    layout.zero_stage = 1;
    layout.shard_size = 0;
    const bool changed = blocks_.update(layout, place_groups(problem_.cluster, layout));
    if (!changed && !floor.ways.empty()) continue;
    if (prune_ && !room_.holds_slice(blocks_)) continue;
    const SliceFloor::Way& way = floor.ways.emplace_back(way_of(layout));
    floor.least_s = std::min(floor.least_s, bounds_.time(layout, way.with_gemms));
  }
  return floor;
}

// Infinite if no schedule is legal.
double Screen::least_stretch(const Sizes& sizes) const {
  Layout layout;
  sizes.apply_to(layout, problem_.cluster.gpus);
  if (problem_.training.ep_overlap && !can_overlap(problem_, layout)) return kNever;
  double least = kNever;
  for (const Interleaving& interleaving : space_.interleavings(sizes.pp)) {
    interleaving.apply_to(layout);
    if (least > 1 && legal_schedule(problem_, layout, OnRefusal::answer))
      least = std::min(least, bounds_.stretch(layout));
  }
  return least;
}

const Screen::Routed& Screen::routed_at(const Layout& layout) {
  const double tokens =
      1.0 * layout.micro_batch / layout.cp / (layout.sequence_parallel ? layout.tp : 1);
  const auto [entry, is_new] = routed_.try_emplace({tokens, layout.ep, layout.etp});
  Routed& routed = entry->second;
  if (!is_new) return routed;
  unhidden_blocks_.update(layout, place_groups(problem_.cluster, layout));
  const PricedBlock& block = unhidden_blocks_[experts_];
  for (std::size_t i = 0; i < block.operators.size(); ++i) {
    if (!block.operators[i].routed) continue;
    const Price& price = block.prices[i];
    (price.cause == &TimeByCause::ep_communication ? routed.exchange_s : routed.compute_s) +=
        price.forward_s + price.backward_s;
    routed.host_s += price.forward_host_s + price.backward_host_s;
  }
  routed.experts = block.experts;
  return routed;
}

// The stages' mean work.
Seconds Screen::least_work(const Sizes& sizes, const SliceFloor& floor) {
  if (experts_ < 0 || floor.ways.empty()) return floor.least_s;
  sizes.apply_to(layout_, problem_.cluster.gpus);
  Seconds least = kNever;
  const Routed* routed = nullptr;
  for (const SliceFloor::Way& way : floor.ways) {
    const bool split = std::exchange(layout_.sequence_parallel, way.sequence_parallel);
    if (routed == nullptr || split != way.sequence_parallel) routed = &routed_at(layout_);
    times_ = way.blocks;
    BlockTimes& block = times_[experts_];
    block.gpu_s += routed->compute_s;
    block.host_s += routed->host_s;
    const Seconds beside_s = block.gpu_s + times_[paired_mixer(problem_)].gpu_s;
    block.gpu_s +=
        routed->exchange_s * shown_of_dispatch(problem_, layout_, routed->exchange_s, beside_s);
    least = std::min(least, bounds_.time(layout_, times_));
  }
  return least;
}

bool Screen::experts_fit_in(double bytes, const Sizes& sizes,
                            std::span<const std::size_t> variants) {
  if (experts_ < 0) return true;
  sizes.apply_to(layout_, problem_.cluster.gpus);
  const Parameters& experts = routed_at(layout_).experts;
  Layout layout = layout_;
  return std::ranges::any_of(variants, [&](std::size_t variant) {
    return space_.apply_variant(variant, layout) && room_.state(layout, experts_, experts) <= bytes;
  });
}

std::vector<Prospect> Screen::prospects_of(const Slice& slice, const SliceFloor& floor,
                                           Seconds most_s) {
  const std::vector<std::size_t> variants = space_.variants_at(slice);
  std::map<int, double> stretches;  // by pp
  const auto hopeful = [&](int pp) {
    const double stretch = stretches[pp] = least_stretch({.slice = slice, .pp = pp});
    return stretch < kNever && !(prune_ && exceeds(floor.least_s * stretch, most_s));
  };
  std::vector<Prospect> prospects;
  std::pair<int, int> experts;
  Seconds work_s = 0;
  for (const Sizes& sizes : space_.sizes_of(slice, hopeful)) {
    // Only ep_overlap makes the mean work depend on pp.
    const std::pair own{sizes.ep, sizes.etp};
    if (std::exchange(experts, own) != own || problem_.training.ep_overlap)
      work_s = least_work(sizes, floor);
    const Seconds least = work_s * stretches[sizes.pp];
    if (!prune_ || (!exceeds(least, most_s) && experts_fit_in(room_.most_state(), sizes, variants)))
      prospects.push_back({least, sizes});
  }
  std::ranges::stable_sort(prospects, {}, &Prospect::least_s);
  return prospects;
}

}  // namespace autotune
