#pragma once

// The table of a job's keys: for each, how it is read and written, and the values that it may take.
// Job files, --set, a result's JSON and Python's records all follow it.

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "autotune/job.h"
#include "model/core/layout_keys.h"
#include "src/text/value.h"

namespace autotune {

inline constexpr int kMaxRequestTokens = 1 << 25;
inline constexpr double kMaxParameters = 1e15;

inline constexpr std::array kJobKinds{JobKind::training, JobKind::serving, JobKind::rl};

// Bound to one member of a struct, which must outlive it.
struct Field {
  std::string_view name;
  std::function<void(const Value&)> read;
  // Throws an Error for `key` if the member is out of range, or is required and still unset.
  std::function<void(const std::string& key)> check;
  // What `read` would read back; null where the key is best left out.
  std::function<nlohmann::ordered_json()> write;
  std::string_view type;                         // in a result, as Python writes it
  bool optional = false;                         // a completed job may still lack it
  std::function<nlohmann::ordered_json()> show;  // where a result has it otherwise than `write`
};
using Fields = std::vector<Field>;

Fields fields_of(Model& model);
Fields fields_of(Device& device);
// Without `gpu`, which is a section of its own. It must be set before memory_margin is read.
Fields fields_of(Cluster& cluster);
Fields fields_of(Lora& lora);
Fields fields_of(Training& training);
Fields fields_of(Serving& serving);
Fields fields_of(Rollout& rollout);
Fields fields_of(Rl& rl);
// Of the section that has the kind's name. The job becomes one of that kind.
Fields fields_of(Job& job, JobKind kind);
// The model's `hidden` is needed to read DeepSpeed's sizes that are `auto`.
Fields fields_of(LayoutChoices& layout, int hidden = 0);

const Field* find_field(const Fields& fields, std::string_view name);
// Each key that has a value, as a job file has it.
nlohmann::ordered_json section_json(const Fields& fields);
void check_fields(const Fields& fields, std::string_view section);

}  // namespace autotune
