#include "profiler/ranks/launch.h"

#include <fmt/format.h>

#include <array>
#include <charconv>

#include "autotune/error.h"

namespace autotune {
namespace {

constexpr int kTorchPort = 29500;
constexpr int kLastPort = 65535;

struct Variables {
  const char* ranks;
  const char* rank;
  const char* local_rank;
  const char* local_ranks;
  std::array<const char*, 3> run;  // these tell one launch from another
};

// The innermost launcher comes first: torchrun and mpirun are often started by srun. A batch script
// has SLURM_NTASKS too, though it is one process; only a step has SLURM_STEP_NUM_TASKS.
constexpr std::array kLaunchers{
    Variables{"WORLD_SIZE",
              "RANK",
              "LOCAL_RANK",
              "LOCAL_WORLD_SIZE",
              {"TORCHELASTIC_RUN_ID", "MASTER_PORT", "SLURM_JOB_ID"}},
    Variables{"OMPI_COMM_WORLD_SIZE",
              "OMPI_COMM_WORLD_RANK",
              "OMPI_COMM_WORLD_LOCAL_RANK",
              "OMPI_COMM_WORLD_LOCAL_SIZE",
              {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "SLURM_JOB_ID"}},
    Variables{"SLURM_STEP_NUM_TASKS",
              "SLURM_PROCID",
              "SLURM_LOCALID",
              "SLURM_STEP_TASKS_PER_NODE",
              {"SLURM_CLUSTER_NAME", "SLURM_STEP_ID", "SLURM_JOB_ID"}},
    Variables{"PMI_SIZE",
              "PMI_RANK",
              "MPI_LOCALRANKID",
              "MPI_LOCALNRANKS",
              {"PMI_KVSNAME", "PMI_JOBID", "SLURM_JOB_ID"}}};

int number(const Environment& environment, const char* name, int least, int most) {
  const std::string text = environment(name).value_or("");
  int value = 0;
  const auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (status != std::errc() || end != text.data() + text.size() || value < least || value > most) {
    throw Error("", fmt::format("the variable {} is {:?}; set it to a number from {} to {}", name,
                                text, least, most));
  }
  return value;
}

// "gpu[07-09,12]-ib,login1" starts with gpu07-ib.
std::string first_host(std::string_view list) {
  std::string host;
  bool inside = false;
  bool skipping = false;
  for (const char c : list) {
    if (c == '[' || c == ']') {
      inside = c == '[';
      skipping = false;
    } else if (!inside && c == ',') {
      break;
    } else if (inside && (c == ',' || c == '-')) {
      skipping = true;
    } else if (!skipping) {
      host += c;
    }
  }
  return host;
}

std::string first_address(const Environment& environment, const Variables& launcher) {
  const std::optional<std::string> address = environment("MASTER_ADDR");
  const bool one_host = environment(launcher.local_ranks) == environment(launcher.ranks);
  // To connect, the wildcard means this host; to listen, it would mean every interface.
  if (one_host || address == "0.0.0.0" || address == "::") return std::string(kLoopback);
  if (address) return *address;
  if (const auto nodes = environment("SLURM_STEP_NODELIST")) {
    if (std::string_view(launcher.rank).starts_with("SLURM")) return first_host(*nodes);
  }
  throw Error("",
              "the ranks do not know where rank 0 is; set MASTER_ADDR to its host for all of "
              "them, as with mpirun -x MASTER_ADDR=$(hostname)");
}

// torchrun's own store listens on MASTER_PORT, so the ranks meet on the next.
int meeting_port(const Environment& environment) {
  if (environment("AUTOTUNE_PORT")) return number(environment, "AUTOTUNE_PORT", 1, kLastPort);
  if (!environment("MASTER_PORT")) return kTorchPort + 1;
  return number(environment, "MASTER_PORT", 1, kLastPort - 1) + 1;
}

std::string run_of(const Environment& environment, const Variables& launcher) {
  if (const auto own = environment("AUTOTUNE_RUN_ID")) return *own + '\n';
  std::string run;
  for (const char* name : launcher.run) run += environment(name).value_or("") + '\n';
  return run;
}

}  // namespace

RankPlace place_from(const Environment& environment) {
  for (const Variables& launcher : kLaunchers) {
    if (!environment(launcher.ranks) || !environment(launcher.rank)) continue;
    const int ranks = number(environment, launcher.ranks, 1, kMostRanks);
    if (ranks == 1) return {};
    const std::optional<std::string> local_ranks = environment(launcher.local_ranks);
    return {.rank = number(environment, launcher.rank, 0, ranks - 1),
            .ranks = ranks,
            .local_rank = number(environment, launcher.local_rank, 0, ranks - 1),
            .address = first_address(environment, launcher),
            .port = meeting_port(environment),
            .several_hosts = local_ranks && local_ranks != environment(launcher.ranks),
            .run = run_of(environment, launcher)};
  }
  return {};
}

}  // namespace autotune
