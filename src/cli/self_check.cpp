#include "profiler/measure/self_check.h"

#include <fmt/format.h>

#include <numeric>

#include "src/cli/bench.h"
#include "src/cli/console.h"
#include "src/output/table.h"

namespace autotune {

Status run_self_check(const ProfileCommand& options) {
  if (options.device != "cuda") {
    throw Error("", "--self-check compares a GPU with the CPU; leave out --device cpu");
  }
  const RankPlace place = place_of_process();
  const std::unique_ptr<Backend> backend = open_cuda(place.local_rank, options.argv);
  Rendezvous world(place, options.timeout_s.value_or(kRankTimeoutS));

  std::vector<Row> rows;
  int failures = 0;
  const auto add = [&](const std::string& name, const std::string& error, bool fails) {
    rows.push_back({{name, error, fails ? "DIFFERS" : "agrees"}, fails ? Tone::bad : Tone::plain});
    failures += fails ? 1 : 0;
  };
  for (const Agreement& each : self_check(*backend)) {
    if (each.skipped.empty()) {
      add(label(each.task), fmt::format("{:.1e}", each.error), each.fails());
    } else {
      rows.push_back(
          {{label(each.task), "", (each.fails() ? "MISSING: " : "skipped: ") + each.skipped},
           each.fails() ? Tone::bad : Tone::warning});
      failures += each.fails() ? 1 : 0;
    }
  }

  const Team team = team_of(*backend, world);
  std::vector<int> everyone(place.ranks);
  std::iota(everyone.begin(), everyone.end(), 0);
  const auto communicator = team.connect(everyone);
  for (const Collective collective : kCollectives) {
    add(fmt::format("{} on {}", name_of(collective), counted(place.ranks, "rank")), "",
        !team.verify(*communicator, collective, everyone));
  }
  world.gather(std::string());

  if (place.rank == 0 || failures > 0) {
    print_result(table({{backend->report().name, Align::left}, {"error"}, {"result", Align::left}},
                       rows, result_style()));
  }
  if (failures == 0) return Status::done;
  throw Error(
      "", fmt::format(
              "{} on rank {} differ from their twins or cannot run; do not trust a profile from "
              "this GPU and these libraries",
              counted(failures, "operator"), place.rank));
}

}  // namespace autotune
