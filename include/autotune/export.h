#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "autotune/estimate.h"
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
  verl,
  nemo_rl,
  like,  // the trainer's file that the job has from `load_job` or `like`
};

struct ExportOptions {
  ExportTarget to = ExportTarget::megatron;

  // For aicb and simai.
  int stage = 0;                     // of the pipeline, whose rank's calls are listed
  std::string collective;            // as "all_reduce": in place of the step, test it on all GPUs
  std::string sizes = "1MiB..1GiB";  // of that test, doubling

  bool diff = false;  // for `like`: only the lines that change, in every file
};

struct EditedFile {
  std::string path;
  std::string text;
};

struct Launch {
  ExportTarget to = ExportTarget::megatron;
  std::string text;  // the file that the command prints
  std::vector<std::pair<std::string, std::string>> environment;
  std::vector<std::string> arguments;  // of the training program, one argv entry each, unquoted
  std::vector<std::string> notes;      // what to add, and what the file cannot say

  // For `like`.
  std::vector<std::string> changes;  // as in "set micro_batch_size to 4"
  std::vector<EditedFile> files;     // each that changes; none if they cannot be edited safely
};

// The job, for a search that keeps to what a trainer's file can say, and an export that edits that
// file. Keys of `training` that the job does not state are the file's.
AUTOTUNE_API Job like(Job job, const std::filesystem::path& file);

// The job as it must be planned for this target: an open rl.library becomes the target's. Refuses a
// job of another kind or library.
AUTOTUNE_API Job for_target(Job job, ExportTarget target);

// Refuses an illegal layout, and a plan that the target cannot express.
AUTOTUNE_API Launch export_plan(const Job& job, const Layout& layout,
                                const ExportOptions& options = {});

// The same, with the placement, the engine and the offloads that an RL plan has chosen.
AUTOTUNE_API Launch export_estimate(const Job& job, const Estimate& plan,
                                    const ExportOptions& options = {});

// By the word that --to takes.
AUTOTUNE_API ExportTarget find_export_target(std::string_view name);

}  // namespace autotune
