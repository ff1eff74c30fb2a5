#include "profiler/fit/profile.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

#include "autotune/error.h"
#include "model/core/names.h"
#include "model/hardware/factors.h"
#include "model/state/offload.h"

namespace autotune {
namespace {

// The constants to which a kernel's rate of arithmetic is proportional.
constexpr auto kRates = words("gemm.efficiency", "gemm_fp8.efficiency", "flash2.forward",
                              "flash2.backward", "attention.forward", "attention.backward");

bool has_curve(const Profile& profile, std::string_view curve) {
  return std::any_of(profile.curves.begin(), profile.curves.end(),
                     [curve](const CurveFit& fit) { return fit.curve == curve; });
}

bool shows_rate(const Profile& profile, const std::string& curve) {
  return has_curve(profile, curve) && !profile.rate_bounds.contains(curve);
}

// A job's rate, as far as the profile's timings allow it. `links` is how many GPUs share it.
double bounded_rate(const Profile& profile, const std::string& curve, double rate, int links) {
  const auto found = profile.rate_bounds.find(curve);
  if (found == profile.rate_bounds.end()) return rate;
  return std::clamp(rate, links * found->second.least, links * found->second.most);
}

// fp16 and bf16 run at one rate; TF32 reaches another share of its peak.
Profile part_for(Profile profile, Precision precision) {
  if ((profile.precision == Precision::fp32) == (precision == Precision::fp32)) return profile;
  std::erase_if(profile.curves, [](const CurveFit& fit) { return fit.curve == "gemm"; });
  std::erase_if(profile.constants,
                [](const auto& constant) { return constant.first.starts_with("gemm."); });
  return profile;
}

std::string apply_node(const NodeLinks& node, bool keep_network, Cluster& cluster) {
  if (node.gpus != cluster.gpus_per_node) {
    return fmt::format(
        "The profile's node has {} GPUs and the job's {}, so its layout is not used; "
        "set cluster.gpus_per_node.",
        node.gpus, cluster.gpus_per_node);
  }
  if (node.nvlinks > 0 && node.nvlink_domain < node.gpus && node.gpus % node.nvlink_domain == 0) {
    cluster.nvlink_domain = node.nvlink_domain;
  }
  if (keep_network || node.nics == 0 || node.nics >= node.gpus) return {};
  cluster.node_network_gbit *= 1.0 * node.nics / node.gpus;
  return fmt::format(
      "The profile's node has NICs for {} of its {} GPUs, taken as {:g} Gbit/s in "
      "all; cluster.node_network_gbit overrides that.",
      node.nics, node.gpus, cluster.node_network_gbit);
}

// One GPU copied alone, and a node's GPUs may share the way, so that can only lower the rate.
void apply_host_copies(const Profile& profile, Cluster& cluster) {
  constexpr double kBytes = 1e9;
  for (const char* direction : {"to_device_gb_s", "to_host_gb_s"}) {
    const auto measured = profile.host.find(direction);
    if (measured == profile.host.end() || measured->second == 0 || cluster.gpu.host_gb_s == 0)
      continue;
    cluster.gpu.host_gb_s *= std::min(1.0, measured->second * host_link_time(kBytes, cluster));
  }
}

// Of the figures that this job depends on.
std::string what_is_measured(const Profile& profile, const LayerUse& use, const Problem& problem) {
  std::vector<std::string_view> measured;
  std::vector<std::string_view> defaults;
  const auto list = [&](std::string_view figure, bool known, bool needed = true) {
    if (needed) (known ? measured : defaults).push_back(figure);
  };
  const Attention kernel = problem.training.attention;
  const std::string attention = curve_of(AttentionCall{.kernel = kernel});
  const Cluster& cluster = problem.cluster;
  list("activations and their peaks", use.activations, profile.layers.has_value());
  list("the loss's memory", use.loss, profile.layers.has_value());
  list("the layers' times", true, use.times || problem.table != nullptr);
  list("GEMMs", has_curve(profile, "gemm") || use.gemm_times, !use.times);
  list("fp8 GEMMs", has_curve(profile, "gemm_fp8"),
       !use.times && is_quantized(problem.training.precision));
  list(attention == "flash2" ? "FlashAttention" : "attention", has_curve(profile, attention),
       !use.times && kernel != Attention::unfused);
  list("memory-bound kernels", has_curve(profile, "stream"), !use.times);
  list("capacity", profile.capacity_bytes > 0);
  list("the CUDA context", profile.constants.contains("outside.context_bytes"));
  list("the node's topology", true, profile.node && profile.node->gpus == cluster.gpus_per_node);
  list("NCCL's buffers", profile.constants.contains("outside.communicator_bytes"),
       cluster.gpus > 1);
  const bool crosses = cluster.gpus > cluster.nvlink_domain;
  const bool near_open = profile.rate_bounds.contains("scale_up");
  const bool far_open = profile.rate_bounds.contains("network");
  list(near_open ? "the latency in a node" : "links in a node", has_curve(profile, "scale_up"),
       cluster.gpus > 1);
  list(far_open ? "the network's latency" : "the network", has_curve(profile, "network"), crosses);
  list("the rate in a node", false, near_open && cluster.gpus > 1);
  list("the network's rate", false, far_open && crosses);
  list("weights, gradients and optimizer state", false, use.activations);
  list("the framework's overheads", false, !use.times);
  if (measured.empty()) measured.emplace_back("nothing that this job uses");
  return fmt::format("Measured, by the profile: {}. Defaults: {}.", fmt::join(measured, ", "),
                     fmt::join(defaults, ", "));
}

bool measures_parts(const Profile& profile) {
  return !profile.curves.empty() || !profile.constants.empty() || profile.node || profile.layers ||
         profile.table || profile.capacity_bytes > 0;
}

void require_some_use(const Profile& profile, const LayerUse& use, const TableUse& table) {
  if ((!profile.layers && !profile.table) || use.any() || table.used || !profile.curves.empty() ||
      profile.node || !profile.factors.empty())
    return;
  throw Error("cluster.profile",
              "cluster.profile does not apply; profile this job, or leave it out. " +
                  (use.caveat.empty() ? table.note : use.caveat));
}

std::string what_is_calibrated(const Profile& profile) {
  return fmt::format("Calibrated, by the profile, on {} run{} of this cluster.",
                     profile.calibrated_runs, profile.calibrated_runs == 1 ? "" : "s");
}

}  // namespace

Device device_as_built(const Cluster& cluster) {
  Device device = cluster.gpu;
  device.gpus_per_node = cluster.gpus_per_node;
  device.nvlink_domain = cluster.nvlink_domain;
  device.nic_gbit = cluster.node_network_gbit / cluster.gpus_per_node;
  return device;
}

Cluster cluster_of(const Device& device) {
  return {.gpu = device,
          .gpus_per_node = device.gpus_per_node,
          .nvlink_domain = device.nvlink_domain > 0 ? device.nvlink_domain : device.gpus_per_node,
          .node_network_gbit = device.nic_gbit * device.gpus_per_node};
}

bool same_gpu(const Device& a, const Device& b) {
  const auto key = [](const Device& d) {
    return std::tie(d.name, d.architecture, d.sms, d.bf16_tflops, d.fp8_tflops, d.fp32_tflops,
                    d.memory_gb_s);
  };
  return key(a) == key(b);
}

double scale_up_gb_s(const NodeLinks& node, Architecture architecture) {
  if (node.nvlinks > 0) return node.nvlinks * (architecture == Architecture::blackwell ? 50 : 25);
  constexpr std::array kPcie{16, 16, 32, 32, 64,
                             64, 64, 64, 64};  // 16 lanes, in the order of Architecture
  return kPcie.at(static_cast<std::size_t>(architecture));
}

void fold_in_sustained_clock(Calibration& calibration) {
  for (const Constant& constant : constants_of(calibration)) {
    if (std::find(kRates.begin(), kRates.end(), constant.name) != kRates.end()) {
      *constant.value *= calibration.run.sustained_clock;
    }
  }
  calibration.run.sustained_clock = 1;
  calibration.gemm_fp8.efficiency *= std::exchange(calibration.run.fp8_rate, 1);
}

void apply_profile(const Profile& whole, bool job_states_network, Problem& problem) {
  Cluster& cluster = problem.cluster;
  Calibration& calibration = problem.calibration;
  if (!same_gpu(whole.gpu, cluster.gpu)) {
    throw Error("cluster.profile",
                fmt::format("cluster.profile was measured on {}{}, and cluster.gpu is {}; profile "
                            "this GPU, or leave the profile out",
                            whole.gpu.name,
                            whole.gpu.name == cluster.gpu.name ? " with other peak rates" : "",
                            cluster.gpu.name));
  }
  const Profile profile = part_for(whole, problem.training.precision);

  if (profile.constants.contains("run.sustained_clock")) fold_in_sustained_clock(calibration);
  for (const Constant& constant : constants_of(calibration)) {
    const auto found = profile.constants.find(constant.name);
    if (found != profile.constants.end()) *constant.value = found->second;
  }
  if (has_curve(profile, "gemm")) {
    calibration.borrowed_from.clear();
    calibration.untried = false;
  }
  if (profile.capacity_bytes > 0) cluster.gpu.memory = profile.capacity_bytes;
  apply_host_copies(profile, cluster);

  const double stated_gbit = cluster.node_network_gbit;
  const bool network = shows_rate(profile, "network");
  if (network) cluster.node_network_gbit = profile.gpu.nic_gbit * cluster.gpus_per_node;
  if (shows_rate(profile, "scale_up") || profile.node) {
    cluster.gpu.scale_up_gb_s = profile.gpu.scale_up_gb_s;
  }
  const std::string of_node =
      profile.node ? apply_node(*profile.node, network || job_states_network, cluster) : "";
  cluster.gpu.scale_up_gb_s = bounded_rate(profile, "scale_up", cluster.gpu.scale_up_gb_s, 1);
  cluster.node_network_gbit =
      bounded_rate(profile, "network", cluster.node_network_gbit, cluster.gpus_per_node);

  const LayerUse use = profile.layers ? apply_layers(*profile.layers, problem) : LayerUse{};
  const TableUse table =
      profile.table ? apply_table(*profile.table, use.times, problem) : TableUse{};
  require_some_use(profile, use, table);

  set_factors(problem, profile.factors);

  std::vector<std::string>& caveats = calibration.caveats;
  if (profile.factors.empty() || measures_parts(profile))
    caveats.push_back(what_is_measured(profile, use, problem));
  if (!profile.factors.empty()) caveats.push_back(what_is_calibrated(profile));
  if (!table.note.empty()) caveats.push_back(table.note);
  if (!use.caveat.empty()) caveats.push_back(use.caveat);
  if (job_states_network && cluster.node_network_gbit != stated_gbit) {
    caveats.emplace_back("The measured network takes the place of cluster.node_network_gbit.");
  }
  if (!of_node.empty()) caveats.push_back(of_node);
  caveats.insert(caveats.end(), profile.findings.begin(), profile.findings.end());
}

}  // namespace autotune
