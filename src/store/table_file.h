#pragma once

// A profile's section for a table of layer times.

#include "profiler/fit/layer_table.h"
#include "src/text/value.h"

namespace autotune {

std::string layer_table_text(const LayerTable& table);
LayerTable read_table_section(const Value& section);

}  // namespace autotune
