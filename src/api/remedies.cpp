#include "src/api/remedies.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "autotune/autotune.h"
#include "model/core/framework.h"
#include "search/search.h"
#include "src/api/ways.h"
#include "src/store/problem.h"

namespace autotune {
namespace {

constexpr int kUsualRank = 16;

struct Change {
  std::string_view setting;
  std::string_view effect;  // on the training; empty if it has none
  void (*apply)(Training&);
};

// The mildest first.
constexpr std::array kChanges{
    Change{"training.loss=chunked", "", [](Training& job) { job.loss = Loss::chunked; }},
    Change{"training.lora.fp32_base=false", "", [](Training& job) { job.lora.fp32_base = false; }},
    Change{"training.optimizer=adam-8bit", "Adam's moments are rounded to 8 bits",
           [](Training& job) { job.optimizer = Optimizer::adam_8bit; }},
    Change{"training.master_weights=false", "bf16 weights round small updates away",
           [](Training& job) { job.master_weights = false; }},
    Change{"training.lora.rank=16", "only adapters are trained",
           [](Training& job) { job.lora.rank = job.lora.rank > 0 ? job.lora.rank : kUsualRank; }},
    Change{"training.lora.base_precision=int4", "the frozen weights are rounded to 4 bits",
           [](Training& job) { job.lora.base_precision = BasePrecision::int4; }},
    Change{"training.lora.quantize_experts=true", "so are the experts",
           [](Training& job) { job.lora.quantize_experts = true; }},
    Change{"training.lora.double_quant=true", "the weights' scales are rounded to 8 bits",
           [](Training& job) { job.lora.double_quant = true; }}};

using Changes = unsigned;  // a bit for each
constexpr Changes kLoss = 1;
constexpr Changes kNarrowBase = 2;  // part of every remedy, as it costs nothing
constexpr Changes kEightBits = 4;
constexpr Changes kBf16 = 8;
constexpr Changes kLora = 16;
constexpr Changes kFourBits = 32;
constexpr Changes kExperts = 64;
constexpr Changes kScales = 128;

// Each is tried alone, and then with the chunked loss.
constexpr std::array kSets{Changes{0},
                           kEightBits,
                           kBf16,
                           kEightBits | kBf16,
                           kLora,
                           kLora | kFourBits,
                           kLora | kFourBits | kScales,
                           kLora | kFourBits | kExperts};

std::optional<Remedy> try_changes(Job job, Changes changes, bool may_offload,
                                  const SearchOptions& options) try {
  Remedy remedy;
  std::vector<std::string_view> effects;
  for (std::size_t bit = 0; bit < kChanges.size(); ++bit) {
    const Change& change = kChanges.at(bit);
    const Training before = job.training;
    if ((changes >> bit & 1U) != 0) change.apply(job.training);
    if (job.training == before) continue;
    remedy.settings.emplace_back(change.setting);
    if (!change.effect.empty()) effects.push_back(change.effect);
  }
  if (remedy.settings.empty()) return std::nullopt;
  SearchResult found = search_ways(job, 1, [&](LayoutChoices choices) {
    if (job.layout.offload.empty()) choices.offload.clear();
    if (may_offload) return plans_alone(problem_of(job), choices, options, nullptr);
    SearchResult result;
    if (auto plan = best_safe_plan(problem_of(job), choices, options))
      result.plans.push_back(std::move(*plan));
    return result;
  });
  if (!leads_safely(found)) return std::nullopt;
  remedy.changes_training = !effects.empty();
  remedy.effect =
      effects.empty() ? "the training stays the same" : fmt::format("{}", fmt::join(effects, "; "));
  remedy.best = std::move(found.plans.front());
  return remedy;
} catch (const Error& error) {
  if (error.kind() == ErrorKind::cancelled) throw;
  return std::nullopt;  // the framework or the model rules the change out
}

std::vector<Remedy> mildest_changes(const Job& job, bool may_offload,
                                    const SearchOptions& options) {
  std::vector<Remedy> remedies;
  std::vector<Changes> enough;
  for (const Changes set : kSets) {
    // What is enough needs nothing more. But 4 bits are offered beside LoRA, as they leave room.
    const auto covers = [set](Changes less) { return (less & ~set) == 0 && less != kLora; };
    if (std::ranges::any_of(enough, covers) || ((set & kExperts) != 0 && job.model.experts == 0))
      continue;
    std::optional<Remedy> found = try_changes(job, set | kNarrowBase, may_offload, options);
    if (!found) found = try_changes(job, set | kNarrowBase | kLoss, may_offload, options);
    if (!found) continue;
    enough.push_back(set);
    const auto same = [&](const Remedy& other) { return other.settings == found->settings; };
    if (std::ranges::none_of(remedies, same)) remedies.push_back(std::move(*found));
  }
  return remedies;
}

}  // namespace

bool lacks_room(const SearchResult& result) {
  return !leads_safely(result) || result.needs_offload;
}

std::vector<Remedy> remedies_for(const Job& job, const SearchResult& result,
                                 const SearchOptions& options) {
  if (!spec_of(job.training.framework).plain_pytorch) return {};
  const SearchOptions best{.top = 1, .threads = options.threads, .stop = options.stop};
  std::vector<Remedy> remedies = mildest_changes(job, false, best);
  if (!remedies.empty() || leads_safely(result) || !job.layout.offload.empty()) return remedies;
  return mildest_changes(job, true, best);
}

}  // namespace autotune
