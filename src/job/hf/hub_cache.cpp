#include "src/job/hf/hub_cache.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <string>
#include <system_error>

#include "src/text/files.h"
#include "src/text/text.h"

namespace autotune {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kLongestName = 96;

bool is_hub_name(std::string_view name) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
  };
  return !name.empty() && name.size() <= kLongestName && name.front() != '.' &&
         !name.ends_with(".json") && std::all_of(name.begin(), name.end(), allowed);
}

fs::path cache_folder() {
  constexpr auto kPlaces = std::to_array<std::pair<const char*, const char*>>({
      {"HF_HUB_CACHE", ""},
      {"HUGGINGFACE_HUB_CACHE", ""},
      {"HF_HOME", "hub"},
      {"XDG_CACHE_HOME", "huggingface/hub"},
  });
  for (const auto& [variable, inside] : kPlaces) {
    const char* folder = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): we never set one
    if (folder != nullptr) return resolve_path(folder, {}) / inside;
  }
  return resolve_path("~/.cache/huggingface/hub", {});
}

}  // namespace

bool is_hub_id(std::string_view text) {
  const std::size_t slash = text.find('/');
  return slash != std::string_view::npos && is_hub_name(text.substr(0, slash)) &&
         is_hub_name(text.substr(slash + 1));
}

std::optional<fs::path> cached_config(std::string_view id) {
  std::string name = "models--" + std::string(id);
  const fs::path model = cache_folder() / name.replace(name.find('/'), 1, "--");
  std::error_code ignored;
  if (!fs::is_regular_file(model / "refs/main", ignored)) return std::nullopt;
  const std::string commit = read_text_file(model / "refs/main");
  fs::path config = model / "snapshots" / trimmed(commit) / "config.json";
  if (!fs::exists(config, ignored)) return std::nullopt;
  return config;
}

}  // namespace autotune
