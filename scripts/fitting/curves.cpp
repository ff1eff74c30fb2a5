#include "scripts/fitting/curves.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "autotune/autotune.h"
#include "model/hardware/borrowing.h"
#include "src/job/catalog.h"

namespace autotune {
namespace {

// With fewer timings of a curve, a GPU borrows it.
constexpr int kTimingsForADevice = 20;
constexpr unsigned kFolds = 5;

// Each comes after the one that it borrows from.
constexpr std::array kArchitectures{Architecture::ampere,    Architecture::volta,
                                    Architecture::ada,       Architecture::hopper,
                                    Architecture::blackwell, Architecture::cdna3};

template <class Keep>
FittedCurves refit(Calibration calibration, const std::vector<Timing>& timings, int fewest,
                   Keep keep) {
  std::map<std::string, std::vector<Timing>> by_curve;
  for (const Timing& timing : timings) {
    if (keep(timing.cluster->gpu)) by_curve[curve_of(timing.call)].push_back(timing);
  }
  by_curve.erase("network");
  std::vector<std::string> own;
  for (const auto& [curve, some] : by_curve) {
    if (std::ssize(some) < fewest) continue;
    fit_curves(some, calibration);
    own.push_back(curve);
  }
  return {calibration, own, {}};
}

// 0 if the architecture has no timings of GEMMs.
double slowest_timed_sm(const std::vector<Timing>& timings, Architecture architecture) {
  double slowest = 0;
  for (const Timing& timing : timings) {
    const Device& gpu = timing.cluster->gpu;
    if (gpu.architecture != architecture || !std::holds_alternative<GemmShape>(timing.call))
      continue;
    if (slowest == 0 || sm_tflops(gpu) < slowest) slowest = sm_tflops(gpu);
  }
  return slowest;
}

// Each curve that a GPU has no timings for comes from the nearest GPU that has.
void borrow_curves(const Device& device, Curves& curves) {
  FittedCurves& borrower = curves.devices.at(device.name);
  for (const std::string& relative : same_chip(device)) {
    FittedCurves& lender = curves.devices.at(relative);
    for (const std::string& curve : lender.own) {
      if (std::ranges::count(borrower.own, curve) > 0 || borrower.lenders.contains(curve)) continue;
      borrower.lenders[curve] = relative;
      const std::vector<Constant> from = constants_of(lender.calibration, curve);
      const std::vector<Constant> to = constants_of(borrower.calibration, curve);
      for (std::size_t i = 0; i < to.size(); ++i) *to[i].value = *from[i].value;
    }
  }
}

}  // namespace

const Calibration& Curves::of(const Device& device) const {
  return devices.at(device.name).calibration;
}

Architecture nearest_relative(Architecture architecture) {
  return architecture == Architecture::blackwell || architecture == Architecture::cdna3
             ? Architecture::hopper
             : Architecture::ampere;
}

Curves fit_all_curves(const std::vector<Timing>& timings) {
  Curves curves;
  fit_curves(timings, curves.common);
  for (const Architecture architecture : kArchitectures) {
    const auto relative = curves.architectures.find(nearest_relative(architecture));
    const bool first = relative == curves.architectures.end();
    // MI300X's few timings, all of them near its peak, cannot shape a curve.
    const int fewest = architecture == Architecture::cdna3 ? kTimingsForADevice : 1;
    FittedCurves fitted =
        refit(first ? curves.common : relative->second.calibration, timings, fewest,
              [&](const Device& gpu) { return gpu.architecture == architecture; });
    // Before Hopper, cuDNN's attention is FlashAttention 2's algorithm.
    if (architecture < Architecture::hopper)
      fitted.calibration.attention = fitted.calibration.flash2;
    if (!fitted.own.empty()) fitted.sm_tflops = slowest_timed_sm(timings, architecture);
    curves.architectures[architecture] = fitted;
  }
  for (const std::string& name : device_names()) {
    const Device device = find_device(name);
    FittedCurves start = curves.architectures.at(device.architecture);
    shrink_losses(start.calibration, device, start.sm_tflops);
    curves.devices[name] = refit(start.calibration, timings, kTimingsForADevice,
                                 [&](const Device& gpu) { return gpu.name == name; });
  }
  for (const std::string& name : device_names()) borrow_curves(find_device(name), curves);
  return curves;
}

std::vector<CurveFit> held_out_errors(const std::vector<Timing>& timings) {
  // Tables are grids, so a stride would always leave out the same sizes.
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the split must be repeatable
  std::vector<Timing> fitted;
  std::vector<Timing> held_out;
  for (const Timing& timing : timings)
    (random() % kFolds == 0 ? held_out : fitted).push_back(timing);
  const Curves curves = fit_all_curves(fitted);

  std::map<std::string, std::vector<double>> errors;
  for (const Timing& timing : held_out) {
    const Seconds predicted =
        call_time(timing.call, *timing.cluster, curves.of(timing.cluster->gpu));
    const char* kind = std::holds_alternative<GemmShape>(timing.call)       ? "GEMM"
                       : std::holds_alternative<AttentionCall>(timing.call) ? "attention"
                                                                            : "collectives";
    errors[kind].push_back(std::abs(predicted / timing.time_s - 1));
  }
  std::vector<CurveFit> fits;
  fits.reserve(errors.size());
  for (const auto& [kind, list] : errors) {
    fits.push_back(
        {kind, static_cast<int>(list.size()), percentile(list, 0.5), percentile(list, 0.9)});
  }
  return fits;
}

}  // namespace autotune
