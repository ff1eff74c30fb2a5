#include "profiler/measure/aiob.h"

#include <fmt/format.h>

#include <algorithm>

#include "autotune/error.h"
#include "model/layers/shard.h"
#include "profiler/fit/baselines.h"
#include "profiler/measure/plan.h"

namespace autotune {
namespace {

// The section of an operator that has a task.
std::string section_of(Part part, Role role) {
  if (part == Part::embedding) return "Emb";
  if (part == Part::head) return is_norm(role) ? "layernorm_post" : "logit_time";
  if (part != Part::mixer) {
    if (is_norm(role)) return "layernorm2";
    if (is_activation(role)) return "mlp_gelu";
    return role == Role::fc2 || role == Role::expert_fc2 ? "mlp_linear_2" : "mlp_linear_1";
  }
  if (role == Role::input_norm || role == Role::post_norm) return "layernorm";
  if (role == Role::core) return "atten_flash";
  return role == Role::attention_output ? "atten_linear" : "atten_qkv";
}

}  // namespace

std::vector<AiobSection> aiob_sections(Problem problem, const Layout& layout, double parameters) {
  require_plain_layers(problem.model);
  if (problem.training.attention == Attention::unfused) {
    problem.training.attention = Attention::cudnn;
  }
  const Towers& towers = problem.towers;
  const std::vector<int>& layer = towers.layer(problem.model.layers - 1).blocks;
  std::vector<AiobSection> sections;
  Operators block;
  for (const int index :
       {towers.find(Part::embedding), layer.front(), layer.back(), towers.find(Part::head)}) {
    describe(problem, layout, index, block);
    for (const Operator& op : block) {
      const std::vector<Task> tasks = tasks_of(op, problem.model);
      if (tasks.empty()) continue;
      const std::string name = section_of(towers.blocks[index].kind->part, op.role);
      auto section = std::find_if(sections.begin(), sections.end(),
                                  [&name](const AiobSection& each) { return each.name == name; });
      if (section == sections.end()) {
        section = sections.insert(section,
                                  {.name = name, .exact = name != "Emb" && name != "logit_time"});
      }
      section->tasks.push_back(tasks.front());
      if (const auto* core = std::get_if<FusedAttention>(&op.work)) section->scale = core->calls;
    }
  }
  const StreamTask adam = adam_task(parameters, problem.model);
  sections.push_back(
      {"param_time", {adam}, parameters / static_cast<double>(adam.rows * adam.width), false});
  return sections;
}

std::string aiob_text(std::span<const AiobSection> sections,
                      std::span<const Measurement> measurements) {
  std::string text = "train_iter:10\n";
  for (const AiobSection& section : sections) {
    Statistics sum;
    for (const Task& task : section.tasks) {
      const auto found = std::find_if(measurements.begin(), measurements.end(),
                                      [&task](const Measurement& m) { return m.task == task; });
      if (found == measurements.end() || found->outcome != Outcome::timed) {
        throw Error("", fmt::format("no AIOB file was written: its section {} needs {}, which was "
                                    "not timed; raise --seconds, or pin a smaller layout",
                                    section.name, label(task)));
      }
      sum.max_s += found->time.max_s;
      sum.min_s += found->time.min_s;
      sum.mean_s += found->time.mean_s;
    }
    const double scale = 1e6 * section.scale;
    text += fmt::format(
        "{}:\n    time_gpu_max: {:.2f}\n    time_gpu_min: {:.2f}\n    time_gpu_avg: {:.2f}\n",
        section.name, scale * sum.max_s, scale * sum.min_s, scale * sum.mean_s);
  }
  return text;
}

}  // namespace autotune
