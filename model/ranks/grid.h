#pragma once

#include <array>
#include <string_view>

#include "autotune/ranks.h"

namespace autotune {

// A set of coordinates of a grid. Join them with |.
using Axes = unsigned;
namespace axis {
inline constexpr Axes tp = 1U << 0U;
inline constexpr Axes cp = 1U << 1U;
inline constexpr Axes ep = 1U << 2U;
inline constexpr Axes dp = 1U << 3U;
inline constexpr Axes pp = 1U << 4U;
}  // namespace axis

// Ranks as a box with five independent coordinates: here dp does not include ep.
class Grid {
 public:
  struct Side {
    Axes axis = 0;
    int size = 1;
    int stride = 1;
  };

  // Throws if the order is malformed, or omits a size above 1.
  Grid(const GridSizes& sizes, std::string_view order);

  [[nodiscard]] const std::array<Side, 5>& sides() const { return sides_; }  // fastest first
  [[nodiscard]] const Side& side(Axes axis) const;
  [[nodiscard]] int ranks() const { return sides_.back().size * sides_.back().stride; }
  [[nodiscard]] Groups groups(Axes varying) const;

 private:
  std::array<Side, 5> sides_;
};

// The size of the experts' own data-parallel group.
inline int edp_of(const Layout& layout) {
  return layout.tp * layout.cp * layout.dp / layout.etp / layout.ep;
}

// Megatron-Core numbers the same ranks twice: for attention and dense layers, and for experts.
Grid dense_grid(const Layout& layout);
Grid expert_grid(const Layout& layout);

// Whether the layout's order names every size above 1, as both grids need.
bool order_covers(const Layout& layout);

}  // namespace autotune
