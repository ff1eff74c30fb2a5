#pragma once

#include <filesystem>

#include "autotune/model.h"

namespace autotune {

// The language model that transformers builds from a config.json, with sizes that it derives left
// at 0. An architecture or a setting that Model cannot describe is refused by name.
Model read_hf_config(const std::filesystem::path& file);

}  // namespace autotune
