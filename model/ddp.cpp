#include "model/ddp.h"

#include "model/autocast.h"

namespace autotune {
namespace {

constexpr double kBucketBytes = 25 * kMiB;  // its default

class Buckets {
 public:
  Buckets(const Problem& problem, const Layout& layout)
      : problem_(problem), capacity_(kBucketBytes / weight_bytes(problem, layout)) {}

  void add(const Block& block) {
    for (std::size_t at = block.size(); at-- > 0;) {
      const auto& op = block[at];
      const auto* matmul = std::get_if<Matmul>(&op.work);
      const int tensors = matmul == nullptr ? 1 : matmul->parts;
      for (int i = 0; i < tensors; ++i) add(parameters_of(problem_, op).all() / tensors);
    }
  }

  [[nodiscard]] int count() const { return full_ + (open_ > 0 ? 1 : 0); }

 private:
  void add(double parameters) {
    open_ += parameters;
    if (open_ < capacity_) return;
    open_ = 0;
    ++full_;
  }

  const Problem& problem_;
  double capacity_;
  double open_ = 0;
  int full_ = 0;
};

}  // namespace

bool runs_ddp(const Problem& problem, const Layout& layout) {
  const FrameworkTraits& traits = problem.traits();
  return (traits.sharder == Sharder::fsdp || traits.sharder == Sharder::none) &&
         !traits.always_wraps && layout.zero_stage < 2 && layout.dp_overlap &&
         layout.dp * layout.cp > 1;
}

int ddp_buckets(const Problem& problem, const Layout& layout, const ShardCost& shard,
                const PerUnit<int>& units) {
  Buckets buckets(problem, layout);
  for (const Unit unit : {Unit::head, Unit::mtp, Unit::windowed_moe, Unit::moe,
                          Unit::windowed_dense, Unit::dense, Unit::embedding}) {
    const UnitBlocks blocks = blocks_of(problem.model, unit);
    for (int copy = 0; copy < units[unit]; ++copy) {
      for (std::size_t at = blocks.size; at-- > 0;) buckets.add(shard[blocks.list()[at]].operators);
    }
  }
  return buckets.count();
}

}  // namespace autotune
