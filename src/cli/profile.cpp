#include "profiler/fit/profile.h"

#include <fmt/format.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <iostream>
#include <limits>

#include "profiler/cpu/backend.h"
#include "profiler/measure/aiob.h"
#include "profiler/measure/plan.h"
#include "src/cli/bench.h"
#include "src/cli/console.h"
#include "src/cli/interrupt.h"
#include "src/job/catalog.h"
#include "src/job/job_file.h"
#include "src/store/hardware_file.h"
#include "src/store/problem.h"
#include "src/text/files.h"
#include "src/text/origins.h"
#include "src/text/save.h"

namespace autotune {
namespace {

constexpr int kPlansMeasured = 3;
constexpr int kProgressLines = 10;
constexpr double kUnsteadySpread = 0.1;

// The curves are shares of the job's device's rates, so that must be the device at hand.
void check_device(const Job& job, const DeviceReport& found) {
  const Device& gpu = job.cluster.gpu;
  const std::optional<Device> known = builtin_device(found.name);
  if (found.sms == gpu.sms && (!known || !builtin_device(gpu.name) || known->name == gpu.name)) {
    return;
  }
  const std::string fix =
      known ? "add --set cluster.gpu=" + known->name
            : fmt::format("describe it in cluster.gpu, with sms: {}, as examples/tiny.yaml does",
                          found.sms);
  throw located(job,
                Error("cluster.gpu", fmt::format("cluster.gpu is {}, but this device is {}; {}",
                                                 gpu.name, found.name, fix)));
}

// If none fits, the nearest: a rank's operators are worth timing all the same.
std::vector<Estimate> best_plans(const Job& job) {
  SearchResult result = search(job, {.top = kPlansMeasured, .advise = false});
  if (result.plans.empty() && result.closest) result.plans.push_back(*result.closest);
  return result.plans;
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

// A line for each tenth, and one for each task that could not be timed; of those out of time, the
// first.
OnMeasured progress_of(const std::string& phase) {
  return [phase, start = std::chrono::steady_clock::now(), shown = 0, warned_of_time = false](
             const Measurement& measurement, const std::string& why, double done) mutable {
    const bool late = measurement.outcome == Outcome::out_of_time;
    const bool expected =
        (late && warned_of_time) || (std::holds_alternative<HostTask>(measurement.task) &&
                                     measurement.outcome == Outcome::unsupported);
    warned_of_time |= late;
    if (!why.empty() && !expected) {
      print_warning(
          fmt::format("{}: {}: {}", label(measurement.task), name_of(measurement.outcome), why));
    }
    if (static_cast<int>(done * kProgressLines) == shown) return;
    shown = static_cast<int>(done * kProgressLines);
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
    std::cerr << fmt::format("{}: {:3.0f}% after {:.0f} s, about {:.0f} s left\n", phase,
                             100 * done, spent.count(), spent.count() * (1 - done) / done);
  };
}

// Every rank loads its device at once, as in training; then they time the collectives.
// False if a rank was interrupted.
bool measure_together(Backend& backend, const RankPlace& place, double timeout_s,
                      const Problem& problem, std::span<const Layout> plans, HardwareRun& run) {
  Rendezvous world(place, timeout_s);
  const Peers peers(world.gather(host_name()), problem.cluster);
  run.findings = peers.slow_gpus(world.gather(warm_up(backend, problem)));
  const OnMeasured silent = [](const Measurement&, const std::string&, double) {};
  catch_interrupts();
  try {
    return sweep_collectives(team_of(backend, world), peers, peers.partitions(plans),
                             place.rank == 0 ? progress_of("collectives") : silent, run);
  } catch (const Error&) {
    if (was_interrupted()) return false;  // the signal has ended another rank outright
    throw;
  }
}

// An empty file would only push an earlier one aside.
Status keep_interrupted(const HardwareRun& run, const std::filesystem::path& file) {
  const auto timed = std::ranges::count(run.measurements, Outcome::timed, &Measurement::outcome);
  if (timed > 0) save_and_tell(file, hardware_text(run));
  print_warning(timed == 0 ? "interrupted before anything was timed"
                           : fmt::format("interrupted; {} has the {} so far, and `fit` reads it",
                                         file.string(), counted(timed, "timing")));
  return Status::interrupted;
}

std::string summary(const HardwareRun& run, const std::filesystem::path& file) {
  std::map<Outcome, int> counts;
  int unsteady = 0;
  for (const Measurement& measurement : run.measurements) {
    ++counts[measurement.outcome];
    unsteady += measurement.time.spread > kUnsteadySpread ? 1 : 0;
  }
  std::string text = run.device.name + ":";
  for (const auto& [outcome, count] : counts)
    text += fmt::format(" {} {},", count, name_of(outcome));
  text = paragraph(
      fmt::format("{} {} with a spread above {:.0f}%.", text, unsteady, 100 * kUnsteadySpread));
  for (const std::string& finding : run.findings) text += paragraph(finding);
  return text + fmt::format("Wrote {0}. Next: autotune fit {0} --out profile.yaml\n",
                            printable(file.string()));
}

// Freed tensors stay with the process, or page faults would take longer than the kernels.
std::unique_ptr<Backend> open_cpu(const Job& job) {
#ifdef __GLIBC__
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, std::numeric_limits<int>::max());
#endif
  return cpu::open_backend(static_cast<double>(job.cluster.gpu.memory));
}

void prepare_outputs(const InputFiles& inputs, const std::filesystem::path& file,
                     const std::filesystem::path& aiob) {
  inputs.spare(file, "--out");
  inputs.spare(aiob, "--aiob");
  prepare_to_save(file);
  if (aiob.empty()) return;
  prepare_to_save(aiob);
  if (weakly_canonical(absolute(aiob)) == weakly_canonical(absolute(file)))
    throw error_at(aiob.string(), "", "the measurements go here; give another --aiob");
}

}  // namespace

Status run_profile(const JobRequest& request, const ProfileCommand& options) {
  RankPlace place = place_of_process();
  // This may start the command again, so nothing may be read or written before it.
  auto backend = options.device == "cuda" ? open_cuda(place.local_rank, options.argv) : nullptr;
  InputFiles inputs;
  Job job = request.load();
  inputs.add(job.cluster.profile);
  if (job.serving)
    throw Error("serving",
                "--hardware times the kernels of a training job; give it one of this model, and "
                "its profile will serve this job too");
  job.cluster.profile.clear();  // it may be the one that these measurements are for
  if (!backend) backend = open_cpu(job);
  check_device(job, backend->report());

  const std::filesystem::path file = std::filesystem::path(options.out) / "hardware.yaml";
  if (place.rank == 0) prepare_outputs(inputs, file, options.aiob);
  place.run += job_line(job) + options.device;

  const Problem problem = problem_of(job);
  const std::vector<Estimate> best = best_plans(job);
  std::vector<Layout> plans;
  for (const Estimate& plan : best) plans.push_back(plan.layout);

  HardwareRun run{.gpu = device_as_built(problem.cluster),
                  .precision = activation_precision(problem.training.precision)};
  const bool whole = place.ranks == 1 ||
                     measure_together(*backend, place, options.timeout_s.value_or(kRankTimeoutS),
                                      problem, plans, run);
  if (place.rank != 0) return whole ? Status::done : Status::interrupted;
  if (!whole) {
    run.device = backend->report();
    return keep_interrupted(run, file);
  }

  std::vector<Task> tasks = plan_tasks(problem, plans);
  std::vector<AiobSection> sections;
  if (!options.aiob.empty()) {
    const auto parameters = static_cast<double>(best.at(0).stages.front().parameters);
    sections = aiob_sections(problem, plans.front(), parameters);
  }
  for (const AiobSection& section : sections) {
    for (const Task& task : section.tasks) {
      if (std::count(tasks.begin(), tasks.end(), task) == 0) tasks.insert(tasks.begin(), task);
    }
  }
  warm_up(*backend, problem);
  catch_interrupts();
  const std::vector<Measurement> kernels = sweep_kernels(*backend, problem, tasks, options.seconds,
                                                         progress_of("kernels"), was_interrupted);
  run.measurements.insert(run.measurements.begin(), kernels.begin(), kernels.end());
  run.device = backend->report();
  if (was_interrupted()) return keep_interrupted(run, file);

  save_and_tell(file, hardware_text(run));
  if (!sections.empty()) save_and_tell(options.aiob, aiob_text(sections, kernels));
  print_result(summary(run, file));
  return Status::done;
}

}  // namespace autotune
