// An sbatch script that holds the framework's own export, and starts one torchrun on each node.

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "src/formats/export/shell.h"
#include "src/formats/trainer/script.h"

namespace autotune {
namespace {

// sbatch reads its directives by rules of its own, which no quoting makes safe.
std::string slurm_job_name(std::string name) {
  constexpr std::size_t kLongest = 64;
  name.resize(std::min(name.size(), kLongest));
  std::ranges::replace_if(
      name,
      [](unsigned char c) { return c >= 0x80 || (std::isalnum(c) == 0 && c != '.' && c != '-'); },
      '_');
  return name;
}

std::string directives(const Job& job) {
  const Nodes nodes = nodes_of(job.cluster);
  const bool whole = nodes.gpus_each == job.cluster.gpus_per_node;
  return fmt::format(
      "#!/bin/bash\n"
      "#SBATCH --job-name={}\n"
      "#SBATCH --nodes={}\n"
      "#SBATCH --ntasks-per-node=1\n"
      "#SBATCH --gpus-per-node={}\n{}",
      slurm_job_name(job.model.name), nodes.count, nodes.gpus_each,
      whole ? "#SBATCH --exclusive\n#SBATCH --mem=0\n" : "");
}

constexpr std::string_view kNeedsProgram = R"(if (($# == 0)); then
  echo "usage: sbatch [OPTION...] SCRIPT PROGRAM [ARGUMENT...]" >&2
  exit 2
fi
)";

// The folder is the job's own, so that jobs from one directory do not overwrite each other's file.
constexpr std::string_view kJobFolder = R"(folder=$PWD/autotune-$SLURM_JOB_ID
mkdir -p "$folder"
)";

// Ranks follow the order of the nodes, which keeps a group inside the NVLink domain planned for it.
// That takes the static rendezvous, and a node's rank from Slurm.
std::string start(std::string_view launcher, std::string_view arguments) {
  return fmt::format(
      "head=$(scontrol show hostnames \"$SLURM_JOB_NODELIST\" | sed -n 1p)\n"
      "port=${{MASTER_PORT:-$((20000 + SLURM_JOB_ID % 10000))}}\n"
      "# shellcheck disable=SC2016 # each node expands it\n"
      "on_node='exec {} \"$@\"'\n"
      "srun --kill-on-bad-exit=1 --cpus-per-task=\"$SLURM_CPUS_ON_NODE\" "
      "bash -c \"$on_node\" launcher \\\n  {}\n",
      launcher, arguments);
}

std::string start_torchrun(const Cluster& cluster, std::string_view program) {
  const Nodes nodes = nodes_of(cluster);
  return start(fmt::format("torchrun --node-rank \"$SLURM_NODEID\" \\\n  --nproc-per-node {}",
                           ranks_on_node(cluster, "SLURM_NODEID")),
               fmt::format("--nnodes {} --master-addr \"$head\" --master-port \"$port\" \\\n  {}",
                           nodes.count, program));
}

std::string script_body(const ExportRequest& request, const Launch& launch) {
  const Job& job = request.job;
  constexpr std::string_view kProgram = R"("$@" "${PLAN_ARGS[@]}")";
  const std::string plan = shell_script(launch, "PLAN_ARGS", 0);
  switch (launch.to) {
    case ExportTarget::trainer:
      return trainer_preamble(request, kJobFolder) +
             (runs_alone(job, request.plan.layout) ? fmt::format("srun python {}\n", kProgram)
                                                   : start_torchrun(job.cluster, kProgram));
    case ExportTarget::torchtitan:
      return fmt::format(
          "{}{}{}export PYTHONPATH=$folder${{PYTHONPATH:+:$PYTHONPATH}}\n{}", plan, kJobFolder,
          saved_as(fmt::format("{}.py", kTitanModule), launch.text),
          start_torchrun(job.cluster, fmt::format("-m torchtitan.train {}", kProgram)));
    default:
      return fmt::format("{}{}{}", kNeedsProgram, plan, start_torchrun(job.cluster, kProgram));
  }
}

}  // namespace

Launch export_slurm(const ExportRequest& request) {
  const Job& job = request.job;
  Launch launch = export_for_framework(request);
  const std::string_view arguments = launch.to == ExportTarget::torchtitan ? ""
                                     : launch.to == ExportTarget::trainer  ? " ARGUMENT..."
                                                                           : " PROGRAM ARGUMENT...";
  launch.text =
      fmt::format("{}set -euo pipefail\n{}", directives(job), script_body(request, launch));
  launch.notes.insert(
      launch.notes.begin(),
      fmt::format("From a folder that all nodes share: sbatch --partition ... --time ... SCRIPT{}",
                  arguments));
  const int domain_nodes = job.cluster.nvlink_domain / job.cluster.gpus_per_node;
  if (domain_nodes > 1 && nodes_of(job.cluster).count > 1) {
    launch.notes.emplace_back(
        "The plan counts on neighbouring nodes sharing an NVLink domain: ask for that with "
        "sbatch's --segment.");
  }
  return launch;
}

}  // namespace autotune
