#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "autotune/job.h"
#include "autotune/layout.h"
#include "autotune/visibility.h"

namespace autotune {

enum class ExportTarget {
  megatron,
  megatron_bridge,
  deepspeed,
  accelerate,
  torchtitan,
  slurm,
  trace,
  aicb,
  simai,
  vllm,
  sglang,
  trl,
  trainer,
};

struct ExportOptions {
  ExportTarget to = ExportTarget::megatron;

  // For aicb and simai.
  int stage = 0;                     // of the pipeline, whose rank's calls are listed
  std::string collective;            // as "all_reduce": in place of the step, test it on all GPUs
  std::string sizes = "1MiB..1GiB";  // of that test, doubling
};

struct Launch {
  ExportTarget to = ExportTarget::megatron;
  std::string text;  // the file that the command prints
  std::vector<std::pair<std::string, std::string>> environment;
  std::vector<std::string> arguments;  // of the training program, one argv entry each, unquoted
  std::vector<std::string> notes;      // what to add, and what the file cannot say
};

// Refuses an illegal layout, and a plan that the target cannot express.
AUTOTUNE_API Launch export_plan(const Job& job, const Layout& layout,
                                const ExportOptions& options = {});

// By the word that --to takes.
AUTOTUNE_API ExportTarget find_export_target(std::string_view name);

}  // namespace autotune
