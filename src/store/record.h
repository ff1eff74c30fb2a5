#pragma once

// What measurement files and profiles share: YAML that starts with its format and kind, and whose
// last line shows that it is whole.

#include <map>
#include <string>

#include "src/text/value.h"

namespace autotune {

// For every file that `fit` reads; a profile has the job file's limit.
inline constexpr std::size_t kMaxMeasurementBytes = std::size_t{32} << 20U;

std::string yaml_string(std::string_view text);
std::string yaml_map(const std::map<std::string, std::string>& texts);
std::string yaml_device(const Device& device);

// One item a line.
std::string yaml_list(std::string_view key, const std::vector<std::string>& items);
std::string yaml_record(std::string_view kind, std::string_view body);

// "baselines", "hardware", "warmup" or "profile"; empty if the text is not ours.
std::string record_kind(std::string_view text);

// Refuses a file of another kind or format, and one that is cut.
DocNode parse_record(std::string_view text, const std::string& file, std::string_view kind);

Value required(const Value& map, std::string_view key);
std::vector<Value> list_at(const Value& map, std::string_view key);
std::vector<Value> entries_at(const Value& map, std::string_view key);
std::map<std::string, std::string> texts_at(const Value& map, std::string_view key);
Bytes bytes_at(const Value& map, std::string_view key);
Device device_at(const Value& map, std::string_view key);

}  // namespace autotune
