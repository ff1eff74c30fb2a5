#include "src/job/traced.h"

#include <nlohmann/json.hpp>

namespace autotune {

Field traced_field(Traced& /*member*/) {
  return {"traced", [](const Value& value) { value.refuse("is not read yet"); }, nullptr,
          [] { return nlohmann::ordered_json(); }};
}

void complete_traced(Model& /*model*/) {}

}  // namespace autotune
