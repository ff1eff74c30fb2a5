// autotune._core. Results cross into Python as the command's own JSON and text.

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <chrono>
#include <future>
#include <memory>
#include <thread>
#include <variant>

#include "autotune/autotune.h"
#include "autotune/calibrate.h"
#include "autotune/import.h"

namespace nb = nanobind;

namespace autotune {
namespace {

constexpr std::chrono::milliseconds kSignalPeriod{50};

using Overrides = std::vector<std::string>;

struct SharedJob {
  std::shared_ptr<const Job> job;
};

struct Export {
  Launch launch;
  Estimate plan;
};

struct Answer {
  std::shared_ptr<const Job> job = std::make_shared<Job>();  // unless the result holds its own
  std::variant<Estimate, SearchResult, Ranks, Export, Comparison, SweepResult, WorkloadTime> result;
};

std::string json_of(const Answer& answer) {
  const auto write = [&job = *answer.job](const auto& result) {
    if constexpr (requires { to_json(job, result); }) {
      return to_json(job, result);
    } else if constexpr (requires { to_json(result); }) {
      return to_json(result);
    } else {
      return to_json(result.launch, result.plan);
    }
  };
  return std::visit(write, answer.result);
}

std::string text_of(const Answer& answer) {
  const auto write = [&job = *answer.job](const auto& result) {
    if constexpr (requires { to_text(job, result); }) {
      return to_text(job, result);
    } else if constexpr (requires { to_text(result); }) {
      return to_text(result);
    } else {
      return result.launch.text;
    }
  };
  return std::visit(write, answer.result);
}

// Empty for a result that has no page.
std::string html_of(const Answer& answer) {
  const auto write = [&job = *answer.job](const auto& result) {
    if constexpr (requires { to_html(job, result); }) {
      return to_html(job, result);
    } else if constexpr (requires { to_html(result); }) {
      return to_html(result);
    } else {
      return std::string();
    }
  };
  return std::visit(write, answer.result);
}

bool serves(const Answer& answer) {
  const auto* both = std::get_if<Comparison>(&answer.result);
  return (both != nullptr ? both->job : *answer.job).kind() == JobKind::serving;
}

std::string csv_of(const Answer& answer) {
  const auto* swept = std::get_if<SweepResult>(&answer.result);
  return swept == nullptr ? "" : to_csv(*swept);
}

// The figures that a loop over estimates reads, without the cost of JSON.
nb::dict headline(const Answer& answer) {
  nb::dict figures;
  if (const auto* plan = std::get_if<Estimate>(&answer.result)) {
    figures["fits"] = plan->fits;
    if (!plan->serving) figures["oom_risk"] = plan->oom_risk;
    figures["step_s"] = plan->step_s;
    figures["tokens_per_s"] = plan->tokens_per_s;
    figures["mfu"] = plan->mfu;
    figures["peak_allocated_bytes"] = plan->peak_allocated_bytes;
    figures["peak_reserved_bytes"] = plan->peak_reserved_bytes;
    figures["required_bytes"] = plan->required_bytes;
    figures["capacity_bytes"] = plan->capacity_bytes;
  }
  return figures;
}

// A result's estimates, in the order of its JSON.
std::vector<Answer> parts(const Answer& answer) {
  std::vector<Answer> estimates;
  if (const auto* both = std::get_if<Comparison>(&answer.result)) {
    estimates.push_back({std::make_shared<Job>(both->job), both->plan});
    estimates.push_back({std::make_shared<Job>(both->other_job), both->other});
  }
  if (const auto* swept = std::get_if<SweepResult>(&answer.result)) {
    for (const SweepPoint& point : swept->points) {
      if (point.best) estimates.push_back({std::make_shared<Job>(point.job), *point.best});
    }
  }
  const auto* found = std::get_if<SearchResult>(&answer.result);
  if (found == nullptr) return estimates;
  for (const Estimate& plan : found->plans) estimates.push_back({answer.job, plan});
  if (found->faster) estimates.push_back({answer.job, *found->faster});
  if (found->closest) estimates.push_back({answer.job, *found->closest});
  for (const Suggestion& suggestion : found->suggestions) {
    const std::string change = suggestion.key + '=' + std::to_string(suggestion.value);
    estimates.push_back(
        {std::make_shared<Job>(parse_job(to_json(*answer.job), {change})), suggestion.best});
  }
  for (const Remedy& remedy : found->remedies)
    estimates.push_back(
        {std::make_shared<Job>(parse_job(to_json(*answer.job), remedy.settings)), remedy.best});
  if (found->current) estimates.push_back({answer.job, *found->current});
  return estimates;
}

// Runs work(options) on a thread of its own, so that this one can see Ctrl-C.
template <class Options = SearchOptions, class Work>
auto interruptibly(Options options, Work work) {
  std::packaged_task<decltype(work(options))(const Options&)> task(work);
  auto result = task.get_future();
  const std::jthread worker([&](const std::stop_token& stop) {  // leaving this scope stops it
    options.stop = stop;
    task(options);
  });
  const auto ended = [&result] {
    const nb::gil_scoped_release unlocked;
    return result.wait_for(kSignalPeriod) == std::future_status::ready;
  };
  while (!ended()) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
  return result.get();
}

Answer run_search(const SharedJob& shared, int top, int threads) {
  const auto work = [&](const SearchOptions& options) { return search(*shared.job, options); };
  return {shared.job, interruptibly({.top = top, .threads = threads}, work)};
}

Answer run_sweep(const std::filesystem::path& file, const Overrides& overrides,
                 const std::vector<std::string>& over, double days, int threads) {
  const auto from_keys = [&overrides](Overrides changes) {
    changes.insert(changes.begin(), overrides.begin(), overrides.end());
    return parse_job("", changes);
  };
  const auto work = [&](const SearchOptions& options) {
    return sweep(file.empty() ? from_keys : open_job(file, overrides), {over, days, options});
  };
  return {.result = interruptibly({.threads = threads}, work)};
}

Answer run_export(const SharedJob& shared, std::string_view to, int threads, int stage,
                  const std::string& collective, const std::string& sizes, bool diff) {
  const ExportOptions target{.to = to.empty() ? ExportTarget::like : find_export_target(to),
                             .stage = stage,
                             .collective = collective,
                             .sizes = sizes,
                             .diff = diff};
  const auto work = [&](const SearchOptions& options) {
    Estimate plan = choose_plan(for_target(*shared.job, target.to), options);
    return Export{export_plan(*shared.job, plan, target), std::move(plan)};
  };
  return {shared.job, interruptibly({.threads = threads}, work)};
}

// A result crosses as its JSON and its text.
void define_runs(nb::module_& module) {
  using Texts = std::vector<std::string>;
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  module.def(
      "calibrate",
      [](const std::vector<std::filesystem::path>& files, const std::filesystem::path& job,
         const Overrides& overrides, const std::filesystem::path& out) {
        const CalibrateResult result = calibrate(files, {job, overrides, out});
        return Texts{to_json(result), to_text(result)};
      },
      unlocked);
  module.def(
      "fit",
      [](const std::vector<std::filesystem::path>& paths, const std::filesystem::path& job,
         const Overrides& overrides, const std::vector<std::filesystem::path>& check,
         const std::filesystem::path& out) {
        FitResult result = fit(paths, {job, overrides, check, out});
        result.warnings.insert(result.warnings.begin(), {result.profile, result.report});
        return result.warnings;
      },
      unlocked);
  module.def(
      "profile",
      [](const SharedJob& s, const std::filesystem::path& out, bool hardware,
         const std::string& device, const std::string& run, const std::vector<int>& batch,
         const std::vector<int>& seq, bool sharded, std::optional<int> timeout, int seconds,
         const std::filesystem::path& aiob, const std::string& python, const std::string& command) {
        const ProfileOptions all{out,     hardware, device,  run,  batch,  seq,
                                 sharded, timeout,  seconds, aiob, python, command};
        return interruptibly(
            all, [&s](const ProfileOptions& options) { return profile(*s.job, options); });
      });
  module.def("plan_trials", [](const SharedJob& s, std::string_view journal,
                               std::string_view source, int count, int threads) {
    return interruptibly({.threads = threads}, [&](const SearchOptions& options) {
      const TuneResult result =
          plan_trials(*s.job, parse_trials(*s.job, journal, source), count, options);
      return Texts{to_json(result), to_text(*s.job, result)};
    });
  });
  module.def(
      "read_trial",
      [](const SharedJob& pinned, const std::filesystem::path& log) {
        return to_json(read_trial(*pinned.job, estimate(*pinned.job).layout, log));
      },
      unlocked);
  module.def("job_json", [](const SharedJob& s) { return to_json(*s.job); });
  module.def("check_trial_command", [](const nb::bytes& command) {
    check_trial_command({command.c_str(), command.size()});
  });
  module.def("stated_keys", [](const SharedJob& s) {
    Texts keys;
    for (const auto& [key, place] : s.job->origins) keys.push_back(key);
    return keys;
  });
}

// Keywords reach the library as overrides of an empty job, neither of which the caller wrote.
void raise_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    std::string_view message = error.what();
    for (const std::string_view place : {"--set: ", "<job>: "}) {
      if (message.starts_with(place)) message.remove_prefix(place.size());
    }
    const auto text = [](std::string_view bytes) {
      return nb::steal(PyUnicode_DecodeFSDefaultAndSize(bytes.data(), std::ssize(bytes)));
    };
    constexpr std::array kKinds{"bad_input", "illegal_layout", "cancelled", "failed"};
    const nb::object type = nb::module_::import_("autotune._error").attr("Error");
    PyErr_SetObject(type.ptr(), type(text(message), text(error.key()),
                                     kKinds.at(static_cast<std::size_t>(error.kind())))
                                    .ptr());
  }
}

void define(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  nb::register_exception_translator(raise_error);
  module.attr("version") = AUTOTUNE_VERSION;

  nb::class_<Answer>(module, "Answer")
      .def("to_json", json_of, unlocked)
      .def("to_text", text_of, unlocked)
      .def("to_html", html_of, unlocked)
      .def("to_csv", csv_of, unlocked)
      .def("job_json",
           [](const Answer& a) { return a.job->cluster.gpus == 0 ? "" : to_json(*a.job); })
      .def("serves", serves)
      .def("headline", headline)
      .def("parts", parts);

  nb::class_<SharedJob>(module, "Job")
      .def("search", run_search)
      .def("export", run_export)
      .def(
          "like",
          [](const SharedJob& s, const std::filesystem::path& file) {
            return SharedJob{std::make_shared<Job>(like(*s.job, file))};
          },
          unlocked)
      .def(
          "compare",
          [](const SharedJob& s, const SharedJob& other) {
            return Answer{.result = compare(*s.job, *other.job)};
          },
          unlocked)
      .def(
          "estimate",
          [](const SharedJob& s) {
            return Answer{s.job, estimate(*s.job)};
          },
          unlocked)
      .def(
          "ranks",
          [](const SharedJob& s, std::vector<std::string> tokens, bool independent_ep) {
            return Answer{s.job, ranks(*s.job, {std::move(tokens), independent_ep})};
          },
          unlocked);

  define_runs(module);
  module.def("sweep", run_sweep);
  module.def(
      "price",
      [](const std::filesystem::path& workload, const std::filesystem::path& job,
         const Overrides& overrides) {
        return Answer{.result = price_workload(workload, load_cluster(job, overrides))};
      },
      unlocked);
  module.def(
      "import_job",
      [](const std::vector<std::filesystem::path>& files, Overrides overrides,
         std::vector<std::string> variables) {
        return to_json(import_job(files, {std::move(overrides), std::move(variables)}));
      },
      unlocked);
  module.def(
      "load_job",
      [](const std::filesystem::path& file, const Overrides& overrides) {
        return SharedJob{std::make_shared<Job>(load_job(file, overrides))};
      },
      unlocked);
  module.def(
      "parse_job",
      [](std::string_view text, const Overrides& overrides) {
        return SharedJob{std::make_shared<Job>(parse_job(text, overrides))};
      },
      unlocked);
}

}  // namespace
}  // namespace autotune

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro's own signature
NB_MODULE(_core, module) { autotune::define(module); }
