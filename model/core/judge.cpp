#include "model/core/judge.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

namespace autotune {

std::string divisors_near(long long whole, int size) {
  constexpr std::size_t kBelow = 4;
  constexpr long long kFarthest = 1 << 20;
  std::vector<long long> found;
  for (long long d = 1; d <= std::min(whole, kFarthest) && (found.empty() || found.back() < size);
       ++d) {
    if (whole % d == 0) found.push_back(d);
    if (found.size() > kBelow + 1) found.erase(found.begin());
  }
  const long long last = found.back();
  found.pop_back();
  return found.empty() ? std::to_string(last)
                       : fmt::format("{} or {}", fmt::join(found, ", "), last);
}

void Judge::refuse(const char* key, std::string_view why) {
  throw Error(key, fmt::format("{} {}", key, why), ErrorKind::illegal_layout);
}

void Judge::divides(const char* key, int size, long long whole, const char* what) {
  require(whole % size == 0, key, [&] {
    return fmt::format("= {} does not divide {}; use {}", size,
                       fmt::format(fmt::runtime(what), whole), divisors_near(whole, size));
  });
}

std::string multiples_near(long long value, long long step) {
  const long long below = value / step * step;
  return below > 0 ? fmt::format("{} or {}", below, below + step) : std::to_string(step);
}

}  // namespace autotune
