#include "src/api/rl_advice.h"

#include <fmt/format.h>

#include <bit>

#include "autotune/autotune.h"
#include "search/search.h"

namespace autotune {
namespace {

constexpr int kMostRlDoublings = 6;
constexpr std::size_t kMostRlRemedies = 3;

struct RlChange {
  std::vector<std::string> settings;
  std::string_view effect;  // on the training; empty if it has none
};

// Each key that the job pins, opened; and then all of them.
std::vector<RlChange> openings(const Job& job) {
  const Rl& rl = job.rl.value();
  const Rollout& rollout = rl.rollout;
  const LayoutChoices& layout = job.layout;
  std::vector<RlChange> changes;
  RlChange all;
  for (const auto& [pinned, setting] : std::initializer_list<std::pair<bool, const char*>>{
           {rollout.memory_fraction > 0, "rl.rollout.memory_fraction=auto"},
           {rl.reference_offload == false, "rl.reference_offload=auto"},
           {rl.trainer_offload != TrainerOffload::automatic, "rl.trainer_offload=auto"},
           {rollout.sleep == false, "rl.rollout.sleep=auto"},
           {rollout.tp > 0, "rl.rollout.tp=auto"},
           {rl.micro_batch_tokens > 0, "rl.micro_batch_tokens=auto"},
           {!layout.micro_batch.empty() && layout.micro_batch != std::vector{1},
            "layout.micro_batch=1"},
           {!layout.recompute.empty() && layout.recompute != std::vector{Recompute::full},
            "layout.recompute=full"}}) {
    if (!pinned) continue;
    changes.push_back({{setting}});
    all.settings.emplace_back(setting);
  }
  if (changes.size() > 1) changes.push_back(std::move(all));
  if (layout != LayoutChoices{}) changes.push_back({{"layout={}"}});
  if (rl.placement == RlPlacement::split || rollout.gpus > 0)
    changes.push_back({{"rl.placement=colocated", "rl.rollout.gpus=auto"}});
  return changes;
}

std::vector<RlChange> lighter_jobs(const Job& job) {
  const Rl& rl = job.rl.value();
  std::vector<RlChange> changes;
  if (rl.algorithm != RlAlgorithm::dpo &&
      rl.rollout.weight_precision == WeightPrecision::automatic && job.cluster.gpu.fp8_tflops > 0)
    changes.push_back(
        {{"rl.rollout.weight_precision=fp8"}, "the engine samples from rounded weights"});
  if (job.training.optimizer == Optimizer::adam)
    changes.push_back({{"training.optimizer=adam-bf16"}, "Adam's moments are rounded to 16 bits"});
  if (rl.reference && rl.algorithm != RlAlgorithm::dpo)
    changes.push_back({{"rl.reference=false"}, "the loss has no KL term"});
  if (job.training.lora.rank == 0)
    changes.push_back({{"training.lora.rank=16"}, "only adapters are trained"});
  return changes;
}

class RlAdviser {
 public:
  RlAdviser(const Job& job, const SearchOptions& options)
      : job_(job),
        text_(to_json(job)),
        options_{.top = 1, .threads = options.threads, .advise = false, .stop = options.stop} {}

  [[nodiscard]] std::optional<Estimate> best_with(const std::vector<std::string>& settings) const
      try {
    Job changed = parse_job(text_, settings);
    if (changed.cluster.gpus != job_.cluster.gpus) changed.layout.dp.clear();
    changed.source = job_.source;
    changed.current = {};
    SearchResult found = search(changed, options_);
    if (!leads_safely(found)) return std::nullopt;
    return std::move(found.plans.front());
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::cancelled) throw;
    return std::nullopt;  // the library or the model rules the change out
  }

  [[nodiscard]] std::optional<Suggestion> with(const std::string& key, int value) const {
    std::vector settings{fmt::format("{}={}", key, value)};
    // Who has part of a node has part of its memory.
    if (key == "cluster.gpus" && job_.cluster.gpus < job_.cluster.gpus_per_node &&
        !job_.origins.contains("cluster.host_memory"))
      settings.emplace_back("cluster.host_memory=null");
    std::optional<Estimate> best = best_with(settings);
    return best ? std::optional(Suggestion{key, value, std::move(*best)}) : std::nullopt;
  }

  // Doubles until a plan fits, and then tries halfway back.
  [[nodiscard]] std::optional<Suggestion> more_gpus() const {
    const int gpus = job_.cluster.gpus;
    int count = static_cast<int>(std::bit_floor(1U * gpus));
    for (int doubling = 0; doubling < kMostRlDoublings; ++doubling) {
      std::optional<Suggestion> found = with("cluster.gpus", count *= 2);
      if (!found) continue;
      const int between = count / 4 * 3;
      const int node = job_.cluster.gpus_per_node;
      if (between <= gpus || (between > node && between % node != 0)) return found;
      std::optional<Suggestion> fewer = with("cluster.gpus", between);
      return fewer ? fewer : found;
    }
    return std::nullopt;
  }

  // Halves the longest sequence, for as long as the job's own lengths fit into it.
  [[nodiscard]] std::optional<Suggestion> shorter_sequence() const {
    const Rl& rl = job_.rl.value();
    const int least =
        std::max(256, rl.prompt_tokens + std::max(rl.response_tokens, rl.max_response_tokens));
    if (least >= job_.training.seq_len || !with("training.seq_len", least)) return std::nullopt;
    for (auto length = static_cast<int>(std::bit_floor(job_.training.seq_len - 1U));; length /= 2) {
      if (auto found = with("training.seq_len", std::max(length, least))) return found;
    }
  }

 private:
  const Job& job_;
  std::string text_;
  SearchOptions options_;
};

}  // namespace

void advise_rl(SearchResult& result, const Job& job, const SearchOptions& options) {
  const Job whole = complete(job);
  const RlAdviser adviser(whole, options);
  for (const std::vector<RlChange>& changes : {openings(whole), lighter_jobs(whole)}) {
    for (const auto& [settings, effect] : changes) {
      const bool enough = settings.size() > 1 || settings.front() == "layout={}";
      if (result.remedies.size() >= (enough ? 1 : kMostRlRemedies)) continue;
      if (std::optional<Estimate> best = adviser.best_with(settings)) {
        result.remedies.push_back(
            {settings, !effect.empty(),
             effect.empty() ? "the training stays the same" : std::string(effect),
             std::move(*best)});
      }
    }
    if (!result.remedies.empty()) break;
  }
  if (auto found = adviser.more_gpus()) result.suggestions.push_back(std::move(*found));
  if (auto found = adviser.shorter_sequence()) result.suggestions.push_back(std::move(*found));
}

}  // namespace autotune
