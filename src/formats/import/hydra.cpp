#include "src/formats/import/hydra.h"

#include <algorithm>
#include <cstdlib>

#include "src/formats/edit/editors.h"
#include "src/text/text.h"

namespace autotune {
namespace {

constexpr int kMaxReferences = 64;  // behind one value
constexpr std::size_t kLongestValue = 1 << 12;

std::string unquoted_value(std::string_view text) {
  const bool quoted = text.size() > 1 && (text.front() == '\'' || text.front() == '"') &&
                      text.back() == text.front();
  return std::string(quoted ? text.substr(1, text.size() - 2) : text);
}

void add_value(const std::string& key, std::string_view text, Argument given, Arguments& args);

// "{a:1,b:[2,3]}"
void add_entries(const std::string& key, std::string_view text, const Argument& given,
                 Arguments& args) {
  int depth = 0;
  std::size_t start = 1;
  for (std::size_t at = 1; at < text.size(); ++at) {
    if (depth == 0 && (text[at] == ',' || at + 1 == text.size())) {
      const std::string_view entry = text.substr(start, at - start);
      if (const std::size_t colon = entry.find(':'); colon < entry.size()) {
        add_value(key + '.' + unquoted_value(trimmed(entry.substr(0, colon))),
                  trimmed(entry.substr(colon + 1)), given, args);
      }
      start = at + 1;
    }
    if (text[at] == '[' || text[at] == '{') ++depth;
    if (text[at] == ']' || text[at] == '}') --depth;
  }
}

void add_value(const std::string& key, std::string_view text, Argument given, Arguments& args) {
  if (text.starts_with('{') && text.ends_with('}') && key.size() < kLongestValue &&
      std::ranges::count(key, '.') < std::ptrdiff_t{kMaxDepth})
    return add_entries(key, text, given, args);
  given.spelling = key;
  given.text = lower_case(text) == "null" || text == "[]" ? "None" : unquoted_value(text);
  args.set_as_named(key, std::move(given));
}

std::optional<std::string> calculated(const std::string& name, const Words& operands) {
  std::vector<double> numbers;
  for (const std::string& operand : operands) {
    const nlohmann::ordered_json number = typed_value(operand);
    if (number.is_number()) numbers.push_back(number.get<double>());
  }
  if (numbers.size() != 2 || operands.size() != 2) return std::nullopt;
  const double first = numbers[0];
  const double second = numbers[1];
  if (name == "add") return fmt::format("{}", first + second);
  if (name == "mul") return fmt::format("{}", first * second);
  if (name == "max") return fmt::format("{}", std::max(first, second));
  if (name == "div" && second != 0) return fmt::format("{}", first / second);
  return std::nullopt;
}

class Interpolation {
 public:
  Interpolation(const Arguments& args, std::span<const Setting> defaults)
      : args_(args), defaults_(defaults) {}

  // The last ${ is an innermost one.
  std::optional<std::string> of(const std::string& key, std::string text) {
    for (auto at = text.rfind("${"); at != std::string::npos; at = text.rfind("${")) {
      const std::size_t end = text.find('}', at);
      if (end == std::string::npos || ++references_ > kMaxReferences) return std::nullopt;
      const auto value = evaluated(key, text.substr(at + 2, end - at - 2));
      if (!value || value->size() > kLongestValue) return std::nullopt;
      text.replace(at, end + 1 - at, *value);
    }
    return text;
  }

 private:
  std::optional<std::string> evaluated(const std::string& key, const std::string& body) {
    const std::size_t colon = body.find(':');
    if (colon == std::string::npos) return referred(key, body);
    const Words operands = words_of(body.substr(colon + 1), ", ");
    if (!body.starts_with("oc.select:")) return calculated(body.substr(0, colon), operands);
    if (operands.size() != 2) return std::nullopt;
    if (const std::string name = whole_name(key, operands[0]); is_known(name))
      return referred(key, name);
    return operands[1] == "null" ? "None" : operands[1];
  }

  // Each leading dot goes up one level.
  static std::string whole_name(const std::string& key, std::string name) {
    if (!name.starts_with('.')) return name;
    Words path = words_of(key, ".");
    for (; name.starts_with('.'); name.erase(0, 1)) {
      if (!path.empty()) path.pop_back();
    }
    path.push_back(name);
    return joined(path, ".");
  }

  [[nodiscard]] std::string_view usual(const std::string& name) const {
    const auto row = std::ranges::find(defaults_, name, &Setting::names);
    return row == defaults_.end() || !row->words.empty() ? "" : row->usual;
  }

  [[nodiscard]] bool is_known(const std::string& name) const {
    return args_.has(name) || args_.was_cleared(name) || !usual(name).empty();
  }

  std::optional<std::string> referred(const std::string& key, const std::string& reference) {
    const std::string name = whole_name(key, reference);
    if (!is_known(name)) return std::nullopt;
    const Argument* found = args_.peek(name);
    if (found == nullptr) return args_.was_cleared(name) ? "None" : std::string(usual(name));
    return found->doubt.empty() ? of(name, found->text) : std::nullopt;
  }

  const Arguments& args_;
  std::span<const Setting> defaults_;
  int references_ = 0;
};

}  // namespace

bool add_override(const std::string& word, Argument given, Arguments& args) {
  const std::size_t start = std::min(word.find_first_not_of("+~"), word.size());
  const std::size_t end = std::min(word.find('='), word.size());
  const bool removes = word.starts_with('~');
  if (end <= start || (end == word.size() && !removes)) return false;
  const std::string key = word.substr(start, end - start);
  if (matches_pattern(key, "*[!A-Za-z0-9_.@/]*")) return false;
  std::string value = removes ? "null" : word.substr(end + 1);
  // Of a path, only the last name tells anything about the job.
  if (const std::string label = without_open_folders(value); !label.empty()) {
    value = label;
    given = {.place = given.place, .file = given.file};
  }
  add_value(key, given.doubt.empty() ? value : "", std::move(given), args);
  return true;
}

void DottedKeys::add(const DocNode& map, const std::string& prefix) {
  for (const DocNode& entry : map.children) {
    const std::string key = prefix + entry.key;
    if (entry.key == "<<" || key == "defaults" || entry.key == "_override_" ||
        closed_.contains(key) || run_.args.has(key) || run_.args.was_cleared(key))
      continue;
    if (entry.is_map()) {
      add(entry, key + '.');
      const DocNode* replaces = entry.find("_override_");
      if (prefix.empty() && replaces != nullptr && lower_case(replaces->text) == "true")
        closed_.insert(key);
      continue;
    }
    Words items;
    for (const DocNode& item : entry.children)
      items.push_back(item.is_scalar() ? item.text : "...");
    const std::string text = entry.is_list() ? joined(items) : entry.text;
    run_.args.set_as_named(key, {.text = text.empty() ? "None" : text,
                                 .place = entry.place,
                                 .spelling = key,
                                 .file = run_.settings});
  }
  if (const DocNode* merged = map.find("<<")) {
    for (const Value& each : Value(*merged, "<<").items()) add(each.node(), prefix);
  }
}

Arguments interpolated(const Arguments& args, std::span<const Setting> defaults) {
  Arguments plain = args;
  for (auto [key, argument] : args.all()) {
    if (argument.text.find("${") == std::string::npos) continue;
    const auto value = Interpolation(args, defaults).of(key, argument.text);
    argument.text = value.value_or("");
    if (!value) argument.doubt = "refers to a value that no file gives; write the value itself";
    plain.set_as_named(key, std::move(argument));
  }
  return plain;
}

std::string override_text(const nlohmann::ordered_json& value) {
  if (value.is_array()) {
    Words items;
    for (const auto& item : value) items.push_back(override_text(item));
    return '[' + joined(items, ",") + ']';
  }
  const bool bare =
      value.is_string() && !matches_pattern(value.get<std::string>(), "*[!A-Za-z0-9_./-]*");
  return bare ? value.get<std::string>() : flow_text(value);
}

}  // namespace autotune
