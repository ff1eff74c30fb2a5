#include "model/ranks/grid.h"

#include <fmt/format.h>

#include <algorithm>

#include <cstdlib>
#include <limits>

#include "autotune/error.h"
#include "model/core/names.h"

namespace autotune {
namespace {

constexpr auto kAxisNames = words("tp", "cp", "ep", "dp", "pp");  // in the order of the bits
constexpr const char* kOrderKey = "layout.order";

bool same_word(std::string_view written, std::string_view name) {
  return std::equal(written.begin(), written.end(), name.begin(), name.end(),
                    [](char a, char b) { return a == b || a == b - 'a' + 'A'; });
}

// Calls visit(index) for each name of "tp-dp", and returns them as a set.
template <class Visit>
Axes read_names(std::string_view text, const char* key, Visit visit) {
  Axes seen = 0;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find('-', start), text.size());
    std::size_t index = 0;
    while (index < kAxisNames.size() &&
           !same_word(text.substr(start, end - start), kAxisNames.at(index))) {
      ++index;
    }
    if (index == kAxisNames.size() || (seen >> index & 1U) != 0) {
      throw Error(key, fmt::format("{} {:?} must be names from tp, cp, ep, dp and pp, each at most "
                                   "once, joined by -",
                                   *key == '\0' ? "the token" : key, text));
    }
    seen |= 1U << index;
    visit(index);
    start = end + 1;
  }
  return seen;
}

}  // namespace

Grid::Grid(const GridSizes& sizes, std::string_view order) {
  const std::array size_of{sizes.tp, sizes.cp, sizes.ep, sizes.dp, sizes.pp};
  std::size_t count = 0;
  int stride = 1;
  const auto append = [&](std::size_t index) {
    sides_.at(count++) = {1U << index, size_of.at(index), stride};
    stride *= size_of.at(index);
  };
  // Nearly every grid has Megatron's order, and a search builds very many.
  const Axes named = order == "tp-cp-ep-dp-pp" ? 0 : read_names(order, kOrderKey, append);
  for (std::size_t index = 0; index < size_of.size(); ++index) {
    if ((named >> index & 1U) != 0) continue;
    if (named != 0 && size_of.at(index) > 1) {
      throw Error(kOrderKey, fmt::format("layout.order = {} omits {}, whose size is {}; add it",
                                         order, kAxisNames.at(index), size_of.at(index)));
    }
    append(index);
  }
}

const Grid::Side& Grid::side(Axes axis) const {
  return *std::find_if(sides_.begin(), sides_.end(), [&](const Side& s) { return s.axis == axis; });
}

Groups Grid::groups(Axes varying) const {
  // The ranks whose other coordinates are all 0, in rising order.
  const auto offsets = [this](Axes axes) {
    std::vector<int> all{0};
    for (const Side& side : sides_) {
      if ((side.axis & axes) == 0) continue;
      const std::size_t faster = all.size();
      for (int step = 1; step < side.size; ++step) {
        for (std::size_t i = 0; i < faster; ++i) all.push_back(all[i] + step * side.stride);
      }
    }
    return all;
  };
  const std::vector<int> members = offsets(varying);
  Groups result;
  for (const int first : offsets(~varying)) {
    for (int& rank : result.emplace_back(members)) rank += first;
  }
  return result;
}

Grid dense_grid(const Layout& layout) {
  return {{.tp = layout.tp, .cp = layout.cp, .dp = layout.dp, .pp = layout.pp}, layout.order};
}

Grid expert_grid(const Layout& layout) {
  return {{.tp = layout.etp, .ep = layout.ep, .dp = edp_of(layout), .pp = layout.pp}, layout.order};
}

bool order_covers(const Layout& layout) {
  const Axes named = read_names(layout.order, kOrderKey, [](std::size_t /*index*/) {});
  const auto covered = [named](Axes axis, int size) { return size == 1 || (named & axis) != 0; };
  return covered(axis::tp, std::max(layout.tp, layout.etp)) && covered(axis::cp, layout.cp) &&
         covered(axis::ep, layout.ep) && covered(axis::dp, std::max(layout.dp, edp_of(layout))) &&
         covered(axis::pp, layout.pp);
}

RankGenerator::RankGenerator(GridSizes sizes, std::string_view order)
    : sizes_(sizes), order_(order) {
  if (std::min({sizes.tp, sizes.cp, sizes.ep, sizes.dp, sizes.pp}) < 1 ||
      1.0 * sizes.tp * sizes.cp * sizes.dp * sizes.pp > std::numeric_limits<int>::max()) {
    throw Error("", "a grid's sizes must be at least 1, and their product below 2^31");
  }
  if (sizes.dp % sizes.ep != 0) {
    throw Error("layout.ep", fmt::format("ep = {} does not divide dp = {}, out of which this "
                                         "numbering carves it",
                                         sizes.ep, sizes.dp));
  }
  sizes_.dp /= sizes.ep;
  const Grid grid(sizes_, order);
  if (sizes.ep > 1 && std::abs(&grid.side(axis::ep) - &grid.side(axis::dp)) != 1) {
    throw Error(kOrderKey, fmt::format("layout.order = {} must have ep next to dp", order));
  }
}

Groups RankGenerator::groups(std::string_view token, bool independent_ep) const {
  Axes varying = read_names(token, "", [](std::size_t /*index*/) {});
  if (!independent_ep && (varying & axis::dp) != 0) varying |= axis::ep;
  return Grid(sizes_, order_).groups(varying);
}

}  // namespace autotune
