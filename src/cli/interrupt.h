#pragma once

// Ctrl-C, or a scheduler's signal, as a request to stop at the next convenient point.

namespace autotune {

// A second signal of the same kind ends the process at once.
void catch_interrupts();

bool was_interrupted();

}  // namespace autotune
