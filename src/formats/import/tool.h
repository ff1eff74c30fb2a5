#pragma once

// A program whose files are read and edited. One table of its settings serves both directions.

#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "autotune/job.h"
#include "src/formats/edit/splice.h"
#include "src/formats/import/run.h"

namespace autotune {

struct Setting {
  std::string_view common;  // its name in the code that tools of a kind share
  std::string_view names;   // the tool's, with the one to write first; empty: the common one
  std::string_view usual;   // the tool's default, in the common words
  std::string_view words;  // "own=common ..." where values differ; "own=" is as good as absent, and
                           // "none=" stands for leaving it out
  bool only_if_given = false;  // it is never added, as a program may not have it
  std::string_view key;        // "a.b", if the setting holds a map with the value at that place
};

// A config that comes with a tool, for when its file is not at hand.
struct StockConfig {
  std::string_view setting;
  std::string_view name;
  std::string json;
};

// NOLINTNEXTLINE(bugprone-exception-escape): a JSON value's destructor may allocate.
struct Change {
  std::string setting;           // the tool's name for it
  nlohmann::ordered_json value;  // null removes it; an empty list is a flag without a value
  std::string path;              // of a key in the config that the setting holds, as "a.b"
};
using Changes = std::vector<Change>;

// It is made only if the files differ from the plan in one of `keys`, which are those of
// `training` and `layout`; "offload" is that of state, and "activations" that of those. The first
// of `ways` that settles them is taken, or else the last. Without keys it is always made.
struct Edit {
  std::string keys;
  std::vector<Changes> ways;
};

// How a tool is told to use FSDP.
enum class FsdpForm {
  words,  // the Trainer's `fsdp`, as "full_shard auto_wrap"
  keys,   // fsdp_version and fsdp_config
  nested  // an `fsdp` that holds both of the Trainer's settings
};

using Environment = std::vector<std::pair<std::string, std::string>>;

struct Tool {
  std::string_view name;
  std::span<const Setting> settings;
  std::string_view harmless;  // patterns of its settings that change neither memory nor time
  std::vector<StockConfig> stock;
  bool has_every_stage = false;  // among those, so that a search keeps to them
  FsdpForm fsdp_form = FsdpForm::words;
  int fsdp_version = 2;             // unless a setting names one
  bool runs_any_program = false;    // which decides what the files do not
  bool counts_by_variable = false;  // it starts one process, unless NPROC_PER_NODE says more
  bool takes_overrides = false;     // its command has key=value, and its keys are dotted paths
  bool lists_linears = false;       // it finds the modules for LoRA's all-linear itself
  // Of reinforcement learning. All but TRL start their own processes, and count them in settings.
  RlLibrary library = RlLibrary::automatic;

  // Opens the configs that its settings name in a way of its own. May be null.
  void (*open_configs)(Run& run) = nullptr;
  // Fills the draft. What it does not read of `args`, a copy of the run's, is listed.
  void (*read)(const Run& run, Arguments& args, Draft& draft) = nullptr;
  // How to state a plan. Null if its files are only read.
  std::vector<Edit> (*edits)(const Run& run, const Job& job, const Layout& layout) = nullptr;
  // What a search may try for the job of its files: the plans that any one of these admits.
  std::vector<LayoutChoices> (*ways)(const Run& run, const Job& job) = nullptr;
  // The variables that a plan counts on, beside the allocator's. May be null.
  Environment (*environment)(const Job& job, const Layout& layout) = nullptr;
  // Edits `run.settings`, if that is not YAML. Throws if it cannot.
  Splices (*splices)(const Run& run, std::string_view text, const Changes& changes) = nullptr;

  [[nodiscard]] bool starts_itself() const {
    return library != RlLibrary::automatic && library != RlLibrary::trl;
  }
};

// The settings under their common names and words, with the tool's defaults. Marks them as read.
Arguments common_settings(const Tool& tool, Arguments& args);

// Adds the change that gives a common setting this value, unless the tool has no such setting or
// the run has that value.
void state(Changes& changes, const Run& run, std::string_view common,
           const nlohmann::ordered_json& value);

// Whether `state` could write it.
bool can_state(const Run& run, std::string_view common);
// Whether its table has this word of the tool's own for the setting.
bool can_say(const Run& run, std::string_view common, std::string_view word);

// Of a file that is named like one of the tool's own; null for any other.
const StockConfig* stock_config(const Tool& tool, std::string_view setting,
                                const std::string& path);

// Lists what nothing has read, unless it is known to be harmless.
void list_unread(const Tool& tool, const Arguments& args, Draft& draft);

// A number, a truth or a word, by its look.
nlohmann::ordered_json typed_value(const std::string& text);
nlohmann::ordered_json json_of(const DocNode& node);

const Tool& megatron_tool();
const Tool& bridge_tool();
const Tool& trainer_tool();
const Tool& trl_tool();
const Tool& trl_dpo_tool();
const Tool& trl_grpo_tool();
const Tool& verl_tool();
const Tool& nemo_rl_tool();
const Tool& slime_tool();
const Tool& axolotl_tool();
const Tool& llama_factory_tool();
const Tool& llama_factory_v1_tool();
const Tool& llama_factory_megatron_tool();
const Tool& swift_tool();
const Tool& swift_megatron_tool();

}  // namespace autotune
