// yaml-cpp tells where each key starts. Where its value ends is found here.

#include <fmt/format.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cmath>

#include "src/formats/edit/editors.h"
#include "src/text/text.h"

namespace autotune {
namespace {

using Json = nlohmann::ordered_json;

// Without quotes, unless YAML 1.1 would read something else.
std::string block_scalar(const Json& value) {
  if (!value.is_string()) return flow_text(value);
  const std::string word = value.get<std::string>();
  const Words special = words_of("y n yes no on off true false null");
  const bool plain = matches_pattern(word, "[A-Za-z/]*") &&
                     !matches_pattern(word, "*[!A-Za-z0-9_./, -]*") &&
                     std::ranges::count(special, lower_case(word)) == 0;
  return plain ? word : flow_text(value);
}

std::string block_entry(const std::string& key, const Json& value, std::size_t indent) {
  std::string text = std::string(indent, ' ') + key + ':';
  if (!value.is_object()) return text + ' ' + block_scalar(value) + '\n';
  text += '\n';
  for (const auto& [name, inner] : value.items()) text += block_entry(name, inner, indent + 2);
  return text;
}

// What the changes make of a key that has no map yet.
Json value_from(const std::vector<KeyChange>& changes) {
  Json whole;
  for (const KeyChange& change : changes) {
    if (change.value.is_null() && !change.path.empty()) continue;
    Json* node = &whole;
    for (const std::string& key : change.path) node = &(*node)[key];
    *node = change.value;
  }
  return whole;
}

class YamlEditor {
 public:
  explicit YamlEditor(const std::string& text) : text_(text) {}

  Splices take() { return std::move(splices_); }

  void edit_map(const YAML::Node& map, std::vector<KeyChange> changes) {
    Json added = Json::object();
    while (!changes.empty()) {
      const std::string name = changes.front().path.front();
      std::vector<KeyChange> inner;
      std::erase_if(changes, [&](const KeyChange& change) {
        if (change.path.front() != name) return false;
        inner.push_back({{change.path.begin() + 1, change.path.end()}, change.value});
        return true;
      });
      const auto entry = std::find_if(map.begin(), map.end(), [&name](const auto& each) {
        return plain_key(each.first.Scalar()) == plain_key(name);
      });
      if (entry != map.end()) {
        edit_entry(entry->first, entry->second, is_flow(map), inner);
      } else if (Json value = value_from(inner); !value.is_null()) {
        added[name] = std::move(value);
      }
    }
    if (!added.empty()) is_flow(map) ? add_in_flow(map, added) : add_in_block(map, added);
  }

 private:
  static bool is_flow(const YAML::Node& node) { return node.Style() == YAML::EmitterStyle::Flow; }

  [[nodiscard]] std::size_t next_line(std::size_t at) const {
    return std::min(text_.find('\n', at), text_.size() - 1) + 1;
  }

  [[nodiscard]] std::size_t after_blanks(std::size_t at) const {
    for (;; at = next_line(at)) {
      at = std::min(text_.find_first_not_of(" \t\n", at), text_.size());
      if (text_[at] != '#') return at;
    }
  }

  [[nodiscard]] std::size_t after_quotes(std::size_t at) const {
    const char quote = text_[at];
    for (++at; at < text_.size() && (text_[at] != quote || text_.compare(at, 2, "''") == 0); ++at) {
      if (text_[at] == (quote == '"' ? '\\' : '\'')) ++at;
    }
    return std::min(at + 1, text_.size());
  }

  // Of a scalar, or of a list or map in brackets.
  [[nodiscard]] std::size_t end_of_value(std::size_t at, bool in_flow) const {
    if (text_[at] == '"' || text_[at] == '\'') return after_quotes(at);
    if (text_[at] != '[' && text_[at] != '{') {
      const std::size_t end = std::min(text_.find_first_of(in_flow ? "\n,]}" : "\n", at),
                                       std::min(text_.find(" #", at), text_.find("\t#", at)));
      return at + trimmed(std::string_view(text_).substr(at, end - at)).size();
    }
    for (at = after_blanks(at + 1); at < text_.size() && text_[at] != ']' && text_[at] != '}';
         at = after_blanks(at)) {
      const bool opens = std::string_view("\"'[{").find(text_[at]) != std::string_view::npos;
      at = opens ? end_of_value(at, true) : at + 1;
    }
    return std::min(at + 1, text_.size());
  }

  [[nodiscard]] std::size_t after_colon(const YAML::Node& key) const {
    const std::size_t at = key.Mark().pos;
    return text_.find(':', text_[at] == '"' || text_[at] == '\'' ? after_quotes(at) : at) + 1;
  }

  // Where each line of a block's entry starts, but for blank lines and comments.
  [[nodiscard]] std::vector<std::size_t> lines_of(const YAML::Node& key) const {
    const std::size_t indent = key.Mark().column;
    std::vector<std::size_t> lines{key.Mark().pos - indent};
    for (std::size_t at = after_blanks(next_line(lines.back())); at < text_.size();
         at = after_blanks(next_line(at))) {
      const std::size_t start = text_.rfind('\n', at) + 1;
      const bool continues =
          text_.compare(at, 2, "- ") == 0 || text_[at] == ']' || text_[at] == '}';
      if (at - start < indent || (at - start == indent && !continues)) break;
      lines.push_back(start);
    }
    return lines;
  }

  void remove_lines(const std::vector<std::size_t>& lines, std::size_t from) {
    for (; from < lines.size(); ++from)
      splices_.push_back({lines[from], next_line(lines[from]) - lines[from], ""});
  }

  void edit_entry(const YAML::Node& key, const YAML::Node& old, bool in_flow,
                  const std::vector<KeyChange>& changes) {
    const std::size_t colon = after_colon(key);
    const std::size_t start = after_blanks(colon);
    const bool inside = !changes.front().path.empty() && old.IsMap();
    if (text_[start] == '&' || (inside && text_[start] == '*'))
      throw Error("", fmt::format("{} shares its value through an anchor", shown(key.Scalar())));
    if (inside) return edit_map(old, changes);
    const Json value = value_from(changes);
    if (value.is_null() && !in_flow) return remove_lines(lines_of(key), 0);
    const std::string written = in_flow ? flow_text(value) : block_scalar(value);
    if (in_flow || (start < next_line(colon - 1) && start < text_.size())) {
      splices_.push_back({start, end_of_value(start, in_flow) - start, written});
      // A value without quotes or brackets may go on in the lines below.
      if (in_flow || std::string_view("\"'[{").find(text_[start]) != std::string_view::npos) return;
    } else {
      splices_.push_back({colon, 0, ' ' + written});
    }
    remove_lines(lines_of(key), 1);
  }

  // First, so that no other line needs a comma.
  void add_in_flow(const YAML::Node& map, const Json& added) {
    const std::size_t brace = text_.find('{', map.Mark().pos) + 1;
    const std::size_t first = after_blanks(brace);
    const std::size_t line = text_.rfind('\n', first);
    const bool spread = line != std::string::npos && line >= brace;
    const std::string between = ',' + (spread ? text_.substr(line, first - line) : " ");
    Words entries;
    for (const auto& [name, value] : added.items())
      entries.push_back(flow_text(name) + ": " + flow_text(value));
    splices_.push_back({first, 0, joined(entries, between) + (map.size() > 0 ? between : "")});
  }

  void add_in_block(const YAML::Node& map, const Json& added) {
    const YAML::Node last = std::next(map.begin(), static_cast<int>(map.size()) - 1)->first;
    const std::size_t at = next_line(lines_of(last).back());
    std::string lines;
    for (const auto& [name, value] : added.items())
      lines += block_entry(name, value, last.Mark().column);
    if (text_[at - 1] != '\n') lines = '\n' + lines.substr(0, lines.size() - 1);
    splices_.push_back({at, 0, lines});
  }

  const std::string& text_;
  Splices splices_;
};

}  // namespace

std::string flow_text(const Json& value) {
  if (value.is_discarded()) return "null";
  if (value.is_number_float()) {
    constexpr double kLargestWhole = 1e15;
    const double number = value.get<double>();
    if (std::abs(number) < kLargestWhole && number == std::trunc(number))
      return fmt::format("{:.0f}", number);
    std::string text = value.dump();
    return text.find('.') == std::string::npos ? text.insert(text.find('e'), ".0") : text;
  }
  if (!value.is_structured()) return value.dump(-1, ' ', false, Json::error_handler_t::replace);
  Words items;
  for (const auto& [name, item] : value.items())
    items.push_back((value.is_object() ? flow_text(name) + ": " : "") + flow_text(item));
  return (value.is_object() ? '{' : '[') + joined(items, ", ") + (value.is_object() ? '}' : ']');
}

Splices yaml_splices(const std::string& text, const std::vector<KeyChange>& changes) try {
  YamlEditor editor(text);
  editor.edit_map(YAML::Load(text), changes);
  return editor.take();
} catch (const YAML::Exception&) {
  throw Error("", "it is laid out in a way that YAML does not allow");
}

}  // namespace autotune
