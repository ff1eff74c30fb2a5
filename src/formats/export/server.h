#pragma once

// What the commands of vLLM and SGLang both say, in their own words.

#include <string_view>

#include "src/formats/export/flags.h"
#include "src/formats/export/refusals.h"
#include "src/formats/export/targets.h"

namespace autotune {

struct Server {
  // Refuses a plan that neither engine would start.
  Server(const ExportRequest& request, Engine engine, std::string_view name);

  // The cache's type in 16 bits.
  [[nodiscard]] std::string_view wide_cache() const;
  [[nodiscard]] int batch() const;  // of one replica
  [[nodiscard]] double fraction(bool with_warmup) const;
  [[nodiscard]] bool has_states() const;  // of recurrent layers

  // `partition` is the variable that gives each stage its layers.
  void add_common(Flags& flags, std::string_view partition) const;

  const Job& job;
  const Estimate& plan;
  const ServingFigures& figures;
  const Serving& serving;  // the plan's
  const Layout& layout;
  const Architecture gpu;
  const int replicas;  // in one server
  const int gpus;
  const int nodes;
  const Refusals refusals;
};

// `start` and `end` are shell code, with the variables that the user sets.
Launch with_command(const Flags& flags, std::string_view start, std::string_view end);

}  // namespace autotune
