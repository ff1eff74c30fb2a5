#include "src/store/evidence.h"

#include <fmt/format.h>

#include <algorithm>

#include "profiler/readers/layer_times.h"
#include "profiler/readers/nccl_tests.h"
#include "profiler/readers/topology.h"
#include "src/job/catalog.h"
#include "src/store/hardware_file.h"
#include "src/store/layers_file.h"
#include "src/store/measured_job.h"
#include "src/store/record.h"
#include "src/store/warmup_file.h"
#include "src/text/files.h"
#include "src/text/origins.h"
#include "src/text/save.h"

namespace autotune {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFileKinds =
    "the output of `autotune profile`, nccl-tests or `nvidia-smi topo -m`, an AIOB file or a "
    "layer-timing table";

std::vector<fs::path> files_in(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path& file = entry.path();
    if (entry.is_regular_file() && file.extension() != kBackupExtension &&
        !file.filename().string().starts_with('.')) {
      files.push_back(file);
    }
  }
  std::sort(files.begin(), files.end());
  return files;
}

// Of a baseline that was measured twice the faster run counts, since a disturbance only adds time.
void add_sample(std::vector<LayerSample>& samples, const LayerSample& sample) {
  const auto layer_s = [](const LayerSample& each) { return each.seconds[0] + each.seconds[1]; };
  const auto same =
      std::find_if(samples.begin(), samples.end(),
                   [&sample](const LayerSample& each) { return each.baseline == sample.baseline; });
  if (same == samples.end()) {
    samples.push_back(sample);
  } else if (layer_s(sample) < layer_s(*same)) {
    *same = sample;
  }
}

class Gatherer {
 public:
  explicit Gatherer(const std::optional<Subject>& subject) : subject_(subject) {
    if (!subject) return;
    all_.gpu = device_as_built(subject->problem.cluster);
    all_.precision = activation_precision(subject->problem.training.precision);
    named_by_ = "the job";
  }

  void add(const fs::path& path, bool in_folder) {
    const std::string file = path.string();
    const std::string text = read_text_file(path, kMaxMeasurementBytes);
    const std::string kind = record_kind(text);
    if (in_folder && kind == "profile") return all_.profiles.push_back(path);
    const std::string why = kind == "hardware"    ? add_run(text, file)
                            : kind == "baselines" ? add_baselines(text, file)
                            : kind == "warmup"    ? add_warmup(text, file)
                            : in_folder && text.find('\0') != std::string::npos
                                ? "this is not UTF-8 text"
                                : add_foreign(Pasted(text, file));
    if (why.empty()) return;
    if (!in_folder) throw error_at(file + ":1", "", why);
    all_.warnings.push_back(fmt::format("{} is passed over: {}", file, why));
  }

  Gathered finish() {
    if (all_.evidence.sources.empty()) {
      throw Error("", fmt::format("there is nothing to fit; name {}", kFileKinds));
    }
    if (named_by_.empty()) {
      throw error_at(all_.evidence.sources.front().file + ":1", "",
                     "no file names a GPU that is built in; add --job with a job that has it");
    }
    for (Measurement& measurement : all_.evidence.collectives) {
      place_in_domains(std::get<CollectiveTask>(measurement.task).group);
    }
    if (auto& table = all_.evidence.table) {
      merge_repeats(table->rows);
      if (table->rows.size() > LayerTable::kMostRows) {
        throw Error("",
                    fmt::format("the tables of layer times have {} different rows, and a profile "
                                "holds {}; leave out some bs or seq_len",
                                table->rows.size(), LayerTable::kMostRows));
      }
    }
    return std::move(all_);
  }

 private:
  // These return why the file cannot be used, or nothing.
  std::string add_run(const std::string& text, const std::string& file) {
    HardwareRun run = parse_hardware(text, file);
    name_device(run.gpu, file, same_gpu(run.gpu, all_.gpu));
    if (all_.evidence.runs.empty() && !subject_) {
      all_.gpu = run.gpu;
      all_.precision = run.precision;
    }
    all_.evidence.sources.push_back({file, run.device.name, run.device.software});
    all_.evidence.runs.push_back(std::move(run));
    return {};
  }

  std::string add_baselines(const std::string& text, const std::string& file) {
    BaselinesFile read = parse_baselines(text, file);
    const LayerSubject& subject = read.measured.subject;
    const Device gpu = device_as_built(subject.job.cluster);
    name_device(gpu, file, same_gpu(gpu, all_.gpu));
    if (all_.evidence.runs.empty() && !subject_)
      all_.precision = activation_precision(subject.job.training.precision);
    all_.evidence.sources.push_back(std::move(read.source));
    all_.warnings.insert(all_.warnings.end(), read.warnings.begin(), read.warnings.end());

    std::optional<LayerSamples>& layers = all_.evidence.layers;
    if (!layers) layers = LayerSamples{subject};
    if (!same_subject(layers->subject, subject)) {
      throw error_at(file + ":1", "",
                     "these baselines are of another model, framework, device or kind of run than "
                     "an earlier file's; fit each by itself");
    }
    for (const LayerSample& sample : read.measured.samples) add_sample(layers->samples, sample);
    return {};
  }

  std::string add_warmup(const std::string& text, const std::string& file) {
    if (all_.evidence.warmup)
      throw error_at(file + ":1", "",
                     "a profile holds one warm-up, and this is a second; fit each by itself");
    const DocNode document = parse_record(text, file, "warmup");
    const Value root(document, "");
    const Warmup& warmup = all_.evidence.warmup.emplace(read_warmup(required(root, "warmup")));
    const Device gpu = device_as_built(warmup.job.cluster);
    name_device(gpu, file, same_gpu(gpu, all_.gpu));
    all_.evidence.sources.push_back(
        {file, required(root, "device").text(), texts_at(root, "software")});
    return {};
  }

  std::string add_foreign(const Pasted& text) {
    Source source{text.file()};
    const bool layers = is_aiob(text) || is_layer_table(text);
    if (!layers && !is_nccl_tests(text) && !is_topology(text)) {
      return fmt::format("`fit` reads only {}", kFileKinds);
    }
    if (layers && !subject_) {
      return "it does not say which model, layout and GPU were timed; add --job with a job that "
             "does";
    }
    if (subject_ && is_aiob(text)) {
      add_sums(read_aiob(text, subject_->problem, subject_->layout));
    } else if (subject_ && layers) {
      add_table(text, *subject_);
    }
    if (is_nccl_tests(text)) add_tests(read_nccl_tests(text), source);
    if (is_topology(text)) {
      const NodeLinks node = read_topology(text);
      if (all_.evidence.node.value_or(node) != node) {
        text.refuse(1, "this node's links differ from an earlier file's; keep the slower one");
      }
      all_.evidence.node = node;
    }
    all_.evidence.sources.push_back(std::move(source));
    return {};
  }

  void add_sums(const std::vector<TimedSum>& sums) {
    all_.evidence.sums.insert(all_.evidence.sums.end(), sums.begin(), sums.end());
  }

  void add_table(const Pasted& text, const Subject& subject) {
    const auto& [problem, layout] = subject;
    const TimedBy timed_by = layer_table_timed_by(text);
    std::optional<LayerTable>& table = all_.evidence.table;
    if (!table) {
      const Job job{problem.model, problem.cluster, problem.training};
      table = {
          timed_by == TimedBy::other_tool ? job : measured_job(job, Framework::transformers, false),
          timed_by};
      if (timed_by == TimedBy::probe_on_cpu && builtin_device(all_.gpu.name)) {
        all_.warnings.push_back(
            fmt::format("{} was measured on a CPU, and its times are taken as those of {}",
                        text.file(), all_.gpu.name));
      }
    }
    if (table->timed_by != timed_by)
      text.refuse(
          1, "this table is of another tool or device than an earlier one; fit each by itself");
    const LayerTimes read = read_layer_table(text, table->job, problem.calibration, layout.tp);
    table->rows.insert(table->rows.end(), read.rows.begin(), read.rows.end());
    add_sums(read.sums);
  }

  void add_tests(const NcclTests& tests, Source& source) {
    source.device = tests.device;
    if (!tests.nccl.empty()) source.software["nccl"] = tests.nccl;
    if (const std::optional<Device> known = builtin_device(tests.device)) {
      const bool custom = !named_by_.empty() && !builtin_device(all_.gpu.name);
      name_device(*known, source.file, custom || known->name == all_.gpu.name);
    }
    std::vector<Measurement>& collectives = all_.evidence.collectives;
    collectives.insert(collectives.end(), tests.measurements.begin(), tests.measurements.end());
    all_.warnings.insert(all_.warnings.end(), tests.skipped.begin(), tests.skipped.end());
  }

  void name_device(const Device& gpu, const std::string& file, bool agrees) {
    if (named_by_.empty()) {
      all_.gpu = gpu;
      named_by_ = file;
    } else if (!agrees) {
      throw error_at(file + ":1", "",
                     fmt::format("this was measured on {}, but {} has {}{}; fit each GPU by itself",
                                 gpu.name, named_by_, all_.gpu.name,
                                 gpu.name == all_.gpu.name ? " with other peak rates" : ""));
    }
  }

  // nccl-tests shows hosts, and a domain may be a rack of them or a part of one.
  void place_in_domains(Placement& group) const {
    const Cluster cluster = cluster_of(all_.gpu);
    if (cluster.nvlink_domain == cluster.gpus_per_node) return;
    const int local = group.local * cluster.nvlink_domain / cluster.gpus_per_node;
    group.local = std::clamp(local, 1, group.ranks);
  }

  const std::optional<Subject>& subject_;
  Gathered all_;
  std::string named_by_;
};

}  // namespace

Gathered gather_evidence(const std::vector<fs::path>& paths,
                         const std::optional<Subject>& subject) {
  Gatherer gatherer(subject);
  for (const fs::path& path : paths) {
    std::error_code unreadable;  // reading it says why
    if (!fs::is_directory(path, unreadable)) {
      gatherer.add(path, false);
      continue;
    }
    for (const fs::path& file : files_in(path)) gatherer.add(file, true);
  }
  return gatherer.finish();
}

}  // namespace autotune
