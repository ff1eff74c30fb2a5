#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "src/cli/console.h"
#include "src/cli/verbs.h"
#include "src/export/shell.h"
#include "src/output/describe.h"
#include "src/output/json.h"

namespace autotune {
namespace {

// The job names one layout if it pins tp, pp and micro_batch, and offers no choice.
bool is_pinned(const LayoutChoices& c) {
  const std::size_t most =
      std::max({c.dp.size(), c.cp.size(), c.ep.size(), c.etp.size(), c.vpp.size(),
                c.first_stage_layers.size(), c.last_stage_layers.size(), c.pipeline_layout.size(),
                c.sequence_parallel.size(), c.zero_stage.size(), c.shard_size.size(),
                c.reshard_after_forward.size(), c.recompute.size(), c.recompute_layers.size(),
                c.recompute_modules.size(), c.cp_exchange.size(), c.tp_overlap.size(),
                c.dp_overlap.size(), c.order.size()});
  return c.tp.size() == 1 && c.pp.size() == 1 && c.micro_batch.size() == 1 && most <= 1;
}

std::optional<Estimate> choose_plan(const Job& job, SearchOptions options) {
  if (is_pinned(job.layout)) return estimate(job);
  options.top = 1;
  options.advise = false;
  const SearchResult result = search(job, options);
  return result.plans.empty() ? result.closest : result.plans.front();
}

std::string comment(std::string_view text) {
  std::string lines;
  for (const std::string& line : wrap(printable(text), kColumns - 2)) lines += "# " + line + '\n';
  return lines;
}

std::string script(const Job& job, const Estimate& plan, const Launch& launch) {
  const int per_node = std::min(job.cluster.gpus, job.cluster.gpus_per_node);
  const int nodes = (job.cluster.gpus + per_node - 1) / per_node;
  std::string text =
      comment(fmt::format("{} on {}: {} s a step, {} MFU. It {}.", describe_sizes(plan.layout),
                          counted(job.cluster.gpus, "GPU"), significant(plan.step_s),
                          percent(plan.mfu), describe_fit(plan)));
  text += comment("Source this in bash on every node, then:");
  text += fmt::format("#   torchrun --nnodes {} --nproc-per-node {} ... pretrain_gpt.py {}\n",
                      nodes, per_node, fmt::format("\"${{{}[@]}}\"", kMegatronArray));
  for (const std::string& note : launch.notes) text += comment(note);
  return text + shell_script(launch, kMegatronArray, 0);
}

}  // namespace

Status run_export(const JobRequest& request, SearchOptions options) {
  const Job job = request.load();
  const std::optional<Estimate> plan = choose_plan(job, options);
  if (!plan) {
    print_warning("no layout fits; `autotune search` names the nearest jobs that do");
    return Status::does_not_fit;
  }
  const Launch launch = megatron_launch(job, plan->layout);
  print_result(request.json ? to_json(launch, *plan) + '\n' : script(job, *plan, launch));
  if (!plan->fits || plan->tight) print_warning("the plan " + describe_fit(*plan));
  return plan->fits ? Status::done : Status::does_not_fit;
}

}  // namespace autotune
