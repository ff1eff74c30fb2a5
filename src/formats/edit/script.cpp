// A flag is edited where it is written, which may be in a variable or an array.

#include <fmt/format.h>

#include <algorithm>

#include "src/formats/edit/editors.h"
#include "src/formats/export/shell.h"
#include "src/formats/import/hydra.h"
#include "src/shell/syntax.h"
#include "src/text/text.h"

namespace autotune {
namespace {

// `quoted`: it is a part of a longer word.
struct Occurrence {
  std::size_t at = 0;
  bool quoted = false;
};

bool is_among(char c, std::string_view characters) {
  return characters.find(c) != std::string_view::npos;
}

class ScriptEditor {
 public:
  ScriptEditor(const std::string& text, int line, const Arguments& args)
      : text_(text), line_(line), args_(args) {
    collect(parse_shell(text, "the script"));
  }

  Splices edit(const Changes& changes) {
    Words added;
    for (const Change& change : changes) {
      const Argument* old = args_.peek(change.setting);
      if (old != nullptr) {
        rewrite(*old, change.value);
      } else if (change.setting.starts_with('$')) {
        add_variable(change);
      } else {
        const std::string values = flag_values(change.value);
        added.push_back(flag_spelling(args_, change.setting) + (values.empty() ? "" : " ") +
                        values);
      }
    }
    if (!added.empty()) add_flags(added, changes);
    return std::move(splices_);
  }

  // The last use of a key wins, so one that cannot be changed in its place is added at the end.
  Splices edit_overrides(const Changes& changes) {
    std::string added;
    for (const Change& change : changes) {
      const std::string value = override_text(change.value);
      const Argument* old = args_.peek(change.setting);
      const bool written = old != nullptr && old->certain && !matches_pattern(old->file, "*.y*ml");
      const std::vector<Occurrence> found = occurrences(change.setting);
      const bool once = written && found.size() == 1 && shell_quote(value) == value;
      const std::size_t start = once ? found.front().at + change.setting.size() + 1 : 0;
      // Quotes inside quotes end it at once.
      if (const std::size_t end = once ? end_of_word(start, found.front().quoted) : 0;
          end > start) {
        splices_.push_back({start, end - start, value});
      } else {
        added +=
            fmt::format(" \\\n{}++{}={}", indent_of_command(), change.setting, shell_quote(value));
      }
    }
    if (!added.empty()) splices_.push_back({end_of_overrides(), 0, added});
    return std::move(splices_);
  }

 private:
  [[nodiscard]] std::string indent_of_command() const {
    if (command_.empty()) throw Error("", "its command is not written out");
    const std::size_t line = start_of_line(command_.back().at);
    const std::size_t width = text_.find_first_not_of(" \t", line) - line;
    return width == 0 ? "  " : text_.substr(line, width);
  }

  // Before the script's own arguments, which are to have the last word.
  [[nodiscard]] std::size_t end_of_overrides() const {
    auto last = command_.rbegin();
    while (last + 1 != command_.rend() && matches_pattern(last->text, "*$*[@*]*") &&
           last->text.find('[') == std::string::npos)
      ++last;
    return last->at + last->text.size();
  }

  void collect(const Statement& statement) {
    if (!statement.words.empty() && statement.words.front().text == "echo") return;
    for (const RawWord& word : statement.words) {
      if (word.line > 0) words_.push_back(word);  // or else the parser made it up
      words_.insert(words_.end(), word.items.begin(), word.items.end());
    }
    if (statement.kind == Statement::Kind::command && statement.line == line_)
      own_words_.insert(own_words_.end(), statement.words.begin(), statement.words.end());
    if (statement.kind == Statement::Kind::command && statement.line == line_ &&
        statement.words.size() > command_.size())
      command_ = statement.words;
    for (const Statement& part : statement.parts) collect(part);
  }

  // Other commands may have the same flags, so the training command's own come first.
  [[nodiscard]] std::vector<Occurrence> occurrences(const std::string& spelling) const {
    const std::vector<Occurrence> own = occurrences_in(own_words_, spelling);
    return own.empty() ? occurrences_in(words_, spelling) : own;
  }

  // Of "--flag", or of "name" before its equals sign.
  static std::vector<Occurrence> occurrences_in(const std::vector<RawWord>& words,
                                                const std::string& spelling) {
    std::vector<Occurrence> found;
    for (const RawWord& word : words) {
      const std::string& text = word.text;
      for (std::size_t at = text.find(spelling); at < text.size();
           at = text.find(spelling, at + 1)) {
        const char next = text[at + spelling.size()];
        const bool ends = next == '=' || (spelling.starts_with('-') &&
                                          (next == '\0' || is_among(next, " \t\n\"'\\")));
        std::size_t start = at;
        while (start > 0 && text[start - 1] == '+') --start;
        if (ends && (start == 0 || is_among(text[start - 1], " \t\n\"'")))
          found.push_back({word.at + at, start > 0});
      }
    }
    return found;
  }

  [[nodiscard]] std::size_t end_of_word(std::size_t at, bool quoted) const {
    while (at < text_.size() && !is_among(text_[at], quoted ? " \t\n\"'\\" : " \t\n;&|<>)") &&
           text_.compare(at, 2, "\\\n") != 0)
      at = std::min(end_of_part(text_, at, quoted), text_.size());
    return at;
  }

  [[nodiscard]] std::size_t after_spaces(std::size_t at) const {
    for (;; at += 2) {
      at = std::min(text_.find_first_not_of(" \t", at), text_.size());
      if (text_.compare(at, 2, "\\\n") != 0) return at;
    }
  }

  // Only plain words count as further values, since "$@" may follow.
  [[nodiscard]] std::size_t end_of_values(std::size_t at, const Argument& old, bool quoted) const {
    if (text_[at] == '=') return end_of_word(at + 1, quoted);
    const std::size_t most = old.tree ? 1 : words_of(old.text).size();
    for (std::size_t count = 0; count < most; ++count) {
      const std::size_t start = after_spaces(at);
      if (count > 0 && name_length(std::string_view(text_).substr(start)) == 0) break;
      at = end_of_word(start, quoted);
    }
    return at;
  }

  [[nodiscard]] std::size_t start_of_line(std::size_t at) const {
    return at == 0 ? 0 : text_.rfind('\n', at - 1) + 1;
  }
  [[nodiscard]] std::size_t end_of_line(std::size_t at) const {
    return std::min(text_.find('\n', at), text_.size());
  }
  [[nodiscard]] bool starts_line(std::size_t at) const {
    return text_.find_first_not_of(" \t", start_of_line(at)) == at;
  }
  [[nodiscard]] bool continues_line(std::size_t at) const {
    return start_of_line(at) > 1 && text_[start_of_line(at) - 2] == '\\';
  }

  void remove(std::size_t at, std::size_t end) {
    const std::string_view rest =
        trimmed(std::string_view(text_).substr(end, end_of_line(end) - end));
    if (starts_line(at) && (rest == "\\" || rest.empty())) {
      // A command's last line leaves a line behind that the one above it runs into.
      const bool is_last = rest.empty() && continues_line(at);
      const std::size_t next = std::min(end_of_line(end) + (is_last ? 0 : 1), text_.size());
      return splices_.push_back({start_of_line(at), next - start_of_line(at), ""});
    }
    end = std::min(text_.find_first_not_of(" \t", end), text_.size());
    splices_.push_back({at, end - at, ""});
  }

  void rewrite(const Argument& old, const nlohmann::ordered_json& value) {
    const std::vector<Occurrence> found = occurrences(old.spelling);
    if (found.size() != 1) {
      throw Error("", fmt::format("{} is {}", shown(old.spelling),
                                  found.empty() ? "not written out" : "written more than once"));
    }
    const auto [at, quoted] = found.front();
    const std::size_t name_end = at + old.spelling.size();
    const std::size_t end = end_of_values(name_end, old, quoted);
    if (value.is_null()) return remove(at, end);
    const bool joins = text_[name_end] == '=' && !value.is_array();
    const std::size_t start = end == name_end || value.is_array() ? name_end
                              : joins                             ? name_end + 1
                                                                  : after_spaces(name_end);
    const std::string values = flag_values(value);
    splices_.push_back(
        {start, end - start, (start == name_end && !values.empty() ? " " : "") + values});
  }

  // After the opening comments, as #SBATCH counts only there.
  void add_variable(const Change& change) {
    splices_.push_back(
        {start_of_line(std::ranges::min(words_, {}, &RawWord::at).at), 0,
         fmt::format("export {}={}\n", change.setting.substr(1), flag_values(change.value))});
  }

  // Before a flag that stays, and on lines of their own if that flag has one.
  void add_flags(const Words& flags, const Changes& changes) {
    const auto is_removed = [&changes](const std::string& name) {
      return std::ranges::any_of(changes, [&name](const Change& change) {
        return change.setting == name && change.value.is_null();
      });
    };
    for (const char* pattern : {"*train_batch_size", "micro_batch_size", "[!$-]*"}) {
      for (const auto& [name, argument] : args_.all()) {
        if (!matches_pattern(name, pattern) || !argument.spelling.starts_with("--")) continue;
        const std::vector<Occurrence> found = occurrences(argument.spelling);
        if (found.size() != 1 || is_removed(name)) continue;
        const std::size_t at = found.front().at;
        const bool backslash = continues_line(at) || text_[end_of_line(at) - 1] == '\\';
        const std::string indent = text_.substr(start_of_line(at), at - start_of_line(at));
        const std::string between = starts_line(at) ? (backslash ? " \\\n" : "\n") + indent : " ";
        return splices_.push_back({at, 0, joined(flags, between) + between});
      }
    }
    throw Error("", "it has no flag beside which another could stand");
  }

  const std::string& text_;
  int line_;
  const Arguments& args_;
  std::vector<RawWord> words_;
  std::vector<RawWord> own_words_;
  std::vector<RawWord> command_;  // the longest on that line
  Splices splices_;
};

}  // namespace

std::string flag_values(const nlohmann::ordered_json& value) {
  if (!value.is_array())
    return shell_quote(value.is_string() ? value.get<std::string>() : flow_text(value));
  Words values;
  for (const auto& item : value) values.push_back(flag_values(item));
  return joined(values);
}

std::string flag_spelling(const Arguments& args, const std::string& setting) {
  if (const Argument* old = args.peek(setting)) return old->spelling;
  if (setting.starts_with('$')) return setting.substr(1);
  const auto count = [&args](const char* pattern) {
    return std::ranges::count_if(args.all(), [pattern](const auto& entry) {
      return matches_pattern(entry.second.spelling, pattern);
    });
  };
  std::string flag = "--" + setting;
  if (count("--*-*") > count("--*_*")) std::ranges::replace(flag, '_', '-');
  return flag;
}

Splices script_splices(const std::string& text, int line, const Arguments& args,
                       const Changes& changes) {
  return ScriptEditor(text, line, args).edit(changes);
}

Splices override_splices(const std::string& text, int line, const Arguments& args,
                         const Changes& changes) {
  return ScriptEditor(text, line, args).edit_overrides(changes);
}

}  // namespace autotune
