#include "scripts/fitting/evidence.h"

#include <algorithm>
#include <map>
#include <sstream>

#include "autotune/autotune.h"
#include "model/core/names.h"
#include "model/hardware/kernel_time.h"

namespace autotune {
namespace {

// A step is made of long kernels, so short ones, which are most of each table, count for less.
constexpr Seconds kShortKernel = 50e-6;
constexpr double kShortKernelWeight = 0.3;
constexpr double kCastBytes = 5;  // an element is read for the scale, read again, and written

template <class Enum, class Words>
Enum read_word(std::istream& in, const Words& words) {
  std::string word;
  in >> word;
  const auto found = std::find(words.begin(), words.end(), word);
  if (found == words.end()) throw Error("", "unknown word in the evidence: " + word);
  return static_cast<Enum>(found - words.begin());
}

class Reader {
 public:
  explicit Reader(PublishedEvidence& evidence) : evidence_(evidence) {}

  void read_timing(const std::string& kind, std::istream& in) {
    std::string source;
    std::string gpu;
    Timing timing;
    in >> source >> gpu >> timing.time_s;
    timing.weight = timing.time_s < kShortKernel ? kShortKernelWeight : 1;
    timing.cluster = &cluster(gpu, 0);
    if (kind == "gemm") {
      GemmShape shape{.precision = read_word<Precision>(in, names(Precision{}))};
      bool with_cast = false;
      in >> shape.m >> shape.n >> shape.k >> shape.batch >> shape.accumulates >> with_cast;
      timing.call = shape;
      // Some fp8 timings include casting the input, which is an operator of its own here.
      if (with_cast) {
        const double bytes = kCastBytes * shape.m * shape.k * shape.batch;
        timing.time_s -=
            std::min(timing.time_s / 2, stream_time(bytes, 0, timing.cluster->gpu, Calibration{}));
      }
    } else if (kind == "attention") {
      AttentionCall call{.kernel = read_word<Attention>(in, names(Attention{}))};
      AttentionShape& shape = call.shape;
      in >> shape.batch >> shape.seq_len >> shape.heads >> shape.kv_heads >> shape.qk_dim >>
          shape.v_dim >> shape.causal >> call.backward;
      timing.call = call;
    } else {
      CollectiveCall call{read_word<Collective>(
          in, words("none", "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send"))};
      int nodes = 1;
      double nic_gbit = 0;
      in >> call.bytes >> call.group.ranks >> nodes >> nic_gbit;
      timing.cluster = &cluster(gpu, nic_gbit);
      const Device& device = timing.cluster->gpu;
      call.group.local = device.nvlink_domain > device.gpus_per_node
                             ? std::min(call.group.ranks, device.nvlink_domain)
                             : call.group.ranks / nodes;
      timing.call = call;
    }
    evidence_.timings.push_back(timing);
  }

  void read_run(std::istream& in) {
    Run run;
    std::string outcome;
    std::string job;
    std::size_t count = 0;
    in >> run.source >> run.sweep >> outcome >> run.step_s >> run.allocated >> run.reserved >>
        run.memory_rank >> count;
    std::vector<std::string> settings(count);
    for (std::string& setting : settings) in >> setting;
    std::getline(in, job);
    if (run.sweep == "-") run.sweep.clear();
    run.ran = outcome == "ok";
    run.allocated *= kGiB;
    run.reserved *= kGiB;
    run.job = parse_job(job, settings);
    evidence_.runs.push_back(std::move(run));
  }

 private:
  const Cluster& cluster(const std::string& gpu, double nic_gbit) {
    const Cluster*& known = clusters_[{gpu, nic_gbit}];
    if (known == nullptr) {
      const Device device = find_device(gpu);
      const double gbit = nic_gbit > 0 ? nic_gbit : device.nic_gbit;
      known = &evidence_.clusters.emplace_back(
          Cluster{.gpu = device,
                  .gpus_per_node = device.gpus_per_node,
                  .node_network_gbit = gbit * device.gpus_per_node});
    }
    return *known;
  }

  PublishedEvidence& evidence_;
  std::map<std::pair<std::string, double>, const Cluster*> clusters_;
};

}  // namespace

void read_evidence(std::istream& in, PublishedEvidence& evidence) {
  Reader reader(evidence);
  for (std::string line; std::getline(in, line);) {
    std::istringstream fields(line);
    std::string kind;
    fields >> kind;
    if (kind == "run") {
      reader.read_run(fields);
    } else if (std::string gpu; kind == "best") {
      fields >> gpu;
      fields >> evidence.best_tflops[gpu];
    } else {
      reader.read_timing(kind, fields);
    }
    if (fields.fail()) throw Error("", "cannot read this line of the evidence: " + line);
  }
}

}  // namespace autotune
