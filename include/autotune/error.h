#pragma once

#include <stdexcept>
#include <string>
#include <utility>

#include "autotune/visibility.h"

namespace autotune {

enum class ErrorKind {
  bad_input,
  illegal_layout,  // the job is sound, but its framework or engine would refuse the layout
  cancelled,       // by the caller's stop token
  failed           // a measurement that could not be made
};

// The message gives the place, the numbers and the way out.
class AUTOTUNE_API Error : public std::runtime_error {
 public:
  Error(std::string key, const std::string& message, ErrorKind kind = ErrorKind::bad_input)
      : std::runtime_error(message), key_(std::move(key)), kind_(kind) {}

  // The job key at fault, such as "layout.tp"; empty if no single key is.
  [[nodiscard]] const std::string& key() const { return key_; }
  [[nodiscard]] ErrorKind kind() const { return kind_; }

 private:
  std::string key_;
  ErrorKind kind_;
};

}  // namespace autotune
