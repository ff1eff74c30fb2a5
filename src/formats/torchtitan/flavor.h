#pragma once

#include <string_view>

#include "autotune/model.h"

namespace autotune {

// One of the models that torchtitan 0.4.0 builds by name.
struct Flavor {
  std::string_view package;  // in torchtitan.models
  std::string_view name;
  int longest_sequence;
};

// The one with the model's shape, whatever its MTP layers and constants; or nothing.
const Flavor* torchtitan_flavor(const Model& model);

}  // namespace autotune
