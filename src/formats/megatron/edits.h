#pragma once

#include "src/formats/import/tool.h"

namespace autotune {

// Common settings that together state some keys. A null is an absent flag, and an empty list a
// switch.
struct Stated {
  std::string keys;
  std::vector<std::pair<std::string, nlohmann::ordered_json>> values;
};

std::vector<Stated> megatron_statements(const Job& job, const Layout& layout);

// The flags that `export --to megatron` writes, through the table of the run's tool if it has one.
std::vector<Edit> megatron_edits(const Run& run, const Job& job, const Layout& layout);
std::vector<LayoutChoices> megatron_ways(const Run& run, const Job& job);

}  // namespace autotune
