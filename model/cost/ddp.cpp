#include "model/cost/ddp.h"

#include <utility>

#include "model/state/sharder.h"

namespace autotune {
namespace {

constexpr double kBucketBytes = 25 * kMiB;  // its default

class Buckets {
 public:
  Buckets(const Problem& problem, const Layout& layout)
      : problem_(problem),
        capacity_(kBucketBytes / Sharding(problem, layout).trained_bytes({.dense = 1})) {}

  void add(const Operators& block) {
    for (std::size_t at = block.size(); at-- > 0;) {
      const auto& op = block[at];
      if (op.parameters + op.padding + op.adapter_parameters == 0) continue;
      const auto* matmul = std::get_if<Matmul>(&op.work);
      const int tensors = matmul == nullptr ? 1 : matmul->parts;
      const double each = parameters_of(problem_, op).all() / tensors;
      for (int i = 0; i < tensors; ++i) add(each);
    }
  }

  // Once a layer leaves the open bucket as it found it, each further one fills as many.
  void add(const PricedBlocks& blocks, const LayerKind& layer, int copies) {
    while (copies-- > 0) {
      const int full = full_;
      const double open = open_;
      for (std::size_t at = layer.blocks.size(); at-- > 0;) add(blocks[layer.blocks[at]].operators);
      if (open_ == open) full_ += std::exchange(copies, 0) * (full_ - full);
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
  return sharder_of(problem).facts.runs_ddp && !problem.spec().always_wraps &&
         layout.zero_stage < 2 && layout.dp_overlap && layout.dp * layout.cp > 1;
}

int ddp_buckets(const Problem& problem, const Layout& layout, const PricedBlocks& blocks,
                LayerCounts layers) {
  Buckets buckets(problem, layout);
  for (std::size_t kind = layers.size(); kind-- > 0;)
    buckets.add(blocks, problem.towers.kinds[kind], layers[kind]);
  return buckets.count();
}

}  // namespace autotune
