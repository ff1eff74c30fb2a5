#pragma once

// One function a target. Each takes a completed job and a legal plan of it, and throws if it cannot
// express that plan. src/output/export_plan.cpp lists them.

#include <algorithm>
#include <string_view>

#include "autotune/estimate.h"
#include "autotune/export.h"

namespace autotune {

struct ExportRequest {
  const Job& job;
  const Estimate& plan;
  const ExportOptions& options;
};

struct Nodes {
  int count;
  int gpus_each;  // the last node may have fewer
};

inline Nodes nodes_of(const Cluster& cluster) {
  const int each = std::min(cluster.gpus, cluster.gpus_per_node);
  return {(cluster.gpus + each - 1) / each, each};
}

// An engine that sleeps cannot give back the memory of PyTorch's expandable segments.
inline bool generates(const Job& job) { return job.rl && job.rl->algorithm != RlAlgorithm::dpo; }

// The names under which other files and commands refer to an export.
inline constexpr std::string_view kDeepSpeedFile = "ds_config.json";
inline constexpr std::string_view kTitanModule = "autotune_plan";
inline constexpr std::string_view kTitanFunction = "plan";

Launch export_megatron(const ExportRequest& request);
Launch export_megatron_bridge(const ExportRequest& request);
Launch export_deepspeed(const ExportRequest& request);
Launch export_accelerate(const ExportRequest& request);
Launch export_trl(const ExportRequest& request);
Launch export_trainer(const ExportRequest& request);
Launch export_torchtitan(const ExportRequest& request);
Launch export_verl(const ExportRequest& request);
Launch export_nemo_rl(const ExportRequest& request);
Launch export_slurm(const ExportRequest& request);
Launch export_trace(const ExportRequest& request);
Launch export_aicb(const ExportRequest& request);
Launch export_simai(const ExportRequest& request);
Launch export_vllm(const ExportRequest& request);
Launch export_sglang(const ExportRequest& request);

// Of the job's own framework or library; throws if it has none.
ExportTarget own_target(const Job& job);
// The file that a script of the user's own takes in the Trainer's place.
ExportTarget script_target(const Job& job);
// To own_target, whatever the options say.
Launch export_for_framework(const ExportRequest& request);

}  // namespace autotune
