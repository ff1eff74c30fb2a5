#pragma once

// Hugging Face's cache of downloads, as huggingface_hub lays it out. Nothing here uses the network.

#include <filesystem>
#include <optional>
#include <string_view>

namespace autotune {

// Whether the text has the form "org/name".
bool is_hub_id(std::string_view text);

// The config.json of the model's main branch, if it has been downloaded.
std::optional<std::filesystem::path> cached_config(std::string_view id);

}  // namespace autotune
