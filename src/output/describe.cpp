#include "src/output/describe.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <set>
#include <string_view>

#include "model/core/deepspeed_sizes.h"
#include "model/layers/counts.h"
#include "model/layers/tower.h"
#include "model/rules/speedups.h"
#include "src/output/fields.h"
#include "src/output/rl_report.h"
#include "src/output/serving_report.h"
#include "src/output/table.h"

namespace autotune {
namespace {

constexpr std::size_t kLongestName = 60;
constexpr std::size_t kUnfoldedStages = 12;

std::string describe_model(const Model& model) {
  const ParameterCount count = count_parameters(model);
  std::string text = model.name.empty() ? "" : shortened(model.name) + ": ";
  text += abbreviated(count.total) + " parameters";
  if (model.experts > 0) text += fmt::format(" ({} active)", abbreviated(count.active));
  text += fmt::format(", {}, hidden {}", counted(model.layers, "layer"), model.hidden);
  if (model.experts > 0) text += fmt::format(", {} of {} experts", model.top_k, model.experts);
  if (model.kv_lora_rank > 0) text += ", MLA";
  if (!Towers(model).untimed().empty()) text += fmt::format(", {}", Towers(model).untimed());
  if (model.mtp_layers > 0) text += ", " + counted(model.mtp_layers, "MTP layer");
  if (model.vision.layers > 0)
    text += ", a vision tower of " + counted(model.vision.layers, "layer");
  return text;
}

std::string describe_cluster(const Cluster& cluster) {
  const Device& gpu = cluster.gpu;
  std::string text =
      fmt::format("{} x {} ({} GiB)", grouped(cluster.gpus), shortened(gpu.name), gib(gpu.memory));
  if (cluster.gpus > cluster.gpus_per_node)
    text += fmt::format(", {} a node", cluster.gpus_per_node);
  if (cluster.gpus > 1) {
    text += fmt::format(", linked at {:g} GB/s{}", gpu.scale_up_gb_s,
                        gpu.peer_to_peer ? "" : " through the host");
  }
  if (cluster.gpus > cluster.nvlink_domain) {
    if (cluster.nvlink_domain != cluster.gpus_per_node)
      text += fmt::format(" in domains of {}", cluster.nvlink_domain);
    text += fmt::format(", network {:g} Gbit/s a node", cluster.node_network_gbit);
  }
  if (cluster.gpu.power_w > 0) text += fmt::format(", capped at {:g} W", cluster.gpu.power_w);
  if (cluster.memory_margin > 0) text += ", " + gib(cluster.memory_margin) + " GiB kept free";
  if (!cluster.profile.empty()) text += ", profile " + shortened(cluster.profile);
  return text;
}

// The settings that are off by default.
std::string describe_extras(const Training& training) {
  std::string text;
  const auto add = [&text](bool set, const std::string& words) { text += set ? ", " + words : ""; };
  const Lora& lora = training.lora;
  const bool fp8 = training.precision == Precision::fp8;
  const bool quantized = lora.base_precision != BasePrecision::bf16;
  add(training.document_len > 0, "documents of " + counted(training.document_len, "token"));
  add(training.optimizer != Optimizer::adam, std::string(name_of(training.optimizer)));
  add(lora.rank > 0,
      fmt::format("{} of rank {} on {} over {} weights", lora.dora ? "DoRA" : "LoRA", lora.rank,
                  join_targets(lora.targets),
                  lora.fp32_base && !quantized ? "fp32" : name_of(lora.base_precision)));
  add(lora.dropout > 0, fmt::format("LoRA dropout {}", lora.dropout));
  add(lora.modules_to_save != 0,
      "trained copies of " + join_bits(lora.modules_to_save, kTableNames));
  add(lora.fp32_base && quantized, "the other frozen weights in fp32");
  add(lora.target_experts, "adapters on the experts");
  add(lora.fp32_adapters, "fp32 adapters");
  add(lora.fp32_tables, "fp32 copies");
  add(lora.reentrant, "reentrant checkpoints");
  add(lora.double_quant, "double quantisation");
  add(lora.quantize_experts, "quantised experts");
  add(training.label_smoothing > 0, "label smoothing");
  add(!training.master_weights, "no master weights");
  add(!training.fused_optimizer, "foreach Adam");
  add(fp8, fmt::format("{} scaling", name_of(training.fp8_recipe)));
  add(is_quantized(training.precision) && !training.fp8_weights, "bf16 weights");
  add(training.cuda_graphs,
      training.cuda_graph_scope == 0
          ? "CUDA graphs"
          : "CUDA graphs of " + join_bits(training.cuda_graph_scope, kGraphNames));
  add(!training.grouped_gemm, "no grouped GEMMs");
  add(training.ep_overlap, "ep_overlap");
  add(training.images > 0, fmt::format("{} of {}", counted(training.images, "image"),
                                       counted(training.image_tokens, "token")));
  add(training.frozen != 0, "frozen " + join_bits(training.frozen, kFrozenNames));
  add(training.vision_gpus > 0, counted(training.vision_gpus, "GPU") + " for the vision tower");
  add(training.expert_imbalance > 0,
      fmt::format("expert imbalance {:g}", training.expert_imbalance));
  return text;
}

std::string describe_training(const Job& job) {
  const Training& training = job.training;
  std::string text =
      fmt::format("{}, {} of {}, {} with {} gradients, {} attention, {} kernels, {} loss",
                  name_of(training.framework),
                  counted(training.global_batch,
                          job.rl && job.rl->algorithm == RlAlgorithm::dpo ? "pair" : "sequence"),
                  counted(training.seq_len, "token"), name_of(training.precision),
                  training.grad_precision == GradPrecision::fp32 ? "fp32" : "16-bit",
                  name_of(training.attention), training.fused_kernels == true ? "fused" : "unfused",
                  name_of(training.loss));
  if (job.model.experts > 0) {
    text += training.capacity_factor > 0
                ? fmt::format(", capacity factor {:g}", training.capacity_factor)
                : ", no token dropped";
  }
  return text + describe_extras(training);
}

std::string yaml_scalar(const std::string& text) {
  const bool plain = text.find_first_of(",|*") == std::string::npos;
  return plain ? printable(text) : '"' + printable(text) + '"';
}

template <class Number>
std::string yaml_scalar(Number value) {
  return fmt::format("{}", value);
}

// The ends of the pipeline and its fullest stage.
std::set<std::size_t> stages_to_show(const std::vector<Stage>& stages) {
  const std::size_t count = stages.size();
  std::set<std::size_t> shown;
  if (count > kUnfoldedStages) {
    const auto fullest = std::ranges::max_element(stages, {}, &Stage::required_bytes);
    shown = {0, 1, 2, static_cast<std::size_t>(fullest - stages.begin()), count - 2, count - 1};
  }
  for (std::size_t i = 0; i < count; ++i) {
    const bool lone = shown.contains(i - 1) && shown.contains(i + 1);
    if (count <= kUnfoldedStages || lone) shown.insert(i);
  }
  return shown;
}

}  // namespace

// The end of a path says more than its start.
std::string shortened(const std::string& name) {
  const std::string text = printable(name);
  return text.size() <= kLongestName ? text : "..." + text.substr(text.size() - kLongestName);
}

bool has_effect(std::string_view key, const Job& job, const Layout& layout) {
  if (key == "ep" || key == "etp") return job.model.experts > 0;
  if (key == "first_stage_layers" || key == "last_stage_layers") return false;  // shorthands
  if (key == "pipeline_layout") return layout.pp > 1;
  if (key == "sequence_parallel" || key == "tp_overlap") return layout.tp > 1;
  if (key == "recompute_layers") return layout.recompute == Recompute::full;
  if (key == "recompute_modules") return layout.recompute == Recompute::selective;
  if (key == "shard_size") return layout.shard_size > 0;
  if (key == "reshard_after_forward") return layout.zero_stage == 3;
  if (key == "sync_each_batch") return layout.sync_each_batch;
  if (key == "eval_batch") return layout.eval_batch > 0;
  if (key == "offload") return layout.offload != Offload::none;
  if (key == "cp_exchange") return layout.cp > 1;
  if (key == "schedule") return layout.schedule != PipelineSchedule::one_f_one_b;
  const SearchedSpeedups searched = searched_speedups(job.model, job.training);
  if (key == "ep_overlap") return layout.ep_overlap || (searched.ep_overlap && layout.ep > 1);
  if (key == "cuda_graphs") return layout.cuda_graphs || searched.cuda_graphs;
  if (key == "dispatcher") return layout.ep > 1;
  const DeepSpeedSize* size = find_deepspeed_size(key);
  return size == nullptr || layout.*size->value != size->by_default();
}

std::vector<std::pair<std::string, std::string>> job_lines(const Job& job) {
  std::vector<std::pair<std::string, std::string>> lines{
      {"Model", describe_model(job.model)},
      {"Cluster", describe_cluster(job.cluster)},
      {job.serving ? "Serving" : "Training",
       job.serving ? describe_serving(*job.serving) : describe_training(job)}};
  if (job.rl) lines.emplace_back("RL", describe_rl(job));
  return lines;
}

std::string describe_job(const Job& job) {
  std::string text;
  for (const auto& [label, line] : job_lines(job))
    text += paragraph(line, fmt::format("{:10}", label));
  return text;
}

std::string describe_layout(const Job& job, const Layout& layout) {
  constexpr std::string_view kLabel = "layout: {";
  std::vector<std::string> entries;
  for_each_key(
      layout,
      [&](std::string_view key, const auto& value) {
        if (!has_effect(key, job, layout)) return;
        entries.push_back(fmt::format("{}: {},", key, yaml_scalar(value)));
      },
      job.kind());
  entries.back().back() = '}';
  return hang(kLabel, fill(entries, kColumns - kLabel.size()));
}

std::string describe_choices(const Job& job, const Estimate& plan) {
  return describe_layout(job, plan.layout) +
         (plan.rl ? describe_rl_choices(plan.rl->settings) : "");
}

std::string describe_speed(const Estimate& plan) {
  if (plan.serving) return describe_load(plan);
  return fmt::format("{} s a step, {} MFU", significant(plan.step_s), percent(plan.mfu));
}

std::vector<std::pair<std::string_view, double>> time_parts(const Estimate& plan) {
  std::vector<std::pair<std::string_view, double>> parts;
  if (!plan.rl) {
    for (const auto& [name, part] : kTimeCauses) parts.emplace_back(name, plan.time.*part);
    return parts;
  }
  for (const std::string_view name : kRlPhaseNames) {
    const auto phase = std::ranges::find(plan.rl->phases, name, &RlPhase::name);
    parts.emplace_back(name, phase == plan.rl->phases.end() ? 0 : phase->seconds);
  }
  double all_s = 0;
  for (const auto& [name, seconds] : parts) all_s += seconds;
  parts.emplace_back("overlap",
                     plan.rl->settings.placement == RlPlacement::split ? plan.step_s - all_s : 0);
  return parts;
}

std::string describe_sizes(const Layout& layout) {
  std::string text;
  const auto add = [&](std::string_view key, int size) {
    if (size > 1) text += fmt::format("{} {}, ", key, size);
  };
  add("tp", layout.tp);
  add("cp", layout.cp);
  add("pp", layout.pp);
  add("vpp", layout.vpp);
  if (layout.schedule != PipelineSchedule::one_f_one_b)
    text += fmt::format("{}, ", name_of(layout.schedule));
  add("ep", layout.ep);
  add("etp", layout.etp);
  return text + fmt::format("dp {}", layout.dp);
}

std::string describe_fit(const Estimate& plan) {
  if (plan.serving) {
    const std::int64_t longest = plan.serving->longest_request;
    if (plan.fits)
      return fmt::format("fits{}: the cache holds the longest request, of {}",
                         plan.tight ? ", but is tight" : "", counted(longest, "token"));
    return longest == 0 ? "does not fit: no memory is left for a cache"
                        : "does not fit: the cache holds no request longer than " +
                              counted(longest, "token");
  }
  std::string need = fmt::format("needs {} of {} GiB on the fullest GPU", gib(plan.required_bytes),
                                 gib(plan.capacity_bytes));
  if (plan.rl) {
    need += " in " + std::ranges::max(plan.rl->phases, {}, &RlPhase::required_bytes).name;
    if (!plan.fits && plan.required_bytes <= plan.capacity_bytes)
      return plan.rl->holds_request ? "does not fit the host; it " + need
                                    : "does not fit: in generation, the cache holds no request";
  }
  if (!plan.fits) {
    return fmt::format("does not fit: {}, {} GiB too much", need,
                       gib(plan.required_bytes - plan.capacity_bytes));
  }
  if (!plan.tight) return "fits: " + need;
  return fmt::format("fits, but is tight: {}, with a {:.1f}% risk of running out", need,
                     100 * plan.oom_risk);
}

std::string describe_run(const Job& job, const Estimate& plan) {
  if (plan.days == 0) return {};
  return fmt::format("{} days for {} tokens{}, with no restarts or checkpoints",
                     significant(plan.days), abbreviated(job.training.tokens),
                     plan.cost > 0 ? " at a cost of " + abbreviated(plan.cost) : "");
}

std::string memory_table(const Estimate& plan, Style style) {
  std::vector<Column> columns{{"stage"}, {"layers"}};
  for (const auto& [name, part] : memory_kinds(plan)) columns.push_back({std::string(name)});
  columns.push_back({"peak"});
  columns.push_back({"needs"});

  const std::set<std::size_t> shown = stages_to_show(plan.stages);
  std::vector<Row> rows;
  for (const std::size_t i : shown) {
    if (i > 0 && !shown.contains(i - 1)) {
      rows.push_back({std::vector<std::string>(columns.size())});
      rows.back().cells.front() = "...";
    }
    const Stage& stage = plan.stages[i];
    Row row{{std::to_string(i), std::to_string(stage.layers)},
            stage.required_bytes > plan.capacity_bytes ? Tone::bad : Tone::plain};
    for (const auto& [name, part] : memory_kinds(plan))
      row.cells.push_back(gib(stage.memory.*part));
    row.cells.push_back(gib(stage.peak_allocated_bytes));
    row.cells.push_back(gib(stage.required_bytes));
    rows.push_back(row);
  }
  return table(columns, rows, style) +
         paragraph(plan.serving ? "GiB on one GPU. Activations or logits are the warm-up's peak; a "
                                  "stage also needs what the libraries hold outside PyTorch."
                                : "GiB on one GPU. The kinds sum to the peak; a stage also needs "
                                  "the CUDA context, "
                                  "NCCL's buffers, the allocator's slack and any memory_margin.");
}

std::string describe_notes(const std::vector<std::string>& notes) {
  std::string text;
  for (const std::string& note : notes) text += paragraph(note, "- ");
  return text;
}

}  // namespace autotune
