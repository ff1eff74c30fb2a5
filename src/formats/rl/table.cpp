#include "src/formats/rl/table.h"

namespace autotune {

Rows& Rows::add(const std::string& section, std::initializer_list<Setting> rows) {
  for (Setting row : rows) {
    Words names = words_of(row.names.empty() ? row.common : row.names);
    for (std::string& name : names) name.insert(0, section);
    row.names = names_.emplace_back(joined(names));
    rows_.push_back(row);
  }
  return *this;
}

Rows& Rows::follow(const std::string& section, std::initializer_list<Setting> rows) {
  const std::size_t first = rows_.size();
  add(section, rows);
  for (Setting& row : std::span(rows_).subspan(first)) row.only_if_given = true;
  return *this;
}

Arguments common_settings(std::span<const Setting> rows, Arguments& args) {
  return common_settings(Tool{.settings = rows}, args);
}

bool is_in_use(const Follower& follower, std::string_view setting, Arguments& common) {
  if (setting.ends_with("_tokens") && !common.on("packing")) return false;
  if (setting == "micro_batch_size" && common.on("packing")) return false;
  if (follower.role == Follower::Role::critic) return common.text("algorithm") == "ppo";
  return follower.role != Follower::Role::reference || common.on("reference") ||
         common.on("kl_in_reward");
}

}  // namespace autotune
