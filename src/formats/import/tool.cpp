#include "src/formats/import/tool.h"

#include <algorithm>
#include <filesystem>

#include "src/shell/words.h"
#include "src/text/text.h"

namespace autotune {
namespace {

Words own_names(const Setting& setting) {
  return words_of(setting.names.empty() ? setting.common : setting.names);
}

struct Given {
  std::string name;  // under which the run has it
  Argument argument;
  bool alone = true;  // the setting holds nothing else
};

bool has_one_value(const DocNode& root) {
  const DocNode* node = &root;
  while (node->children.size() == 1) node = &node->children.front();
  return node->children.empty();
}

std::optional<Given> given_in(const Arguments& args, const Setting& setting) {
  for (const std::string& name : own_names(setting)) {
    const Argument* argument = args.peek(name);
    if (argument == nullptr) continue;
    if (setting.key.empty()) return Given{name, *argument};
    const DocNode* entry = argument->tree ? argument->tree->at_path(setting.key) : nullptr;
    if (entry == nullptr || !entry->is_scalar()) continue;
    return Given{name,
                 {.text = entry->text, .place = entry->place, .spelling = entry->key},
                 has_one_value(*argument->tree)};
  }
  return std::nullopt;
}

using WordPairs = std::vector<std::pair<std::string, std::string>>;

WordPairs own_and_common(const Setting& setting) {
  WordPairs pairs;
  for (const std::string& pair : words_of(setting.words))
    pairs.emplace_back(pair.substr(0, pair.find('=')), pair.substr(pair.find('=') + 1));
  return pairs;
}

// A flag without a value is true.
std::string plain_word(const std::string& text) {
  const std::string word = lower_case(text);
  if (word.empty() || word == "yes" || word == "on") return "true";
  return word == "no" || word == "off" ? "false" : word;
}

// Empty if the value is as good as absent.
std::optional<Argument> in_common_words(const Setting& setting, Argument argument) {
  if (!argument.doubt.empty()) return argument;
  for (const auto& [own, common] : own_and_common(setting)) {
    if (!matches_pattern(plain_word(argument.text), lower_case(own))) continue;
    if (common.empty()) return std::nullopt;
    argument.text = common;
    break;
  }
  return argument;
}

void take_setting(const Setting& setting, Arguments& args, Arguments& common) {
  for (const std::string& name : own_names(setting)) {
    // The parsers of transformers and axolotl have a negated form of each truth.
    if (const Argument* negated = args.peek("no_" + name);
        negated != nullptr && negated->text.empty()) {
      Argument argument = *negated;
      argument.text = "false";
      args.set_as_named(name, argument);
      args.pass_over("no_" + name);
    }
    if (setting.key.empty()) args.pass_over(name);
  }
  if (const std::optional<Given> given = given_in(args, setting)) {
    if (given->alone) args.pass_over(given->name);
    if (const auto argument = in_common_words(setting, given->argument))
      common.set(setting.common, *argument);
  } else if (!setting.usual.empty() && !common.has(stored_name(setting.common).first) &&
             (!setting.key.empty() || !args.was_cleared(own_names(setting).front()))) {
    common.set(setting.common, {.text = std::string(setting.usual),
                                .spelling = "the default " + own_names(setting).front()});
  }
}

// The last that the run has, as that one wins; or else the first that may be added.
const Setting* setting_for(const Run& run, std::string_view common) {
  const Setting* found = nullptr;
  for (const Setting& setting : run.tool->settings) {
    const bool addable = found == nullptr && !setting.only_if_given;
    if (setting.common != common) continue;
    const std::optional<Given> given = given_in(run.args, setting);
    if (addable || (given && in_common_words(setting, given->argument))) found = &setting;
  }
  return found;
}

}  // namespace

Arguments common_settings(const Tool& tool, Arguments& args) {
  Arguments common;
  for (const Setting& setting : tool.settings) take_setting(setting, args, common);
  for (const char* name : {"world_size", "gpus_per_node", "gpu", kAccelerate}) {
    if (args.has(name)) common.set(name, *args.peek(name));
    args.pass_over(name);
  }
  return common;
}

bool can_state(const Run& run, std::string_view common) {
  return setting_for(run, common) != nullptr;
}

bool can_say(const Run& run, std::string_view common, std::string_view word) {
  const Setting* setting = setting_for(run, common);
  return setting != nullptr &&
         std::ranges::count(own_and_common(*setting), word, &WordPairs::value_type::first) > 0;
}

void state(Changes& changes, const Run& run, std::string_view common,
           const nlohmann::ordered_json& value) {
  const Setting* setting = setting_for(run, common);
  if (setting == nullptr) return;
  const std::optional<Given> given = given_in(run.args, *setting);
  const std::string text = value.is_string() ? value.get<std::string>()
                           : value.is_null() ? ""
                                             : value.dump();
  Change change{given ? given->name : own_names(*setting).front(), value,
                std::string(setting->key)};
  if (!given && (text == setting->usual || (setting->usual.empty() && value == false))) return;
  if (given && !value.is_null()) {
    const auto now = in_common_words(*setting, given->argument);
    if (now && now->doubt.empty() && plain_word(now->text) == plain_word(text)) return;
  }
  const WordPairs pairs = own_and_common(*setting);
  const auto pair = std::ranges::find(pairs, text, &WordPairs::value_type::second);
  if (pair != pairs.end() && !pair->first.ends_with('*'))
    change.value = pair->first == "none" ? nullptr : typed_value(pair->first);
  changes.push_back(std::move(change));
}

const StockConfig* stock_config(const Tool& tool, std::string_view setting,
                                const std::string& path) {
  const auto found = std::ranges::find_if(tool.stock, [&](const StockConfig& stock) {
    return stock.setting == setting &&
           (path == stock.name ||
            (stock.name.ends_with(".json") && path.ends_with('/' + std::string(stock.name))));
  });
  return found == tool.stock.end() ? nullptr : &*found;
}

nlohmann::ordered_json typed_value(const std::string& text) {
  const std::string word = lower_case(text);
  if (word == "true" || word == "false") return word == "true";
  const bool numeric = !text.empty() && (is_digit(text[0]) || text[0] == '-');
  const auto number = nlohmann::ordered_json::parse(numeric ? text : "", nullptr, false);
  return number.is_number() ? number : nlohmann::ordered_json(is_utf8(text) ? text : shown(text));
}

nlohmann::ordered_json json_of(const DocNode& node) {
  if (node.is_null()) return nullptr;
  if (node.is_scalar()) return typed_value(node.text);
  auto whole = node.is_map() ? nlohmann::ordered_json::object() : nlohmann::ordered_json::array();
  for (const DocNode& child : node.children) {
    if (node.is_map()) {
      whole[is_utf8(child.key) ? child.key : shown(child.key)] = json_of(child);
    } else {
      whole.push_back(json_of(child));
    }
  }
  return whole;
}

}  // namespace autotune
