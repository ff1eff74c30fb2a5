#include "profiler/ranks/collective_sweep.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "autotune/error.h"
#include "profiler/measure/sampler.h"
#include "profiler/ranks/watchdog.h"

namespace autotune {
namespace {

constexpr std::int64_t kSmallestMessage = 1 << 13;
constexpr std::int64_t kGrowth = 4;
constexpr std::int64_t kPieceBytes = 16;  // NCCL is slow on pieces that are no multiple of it
constexpr std::int64_t kVerifiedPieceBytes = 1024;
constexpr Seconds kLongestCallS = 0.05;  // after which larger messages teach nothing new
constexpr double kShareOfKernelTime = 0.2;

Watchdog watch(const Team& team, const std::string& action) {
  // Later than the rendezvous gives up, whose message can name the rank at fault.
  const double timeout_s = 1.5 * team.world.timeout_s();
  return {timeout_s, [&team, action, timeout_s] {
            team.give_up(
                fmt::format("rank {} has waited {} s in {}; a rank has died, or the ranks "
                            "cannot reach each other: NCCL_DEBUG=INFO shows which",
                            team.world.rank(), timeout_s, action));
          }};
}

const std::vector<int>& group_of(const Groups& groups, int rank) {
  return *std::find_if(groups.begin(), groups.end(), [rank](const std::vector<int>& group) {
    return std::find(group.begin(), group.end(), rank) != group.end();
  });
}

// What the rank at `place` finds in the `piece`-th part of its result.
int expected(Collective collective, int ranks, int place, int piece) {
  switch (collective) {
    case Collective::all_gather:
    case Collective::all_to_all:
      return piece + 1;
    case Collective::send:
      return place == 0 ? ranks : place;
    case Collective::broadcast:
      return 1;
    default:
      return ranks * (ranks + 1) / 2;
  }
}

double largest(const std::vector<double>& values) {
  return *std::max_element(values.begin(), values.end());
}

struct Timed {
  Measurement measurement;
  std::vector<Seconds> best_by_rank;
};

Timed time_everywhere(const Team& team, Communicator& communicator, const CollectiveTask& task) {
  std::unique_ptr<Workload> workload;
  try {
    workload = communicator.prepare(task);
  } catch (const Unrunnable&) {
    workload.reset();
  }
  if (largest(team.world.gather(workload ? 0.0 : 1.0)) > 0) return {{task, Outcome::out_of_memory}};

  std::vector<Seconds> best(team.world.ranks(), std::numeric_limits<Seconds>::infinity());
  const auto mine = [&](int calls) {
    const Watchdog watchdog = watch(team, label(task));
    return workload->time(calls);
  };
  const Stopwatch slowest = [&](int calls) {
    const std::vector<Seconds> times = team.world.gather(mine(calls));
    for (std::size_t i = 0; i < times.size(); ++i) best[i] = std::min(best[i], times[i] / calls);
    return largest(times);
  };
  const Statistics time = sample(slowest, kShareOfKernelTime * team.backend.pace().task_s);
  return {{task, Outcome::timed, time}, best};
}

// Gives each rank's time for the largest message.
std::vector<Seconds> sweep_sizes(const Team& team, Communicator& communicator, CollectiveTask task,
                                 std::vector<Measurement>& measurements) {
  const std::int64_t unit = kPieceBytes * task.group.ranks;
  std::vector<Seconds> by_rank;
  for (auto bytes = kSmallestMessage; bytes <= team.backend.pace().largest_message;
       bytes *= kGrowth) {
    task.bytes = (bytes + unit - 1) / unit * unit;
    Timed timed = time_everywhere(team, communicator, task);
    measurements.push_back(timed.measurement);
    if (timed.measurement.outcome != Outcome::timed) break;
    by_rank = std::move(timed.best_by_rank);
    if (timed.measurement.time.median_s > kLongestCallS) break;
  }
  return by_rank;
}

// NCCL's first communicator also loads its kernels, which then stay as a part of the context.
void load_library(const Team& team, const std::vector<int>& group) {
  const auto first = team.connect(group);
  for (const Collective collective : kCollectives)
    static_cast<void>(team.verify(*first, collective, group));
  team.world.gather(std::string());
}

}  // namespace

std::unique_ptr<Communicator> Team::connect(const std::vector<int>& group) const {
  const Watchdog watchdog = watch(*this, "the start of a communicator");
  return backend.connect(world, group);
}

bool Team::verify(Communicator& communicator, Collective collective,
                  const std::vector<int>& group) const {
  const auto ranks = static_cast<int>(group.size());
  const auto place = std::find(group.begin(), group.end(), world.rank()) - group.begin();
  const CollectiveTask task{collective, kVerifiedPieceBytes * ranks, {ranks, ranks}};
  const Watchdog watchdog = watch(*this, label(task));
  const auto workload = communicator.prepare(task);
  workload->time(1);
  const std::vector<float> result = workload->read(1);
  for (std::size_t i = 0; i < result.size(); ++i) {
    const auto piece = static_cast<int>(i * sizeof(float) / kVerifiedPieceBytes);
    const int right = expected(collective, ranks, static_cast<int>(place), piece);
    if (result[i] != static_cast<float>(right)) return false;
  }
  return true;
}

bool sweep_collectives(const Team& team, const Peers& peers, const std::vector<Groups>& partitions,
                       const OnMeasured& progress, HardwareRun& run) {
  const auto count = static_cast<double>(partitions.size() * kCollectives.size());
  double done = 0;
  Bytes communicator_bytes = 0;
  if (!partitions.empty()) load_library(team, group_of(partitions.front(), team.world.rank()));
  for (const Groups& groups : partitions) {
    Placement worst = peers.place(groups.front());
    for (const std::vector<int>& group : groups) worst = std::min(worst, peers.place(group));

    const std::vector<int>& mine = group_of(groups, team.world.rank());
    const Bytes before = team.backend.report().used_bytes;
    const auto communicator = team.connect(mine);
    for (const Collective collective : kCollectives) {
      if (largest(team.world.gather(team.interrupted() ? 1.0 : 0.0)) > 0) return false;
      if (!team.verify(*communicator, collective, mine)) {
        throw Error("",
                    fmt::format("{} gave rank {} a wrong result; test its links with nccl-tests",
                                name_of(collective), team.world.rank()));
      }
      const std::vector<Seconds> by_rank =
          sweep_sizes(team, *communicator, {collective, 0, worst}, run.measurements);
      if (collective == Collective::send && !by_rank.empty()) {
        const auto slow = peers.slow_links(groups, by_rank);
        run.findings.insert(run.findings.end(), slow.begin(), slow.end());
      }
      // NCCL connects on first use, and training uses few groups for all six.
      if (collective == Collective::reduce_scatter) {
        const Bytes taken = std::max<Bytes>(team.backend.report().used_bytes - before, 0);
        communicator_bytes += taken / std::ssize(partitions);
      }
      progress(run.measurements.back(), "", ++done / count);
    }
    team.world.gather(std::string());  // no rank closes its end while another still uses it
  }
  run.communicator_bytes = communicator_bytes;
  return true;
}

}  // namespace autotune
