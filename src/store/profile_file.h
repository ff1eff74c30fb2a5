#pragma once

// The file that `autotune fit` writes.

#include "profiler/fit/profile.h"

namespace autotune {

std::string profile_text(const Profile& profile);
Profile parse_profile(std::string_view text, const std::string& file);

}  // namespace autotune
