#include "src/output/export_plan.h"

#include <fmt/format.h>

#include <array>

#include "autotune/autotune.h"
#include "model/core/names.h"
#include "model/rules/speedups.h"
#include "rl/library.h"
#include "src/formats/edit/like.h"
#include "src/formats/export/targets.h"
#include "src/output/describe.h"
#include "src/output/reports.h"
#include "src/output/rl_report.h"
#include "src/output/serving_report.h"
#include "src/text/origins.h"
#include "src/text/text.h"

namespace autotune {
namespace {

enum class Comments { none, hash };

struct TargetRow {
  ExportTarget target;
  std::string_view name;
  Launch (*write)(const ExportRequest&);
  Comments comments;
  RlLibrary library = RlLibrary::automatic;  // whose jobs it takes
};

constexpr std::array kTargetRows{
    TargetRow{ExportTarget::megatron, "megatron", export_megatron, Comments::hash},
    TargetRow{ExportTarget::megatron_bridge, "megatron-bridge", export_megatron_bridge,
              Comments::hash},
    TargetRow{ExportTarget::deepspeed, "deepspeed", export_deepspeed, Comments::none},
    TargetRow{ExportTarget::accelerate, "accelerate", export_accelerate, Comments::hash},
    TargetRow{ExportTarget::trainer, "trainer", export_trainer, Comments::hash},
    TargetRow{ExportTarget::trl, "trl", export_trl, Comments::hash, RlLibrary::trl},
    TargetRow{ExportTarget::torchtitan, "torchtitan", export_torchtitan, Comments::hash},
    TargetRow{ExportTarget::verl, "verl", export_verl, Comments::hash, RlLibrary::verl},
    TargetRow{ExportTarget::nemo_rl, "nemo-rl", export_nemo_rl, Comments::hash, RlLibrary::nemo_rl},
    TargetRow{ExportTarget::slurm, "slurm", export_slurm, Comments::hash},
    TargetRow{ExportTarget::trace, "trace", export_trace, Comments::none},
    TargetRow{ExportTarget::aicb, "aicb", export_aicb, Comments::none},
    TargetRow{ExportTarget::simai, "simai", export_simai, Comments::none},
    TargetRow{ExportTarget::vllm, "vllm", export_vllm, Comments::hash},
    TargetRow{ExportTarget::sglang, "sglang", export_sglang, Comments::hash},
    TargetRow{ExportTarget::like, "like", export_like, Comments::none},
};

const TargetRow& row_of(ExportTarget target) {
  for (const TargetRow& row : kTargetRows) {
    if (row.target == target) return row;
  }
  throw Error("", fmt::format("export target {} does not exist", static_cast<int>(target)));
}

std::string hash_comment(std::string_view text) {
  std::string lines;
  for (const std::string& line : wrap(printable(text), kColumns - 2)) lines += "# " + line + '\n';
  return lines;
}

void add_heading(Launch& launch, const Job& job, const Estimate& plan) {
  std::string heading = hash_comment(
      fmt::format("{} on {}{}: {}. It {}.", describe_sizes(plan.layout),
                  counted(job.cluster.gpus - (plan.rl ? plan.rl->settings.rollout.gpus : 0), "GPU"),
                  plan.rl ? "; " + describe_placement(plan.rl->settings) : "", describe_speed(plan),
                  describe_fit(plan)));
  for (const std::string& note : launch.notes) heading += hash_comment(note);
  launch.text.insert(launch.text.starts_with("#!") ? launch.text.find('\n') + 1 : 0, heading);
}

}  // namespace

void check_vision(const Job& job, ExportTarget to) {
  if (to == ExportTarget::slurm) to = own_target(job);
  const std::string_view name = row_of(to).name;
  const bool text_only = to == ExportTarget::megatron || to == ExportTarget::torchtitan;
  if (text_only && job.training.images > 0) {
    throw Error("training.images",
                fmt::format("training.images cannot be exported to {}, which launches the decoder "
                            "alone; {}",
                            name,
                            to == ExportTarget::megatron ? "export to megatron-bridge"
                                                         : "put the layout into your own recipe"));
  }
  if (job.training.frozen != 0 && (to == ExportTarget::trainer || to == ExportTarget::trl)) {
    throw Error("training.frozen",
                fmt::format("training.frozen cannot be exported to {}, which has no argument for "
                            "it; export to accelerate or deepspeed, and freeze in your script",
                            name));
  }
}

Job for_target(Job job, ExportTarget target) {
  const TargetRow& row = row_of(target);
  if (target == ExportTarget::like || job.serving) return job;
  if (!job.rl) {
    if (row.library == RlLibrary::automatic || target == ExportTarget::trl) return job;
    throw located(job, {"rl", fmt::format("rl is missing, and {} runs reinforcement learning; add "
                                          "that section",
                                          row.name)});
  }
  if (job.rl->library == RlLibrary::automatic && row.library != RlLibrary::automatic) {
    job.rl->library = row.library;
    return complete(job);
  }
  const RlLibrary library = library_of(*job.rl, job.training);
  if (library == row.library) return job;
  const std::string own = library == RlLibrary::slime
                              ? "edit its script with --like"
                              : fmt::format("export to {}", name_of(library));
  if (row.library == RlLibrary::automatic)
    throw located(job, {"rl", fmt::format("rl cannot be exported to {}; {}", row.name, own)});
  throw located(job, {"rl.library", fmt::format("rl.library = {} is not {}; {}, or change the key",
                                                name_of(library), row.name, own)});
}

Launch export_plan(const Job& job, const Layout& layout, const ExportOptions& options) {
  const TargetRow& row = row_of(options.to);
  const bool workload = options.to == ExportTarget::aicb || options.to == ExportTarget::simai;
  if (!workload && (options.stage != 0 || !options.collective.empty()))
    throw Error("", "stage and collective are options of aicb and simai alone; leave them out");
  if (options.diff && options.to != ExportTarget::like)
    throw Error("", "diff shows the changes to a trainer's file; name that file with --like");
  if (job.serving.has_value() !=
      (options.to == ExportTarget::vllm || options.to == ExportTarget::sglang)) {
    throw located(
        job,
        {"serving",
         job.serving ? fmt::format("serving cannot be exported to {}; use vllm or sglang", row.name)
                     : fmt::format("serving is missing, and {} is a server; give it a serving job",
                                   row.name)});
  }
  Job pinned = complete(for_target(job, options.to));
  pinned.layout = pin(layout);
  const Estimate plan = estimate(pinned);
  if (plan.rl) pinned.rl = plan.rl->settings;
  if (!job.serving) pinned.training = settled(pinned.training, plan.layout);
  try {
    Launch launch = row.write({pinned, plan, options});
    check_vision(pinned, options.to);
    if (pinned.training.frozen != 0 &&
        (options.to == ExportTarget::accelerate || options.to == ExportTarget::deepspeed)) {
      launch.notes.push_back(
          fmt::format("The plan counts {} as frozen. Call requires_grad_(False) on them before the "
                      "optimizer is built.",
                      join_bits(pinned.training.frozen, kFrozenNames)));
    }
    launch.to = options.to;
    if (row.comments == Comments::hash) add_heading(launch, pinned, plan);
    return launch;
  } catch (const Error& error) {
    throw located(job, error);
  }
}

Launch export_estimate(const Job& job, const Estimate& plan, const ExportOptions& options) {
  if (!plan.rl) return export_plan(job, plan.layout, options);
  Job chosen = job;
  chosen.rl = plan.rl->settings;
  return export_plan(chosen, plan.layout, options);
}

std::vector<std::string> export_target_names() {
  std::vector<std::string> found;
  found.reserve(kTargetRows.size());
  for (const TargetRow& row : kTargetRows) {
    if (row.target != ExportTarget::like) found.emplace_back(row.name);
  }
  return found;
}

std::string export_target_name(ExportTarget target) { return std::string(row_of(target).name); }

ExportTarget find_export_target(std::string_view name) {
  for (const TargetRow& row : kTargetRows) {
    if (folded(row.name) == folded(name)) return row.target;
  }
  throw Error(
      "", fmt::format("cannot export to {}; use {}", shown(name), one_of(export_target_names())));
}

Launch own_launch(const Job& job, const Layout& layout) {
  if (!has_editable_file(job)) return export_plan(job, layout, {.to = own_target(job)});
  // The file itself may hold a password, and reports are shared.
  Launch launch = export_plan(job, layout, {.to = ExportTarget::like});
  launch.text.clear();
  for (const std::string& change : launch.changes) launch.text += printable(change) + '\n';
  if (launch.changes.empty()) launch.text = "nothing changes\n";
  return launch;
}

bool holds_notes(ExportTarget target) { return row_of(target).comments != Comments::none; }

}  // namespace autotune
