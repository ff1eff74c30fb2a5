#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <utility>

#include "autotune/autotune.h"

namespace autotune {

// Collects a Launch.
class Flags {
 public:
  template <class... Values>
  void add(std::string_view flag, const Values&... values) {
    launch_.arguments.emplace_back(flag);
    (launch_.arguments.push_back(fmt::format("{}", values)), ...);
  }

  template <class... Values>
  void add_if(bool wanted, std::string_view flag, const Values&... values) {
    if (wanted) add(flag, values...);
  }

  void variable(std::string_view name, std::string_view value) {
    launch_.environment.emplace_back(name, value);
  }

  void note(std::string sentence) { launch_.notes.push_back(std::move(sentence)); }

  [[nodiscard]] const Launch& launch() const { return launch_; }

  [[nodiscard]] Launch launch_with(std::string text) const {
    Launch whole = launch_;
    whole.text = std::move(text);
    return whole;
  }

 private:
  Launch launch_;
};

}  // namespace autotune
