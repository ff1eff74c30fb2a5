#include <fmt/format.h>

#include "search/resolve.h"
#include "src/api/problem.h"
#include "src/cli/bench.h"
#include "src/cli/console.h"
#include "src/cli/layers_report.h"
#include "src/input/files.h"
#include "src/input/origins.h"
#include "src/output/table.h"
#include "src/profile/evidence.h"
#include "src/profile/profile_file.h"

namespace autotune {
namespace {

constexpr double kPoorFit = 0.15;

std::optional<Subject> subject_of(const JobRequest& request) {
  if (request.file.empty()) return std::nullopt;
  Job job = request.load();
  job.cluster.profile.clear();  // it may be the one that is about to be written
  try {
    const Problem problem = problem_of(job);
    return Subject{problem, first_layout(problem, job.layout).layout};
  } catch (const Error& error) {
    throw located(job, error);
  }
}

Gathered gather(const std::vector<std::string>& paths, const std::optional<Subject>& subject,
                InputFiles& inputs) {
  Gathered gathered = gather_evidence({paths.begin(), paths.end()}, subject);
  for (const std::string& warning : gathered.warnings) print_warning(warning);
  for (const std::filesystem::path& profile : gathered.profiles) inputs.forget(profile);
  return gathered;
}

std::string error_table(const std::string& heading, const std::vector<CurveFit>& fits) {
  std::vector<Row> rows;
  for (const CurveFit& fit : fits) {
    rows.push_back({{fit.curve, std::to_string(fit.timings), percent(fit.median_error),
                     percent(fit.p90_error)},
                    fit.median_error > kPoorFit ? Tone::warning : Tone::plain});
  }
  return table({{heading, Align::left}, {"timings"}, {"median error"}, {"90th percentile"}}, rows,
               result_style());
}

std::string report(const Profile& profile) {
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
  if (!profile.curves.empty()) text += error_table("fitted", profile.curves);
  return profile.layers ? text + layers_report(*profile.layers) : text;
}

std::string check(const Profile& profile, const Calibration& built_in, const Gathered& fitted,
                  const Gathered& other) {
  if (!same_gpu(other.gpu, fitted.gpu)) {
    throw Error("", fmt::format("--check was measured on {}, and the rest on {}; use one GPU",
                                other.gpu.name, fitted.gpu.name));
  }
  const auto curves = judge_held_out(profile, built_in, fitted.evidence, other.evidence);
  std::string text = curves.empty() ? "" : error_table("held out", curves);
  if (const auto& layers = other.evidence.layers; layers && profile.layers) {
    text += held_out_report(
        judge_layers(*profile.layers, *layers, calibration_under(profile, built_in)),
        layers->subject.timed && profile.layers->subject.timed);
  }
  if (text.empty())
    print_warning("--check has nothing that the profile predicts and was not fitted to");
  return text;
}

}  // namespace

Status run_fit(const JobRequest& request, const FitOptions& options) {
  InputFiles inputs;
  const std::optional<Subject> subject = subject_of(request);
  const Gathered fitted = gather(options.paths, subject, inputs);
  const Calibration built_in = built_in_calibration(fitted.gpu);
  Profile profile = fit_profile(fitted.evidence, fitted.gpu, fitted.precision, built_in);
  if (const auto& layers = fitted.evidence.layers) {
    LayerFitting fitting = fit_layers(*layers, calibration_under(profile, built_in));
    for (const std::string& warning : fitting.warnings) print_warning(warning);
    profile.layers = std::move(fitting.profile);
  }
  profile.warmup = fitted.evidence.warmup;
  if (profile.curves.empty() && !profile.node && !profile.layers && !profile.warmup) {
    throw Error("",
                "these files hold no time that shows a rate; measure again, with larger shapes");
  }
  for (const CurveFit& fit : profile.curves) {
    if (fit.median_error <= kPoorFit) continue;
    print_warning(
        fmt::format("the curve {} misses its own timings by {}; they may be noisy, or "
                    "not of this job",
                    fit.curve, percent(fit.median_error)));
  }

  std::string text = report(profile);
  if (!options.check.empty())
    text += check(profile, built_in, fitted, gather(options.check, subject, inputs));
  inputs.spare(options.out, "--out");
  save_and_tell(options.out, profile_text(profile));
  print_result(text + fmt::format("Wrote {0}. Use it with --set cluster.profile={0}\n",
                                  printable(options.out)));
  return Status::done;
}

}  // namespace autotune
