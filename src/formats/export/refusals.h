#pragma once

// How a target refuses a plan.

#include <string>
#include <string_view>

#include "autotune/job.h"
#include "model/core/launch_limits.h"

namespace autotune {

struct Refusals {
  std::string_view target;  // as the subject of a sentence

  // `reason` ends with the way out.
  void require(bool holds, const std::string& key, std::string_view reason) const;
  void refuse(const std::optional<LaunchLimit>& limit) const;  // if there is one
  void require_framework(const Job& job, Framework framework) const;
  // For a target that numbers its ranks as the default `order` does.
  void require_default_order(const Job& job, const Layout& layout) const;
};

// Whether `order` gives every rank the coordinates that the layout's own order gives it.
bool numbers_alike(std::string_view order, const Job& job, const Layout& layout);

}  // namespace autotune
