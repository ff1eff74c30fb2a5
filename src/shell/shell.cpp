#include "src/shell/shell.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <initializer_list>
#include <utility>

#include "src/shell/syntax.h"
#include "src/text/origins.h"
#include "src/text/text.h"

namespace autotune {
namespace {

constexpr std::size_t kWorkOfAStatement = 256;
constexpr int kMaxRounds = 64;
constexpr long long kMaxArrayIndex = 4096;

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

std::string last_name(const std::string& path) { return path.substr(path.rfind('/') + 1); }

bool sources(const SourceFile& script, const SourceFile& other) {
  const std::string name = last_name(other.name);
  return std::ranges::any_of(split_at(script.text, '\n'), [&name](std::string_view line) {
    const std::size_t at = line.find(name);
    return (line.starts_with("source ") || line.starts_with(". ")) && at > 0 && at < line.size() &&
           std::string_view("/ \"'").find(line[at - 1]) != std::string_view::npos;
  });
}

// What both branches left stays. Every other word of either is kept too, with a gap behind it.
Words merged_words(const Words& first, const Words& second, const std::string& doubt) {
  const auto [first_from, second_from] = std::ranges::mismatch(first, second);
  const auto [first_to, second_to] =
      std::mismatch(first.rbegin(), std::make_reverse_iterator(first_from), second.rbegin(),
                    std::make_reverse_iterator(second_from));
  Words differing(first_from, first_to.base());
  differing.insert(differing.end(), second_from, second_to.base());
  Words all(first.begin(), first_from);
  for (const std::string& word : words_of(joined(differing)))
    all.push_back(has_unknown(word) ? word : word + doubt);
  all.insert(all.end(), first_to.base(), first.end());
  return all;
}

Words merged_values(const Words& first, const Words& second, const std::string& name) {
  const std::string doubt = gap(kUnknown, name);
  if (first.size() > 1 || second.size() > 1) return merged_words(first, second, doubt);
  return {joined(merged_words(words_of(joined(first)), words_of(joined(second)), doubt))};
}

// "NAME[index]+=value"
struct Assignment {
  std::string name;
  std::string subscript;
  bool appends = false;
  std::string value;
};

std::optional<Assignment> assignment_of(std::string_view raw) {
  Assignment found{.name = std::string(raw.substr(0, name_length(raw)))};
  raw.remove_prefix(found.name.size());
  if (const std::size_t end = raw.find(']'); raw.starts_with('[') && end < raw.size()) {
    found.subscript = raw.substr(1, end - 1);
    raw.remove_prefix(end + 1);
  }
  found.appends = raw.starts_with("+=");
  if (found.name.empty() || !(found.appends || raw.starts_with('='))) return std::nullopt;
  found.value = raw.substr(found.appends ? 2 : 1);
  return found;
}

class ShellTracer {
 public:
  ShellTracer(const std::vector<SourceFile>& scripts,
              const std::map<std::string, std::string>& outside)
      : scripts_(scripts), outside_(outside) {
    for (const auto& [name, value] : outside) {
      const long long index = whole_number(name).value_or(0);
      if (index < 1 || index > kMaxArrayIndex) {
        scope_.variables[name] = {value};
        continue;
      }
      while (std::ssize(scope_.positional) < index)
        scope_.positional.push_back(gap(kUnset, std::to_string(scope_.positional.size() + 1)));
      scope_.positional[index - 1] = value;
    }
  }

  void follow(const SourceFile& script) {
    std::string outer = std::exchange(source_, script.name);
    scope_.spend(script.text.size());
    run(parse_shell(script.text, source_));
    if (flow_ != Flow::exited) flow_ = Flow::on;
    source_ = std::move(outer);
  }

  ShellTrace take() {
    trace_.variables = std::move(scope_.variables);
    return std::move(trace_);
  }

 private:
  using Kind = Statement::Kind;
  enum class Flow { on, next_round, out_of_loop, out_of_function, exited };

  void doubt(std::string_view text) {
    const std::string whole = fmt::format("{}: {}", scope_.place, text);
    scope_.spend(whole.size() * (1 + trace_.doubts.size()));
    if (std::ranges::count(trace_.doubts, whole) == 0) trace_.doubts.push_back(whole);
  }

  Truth run(const Statement& statement) {
    if (flow_ != Flow::on) return true;
    if (evaluated_ == 0) scope_.place = fmt::format("{}:{}", source_, statement.line);
    scope_.spend(kWorkOfAStatement);
    if (++depth_ > 2 * kMaxShellDepth) {
      throw error_at(scope_.place, "",
                     "the script calls itself too deeply; import the command line that it runs");
    }
    const Truth truth = dispatch(statement);
    --depth_;
    return truth && statement.negated ? Truth(!*truth) : truth;
  }

  Truth dispatch(const Statement& statement) {
    const std::vector<Statement>& parts = statement.parts;
    switch (statement.kind) {
      case Kind::command:
        return run_command(statement);
      case Kind::list:
        return run_list(statement);
      case Kind::subshell:
        return run_apart([&] { run_list(statement); });
      case Kind::branch:
        choose(
            run(parts[0]), [&] { run(parts[1]); }, [&] { run(parts[2]); });
        break;
      case Kind::cases:
        run_cases(scope_.text(statement.words[0].text), parts, 0);
        break;
      case Kind::each:
        run_each(statement);
        break;
      case Kind::repeat:
        run_repeat(parts[0], parts[1]);
        break;
      case Kind::function:
        functions_[statement.words[0].text] = std::make_shared<Statement>(parts[0]);
        break;
      case Kind::arithmetic:
        return run_arithmetic(scope_.text(statement.words[0].text));
    }
    return std::nullopt;
  }

  Variables copy_of_variables() {
    for (const auto& [name, value] : scope_.variables)
      scope_.spend(kWorkOfAStatement / 4 + name.size() + joined(value).size());
    return scope_.variables;
  }

  Truth run_apart(const std::function<void()>& work) {
    Variables before = copy_of_variables();
    work();
    scope_.variables = std::move(before);
    flow_ = Flow::on;
    return std::nullopt;
  }

  // Follows both ways where the condition is unknown. A way that exits does not lead to training.
  void choose(Truth truth, const std::function<void()>& yes, const std::function<void()>& no) {
    if (flow_ != Flow::on) return;
    if (truth) return *truth ? yes() : no();
    Variables before = copy_of_variables();
    ++undecided_;
    yes();
    const Flow first_flow = std::exchange(flow_, Flow::on);
    Variables first = std::exchange(scope_.variables, std::move(before));
    no();
    --undecided_;
    if (flow_ == Flow::exited) {
      scope_.variables = std::move(first);
      flow_ = first_flow == Flow::exited && undecided_ == 0 ? Flow::on : first_flow;
    } else if (first_flow != Flow::exited) {
      if (first_flow != flow_) {
        doubt("whether the script goes on from here is unknown; it is read as if it did");
        flow_ = Flow::on;
      }
      merge(first);
    }
  }

  void merge(Variables& other) {
    for (const auto& [name, value] : scope_.variables) other.try_emplace(name);
    for (const auto& [name, value] : other) {
      const Words& own = scope_.variables[name];
      if (own != value) store(name, merged_values(value, own, name));
    }
  }

  Truth run_list(const Statement& list) {
    Truth truth = true;
    for (const Statement& part : list.parts) {
      if (part.joint == Statement::Joint::always) {
        truth = run(part);
        continue;
      }
      const bool needs = part.joint == Statement::Joint::on_success;
      // In `cd work && train` or `mkdir out || exit`, the first command is meant to succeed.
      if (!truth && ran_program_) truth = true;
      if (truth) {
        if (*truth == needs) truth = run(part);
        continue;
      }
      Truth second;
      choose(
          truth, [&] { second = run(part); }, [] {});
      if (second == !needs) truth = second;
      ran_program_ = false;
    }
    return truth;
  }

  void run_cases(const std::string& subject, const std::vector<Statement>& arms,
                 std::size_t index) {
    for (; index < arms.size(); ++index) {
      Truth matches = false;
      for (const RawWord& word : arms[index].words) {
        const std::string pattern = scope_.text(word.text);
        const bool known = pattern == "*" || !(has_unknown(subject) || has_unknown(pattern));
        scope_.spend(subject.size());
        if (!known && matches != true) matches.reset();
        if (known && matches_pattern(without_gaps(subject), without_gaps(pattern))) matches = true;
      }
      if (matches == false) continue;
      scope_.spend(kWorkOfAStatement * kMaxShellDepth * undecided_);  // this bounds the recursion
      return choose(
          matches, [&] { run(arms[index]); }, [&] { run_cases(subject, arms, index + 1); });
    }
  }

  // Whether the loop goes on.
  bool run_round(const Statement& body) {
    run(body);
    const bool goes_on = flow_ == Flow::on || flow_ == Flow::next_round;
    if (goes_on || flow_ == Flow::out_of_loop) flow_ = Flow::on;
    return goes_on;
  }

  void run_each(const Statement& loop) {
    const std::string& name = loop.words[0].text;
    for (const std::string& value : expanded(loop.words, 1)) {
      const bool lists = value.find_first_of("{*?") != std::string::npos;  // {1..8}, or files
      store(name, {lists ? gap(kUnknown, "") : value});
      if (lists || has_unknown(value)) {
        choose(
            std::nullopt, [&] { run_round(loop.parts[0]); }, [] {});
      } else if (!run_round(loop.parts[0])) {
        return;
      }
    }
  }

  void run_repeat(const Statement& condition, const Statement& body) {
    for (int round = 0;; ++round) {
      const Truth truth = run(condition);
      if (truth == false) return;
      if (!truth || round == kMaxRounds)
        return choose(
            std::nullopt, [&] { run_round(body); }, [] {});
      if (!run_round(body)) return;
    }
  }

  Truth run_arithmetic(std::string_view text) {
    ran_program_ = false;
    if (text.starts_with('(') && text.ends_with(')')) text = text.substr(1, text.size() - 2);
    text = trimmed(text);
    const bool prefixed = text.starts_with("++") || text.starts_with("--");
    const std::string_view target = text.substr(prefixed ? 2 : 0);
    const std::string name(target.substr(0, name_length(target)));
    const std::string_view rest = prefixed ? text.substr(0, 2) : trimmed(text.substr(name.size()));
    std::string formula;
    if (rest == "++" || rest == "--") formula = fmt::format("{}{}1", name, rest[0]);
    if (rest.starts_with('=') && !rest.starts_with("==")) formula = rest.substr(1);
    if (rest.find_first_of("+-*/%") == 0 && rest.substr(1, 1) == "=")
      formula = fmt::format("{}{}({})", name, rest[0], rest.substr(2));
    const std::string value = shell_arithmetic(formula.empty() ? text : formula, scope_.variables);
    if (!formula.empty()) store(name, {value});
    return has_gap(value) ? Truth() : Truth(value != "0");
  }

  void store(const std::string& name, Words values) {
    const std::string nameless = gap(kUnknown, "");
    bool unknown = false;
    for (std::string& value : values) {
      unknown |= has_unknown(value);
      for (std::size_t at = value.find(nameless); at < value.size();
           at = value.find(nameless, at)) {
        scope_.spend(value.size());
        value.insert(at + 1, name);
        ++at;
      }
    }
    const auto given = outside_.find(name);
    scope_.variables[name] = unknown && given != outside_.end() ? Words{given->second} : values;
  }

  // A flag reaches its command through variables, so its line is recorded where it is written.
  void record_flags(const RawWord& word) {
    if (evaluated_ > 0) return;
    int line = word.line;
    const std::string_view text = word.text;
    if (const std::size_t key = text.find_first_not_of("+\"'"), end = text.find('=');
        key < end && end < text.size() && text.find('.') < end)
      trace_.flag_places[std::string(text.substr(key, end - key))] =
          fmt::format("{}:{}", source_, line);
    for (std::size_t at = 0; at < text.size(); ++at) {
      if (text[at] == '\n') ++line;
      if (!text.substr(at).starts_with("--")) continue;
      const std::string_view flag = text.substr(at, text.find_first_of(" \t\n=\"'\\", at) - at);
      trace_.flag_places[std::string(flag)] = fmt::format("{}:{}", source_, line);
      at += flag.size() - 1;
    }
  }

  Words expanded(const std::vector<RawWord>& words, std::size_t from) {
    Words all;
    for (; from < words.size(); ++from) {
      record_flags(words[from]);
      for (std::string& field : scope_.fields(words[from].text)) all.push_back(std::move(field));
    }
    return all;
  }

  void assign(const Assignment& assignment, const RawWord& word) {
    record_flags(word);
    const Words added = word.opens_array ? expanded(word.items, 0) : Words{};
    const std::string text = scope_.text(assignment.value);
    Words values = scope_.variables[assignment.name];
    scope_.spend(joined(values).size() + values.size());
    if (word.opens_array) {
      if (!assignment.appends) values.clear();
      values.insert(values.end(), added.begin(), added.end());
      return store(assignment.name, values);
    }
    const long long index =
        whole_number(shell_arithmetic(scope_.text(assignment.subscript), scope_.variables))
            .value_or(-1);
    if (index < 0 || index > kMaxArrayIndex) return store(assignment.name, {gap(kUnknown, "")});
    if (index >= std::ssize(values)) values.resize(index + 1);
    values[index] = (assignment.appends ? values[index] : "") + text;
    store(assignment.name, values);
  }

  void declare(const std::vector<RawWord>& words, std::size_t from, bool local) {
    for (; from < words.size(); ++from) {
      const std::optional<Assignment> assignment = assignment_of(words[from].text);
      const std::string name = assignment ? assignment->name : words[from].text;
      if (local && !shadowed_.empty()) shadowed_.back().try_emplace(name, scope_.variables[name]);
      if (assignment) assign(*assignment, words[from]);
    }
  }

  Truth run_command(const Statement& command) {
    ran_program_ = false;
    const std::vector<RawWord>& raw = command.words;
    const auto name = std::ranges::find_if(
        raw, [](const RawWord& word) { return !assignment_of(word.text).has_value(); });
    const auto first = static_cast<std::size_t>(name - raw.begin());
    if (name == raw.end()) {
      declare(raw, 0, false);
      return true;
    }
    if (is_one_of(name->text, {"export", "declare", "typeset", "readonly", "local"})) {
      declare(raw, first + 1, name->text == "local");
      return true;
    }
    if (is_one_of(name->text, {"[[", "[", "test"})) return run_test(raw, first);
    const Words words = expanded(raw, first);
    if (words.empty()) return true;
    if (command.document) write_document(command, words);
    const std::size_t known = trace_.commands.size();
    const Truth truth = run_words(words);
    for (std::size_t at = 0; at < first && known < trace_.commands.size(); ++at) {
      const Assignment assignment = assignment_of(raw[at].text).value_or(Assignment{});
      trace_.commands.back().environment[assignment.name] = {scope_.text(assignment.value)};
    }
    return truth;
  }

  Truth run_test(const std::vector<RawWord>& raw, std::size_t first) {
    Words words;
    for (std::size_t at = first + 1; at < raw.size(); ++at)
      words.push_back(scope_.text(raw[at].text));
    if (raw[first].text == "[" && !words.empty()) words.pop_back();
    return shell_condition(words, raw[first].text == "[[");
  }

  void write_document(const Statement& command, const Words& words) {
    const std::string file = words[0] == "tee" ? words.back() : scope_.text(command.output);
    scope_.spend(command.document->size());
    trace_.documents[file] =
        command.literal_document ? *command.document : scope_.document(*command.document);
  }

  Truth run_words(const Words& words) {
    const std::string& name = words[0];
    const Words arguments(words.begin() + 1, words.end());
    if (const auto found = functions_.find(name); found != functions_.end())
      return call(found->second, arguments);
    if (is_one_of(name, {"true", ":", "echo", "printf", "set", "false"})) return name != "false";
    if (is_one_of(name, {"exit", "return", "break", "continue"})) return leave(name, arguments);
    if (name == "eval") return run_text(joined(arguments));
    if (name == "let") return run_arithmetic(joined(arguments));
    if (name == "getopts" && scope_.positional.empty()) return false;
    if (is_one_of(name, {"shift", "unset", "read", "mapfile", "readarray", "getopts"}))
      return change_variables(name, arguments);
    if (name == "source" || name == ".") return run_source(arguments);
    run_program(words);
    ran_program_ = !is_one_of(name, {"grep", "command", "which", "type", "hash"});
    return std::nullopt;
  }

  Truth run_source(const Words& arguments) {
    const std::string file = arguments.empty() ? "" : without_gaps(arguments.front(), "...");
    for (const SourceFile& script : scripts_) {
      if (script.name == source_ || last_name(script.name) != last_name(file)) continue;
      follow(script);
      return true;
    }
    doubt(fmt::format("{} is not read; if it sets sizes or flags, name that file too",
                      shown(file_label(file))));
    return true;
  }

  Truth change_variables(const std::string& name, const Words& arguments) {
    if (name == "shift") {
      Words& positional = scope_.positional;
      const long long count = whole_number(joined(arguments)).value_or(1);
      if (count < 0 || count > std::ssize(positional)) return false;
      positional.erase(positional.begin(), positional.begin() + count);
      return true;
    }
    for (const std::string& variable : arguments) {
      scope_.variables.erase(variable);
      if (name != "unset" && name_length(variable) > 0) store(variable, {gap(kUnknown, "")});
    }
    return std::nullopt;
  }

  Truth leave(const std::string& name, const Words& arguments) {
    if (name == "break") flow_ = Flow::out_of_loop;
    if (name == "continue") flow_ = Flow::next_round;
    if (name == "return") flow_ = Flow::out_of_function;
    if (name == "exit" && undecided_ > 0) flow_ = Flow::exited;
    // Mostly a check of arguments that the plan does not need, such as the data's path.
    if (name == "exit" && undecided_ == 0) {
      ++exits_;
      doubt("the script would exit here, and is read on; give it arguments with --env 1=VALUE");
    }
    return arguments.empty() ? Truth() : Truth(arguments[0] == "0");
  }

  // The function is held, since its body may define it anew.
  Truth call(std::shared_ptr<Statement> function, const Words& arguments) {
    const std::shared_ptr<Statement> body = std::move(function);
    Words outer = std::exchange(scope_.positional, arguments);
    shadowed_.emplace_back();
    const Truth truth = run(*body);
    for (auto& [name, value] : shadowed_.back()) scope_.variables[name] = std::move(value);
    shadowed_.pop_back();
    scope_.positional = std::move(outer);
    if (flow_ != Flow::out_of_function) return truth;
    flow_ = Flow::on;
    return std::nullopt;
  }

  Truth run_text(const std::string& text) {
    ++evaluated_;
    scope_.spend(text.size() * 4);
    const Truth truth = run(parse_shell(text, scope_.place + ": in the text run here"));
    --evaluated_;
    return truth;
  }

  // In `srun ... bash -c "torchrun ..."` the inner commands inherit the outer one's words.
  void run_program(const Words& words) {
    const auto shell = std::adjacent_find(words.begin(), words.end(), [](auto& name, auto& option) {
      return (name.ends_with("bash") || name == "sh" || name.ends_with("/sh")) &&
             matches_pattern(option, "-*c");
    });
    const bool nests = words.end() - shell > 2;
    Words whole = wrapper_;
    whole.insert(whole.end(), words.begin(), nests ? shell : words.end());
    scope_.spend(joined(whole).size() + joined(trace_.doubts).size());
    if (!nests) return trace_.commands.push_back({whole, scope_.place, trace_.doubts, exits_});
    Words outer = std::exchange(wrapper_, whole);
    // The word after the text is $0.
    Words arguments = std::exchange(scope_.positional, {shell + 3, words.end()});
    if (!scope_.positional.empty()) scope_.positional.erase(scope_.positional.begin());
    run_apart([&] { run_text(shell[2]); });
    scope_.positional = std::move(arguments);
    wrapper_ = std::move(outer);
  }

  const std::vector<SourceFile>& scripts_;
  const std::map<std::string, std::string>& outside_;
  Scope scope_;
  ShellTrace trace_;
  std::string source_;
  std::map<std::string, std::shared_ptr<Statement>> functions_;
  std::vector<Variables> shadowed_;  // by each running function's `local`
  Words wrapper_;
  Flow flow_ = Flow::on;
  int depth_ = 0;
  int exits_ = 0;
  int undecided_ = 0;  // enclosing conditions that are unknown
  int evaluated_ = 0;  // enclosing evals, whose text has no lines of its own
  bool ran_program_ = false;
};

}  // namespace

ShellTrace trace_shell(const std::vector<SourceFile>& scripts,
                       const std::map<std::string, std::string>& outside) {
  ShellTracer tracer(scripts, outside);
  for (const SourceFile& script : scripts) {
    const auto takes_it = [&script](const SourceFile& each) {
      return &each != &script && sources(each, script);
    };
    if (std::ranges::none_of(scripts, takes_it)) tracer.follow(script);
  }
  return tracer.take();
}

}  // namespace autotune
