// autotune._core: the library's verbs.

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
#include <mutex>
#include <thread>

#include "model/core/names.h"
#include "python/answer.h"

namespace nb = nanobind;

namespace autotune {
namespace {

constexpr std::chrono::milliseconds kSignalPeriod{50};

using Overrides = std::vector<std::string>;

// Runs work(options) on a thread of its own, so that this one can see Ctrl-C, and call `tick`.
template <class Options = SearchOptions, class Work>
auto interruptibly(
    Options options, Work work, const std::function<void()>& tick = [] {}) {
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
    tick();
  }
  return result.get();
}

// The same for work(options, progress). Only this thread calls Python's `show`, with the latest.
template <class Work>
auto with_progress(const SearchOptions& options, const nb::callable& show, Work work) {
  std::mutex mutex;
  std::tuple<std::string, std::size_t, std::size_t> latest;
  const auto run = [&](const SearchOptions& own) {
    return work(own, [&](std::string_view what, std::size_t done, std::size_t total) {
      if (own.stop.stop_requested()) throw Error("", "cancelled", ErrorKind::cancelled);
      const std::lock_guard lock(mutex);
      latest = {std::string(what), done, total};
    });
  };
  return interruptibly(options, run, [&] {
    std::unique_lock lock(mutex);
    const auto [what, done, total] = latest;
    lock.unlock();
    if (total > 0) show(what, done, total);
  });
}

Answer run_search(const SharedJob& shared, int top, int threads) {
  const auto work = [&](const SearchOptions& options) { return search(*shared.job, options); };
  return {shared.job, interruptibly({.top = top, .threads = threads}, work)};
}

Answer run_sweep(const std::filesystem::path& file, const Overrides& overrides,
                 const std::vector<std::string>& over, double days, int threads,
                 const nb::callable& show) {
  const auto from_keys = [&overrides](Overrides changes) {
    changes.insert(changes.begin(), overrides.begin(), overrides.end());
    return parse_job("", changes);
  };
  const auto work = [&](const SearchOptions& options, const Progress& progress) {
    return sweep(file.empty() ? from_keys : open_job(file, overrides),
                 {over, days, options, progress});
  };
  return {.result = with_progress({.threads = threads}, show, work)};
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
    return Export{export_estimate(*shared.job, plan, target), std::move(plan)};
  };
  return {shared.job, interruptibly({.threads = threads}, work)};
}

// A result crosses as its JSON and its text.
void define_runs(nb::module_& module) {
  using Texts = std::vector<std::string>;
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  module.def("calibrate", [](const std::vector<std::filesystem::path>& files,
                             const std::filesystem::path& job, const Overrides& overrides,
                             const std::filesystem::path& out, const nb::callable& show) {
    return with_progress({}, show, [&](const SearchOptions& /*options*/, const Progress& progress) {
      const CalibrateResult result = calibrate(files, {job, overrides, out, progress});
      return Texts{to_json(result), to_text(result)};
    });
  });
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

  define_answer(module);
  nb::class_<SharedJob>(module, "Job")
      .def("kind", [](const SharedJob& s) { return name_of(s.job->kind()); })
      .def("search", run_search)
      .def(
          "search_until",
          [](const SharedJob& s, int top, int threads, const std::stop_source& stop) {
            return Answer{
                s.job, search(*s.job, {.top = top, .threads = threads, .stop = stop.get_token()})};
          },
          unlocked)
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

  nb::class_<std::stop_source>(module, "Stop")
      .def(nb::init<>())
      .def("request", [](std::stop_source& stop) { stop.request_stop(); });
  define_estimator(module);
  define_runs(module);
  module.def("preset_names", preset_names);
  module.def("device_names", device_names);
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
