#pragma once

// What `autotune fit` and `calibrate` write, and cluster.profile names: the constants that
// measurements replace, and the factors that whole runs add.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model/fit/timing.h"
#include "model/layers/problem.h"
#include "profiler/fit/layer_profile.h"
#include "profiler/fit/layer_table.h"

namespace autotune {

// One node, as `nvidia-smi topo -m` shows it.
struct NodeLinks {
  int gpus = 0;
  int nvlink_domain = 0;  // GPUs that NVLinks join; 1 if there are none
  int nvlinks = 0;        // of each GPU
  int nics = 0;

  bool operator==(const NodeLinks&) const = default;
};

struct Source {
  std::string file;
  std::string device;  // as the file names it, if it does
  std::map<std::string, std::string> software;
};

// What a serving job's warm-up holds beside the weights, on one rank.
struct Warmup {
  struct Peak {
    int tp = 1;
    Bytes prefill = 0;
    Bytes sampling = 0;
  };

  Job job;
  std::vector<Peak> peaks;
};

inline constexpr double kNoBound = 1e9;

// Of a link's rate for each GPU, in the unit of the device's own figure.
struct RateBounds {
  double least = 0;
  double most = kNoBound;
};

struct Profile {
  Device gpu;  // the curves are shares of its rates; its links' rates are fitted with their curves
  Precision precision = Precision::bf16;  // of the GEMMs behind the curve "gemm"
  Bytes capacity_bytes = 0;               // 0: not measured
  std::optional<NodeLinks> node;
  std::vector<CurveFit> curves;
  // By curve, where the timings only bound a link's rate. Within those, a job's own rate holds.
  std::map<std::string, RateBounds> rate_bounds;
  std::map<std::string, double> constants;  // by the names of constants_of()
  std::map<std::string, double> host;       // the launch's time, and the copies' rates
  std::vector<std::string> findings;
  std::vector<Source> sources;
  std::optional<LayerProfile> layers;
  std::optional<LayerTable> table;
  std::optional<Warmup> warmup;
  Factors factors;          // from whole runs, on top of all the above
  int calibrated_runs = 0;  // behind the factors
};

// A device that carries its cluster's node and network, and back.
Device device_as_built(const Cluster& cluster);
Cluster cluster_of(const Device& device);

// Whether the same curves describe both.
bool same_gpu(const Device& a, const Device& b);

// One GPU's rate in one direction, by NVLink or else by PCIe.
double scale_up_gb_s(const NodeLinks& node, Architecture architecture);

// Moves run.sustained_clock and run.fp8_rate into the curves that they scale, and sets them to 1.
void fold_in_sustained_clock(Calibration& calibration);

// Replaces what was measured, and says so in the caveats. A count of NICs does not override a
// network that the job states. Throws if the profile is another GPU's, or if none of it applies.
void apply_profile(const Profile& whole, bool job_states_network, Problem& problem);

}  // namespace autotune
