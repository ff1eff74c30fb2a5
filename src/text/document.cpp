#include "src/text/document.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "src/text/origins.h"
#include "src/text/text.h"

namespace autotune {
namespace {

// A long text counts as several nodes, so that aliases cannot multiply it without bound.
constexpr std::size_t kBytesPerNode = 64;

Error duplicate(std::string_view key, std::string_view place, const DocNode& first) {
  return error_at(place, "",
                  fmt::format("the key {} is given twice, first at {}; keep one of them",
                              shown(key), first.place));
}

template <class Node>
Node* walk(Node* node, std::string_view path) {
  for (const std::string_view part : split_at(path, '.')) {
    if (node != nullptr) node = node->find(part);
  }
  return node;
}

}  // namespace

const DocNode* DocNode::find(std::string_view name) const {
  const auto entry = std::find_if(children.begin(), children.end(),
                                  [&](const DocNode& child) { return child.key == name; });
  return is_map() && entry != children.end() ? &*entry : nullptr;
}

DocNode* DocNode::find(std::string_view name) {
  const DocNode* entry = std::as_const(*this).find(name);
  return entry == nullptr ? nullptr : &children[static_cast<std::size_t>(entry - children.data())];
}

const DocNode* DocNode::at_path(std::string_view path) const { return walk(this, path); }
DocNode* DocNode::at_path(std::string_view path) { return walk(this, path); }

std::string plain_key(std::string_view key) {
  std::string plain = lower_case(trimmed(key));
  std::replace_if(
      plain.begin(), plain.end(), [](char c) { return c == '-' || c == ' '; }, '_');
  return plain;
}

void respell_keys(DocNode& map) {
  if (!map.is_map()) return;
  std::set<std::string> keys;
  for (DocNode& entry : map.children) {
    entry.key = plain_key(entry.key);
    if (!keys.insert(entry.key).second) {
      throw duplicate(entry.key, entry.place, *map.find(entry.key));
    }
  }
}

void DocumentBuilder::add(const DocNode& node) {
  if (!node.is_list() && !node.is_map()) {
    count(node);
    attach({.kind = node.kind, .text = node.text, .place = node.place});
    return;
  }
  open(node.kind, node.place);
  for (const DocNode& child : node.children) {
    if (node.is_map())
      add({.kind = DocNode::Kind::scalar, .text = child.key, .place = child.place});
    add(child);
  }
  close();
}

void DocumentBuilder::open(DocNode::Kind kind, const std::string& place) {
  if (levels_.size() == kMaxDepth) {
    throw error_at(place, "",
                   fmt::format("lists and maps are nested more than {} deep", kMaxDepth));
  }
  levels_.push_back({.node = {.kind = kind, .place = place}});
  count(levels_.back().node);
}

const DocNode& DocumentBuilder::close() {
  DocNode node = std::move(levels_.back().node);
  levels_.pop_back();
  return attach(std::move(node));
}

void DocumentBuilder::count(const DocNode& node) {
  nodes_ += 1 + node.text.size() / kBytesPerNode;
  if (nodes_ <= most_nodes_) return;
  throw error_at(node.place, "",
                 fmt::format("there are more than {} values, aliases expanded; write out only "
                             "what is needed",
                             most_nodes_));
}

const DocNode& DocumentBuilder::attach(DocNode node) {
  if (levels_.empty()) return root_ = std::move(node);

  Level& level = levels_.back();
  if (level.node.is_list()) return level.node.children.emplace_back(std::move(node));
  if (level.key.is_null()) {
    if (!node.is_scalar()) {
      throw error_at(node.place, "", "a key is missing, or is not a word; write key: value");
    }
    if (!level.keys.insert(node.text).second) {
      throw duplicate(node.text, node.place, *level.node.find(node.text));
    }
    return level.key = std::move(node);
  }
  DocNode key = std::exchange(level.key, {});
  node.key = std::move(key.text);
  node.place = std::move(key.place);
  return level.node.children.emplace_back(std::move(node));
}

}  // namespace autotune
