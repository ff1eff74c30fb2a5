// Prints every key of a job as JSON, for scripts/write_tables.py: its section, its name, and the
// advice with which it refuses a bad value.

#include <iostream>
#include <nlohmann/json.hpp>

#include "autotune/error.h"
#include "src/job/fields.h"

namespace autotune {
namespace {

std::string refusal_of(const Field& field) try {
  const DocNode huge{.kind = DocNode::Kind::scalar, .text = "9e99"};
  field.read(Value(huge, std::string(field.name)));
  return "";
} catch (const Error& error) {
  return error.what();
}

nlohmann::ordered_json all_keys() {
  nlohmann::ordered_json keys;
  const auto add = [&keys](const char* section, auto members) {
    for (const Field& field : fields_of(members)) keys[section][field.name] = refusal_of(field);
  };
  add("model", Model{});
  add("cluster", Cluster{});
  add("cluster.gpu", Device{});
  add("training", Training{});
  add("layout", LayoutChoices{});
  add("rl", Rl{});
  add("rl.rollout", Rollout{});
  add("serving", Serving{});
  return keys;
}

}  // namespace
}  // namespace autotune

int main() try { std::cout << autotune::all_keys() << '\n'; } catch (const std::exception&) {
  return 1;
}
