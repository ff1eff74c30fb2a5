#include "src/cli/interrupt.h"

#include <atomic>
#include <csignal>

namespace autotune {
namespace {

std::atomic<bool> interrupt_seen = false;

void note_interrupt(int /*number*/) { interrupt_seen = true; }

}  // namespace

void catch_interrupts() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action {};
    sigaction(number, nullptr, &action);
    if (action.sa_handler == SIG_IGN) continue;  // as under nohup
    action.sa_handler = note_interrupt;
    action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
    sigaction(number, &action, nullptr);
  }
}

bool was_interrupted() { return interrupt_seen; }

}  // namespace autotune
