#pragma once

// The job file that an import writes. Its keys remember the lines that they came from, so the job
// reader's errors point into the imported files.

#include <fmt/format.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "autotune/job.h"
#include "src/formats/import/arguments.h"
#include "src/text/document.h"

namespace autotune {

struct Remarks {
  std::vector<std::string> notes;       // what was assumed
  std::vector<std::string> unmodelled;  // settings that may change memory or time
  std::vector<std::string> others;      // the names of other settings that are not read
};

class Draft {
 public:
  // `source` is the place of whatever has no line. The overrides win over all that is set.
  Draft(std::string source, std::vector<std::string> overrides);

  // A key is "section.name", "section.map.name", or "model" for a preset.
  template <class Item>
  void set(std::string_view key, const Item& value, const std::string& place = "") {
    put(key, fmt::format("{}", value), place);
  }
  void set_yaml(std::string_view key, const std::string& text);  // for a list
  // Sets the key to a setting's value, or else to `otherwise` if that is not empty.
  void copy(std::string_view key, Arguments& args, std::string_view name,
            std::string_view otherwise = "");
  // As --set model= does, before every other override.
  void name_model(const std::string& name);
  // Sets a key that no override gives, even in a map that one of them replaces.
  void fill_in(std::string_view key, std::string_view text);
  // Throws unless the key has a value by now. `setting` is what a file would call it.
  void require(std::string_view key, std::string_view setting) const;

  [[nodiscard]] bool overridden(std::string_view key) const;
  [[nodiscard]] bool model_is_named() const;  // by an override; keys that are set change it
  [[nodiscard]] std::string text(std::string_view key) const;  // empty if it has no value
  [[nodiscard]] int count(std::string_view key) const;         // 0 if it has no value
  [[nodiscard]] bool has_items(std::string_view key) const;    // of a set
  [[nodiscard]] Model model() const;
  [[nodiscard]] Device device() const;  // once the cluster is settled
  [[nodiscard]] DocNode document() const;
  [[nodiscard]] const std::string& source() const { return source_; }

  void note(std::string sentence);
  // `setting` is cited, and `instead` says what the plan takes in its place.
  void leave_out(std::string_view setting, std::string_view instead);
  void leave_out(const Arguments& args, std::string_view name, std::string_view instead);
  // Only by its name: job files get shared, and an unknown setting's value may be a password.
  void leave_unread(std::string_view place, std::string_view spelling);
  // The same, for one that is unlikely to matter.
  void leave_aside(std::string_view spelling);

  Remarks remarks;
  bool has_whole_model = false;  // the overrides give every key of it
  bool assumes_gpus = false;

 private:
  void put(std::string_view key, std::string text, const std::string& place);
  [[nodiscard]] const DocNode* value_of(std::string_view key) const;
  [[nodiscard]] Job job_with(std::string_view rest, std::string_view section) const;

  std::string source_;
  std::vector<std::string> overrides_;
  std::vector<std::string> assigned_;  // the keys of those
  DocNode imported_;
  DocNode overridden_;
};

// Settles the cluster, and returns its GPUs. The files' layout needs a multiple of `least`.
int settle_cluster(Arguments& args, Draft& draft, std::int64_t least);

}  // namespace autotune
