#include "src/shell/words.h"

#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "src/shell/syntax.h"
#include "src/text/origins.h"
#include "src/text/text.h"

namespace autotune {
namespace {

constexpr std::size_t kMaxShellWork = std::size_t{32} << 20U;
constexpr std::size_t kWorkOfAWord = 32;
constexpr std::string_view kGapStarts = "\x01\x02";
constexpr std::string_view kSpecialParameters = "@*#?$!-";

std::size_t parameter_length(std::string_view text, bool braced) {
  if (text.empty()) return 0;
  if (kSpecialParameters.find(text[0]) != std::string_view::npos) return 1;
  if (!is_digit(text[0])) return name_length(text);
  return braced ? std::min(text.find_first_not_of("0123456789"), text.size()) : 1;
}

// ${text#pattern}, and the same with ##, % and %%.
std::string without_match(const std::string& text, const std::string& pattern, bool at_end,
                          bool longest) {
  for (std::size_t step = 0; step <= text.size(); ++step) {
    const std::size_t length = longest ? text.size() - step : step;
    const std::size_t kept = text.size() - length;
    if (matches_pattern(text.substr(at_end ? kept : 0, length), pattern))
      return text.substr(at_end ? 0 : length, kept);
  }
  return text;
}

}  // namespace

class Scope::Expansion {
 public:
  Expansion(Scope& scope, bool splits) : scope_(scope), splits_(splits) {}

  Words take() { return std::move(fields_); }

  void add(std::string_view raw, bool quoted, bool is_document = false) {
    if (++scope_.depth_ > 2 * kMaxShellDepth)
      throw error_at(scope_.place, "",
                     "expansions are nested too deeply; is a bracket not closed?");
    for (std::size_t at = 0; at < raw.size();) {
      const bool plain = is_document && raw[at] == '"';
      const std::size_t end = plain ? at + 1 : std::min(end_of_part(raw, at, quoted), raw.size());
      const std::string_view part = raw.substr(at, end - at);
      scope_.spend(part.size());
      at = end;
      if (part == "$") {
        at += add_bare_parameter(raw.substr(at), quoted);
      } else if (part.size() == 1) {
        append(part);
      } else {
        add_part(part, quoted);
      }
    }
    --scope_.depth_;
  }

 private:
  void append(std::string_view text) {
    scope_.spend(text.size() + (open_ ? 0 : kWorkOfAWord));
    if (!std::exchange(open_, true)) fields_.emplace_back();
    fields_.back() += text;
  }

  void add_value(std::string_view value, bool quoted) {
    if (quoted || !splits_) return append(value);
    for (std::size_t at = 0; at < value.size();) {
      const std::size_t blank = std::min(value.find_first_of(" \t\n", at), value.size());
      if (blank > at) append(value.substr(at, blank - at));
      if (blank < value.size()) open_ = false;
      at = blank + 1;
    }
    scope_.spend(value.size());
  }

  void add_values(const Words& values, bool quoted) {
    for (const std::string& value : values) {
      if (&value != values.data()) open_ = false;
      add_value(value, quoted);
    }
  }

  void add_escape(char letter, bool quoted) {
    if (letter == '\n') return;
    if (quoted && std::string_view("$`\"\\").find(letter) == std::string_view::npos) append("\\");
    append({&letter, 1});
  }

  void add_part(std::string_view part, bool quoted) {
    const auto inside = [part](std::size_t opener) {
      return part.size() > opener ? part.substr(opener, part.size() - opener - 1) : "";
    };
    if (part[0] == '\\') return add_escape(part[1], quoted);
    if (part[0] == '\'') return append(inside(1));
    if (part[0] == '"') {
      if (part.find('@') == std::string_view::npos) append("");  // "$@" may be no word at all
      return add(inside(1), true);
    }
    if (part.starts_with("${")) return add_braced_parameter(inside(2), quoted);
    if (part.starts_with("$((") || part.starts_with("$["))
      return append(shell_arithmetic(scope_.text(inside(2)), scope_.variables));
    if (part.starts_with("$(expr "))  // which reckons as bash does
      return append(shell_arithmetic(joined(scope_.fields(inside(2).substr(4))), scope_.variables));
    append(gap(kUnknown, ""));
  }

  [[nodiscard]] std::optional<Words> look_up(const std::string& name) const {
    const Words& arguments = scope_.positional;
    if (name == "@") return arguments;
    if (name == "*") return Words{joined(arguments)};
    if (name == "#") return Words{std::to_string(arguments.size())};
    if (const auto found = scope_.variables.find(name); found != scope_.variables.end()) {
      for (const std::string& item : found->second) scope_.spend(item.size() + 1);
      return found->second;
    }
    if (name_length(name) > 0) return std::nullopt;
    const long long index = whole_number(name).value_or(0);
    if (index < 1) return Words{gap(kUnknown, "")};
    if (index > std::ssize(arguments)) return std::nullopt;
    return Words{arguments[index - 1]};
  }

  std::optional<Words> select(const std::string& name, std::string_view subscript) {
    std::optional<Words> values = look_up(name);
    if (!values || subscript == "@" || name == "@") return values;
    if (subscript == "*") return Words{joined(*values)};
    const auto index = whole_number(shell_arithmetic(scope_.text(subscript), scope_.variables));
    if (!index) return Words{gap(kUnknown, name)};
    const long long from_start = *index < 0 ? *index + std::ssize(*values) : *index;
    if (from_start < 0 || from_start >= std::ssize(*values)) return std::nullopt;
    return Words{(*values)[from_start]};
  }

  std::size_t add_bare_parameter(std::string_view after, bool quoted) {
    const std::string name(after.substr(0, parameter_length(after, false)));
    if (!name.empty()) {
      add_values(select(name, "0").value_or(Words{gap(kUnset, name)}), quoted);
    } else if (quoted || !after.starts_with('\'')) {
      append("$");
    }
    return name.size();
  }

  void add_braced_parameter(std::string_view body, bool quoted) {
    const bool counts = body.size() > 1 && body[0] == '#';
    body.remove_prefix(counts ? 1 : 0);
    const std::string name(body.substr(0, parameter_length(body, true)));
    body.remove_prefix(name.size());
    std::string_view subscript = "0";
    if (const std::size_t end = body.find(']'); body.starts_with('[') && end < body.size()) {
      subscript = body.substr(1, end - 1);
      body.remove_prefix(end + 1);
    }
    const std::optional<Words> values = select(name, subscript);
    const std::string whole = values ? joined(*values) : gap(kUnset, name);
    if (counts && has_unknown(whole)) return append(gap(kUnknown, gap_name(whole)));
    if (counts) {
      const std::size_t items = values ? values->size() : 0;
      return append(std::to_string(subscript == "@" ? items : without_gaps(whole).size()));
    }
    if (body.empty()) return add_values(values.value_or(Words{whole}), quoted);
    const std::size_t colon = body.starts_with(':') ? 1 : 0;
    if (body.substr(colon, 1).find_first_of("-=+?") != 0) {
      return add_value(edited(name, whole, body), quoted);
    }
    const bool empty = !has_unknown(whole) && without_gaps(whole).empty();
    add_alternative(name, !values || (colon > 0 && empty), values.value_or(Words{whole}),
                    body.substr(colon), quoted);
  }

  // ${name-word}, and the same with =, + and ?.
  void add_alternative(const std::string& name, bool absent, const Words& values,
                       std::string_view operation, bool quoted) {
    const char sign = operation[0];
    const std::string_view word = operation.substr(1);
    if (sign == '?' || (!absent && sign != '+')) return add_values(values, quoted);
    if (sign == '+' && absent) return;
    if (sign == '=') {
      scope_.variables[name] = {scope_.text(word)};
      return add_values(scope_.variables[name], quoted);
    }
    if (word.find_first_of("\"'") != std::string_view::npos) return add(word, quoted);
    add_value(scope_.text(word), quoted);
  }

  std::string edited(const std::string& name, const std::string& text, std::string_view edit) {
    if (has_gap(text)) return gap(has_unknown(text) ? kUnknown : kUnset, gap_name(text));
    if (edit == ",,") return lower_case(text);
    if (edit[0] != '#' && edit[0] != '%') return gap(kUnknown, name_length(name) > 0 ? "" : name);
    const bool longest = edit.size() > 1 && edit[1] == edit[0];
    const std::string pattern = scope_.text(edit.substr(longest ? 2 : 1));
    if (has_gap(pattern)) return gap(kUnknown, gap_name(pattern));
    scope_.spend(text.size() * (text.size() + pattern.size()));
    return without_match(text, pattern, edit[0] == '%', longest);
  }

  Scope& scope_;
  bool splits_;
  bool open_ = false;  // the last field takes more text
  Words fields_;
};

Words Scope::fields(std::string_view raw) {
  Expansion expansion(*this, true);
  expansion.add(raw, false);
  return expansion.take();
}

std::string Scope::text(std::string_view raw) {
  Expansion expansion(*this, false);
  expansion.add(raw, false);
  return joined(expansion.take());
}

std::string Scope::document(std::string_view raw) {
  Expansion expansion(*this, false);
  expansion.add(raw, true, true);
  return joined(expansion.take());
}

void Scope::spend(std::size_t bytes) {
  spent_ += bytes;
  if (spent_ <= kMaxShellWork) return;
  throw error_at(place, "",
                 "the script expands to too much text, or repeats too often; import the command "
                 "line that it runs");
}

std::string gap(char kind, std::string_view name) { return kind + std::string(name) + kGapEnd; }
bool has_gap(std::string_view text) { return text.find_first_of(kGapStarts) < text.size(); }
bool has_unknown(std::string_view text) { return text.find(kUnknown) < text.size(); }

std::string gap_name(std::string_view text) {
  const std::size_t start = text.find_first_of(kGapStarts);
  if (start == std::string_view::npos) return {};
  return std::string(text.substr(start + 1, text.find(kGapEnd, start) - start - 1));
}

std::string without_gaps(std::string_view text, std::string_view filler) {
  std::string kept;
  bool in_gap = false;
  for (const char letter : text) {
    in_gap |= letter == kUnset || letter == kUnknown;
    if (!in_gap) kept += letter;
    if (letter == kGapEnd && std::exchange(in_gap, false)) kept += filler;
  }
  return kept;
}

std::string file_label(std::string_view path) {
  std::string name = without_gaps(path, "...");
  name.resize(std::min(name.find('?'), name.size()));
  return name.substr(name.find_last_of("/@") + 1);
}

std::string without_open_folders(std::string_view path) {
  if (path.ends_with('/')) path.remove_suffix(1);
  const std::size_t slash = path.rfind('/');
  if (!has_gap(path) || slash == std::string_view::npos || has_gap(path.substr(slash))) return {};
  return fmt::format("...{}", path.substr(slash));
}

Words words_of(std::string_view text, std::string_view separators) {
  const std::vector<std::string_view> words = split_words(text, separators);
  return {words.begin(), words.end()};
}

std::string joined(const Words& words, std::string_view separator) {
  std::string text;
  for (const std::string& word : words) text.append(&word == words.data() ? "" : separator) += word;
  return text;
}

std::optional<long long> whole_number(std::string_view text) {
  text = trimmed(text);
  long long number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return number;
}

bool matches_pattern(const std::string& text, const std::string& pattern) {
  return fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
}

}  // namespace autotune
