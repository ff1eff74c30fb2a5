#include "src/formats/import/launch_script.h"

#include <algorithm>
#include <utility>

#include "src/formats/import/hydra.h"
#include "src/formats/import/recognise.h"
#include "src/shell/syntax.h"
#include "src/text/origins.h"
#include "src/text/text.h"

namespace autotune {
namespace {

constexpr std::size_t kMaxTrainingCommands = 64;

// A value may share its word.
std::size_t end_of_name(std::string_view word) { return word.find_first_of("=: \t\n"); }

// The name in "-k", "-kVALUE" or "key=value"; empty for a word that is a value.
std::string other_option(const std::string& word) {
  if (matches_pattern(word, "-[A-Za-z]*")) return word.substr(0, 2);
  const std::size_t length =
      word.find_first_not_of("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.+-");
  return length != std::string::npos && word[length] == '=' ? word.substr(0, length) : "";
}

// Words after a flag's first value may belong to something else, and an error would repeat them.
void keep_own_values(const std::string& flag, Words& values, const std::string& place,
                     Draft& draft) {
  static const Words lists = words_of(
      "recompute_modules cuda_graph_modules cuda_graph_scope cp_comm_type lora_target_modules "
      "lora_target target_modules lora_modules_to_save modules_to_save fsdp");
  const auto is_option = [](const std::string& word) { return !other_option(word).empty(); };
  // A first value may look like an option, as a key that ends in = does.
  const auto end = std::find_if(values.begin() + (values.empty() ? 0 : 1), values.end(), is_option);
  if (end != values.end() && end->starts_with('-')) draft.leave_unread(place, other_option(*end));
  if (end != values.end() && !end->starts_with('-'))
    draft.leave_out(fmt::format("{}: what follows {}", place, shown(without_gaps(flag))),
                    "it is not read, and may matter");
  values.erase(end, values.end());
  if (std::ranges::count(lists, flag_name(flag)) > 0) return;
  for (std::size_t i = 1; i < values.size(); ++i) {
    if (!has_gap(values[i]) && !is_figures(values[i])) values[i] = "...";
  }
}

// Where the launcher's words end, or else at the start.
Words::const_iterator after_program(const Words& words) {
  return std::find_if(words.rbegin(), words.rend(),
                      [](const std::string& word) { return word.ends_with(".py"); })
      .base();
}

bool is_config(const std::string& word) {
  return !is_flag(word) && other_option(word).empty() &&
         (word.ends_with(".yaml") || word.ends_with(".yml") || word.ends_with(".json"));
}

std::string doubt_about(std::string_view text) {
  const std::string name = gap_name(text);
  if (name.empty()) return "comes from a command, which is never run; write the value itself";
  return fmt::format("depends on ${0}, which {1}; add --env {0}=VALUE", shown(name),
                     has_unknown(text) ? "only running the script would tell" : "is not set");
}

// It may stand for more flags, unless it is plainly one flag's value.
void note_open_word(const std::string& word, bool is_value, const std::string& place,
                    Draft& draft) {
  const std::string name = lower_case(gap_name(word));
  const bool holds_flags = matches_pattern(name, "*arg*") || matches_pattern(name, "*opt*") ||
                           matches_pattern(name, "*flag*");
  if (is_value && !holds_flags) return;
  draft.note(fmt::format("{}: a word of the command is ASSUMED to hold no flag. It {}.", place,
                         doubt_about(word)));
}

Argument argument_of(const std::string& flag, const Words& values, const std::string& place,
                     Draft& draft) {
  Argument argument{.place = place, .spelling = without_gaps(flag), .file = file_of(place)};
  Words known;
  for (const std::string& value : values) {
    if (!has_gap(value)) {
      known.push_back(value);
    } else if (!without_gaps(value).empty()) {
      argument.doubt = doubt_about(value);
      argument.certain = false;
    } else {
      if (&value == values.data()) argument.doubt = doubt_about(value);
      note_open_word(value, &value == values.data(), place, draft);
    }
  }
  if (has_unknown(flag)) {
    argument.doubt = doubt_about(flag);
    argument.certain = false;
  }
  if (argument.doubt.empty()) argument.text = joined(known);
  return argument;
}

// Hydra's own flags may stand among the overrides. The last of a key's uses wins.
Arguments overrides_of(const ShellCommand& command, std::size_t first, const ShellTrace& trace,
                       Draft& draft) {
  Arguments args;
  const Words& words = command.words;
  for (std::size_t at = first; at < words.size(); ++at) {
    std::string word = words[at];
    if (word == "-cn" || word == "-cp") word = word == "-cn" ? "--config-name" : "--config-path";
    if (is_flag(word) && flag_name(word).starts_with("config")) {
      const std::size_t equals = word.find('=');
      const std::string value = equals < word.size()    ? word.substr(equals + 1)
                                : at + 1 < words.size() ? words[++at]
                                                        : "";
      word = fmt::format("{}={}", flag_name(word), value);
    }
    const std::size_t key = std::min(word.find_first_not_of("+~"), word.size());
    const auto line = trace.flag_places.find(word.substr(key, word.find('=') - key));
    Argument given{.place = line == trace.flag_places.end() ? command.place : line->second};
    given.file = file_of(given.place);
    if (has_gap(word)) given.doubt = doubt_about(word);
    given.certain = !has_gap(word);
    if (!add_override(word, std::move(given), args) && has_gap(word))
      note_open_word(word, false, command.place, draft);
  }
  return args;
}

// As in argparse, the last of a flag's uses wins.
Arguments flags_of(const ShellCommand& command, const Invocation& invocation,
                   const ShellTrace& trace, Draft& draft) {
  if (invocation.tool != nullptr && invocation.tool->takes_overrides)
    return overrides_of(command, invocation.first, trace, draft);
  Arguments args;
  const Words& words = command.words;
  auto flag = words.begin() + static_cast<std::ptrdiff_t>(invocation.first);
  for (; flag != words.end() && !is_flag(*flag); ++flag) {
    if (has_gap(*flag)) note_open_word(*flag, false, command.place, draft);
  }
  while (flag != words.end()) {
    const auto next = std::find_if(flag + 1, words.end(), is_flag);
    const std::size_t equals = end_of_name(*flag);
    const std::string name = flag->substr(0, equals);
    Words values(flag + 1, next);
    if (equals != std::string::npos) values.insert(values.begin(), flag->substr(equals + 1));
    const auto line = trace.flag_places.find(without_gaps(name));
    const std::string& place = line == trace.flag_places.end() ? command.place : line->second;
    keep_own_values(name, values, place, draft);
    if (name == "--hf-checkpoint" && !values.empty() && !without_open_folders(values[0]).empty())
      values[0] = without_open_folders(values[0]);
    Argument argument = argument_of(name, values, place, draft);
    if (invocation.tool == &megatron_tool() || invocation.tool == &slime_tool()) {
      args.set(flag_name(name), std::move(argument));
    } else {
      args.set_as_named(flag_name(name), std::move(argument));
    }
    flag = next;
  }
  return args;
}

// Pasted flags often lose their backslashes.
std::vector<ShellCommand> rejoined(const std::vector<ShellCommand>& commands, Draft& draft) {
  std::vector<ShellCommand> whole;
  for (ShellCommand command : commands) {
    std::erase(command.words, " ");
    if (command.words.empty()) continue;
    if (whole.empty() || !is_flag(command.words.front())) {
      whole.push_back(std::move(command));
      continue;
    }
    Words& words = whole.back().words;
    if (!is_flag(words.front())) {
      draft.note(whole.back().place +
                 ": bash ends this command before its last flags, as a line does not end in a "
                 "backslash; they are ASSUMED to belong to it.");
    }
    words.insert(words.end(), command.words.begin(), command.words.end());
  }
  return whole;
}

// A file that is meant to be sourced, as `autotune export` writes one, runs nothing. Its comments
// may show the launcher.
ShellCommand command_in_variables(const ShellTrace& trace, const std::vector<SourceFile>& scripts,
                                  Draft& draft) {
  ShellCommand command{.place = scripts.back().name, .doubts = trace.doubts};
  for (const std::string_view line : split_at(scripts.back().text, '\n')) {
    if (!line.starts_with('#') || !trimmed(line.substr(1)).starts_with("torchrun ")) continue;
    command.words = words_of(line.substr(0, line.find(".py")));
  }
  command.words.emplace_back("pretrain_gpt.py");
  Words names;
  for (const auto& [name, value] : trace.variables) {
    const Words words = value.size() == 1 ? words_of(value.front()) : value;
    if (words.empty() || !is_flag(words.front())) continue;
    command.words.insert(command.words.end(), words.begin(), words.end());
    names.push_back(name);
  }
  if (names.size() > 1) {
    draft.note(
        fmt::format("No training command is run, so its flags are ASSUMED to be those in {}.",
                    shown(joined(names, ", "))));
  }
  return command;
}

// A command that is refused stops nothing if another trains.
std::vector<ShellCommand> training_commands(const std::vector<ShellCommand>& commands) {
  std::vector<ShellCommand> found;
  std::optional<Error> refusal;
  for (const ShellCommand& command : commands) {
    const Invocation invocation = invocation_of(command.words);
    if (!invocation.refusal.empty()) refusal = error_at(command.place, "", invocation.refusal);
    if (invocation.tool == nullptr) continue;
    if (!found.empty() && command.exits > found.front().exits) break;
    if (found.size() == kMaxTrainingCommands) {
      throw error_at(command.place, "", "the script runs many trainings; import one command line");
    }
    found.push_back(command);
  }
  if (found.empty() && refusal) throw Error(*refusal);
  return found;
}

// Of several commands, only what they agree on is known.
void merge_commands(Arguments& args, const Arguments& other, const std::string& places) {
  const auto doubt = [&](const std::string& name, Argument argument) {
    argument.text.clear();
    argument.certain = false;
    argument.doubt = fmt::format(
        "differs between the training commands at {}; keep one, or choose it with --env", places);
    args.set_as_named(name, std::move(argument));
  };
  const Arguments own = args;
  for (const auto& [name, argument] : own.all()) {
    const Argument* same = other.peek(name);
    if (same == nullptr || same->text != argument.text) doubt(name, argument);
  }
  for (const auto& [name, argument] : other.all()) {
    if (!own.has(name)) doubt(name, argument);
  }
}

void check_program(const ShellCommand& command, const Invocation& invocation) {
  if (invocation.first == 0) return;
  const std::string name = file_label(command.words[invocation.first - 1]);
  for (const char* kind : {"*_bert*", "*_t5*", "*_vision*", "*_vlm*", "*_retro*"}) {
    if (!matches_pattern(name, kind)) continue;
    throw error_at(command.place, "",
                   shown(name) + " trains no plain decoder, and only those are modelled");
  }
}

void list_environment(const Variables& variables, Draft& draft) {
  const Words costly = words_of(
      "NVTE_*_ATTN NVTE_*_SM_MARGIN NCCL_ALGO NCCL_PROTO NCCL_IB_DISABLE NCCL_P2P_DISABLE "
      "CUDA_LAUNCH_BLOCKING");
  for (const auto& entry : variables) {
    const auto matches = [&](const std::string& glob) {
      return matches_pattern(entry.first, glob);
    };
    if (std::ranges::none_of(costly, matches)) continue;
    draft.leave_out(shown(entry.first + '=' + without_gaps(joined(entry.second), "...")),
                    "the libraries' defaults are priced");
  }
}

SourceFile written_config(const Words& words, const ShellTrace& trace) {
  for (const auto& [file, text] : trace.documents) {
    const auto names = [&path = file](const std::string& word) {
      return word == path || word.ends_with('=' + path);
    };
    if (file.empty() || !trimmed(text).starts_with('{') || std::ranges::none_of(words, names))
      continue;
    const std::string name = shown(file_label(file));
    if (has_gap(text)) throw error_at(name, "", "a value " + doubt_about(text));
    return {name, text};
  }
  return {};
}

std::map<std::string, std::string> outside_of(const Words& batch, const Words& variables) {
  std::map<std::string, std::string> outside = slurm_variables(batch);
  for (const std::string& variable : variables) {
    const std::size_t equals = variable.find('=');
    const std::string name = variable.substr(0, equals);
    const bool named = !name.empty() && (name_length(name) == name.size() || whole_number(name));
    if (equals == std::string::npos || !named || has_gap(variable))
      throw error_at("--env", "", shown(name) + " is not NAME=VALUE, as in NNODES=4 or 1=8B");
    outside[name] = variable.substr(equals + 1);
  }
  return outside;
}

// A script that asks whether it runs on Ascend's NPUs gets the answer of a machine with GPUs, as in
// DEVICE=$(python3 -c 'import torch_npu' && echo npu || echo gpu).
void answer_probes(const std::vector<SourceFile>& scripts,
                   std::map<std::string, std::string>& outside) {
  constexpr std::string_view kOtherwise = "|| echo ";
  for (const SourceFile& script : scripts) {
    for (const std::string_view line : split_at(script.text, '\n')) {
      const std::size_t length = name_length(line);
      const std::size_t answer = line.find(kOtherwise, line.find("import torch_npu"));
      if (length == 0 || !line.substr(length).starts_with('=') || answer > line.size()) continue;
      const std::string_view rest = line.substr(answer + kOtherwise.size());
      outside.emplace(line.substr(0, length), rest.substr(0, name_length(rest)));
    }
  }
}

// The config that the program takes, and the words that override its keys.
void read_config_words(const ShellCommand& command, std::size_t first, LaunchScript& found) {
  const Words& words = command.words;
  const bool dotted = found.tool == nullptr;
  for (std::size_t at = first; at < words.size(); ++at) {
    const std::string& word = words[at];
    const bool follows_option =
        at > first && is_flag(words[at - 1]) && flag_name(words[at - 1]) == "config";
    if ((at == first && is_config(word)) || follows_option) found.settings = word;
    if (word.starts_with("--config=")) found.settings = word.substr(word.find('=') + 1);
    const std::string key = other_option(word);
    const bool follows_config =
        !found.settings.empty() &&
        std::none_of(words.begin() + static_cast<std::ptrdiff_t>(first), words.end(), is_flag);
    const bool overrides = follows_config || (dotted && matches_pattern(key, "*[a-z]*.*"));
    if (found.tool != nullptr && found.tool->takes_overrides) continue;
    if (!overrides || key.empty() || key.starts_with('-')) continue;
    // A config writes a value that comes from elsewhere as ${...}.
    found.overrides.push_back(
        {.text = without_gaps(word.substr(key.size() + 1), "${...}"),
         .place = command.place,
         .spelling = key.substr(std::min(key.find_first_not_of('+'), key.size())),
         .file = file_of(command.place)});
  }
}

void read_launch(const ShellCommand& command, Words::const_iterator end, const Words& batch,
                 const ShellTrace& trace, LaunchScript& found) {
  const Words launcher(command.words.begin(), end);
  const std::string place = command.place.substr(0, command.place.find(": "));
  found.file = file_of(place);
  found.line = static_cast<int>(whole_number(place.substr(place.rfind(':') + 1)).value_or(0));
  read_launcher(launcher, batch, command.place, found.args);
  read_accelerate_options(launcher, found);
  Variables variables = trace.variables;
  for (const auto& [name, value] : command.environment) variables[name] = value;
  read_launch_variables(variables, found);
}

// Beside a config, a script may tell only the cluster, and override the config's keys.
void read_bare_launcher(const ShellTrace& trace, const Words& batch, LaunchScript& found,
                        Draft& draft) {
  read_launcher({}, batch, draft.source(), found.args);
  for (const ShellCommand& command : trace.commands) {
    const auto end = after_program(command.words);
    if (end == command.words.begin()) continue;
    const auto first = static_cast<std::size_t>(end - command.words.begin());
    Draft unheard(draft.source(), {});
    found.other_flags = flags_of(command, {.first = first}, trace, unheard);
    read_config_words(command, first, found);
    read_launch(command, end, batch, trace, found);
  }
}

}  // namespace

LaunchScript read_launch_scripts(const std::vector<SourceFile>& scripts,
                                 const std::vector<std::string>& variables, Draft& draft) {
  const Words batch = batch_options(scripts);
  std::map<std::string, std::string> outside = outside_of(batch, variables);
  answer_probes(scripts, outside);
  const ShellTrace trace = trace_shell(scripts, outside);
  std::vector<ShellCommand> commands = training_commands(rejoined(trace.commands, draft));
  if (commands.empty()) commands = training_commands({command_in_variables(trace, scripts, draft)});
  list_environment(trace.variables, draft);
  LaunchScript found;
  if (commands.empty()) {
    read_bare_launcher(trace, batch, found, draft);
    return found;
  }

  const ShellCommand& first = commands.front();
  const Invocation invocation = invocation_of(first.words);
  if (invocation.tool == &megatron_tool()) check_program(first, invocation);
  for (const std::string& doubt : first.doubts) draft.note(doubt + '.');
  found.tool = invocation.tool;
  found.deepspeed_config = written_config(first.words, trace);
  found.args = flags_of(first, invocation, trace, draft);
  if (found.tool != &megatron_tool()) read_config_words(first, invocation.first, found);
  for (std::size_t i = 1; i < commands.size(); ++i) {
    const std::string places = fmt::format("{} and {}", first.place, commands[i].place);
    const Invocation other = invocation_of(commands[i].words);
    LaunchScript configured{.tool = other.tool};
    if (other.tool != &megatron_tool()) read_config_words(commands[i], other.first, configured);
    if (other.tool != found.tool || configured.settings != found.settings)
      throw error_at(places, "", "these train different jobs; keep one, or choose it with --env");
    merge_commands(found.args, flags_of(commands[i], other, trace, draft), places);
  }
  const auto end = first.words.begin() + static_cast<std::ptrdiff_t>(invocation.first);
  read_launch(first, invocation.first == 0 ? first.words.end() : end, batch, trace, found);
  if (!found.tool->starts_itself()) return found;
  for (const char* name : {"world_size", "gpus_per_node", "-processes"}) found.args.erase(name);
  if (invocation.first > 0)
    found.args.set_as_named("-program", {.text = without_gaps(*(end - 1), ".")});
  return found;
}

}  // namespace autotune
