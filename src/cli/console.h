#pragma once

// Results go to stdout, and everything else to stderr.

#include <string_view>

#include "src/text/prose.h"

namespace autotune {

// Colour if stdout is a terminal and NO_COLOR does not forbid it.
Style result_style();

// From here on, a closed pipe or a limit on a file's size fails a write and does not end the work.
void survive_failed_writes();

// Throws if the text cannot be written, as on a full disk. If its reader has gone, the process ends
// quietly, so a verb writes its files first.
void print_result(std::string_view text);

void print_note(std::string_view message);
void print_warning(std::string_view message);
void print_error(std::string_view message);

}  // namespace autotune
