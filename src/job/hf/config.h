#pragma once

#include <filesystem>

#include "autotune/model.h"
#include "src/text/document.h"

namespace autotune {

// The language model that transformers builds from a config.json, with sizes that it derives left
// at 0. An architecture or a setting that Model cannot describe is refused by name. An
// hf_quant_config.json beside it is read too.
Model read_hf_config(const std::filesystem::path& file);

// The same of a config that stands inside a job. It is named as transformers names it.
bool is_hf_config(const DocNode& node);
Model model_of_hf_config(DocNode config);

}  // namespace autotune
