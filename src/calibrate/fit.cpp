#include "src/calibrate/fit.h"

#include <fmt/format.h>

#include "autotune/autotune.h"
#include "search/resolve.h"
#include "src/calibrate/layers_report.h"
#include "src/calibrate/table_report.h"
#include "src/output/table.h"
#include "src/store/evidence.h"
#include "src/store/measured_job.h"
#include "src/store/problem.h"
#include "src/store/profile_file.h"
#include "src/text/files.h"
#include "src/text/origins.h"
#include "src/text/save.h"

namespace autotune {
namespace {

constexpr double kPoorFit = 0.15;

std::optional<Subject> subject_of(const FitOptions& options) {
  if (options.job.empty()) return std::nullopt;
  Job job = load_job(options.job, options.overrides);
  job.cluster.profile.clear();  // it may be the one that is about to be written
  try {
    const Layout listed{.tp = job.layout.tp.empty() ? 1 : job.layout.tp.front()};
    if (job.serving) return Subject{problem_of(as_training_job(complete(job))), listed};
    if (job.rl) return Subject{rl_problem_of(job).trainer, listed};
    const Problem problem = problem_of(job);
    return Subject{problem, first_layout(problem, job.layout).layout};
  } catch (const Error& error) {
    throw located(job, error);
  }
}

Gathered gather(const std::vector<std::filesystem::path>& paths,
                const std::optional<Subject>& subject, InputFiles& inputs, const Warn& warn) {
  Gathered gathered = gather_evidence(paths, subject);
  for (const std::string& warning : gathered.warnings) warn(warning);
  for (const std::filesystem::path& profile : gathered.profiles) inputs.forget(profile);
  return gathered;
}

std::string error_table(const std::string& heading, const std::vector<CurveFit>& fits,
                        Style style) {
  std::vector<Row> rows;
  for (const CurveFit& fit : fits) {
    rows.push_back({{fit.curve, std::to_string(fit.timings), percent(fit.median_error),
                     percent(fit.p90_error)},
                    fit.median_error > kPoorFit ? Tone::warning : Tone::plain});
  }
  return table({{heading, Align::left}, {"timings"}, {"median error"}, {"90th percentile"}}, rows,
               style);
}

std::string fit_report(const Profile& profile, Style style) {
  std::string text = paragraph(
      fmt::format("{}, from {}.", profile.gpu.name, counted(std::ssize(profile.sources), "file")));
  if (profile.capacity_bytes > 0) text += "Capacity: " + gib(profile.capacity_bytes) + " GiB.\n";
  if (const auto& node = profile.node) {
    text += fmt::format("Node: {}, each with {}, in NVLink domains of {}; {}.\n",
                        counted(node->gpus, "GPU"), counted(node->nvlinks, "NVLink"),
                        node->nvlink_domain, counted(node->nics, "NIC"));
  }
  for (const auto& [tp, prefill, sampling] : profile.warmup.value_or(Warmup{}).peaks) {
    text += fmt::format("Warm-up at tp {}: {} GiB in prefill, {} GiB in sampling.\n", tp,
                        gib(prefill), gib(sampling));
  }
  for (const std::string& finding : profile.findings) text += paragraph(finding);
  for (const auto& [curve, bounds] : profile.rate_bounds) {
    const bool network = curve == "network";
    text += paragraph(fmt::format(
        "{} stays as a job states it, {}. To measure it, time messages of 1 GiB{}.",
        network ? "The network's rate" : "The rate within a node",
        bounds.most < kNoBound ? fmt::format("between {:.3g} and {:.3g} Gbit/s for each GPU",
                                             bounds.least, bounds.most)
                               : fmt::format("from {:.3g} {} up", bounds.least,
                                             network ? "Gbit/s for each GPU" : "GB/s"),
        network ? " with a rank on every GPU of the nodes" : ""));
  }
  if (!profile.curves.empty()) text += error_table("fitted", profile.curves, style);
  if (profile.table) text += table_report(*profile.table, style);
  return profile.layers ? text + layers_report(*profile.layers, style) : text;
}

std::string check_report(const Profile& profile, const Calibration& built_in,
                         const Gathered& fitted, const Gathered& other, Style style) {
  if (!same_gpu(other.gpu, fitted.gpu)) {
    throw Error("", fmt::format("--check was measured on {}, and the rest on {}; use one GPU",
                                other.gpu.name, fitted.gpu.name));
  }
  const auto curves = judge_held_out(profile, built_in, fitted.evidence, other.evidence);
  std::string text = curves.empty() ? "" : error_table("held out", curves, style);
  if (const auto& layers = other.evidence.layers; layers && profile.layers) {
    text += held_out_report(
        judge_layers(*profile.layers, *layers, calibration_under(profile, built_in)),
        layers->subject.timed && profile.layers->subject.timed, style);
  }
  if (profile.table && other.evidence.table) {
    const std::vector<CurveFit> rows =
        judge_table(*profile.table, *other.evidence.table, calibration_under(profile, built_in));
    if (!rows.empty()) text += error_table("held-out rows", rows, style);
  }
  return text;
}

}  // namespace

FitResult fit(const std::vector<std::filesystem::path>& paths, const FitOptions& options,
              Style style, const Warn& warn) {
  InputFiles inputs;
  const std::optional<Subject> subject = subject_of(options);
  const Gathered fitted = gather(paths, subject, inputs, warn);
  const Calibration built_in = built_in_calibration(fitted.gpu);
  Profile profile = fit_profile(fitted.evidence, fitted.gpu, fitted.precision, built_in);
  if (const auto& layers = fitted.evidence.layers) {
    LayerFitting fitting = fit_layers(*layers, calibration_under(profile, built_in));
    for (const std::string& warning : fitting.warnings) warn(warning);
    profile.layers = std::move(fitting.profile);
  }
  profile.table = fitted.evidence.table;
  profile.warmup = fitted.evidence.warmup;
  if (profile.curves.empty() && !profile.node && !profile.layers && !profile.table &&
      !profile.warmup) {
    throw Error("",
                "these files hold no time that shows a rate; measure again, with larger shapes");
  }
  for (const CurveFit& fit : profile.curves) {
    if (fit.median_error <= kPoorFit) continue;
    warn(
        fmt::format("the curve {} misses its own timings by {}; they may be noisy, or "
                    "not of this job",
                    fit.curve, percent(fit.median_error)));
  }

  FitResult result{profile_text(profile), fit_report(profile, style)};
  if (!options.check.empty()) {
    const std::string held_out = check_report(profile, built_in, fitted,
                                              gather(options.check, subject, inputs, warn), style);
    if (held_out.empty())
      warn("--check has nothing that the profile predicts and was not fitted to");
    result.report += held_out;
  }
  if (options.out.empty()) return result;
  inputs.spare(options.out, "--out");
  if (const auto earlier = save(options.out, result.profile); !earlier.empty())
    warn("the earlier file is kept as " + earlier.string());
  return result;
}

FitResult fit(const std::vector<std::filesystem::path>& paths, const FitOptions& options) {
  std::vector<std::string> warnings;
  FitResult result =
      fit(paths, options, {}, [&](std::string_view each) { warnings.emplace_back(each); });
  result.warnings = std::move(warnings);
  return result;
}

}  // namespace autotune
