#include "src/job/overrides.h"

#include <string>
#include <utility>

#include "src/job/hf/config.h"
#include "src/job/sections.h"
#include "src/text/origins.h"
#include "src/text/text.h"

namespace autotune {
namespace {

void move_to_override(DocNode& node) {
  node.place = kOverridePlace;
  for (DocNode& child : node.children) move_to_override(child);
}

// Only lists, maps and quoted text are YAML: a path or a pipeline layout is taken as it stands.
DocNode parse_value(const std::string& key, std::string_view text) {
  DocNode value;
  if (text.find_first_of("[{\"'") == 0) {
    try {
      value = parse_yaml(text, "value");
      respell_all_keys(value);
    } catch (const Error& error) {
      throw error_at(kOverridePlace, key, shown(key) + " has a bad " + error.what());
    }
  } else if (!text.empty() && text != "~" && lower_case(text) != "null") {
    value = {.kind = DocNode::Kind::scalar, .text = std::string(text)};
  }
  move_to_override(value);
  return value;
}

// Makes the node at `path` a map, so that a key can be set in it.
void open_up(DocNode& node, const std::string& path) {
  if ((node.is_scalar() || is_hf_config(node)) && (path == "model" || path == "cluster.gpu")) {
    DocNode base = std::exchange(node, {.place = node.place, .key = node.key});
    base.key = "base";
    node.children.push_back(std::move(base));
  } else if (!node.is_null() && !node.is_map()) {
    throw error_at(kOverridePlace, path, shown(path) + " is not a map, so it has no keys to set");
  }
  node.kind = DocNode::Kind::map;
}

}  // namespace

std::string apply_override(DocNode& job, std::string_view assignment) {
  constexpr std::size_t kDeepestKey = 3;  // cluster.gpu.memory
  const std::size_t equals = assignment.find('=');
  std::vector<std::string_view> keys = split_at(assignment.substr(0, equals), '.');
  const auto malformed = [&] {
    return error_at(kOverridePlace, "",
                    shown(assignment) + " is not section.key=value, as in layout.tp=8");
  };
  if (equals == std::string_view::npos || keys.size() > kDeepestKey) throw malformed();
  if (const std::string_view section = section_of(plain_key(keys.front())); !section.empty())
    keys.insert(keys.begin(), section);

  DocNode* node = &job;
  std::string path;
  for (const std::string_view typed : keys) {
    if (typed.empty()) throw malformed();
    open_up(*node, path);
    const std::string key = plain_key(typed);
    DocNode* entry = node->find(key);
    node = entry != nullptr ? entry
                            : &node->children.emplace_back(
                                  DocNode{.place = std::string(kOverridePlace), .key = key});
    path += (path.empty() ? "" : ".") + key;
  }

  DocNode value = parse_value(path, trimmed(assignment.substr(equals + 1)));
  value.key = node->key;
  *node = std::move(value);
  return path;
}

void respell_all_keys(DocNode& node) {
  respell_keys(node);
  for (DocNode& child : node.children) respell_all_keys(child);
}

}  // namespace autotune
