#include "profiler/fit/fit.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "model/fit/least_squares.h"
#include "profiler/fit/link_fit.h"

namespace autotune {
namespace {

constexpr double kLargestContextBytes = 2 * kGiB;  // more is another program's
constexpr double kSumStiffness = 3e-3;             // a few sums say little about each constant
// A kernel shows a rate if the built-in curve gives that rate this share of its time.
constexpr double kLeastShareOfTime = 0.25;
constexpr auto kKernelCurves = words("gemm", "gemm_fp8", "flash2", "attention", "stream");

std::vector<Measurement> timed_in(const Evidence& evidence) {
  std::vector<Measurement> all = evidence.collectives;
  for (const HardwareRun& run : evidence.runs) {
    std::copy_if(run.measurements.begin(), run.measurements.end(), std::back_inserter(all),
                 [](const Measurement& each) { return each.outcome == Outcome::timed; });
  }
  return all;
}

std::vector<Timing> timings_of(const std::vector<Measurement>& measurements, Precision precision,
                               const Cluster& cluster) {
  std::vector<Timing> timings;
  for (const Measurement& measurement : measurements) {
    const auto* gemm = std::get_if<GemmTask>(&measurement.task);
    if (gemm != nullptr && !gemm->fp8() && gemm->shape.precision != precision) continue;
    if (const std::optional<Call> call = call_of(measurement.task)) {
      timings.push_back({*call, measurement.time.median_s, &cluster});
    }
  }
  return timings;
}

bool is_kernel_rate(const Constant& constant) {
  return std::ranges::any_of(words(".efficiency", ".forward", ".backward", ".bandwidth"),
                             [&](std::string_view end) { return constant.name.ends_with(end); });
}

// The largest share of any measurement's time that is inversely proportional to the constant.
double share_of_time(const Constant& constant, const Residuals& residuals) {
  constexpr double kNudge = 0.01;
  std::vector<Residual> before;
  std::vector<Residual> after;
  residuals(before);
  const double value = std::exchange(*constant.value, *constant.value * std::exp(kNudge));
  residuals(after);
  *constant.value = value;
  double share = 0;
  for (std::size_t i = 0; i < before.size(); ++i)
    share = std::max(share, (before[i].error - after[i].error) / kNudge);
  return share;
}

// Without the rates that no measurement is large enough to show.
std::vector<Constant> shown_by(const Residuals& residuals, std::vector<Constant> constants) {
  std::erase_if(constants, [&residuals](const Constant& each) {
    return is_kernel_rate(each) && share_of_time(each, residuals) < kLeastShareOfTime;
  });
  return constants;
}

class Fitter {
 public:
  Fitter(const Evidence& evidence, const Device& gpu, Precision precision, Calibration built_in)
      : evidence_(evidence),
        cluster_(cluster_of(gpu)),
        calibration_(std::move(built_in)),
        timings_(timings_of(timed_in(evidence), precision, cluster_)) {}

  void fit(Profile& profile) {
    if (evidence_.node) {
      cluster_.gpu.scale_up_gb_s = scale_up_gb_s(*evidence_.node, cluster_.gpu.architecture);
    }
    drop_small_kernels();
    if (std::any_of(timings_.begin(), timings_.end(), is_arithmetic_timing)) {
      short_run_share_ = calibration_.run.sustained_clock;
      fold_in_sustained_clock(calibration_);
      profile.constants["run.sustained_clock"] = 1;
    }
    for (const std::string_view curve : kKernelCurves)
      fit_least_squares(unknowns_of(curve), residuals_of(curve));
    for (const char* curve : {"scale_up", "network"}) {
      if (const auto bounds = fit_link(curve, timings_, cluster_, calibration_))
        profile.rate_bounds[curve] = *bounds;
    }
    fit_stream_rates(profile);
    fit_sums();

    std::vector<Timing> judged = timings_;
    for (const TimedSum& sum : evidence_.sums) add_as_timings(sum, judged);
    profile.curves = judge_curves(judged, calibration_);
    for (const CurveFit& curve : profile.curves) {
      for (const Constant& constant : constants_of(calibration_, curve.curve)) {
        profile.constants[constant.name] = *constant.value;
      }
    }
    profile.gpu = device_as_built(cluster_);
  }

 private:
  static bool is_arithmetic(const Call& call) {
    return std::holds_alternative<GemmShape>(call) || std::holds_alternative<AttentionCall>(call);
  }
  static bool is_arithmetic_timing(const Timing& timing) { return is_arithmetic(timing.call); }

  [[nodiscard]] Residual residual(const Timing& timing) const {
    return {std::log(call_time(timing.call, cluster_, calibration_) / timing.time_s)};
  }

  [[nodiscard]] Residuals residuals_of(std::string_view curve) const {
    return [this, curve](std::vector<Residual>& residuals) {
      for (const Timing& timing : timings_) {
        if (curve_of(timing.call) == curve) residuals.push_back(residual(timing));
      }
    };
  }

  [[nodiscard]] std::vector<Constant> unknowns_of(std::string_view curve) {
    return shown_by(residuals_of(curve), constants_of(calibration_, curve));
  }

  // Kernels that are all too small to show a rate would pass the built-in one off as measured.
  void drop_small_kernels() {
    for (const std::string_view curve : kKernelCurves) {
      if (std::ranges::any_of(unknowns_of(curve), is_kernel_rate)) continue;
      std::erase_if(timings_, [curve](const Timing& each) { return curve_of(each.call) == curve; });
    }
  }

  // The curve's bandwidth stays that of a typical kernel, and prices those that are never timed.
  void fit_stream_rates(Profile& profile) {
    std::vector<Timing> streams = timings_;
    std::erase_if(streams, [](const Timing& each) { return curve_of(each.call) != "stream"; });
    if (streams.empty()) return;
    const std::vector<Constant> rates = constants_of(calibration_, "stream_rate");
    std::vector<Constant> unknowns = constants_of(calibration_, "stream");
    std::erase_if(unknowns, [](const Constant& each) { return each.name == "stream.bandwidth"; });
    unknowns.insert(unknowns.end(), rates.begin(), rates.end());
    fit_least_squares(unknowns, [&](std::vector<Residual>& residuals) {
      for (const Timing& timing : streams) residuals.push_back(residual(timing));
    });
    for (const Constant& rate : rates) profile.constants[rate.name] = *rate.value;
  }

  [[nodiscard]] double ratio(const TimedSum& sum) const {
    Seconds total_s = 0;
    for (const auto& [call, count] : sum.calls) {
      total_s += count * call_time(call, cluster_, calibration_) *
                 (is_arithmetic(call) ? short_run_share_ : 1);
    }
    return total_s / sum.time_s;
  }

  void fit_sums() {
    std::set<std::string> curves;
    for (const TimedSum& sum : evidence_.sums) {
      for (const auto& [call, count] : sum.calls) curves.insert(curve_of(call));
    }
    std::vector<Constant> unknowns;
    for (const std::string& curve : curves) {
      for (const Constant& each : constants_of(calibration_, curve)) unknowns.push_back(each);
    }
    const Residuals all = [&](std::vector<Residual>& residuals) {
      for (const TimedSum& sum : evidence_.sums) residuals.push_back({std::log(ratio(sum))});
      for (const Timing& timing : timings_) {
        if (curves.contains(curve_of(timing.call))) residuals.push_back(residual(timing));
      }
    };
    fit_least_squares(shown_by(all, unknowns), all, kSumStiffness);
  }

  // A sum counts once, with its whole error, for each curve that has a part in it.
  void add_as_timings(const TimedSum& sum, std::vector<Timing>& timings) const {
    std::set<std::string> curves;
    for (const auto& [call, count] : sum.calls) {
      if (!curves.insert(curve_of(call)).second) continue;
      timings.push_back({call, call_time(call, cluster_, calibration_) / ratio(sum), &cluster_});
    }
  }

  const Evidence& evidence_;
  Cluster cluster_;
  Calibration calibration_;
  std::vector<Timing> timings_;
  double short_run_share_ = 1;  // of the time that the curves give, which another tool would see
};

// PyTorch's context holds more than ours, so ours can raise the built-in figure but not lower it.
void take_memory(const HardwareRun& run, const OutsideMemory& built_in, Profile& profile) {
  const DeviceReport& device = run.device;
  if (device.capacity_bytes == 0) return;
  profile.capacity_bytes = device.capacity_bytes;
  const auto used = static_cast<double>(device.used_bytes);
  if (used > kLargestContextBytes) {
    profile.findings.push_back(fmt::format(
        "{:.1f} GiB of the GPU were in use during the profile: another program may have slowed it.",
        used / kGiB));
  } else if (used > built_in.context_bytes) {
    profile.constants["outside.context_bytes"] = used;
  }
  if (run.communicator_bytes > 0) {
    profile.constants["outside.communicator_bytes"] = static_cast<double>(run.communicator_bytes);
  }
}

void take_host(const Measurement& measurement, Profile& profile) {
  const auto* task = std::get_if<HostTask>(&measurement.task);
  if (task == nullptr) return;
  const Seconds time_s = measurement.time.median_s;
  if (task->work == HostWork::launch) {
    profile.host["launch_us"] = 1e6 * time_s;
    return;
  }
  double& rate =
      profile.host[task->work == HostWork::copy_to_device ? "to_device_gb_s" : "to_host_gb_s"];
  rate = std::max(rate, 1e-9 * static_cast<double>(task->bytes) / time_s);
}

}  // namespace

Profile fit_profile(const Evidence& evidence, const Device& gpu, Precision precision,
                    const Calibration& built_in) {
  Profile profile{.precision = precision, .node = evidence.node, .sources = evidence.sources};
  Fitter(evidence, gpu, precision, built_in).fit(profile);
  for (const HardwareRun& run : evidence.runs) {
    take_memory(run, built_in.outside, profile);
    profile.findings.insert(profile.findings.end(), run.findings.begin(), run.findings.end());
  }
  for (const Measurement& measurement : timed_in(evidence)) take_host(measurement, profile);
  return profile;
}

Calibration calibration_under(Profile profile, const Calibration& built_in) {
  profile.layers.reset();
  profile.table.reset();
  Problem problem{.cluster = cluster_of(profile.gpu),
                  .training = {.precision = profile.precision},
                  .calibration = built_in};
  apply_profile(profile, false, problem);
  return problem.calibration;
}

std::vector<CurveFit> judge_held_out(const Profile& profile, const Calibration& built_in,
                                     const Evidence& fitted, const Evidence& other) {
  const Cluster cluster = cluster_of(profile.gpu);
  const std::vector<Measurement> seen = timed_in(fitted);
  std::vector<Measurement> unseen = timed_in(other);
  std::erase_if(unseen, [&seen](const Measurement& each) {
    return std::any_of(seen.begin(), seen.end(),
                       [&each](const Measurement& old) { return old.task == each.task; });
  });
  return judge_curves(timings_of(unseen, profile.precision, cluster),
                      calibration_under(profile, built_in));
}

}  // namespace autotune
