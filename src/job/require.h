#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

#include "autotune/error.h"

namespace autotune {

// Refuses the job unless `holds`, with a message that starts with the key.
inline void require_of_key(bool holds, const std::string& key, std::string_view complaint) {
  if (!holds) throw Error(key, fmt::format("{} {}", key, complaint));
}

}  // namespace autotune
