#include "src/job/catalog.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "src/job/embedded.h"
#include "src/job/gpu/names.h"
#include "src/job/memo.h"
#include "src/job/sections.h"
#include "src/text/text.h"

namespace autotune {
namespace {

bool has_alias(const DocNode& file, std::string_view name) {
  const DocNode* aliases = file.find("aliases");
  return aliases != nullptr &&
         std::any_of(aliases->children.begin(), aliases->children.end(),
                     [&](const DocNode& alias) { return folded(alias.text) == name; });
}

template <class Entry>
std::optional<Entry> read_entry(const std::string& folder, std::string_view typed) {
  const std::string wanted = folded(typed);
  const std::map<std::string, EmbeddedFile> files = embedded_entries(folder);
  std::vector<std::string> names = embedded_names(folder);

  // Aliases are inside the files. The likeliest file is parsed first, and is usually the only one.
  while (!names.empty()) {
    const auto name = names.begin() + static_cast<std::ptrdiff_t>(nearest(typed, names));
    const auto [path, text] = files.at(*name);
    const DocNode file = parse_yaml(text, "data/" + std::string(path));
    if (folded(*name) == wanted || has_alias(file, wanted)) {
      Entry entry{.name = *name};
      read_section(Value(file, ""), fields_of(entry), {"aliases"});
      return entry;
    }
    names.erase(name);
  }
  return std::nullopt;
}

template <class Entry>
std::optional<Entry> look_up(const std::string& folder, std::string_view typed) {
  static Memo<std::optional<Entry>> entries;
  return entries.get(folded(typed), [&] { return read_entry<Entry>(folder, typed); });
}

}  // namespace

std::vector<std::string> preset_names() { return embedded_names("models"); }
std::vector<std::string> device_names() {
  static const std::vector<std::string> names = embedded_names("gpus");
  return names;
}

std::optional<Model> builtin_model(std::string_view name) { return look_up<Model>("models", name); }

std::optional<Device> builtin_device(std::string_view name) {
  return look_up<Device>("gpus", without_branding(name));
}

std::vector<std::string> same_chip(const Device& device) {
  constexpr double kRounding = 0.01;  // data sheets give one peak as 989 and as 989.4
  const auto apart = [](double a, double b) { return std::abs(std::log(a / b)); };
  std::multimap<double, std::string> by_distance;
  for (const std::string& name : device_names()) {
    const Device other = builtin_device(name).value();
    if (other.architecture != device.architecture || other.sms != device.sms ||
        apart(other.bf16_tflops, device.bf16_tflops) > kRounding) {
      continue;
    }
    // The links tell a PCIe card, which has less power, from a module.
    by_distance.emplace(apart(other.memory_gb_s, device.memory_gb_s) +
                            apart(other.scale_up_gb_s, device.scale_up_gb_s),
                        name);
  }
  std::vector<std::string> names;
  for (const auto& [distance, name] : by_distance) names.push_back(name);
  return names;
}

}  // namespace autotune
