// Keeps a short run of a user's command away from the checkpoints of the real one.

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <system_error>

#include "autotune/calibrate.h"
#include "model/core/names.h"
#include "src/shell/words.h"
#include "src/text/document.h"
#include "src/text/files.h"
#include "src/text/origins.h"
#include "src/text/text.h"

namespace autotune {
namespace {

constexpr std::string_view kScratch = "{scratch}";
constexpr std::string_view kRunPlace = "--run";
// Quotes only separate words, so that a command within a word, as for `bash -c`, is read too.
constexpr std::string_view kShellBreaks = " \t\r\n\"'();&|\\";

// By the last part of a setting's name: Megatron, Bridge, the Trainer and its kin, NeMo and verl.
constexpr auto kSaveFolders =
    words("save", "save_dir", "save_path", "output_dir", "checkpoint_dir", "checkpoints_path",
          "ckpt_dir", "non_persistent_global_ckpt_dir", "non_persistent_local_ckpt_dir", "exp_dir",
          "explicit_log_dir", "default_local_dir");
constexpr std::string_view kUpload = "push_to_hub";
// torchtitan saves into dump_folder/folder if a switch is on.
constexpr auto kTitanFolders =
    words("checkpoint.folder", "checkpointer.folder", "job.dump_folder", "dump_folder");
constexpr auto kTitanSwitches =
    words("checkpoint.enable", "checkpoint.enable_checkpoint", "checkpointer.enable");
constexpr auto kOffWords = words("", "none", "null", "~", "false", "no", "0");

struct RunSetting {
  std::string place;
  std::string spelling;
  std::string value;

  [[nodiscard]] std::string name() const {
    return plain_key(spelling.substr(std::min(spelling.find_first_not_of("-+"), spelling.size())));
  }
  [[nodiscard]] bool is_titan_switch() const {
    return std::ranges::count(kTitanSwitches, name()) > 0;
  }
  [[nodiscard]] bool is_titan_folder() const {
    return std::ranges::count(kTitanFolders, name()) > 0;
  }

  // Empty if it saves nothing. Settings of one kind replace each other.
  [[nodiscard]] std::string kind() const {
    if (is_titan_switch() || is_titan_folder()) return "torchtitan";
    const std::string whole = name();
    const std::string last = whole.substr(whole.rfind('.') + 1);
    return last == kUpload || std::ranges::count(kSaveFolders, last) > 0 ? last : "";
  }

  [[nodiscard]] bool is_scratch() const {
    return value.starts_with(kScratch) && value.find("..") == std::string::npos;
  }
  [[nodiscard]] bool saves() const {
    return !kind().empty() && !is_scratch() &&
           std::ranges::count(kOffWords, lower_case(value)) == 0;
  }
};

using RunSettings = std::vector<RunSetting>;

void add_from_command(std::string_view text, const std::string& place, RunSettings& settings) {
  const Words typed = words_of(text, kShellBreaks);
  for (auto each = typed.begin(); each != typed.end(); ++each) {
    // A flag may follow ARGS= or ${SAVE:+.
    const std::size_t dashes = each->find("--");
    const bool flag =
        dashes == 0 || (dashes != std::string::npos && each->find_first_of("=:") < dashes &&
                        std::string_view("=+-").find((*each)[dashes - 1]) != std::string::npos);
    const std::string word = flag ? each->substr(dashes) : *each;
    const std::size_t equals = word.find('=');
    const std::string name = word.substr(0, equals);
    if (equals != std::string::npos) {
      // In a script, a plain name is the shell's variable.
      if (flag || place == kRunPlace || name.find('.') != std::string::npos)
        settings.push_back({place, name, word.substr(equals + 1)});
    } else if (flag) {
      const bool alone =
          each + 1 == typed.end() || each[1].starts_with("--") || each[1] == "{flags}";
      settings.push_back({place, name, alone ? "true" : each[1]});
    }
  }
}

// Line by line, since a TOML file and a template that no parser would take count too.
void add_from_config(std::string_view line, const std::string& place, const std::string& section,
                     RunSettings& settings) {
  for (const std::string& entry : words_of(line, ",{}")) {
    const std::size_t mark = entry.find_first_of(":=");
    if (mark == std::string::npos) continue;
    const Words key = words_of(entry.substr(0, mark), " \t\"'");
    const Words value = words_of(entry.substr(mark + 1), " \t\"'");
    if (key.empty() || value.empty()) continue;
    RunSetting setting{place, section + key.back(), value.front()};
    if (!setting.is_titan_folder()) settings.push_back(std::move(setting));  // every config has one
  }
}

std::string_view without_comment(std::string_view line) {
  return line.starts_with('#') ? "" : line.substr(0, std::min(line.find(" #"), line.find("\t#")));
}

// Of a shell script or a config. A program's options are its own, and say nothing of this run.
RunSettings settings_in_file(const std::filesystem::path& file) {
  std::error_code ignored;
  if (!is_regular_file(file, ignored) || file_size(file, ignored) > kMaxFileBytes) return {};
  const std::string text = read_text_file(file);
  const std::vector<std::string_view> lines = split_at(text, '\n');
  const std::string extension = lower_case(file.extension().string());
  const bool config = std::ranges::count(words(".yaml", ".yml", ".json", ".toml"), extension) > 0;
  const bool shell =
      std::ranges::count(words(".sh", ".bash", ".sbatch", ".slurm"), extension) > 0 ||
      matches_pattern(std::string(lines.front()) + ' ', "#!*sh *");
  RunSettings settings;
  std::string section;
  for (std::size_t i = 0; i < lines.size() && (config || shell); ++i) {
    const std::string_view line = without_comment(lines[i]);
    const std::string place = fmt::format("{}:{}", file.string(), i + 1);
    if (!config) {
      add_from_command(line, place, settings);
    } else if (extension == ".toml" && line.starts_with('[')) {
      section = std::string(line.substr(1, line.find(']') - 1)) + '.';
    } else {
      add_from_config(line, place, section, settings);
    }
  }
  return settings;
}

// A name in quotes may have spaces.
std::set<std::string> files_named_in(std::string_view command) {
  std::set<std::string> names;
  for (const std::string_view breaks : {kShellBreaks, std::string_view("\"'")}) {
    for (const std::string& word : words_of(command, breaks))
      names.insert(word.substr(word.rfind('=') + 1));
  }
  return names;
}

Error would_save(const RunSetting& setting) {
  std::string_view way_out = ", or point it at {scratch} in --run, a new folder for each run";
  if (setting.is_titan_switch()) way_out = ", or give --run a dump folder of {scratch}";
  if (setting.kind() == kUpload) way_out = "";
  return {"", fmt::format("{} has {}, so a few steps could replace or remove a real run's "
                          "checkpoints; leave it out{}",
                          setting.place, shown(setting.spelling), way_out)};
}

}  // namespace

void check_trial_command(std::string_view command) {
  RunSettings own;
  add_from_command(command, std::string(kRunPlace), own);
  std::set<std::string> settled;  // by the command, which wins over the files that it names
  std::ptrdiff_t handed_over = std::ranges::count_if(
      words_of(command, kShellBreaks),
      [](const std::string& word) { return word.find(kScratch) != std::string::npos; });
  for (const RunSetting& setting : own) {
    if (!setting.saves()) settled.insert(setting.kind());
    if (setting.is_scratch() && setting.spelling.starts_with("--")) --handed_over;
  }
  for (const RunSetting& setting : own) {
    if (setting.saves() && !(setting.is_titan_switch() && settled.contains(setting.kind())))
      throw would_save(setting);
  }
  for (const std::string& file : files_named_in(command)) {
    for (const RunSetting& setting : settings_in_file(file)) {
      // As a variable or an argument, the folder reaches whichever flag the script gives it to.
      const bool redirected = handed_over > 0 && setting.value.find('$') != std::string::npos;
      if (setting.saves() && !redirected && !settled.contains(setting.kind()))
        throw would_save(setting);
    }
  }
}

}  // namespace autotune
