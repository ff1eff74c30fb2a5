#pragma once

#include <fmt/format.h>

#include <stop_token>
#include <string>

#include "autotune/error.h"

namespace autotune {

// A search only asks, and pays for no message. `raise` throws the rule and its numbers.
enum class OnRefusal { answer, raise };

// Remembers whether a rule has failed. Later rules may assume the earlier ones only after ok().
class Judge {
 public:
  explicit Judge(OnRefusal on) : on_(on) {}

  // `why` returns the message, after the key; it is called only to raise.
  template <class Why>
  void require(bool holds, const char* key, Why why) {
    if (holds) return;
    if (on_ == OnRefusal::raise) refuse(key, why());
    ok_ = false;
  }

  void divides(const char* key, int size, long long whole, const char* what);

  [[nodiscard]] bool ok() const { return ok_; }

 private:
  [[noreturn]] static void refuse(const char* key, std::string_view why);

  OnRefusal on_;
  bool ok_ = true;
};

inline void throw_if_stopped(const std::stop_token& stop) {
  if (stop.stop_requested()) throw Error("", "the search was stopped", ErrorKind::cancelled);
}

// "1, 2, 4 or 8": the divisors of `whole` nearest to `size`.
std::string divisors_near(long long whole, int size);

// "252 or 266"
std::string multiples_near(long long value, long long step);

}  // namespace autotune
