#pragma once

// The names that a checkpoint gives its linear layers, and the lists that pick among them.

#include <regex>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "autotune/model.h"
#include "src/text/value.h"

namespace autotune {

// The modules that an engine joins into one matrix of a layer. The first and last of the experts
// stand for all.
std::vector<std::string> module_names(std::string_view model_type, const Model& model,
                                      Matrix matrix, int layer);

// Where the published checkpoints name a module otherwise than transformers does, that name.
std::string published_name(std::string_view model_type, std::string module);

class ModuleList {
 public:
  // A name, which covers what is inside it and may be only a part between dots; a pattern with *;
  // or a regular expression, after "re:". `place` is for errors.
  void add(std::string_view entry, const Value& place);
  void add_all(const Value& list);

  [[nodiscard]] bool has(const std::string& module) const;

 private:
  void add_name(const std::string& name);
  [[nodiscard]] bool has_part_of(std::string_view module) const;

  std::set<std::string, std::less<>> names_;
  std::vector<std::string> patterns_;
  std::vector<std::regex> expressions_;
};

}  // namespace autotune
