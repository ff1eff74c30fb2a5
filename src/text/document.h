#pragma once

// A YAML or JSON document as a small tree that remembers its lines. Both readers refuse duplicate
// keys, deep nesting and documents that aliases blow up; their errors name the file and the line.

#include <cstddef>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace autotune {

inline constexpr std::size_t kMaxDepth = 32;
inline constexpr std::size_t kMaxNodes = 100'000;
inline constexpr std::size_t kMaxJsonNodes = 1'000'000;  // a config may list every tensor

struct DocNode {
  enum class Kind { null, scalar, list, map };

  Kind kind = Kind::null;
  std::string text;   // of a scalar
  std::string place;  // "job.yaml:7"; in a map, the line of the key
  std::string key;    // in the map above
  std::vector<DocNode> children;

  [[nodiscard]] bool is_null() const { return kind == Kind::null; }
  [[nodiscard]] bool is_scalar() const { return kind == Kind::scalar; }
  [[nodiscard]] bool is_list() const { return kind == Kind::list; }
  [[nodiscard]] bool is_map() const { return kind == Kind::map; }

  // A map's entry; nullptr if there is none.
  [[nodiscard]] const DocNode* find(std::string_view name) const;
  [[nodiscard]] DocNode* find(std::string_view name);
  // The same for "a.b", in maps within maps.
  [[nodiscard]] const DocNode* at_path(std::string_view path) const;
  [[nodiscard]] DocNode* at_path(std::string_view path);
};

// `source` names the text in errors and in places. An empty YAML text gives a null node.
DocNode parse_yaml(std::string_view text, std::string_view source);
DocNode parse_json(std::string_view text, std::string_view source);

// Whether the text can be written as a JSON string.
bool is_utf8(std::string_view text);

// "Seq-Len" is "seq_len".
std::string plain_key(std::string_view key);

// Respells the keys of one map with plain_key, and refuses two that become the same.
void respell_keys(DocNode& map);

// Collects a parser's events. In a map, scalars are keys and values in turn.
class DocumentBuilder {
 public:
  explicit DocumentBuilder(std::size_t most_nodes = kMaxNodes) : most_nodes_(most_nodes) {}

  // Adds a null, a scalar or the copy of a whole tree.
  void add(const DocNode& node);
  void open(DocNode::Kind kind, const std::string& place);
  // The finished list or map; valid until the next call.
  const DocNode& close();
  DocNode take() { return std::move(root_); }

 private:
  struct Level {
    DocNode node;
    std::set<std::string> keys;
    DocNode key;  // null until the next entry's key has come
  };

  void count(const DocNode& node);
  const DocNode& attach(DocNode node);

  std::vector<Level> levels_;
  DocNode root_;
  std::size_t nodes_ = 0;
  std::size_t most_nodes_;
};

}  // namespace autotune
