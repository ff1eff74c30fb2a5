#pragma once

#include <initializer_list>
#include <string_view>

#include "src/job/fields.h"
#include "src/text/value.h"

namespace autotune {

// "layout" for "tp"; empty if no section has the key. No two sections share one.
std::string_view section_of(std::string_view key);

// Reads a map into its fields; an entry with no value is left at its default. A key that is
// neither a field nor one of the caller's own is refused, with the nearest key of any section.
void read_section(const Value& section, const Fields& fields,
                  std::initializer_list<std::string_view> own_keys = {});

}  // namespace autotune
