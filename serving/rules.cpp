#include "serving/rules.h"

#include <fmt/format.h>

#include "model/core/layout_keys.h"
#include "model/layers/tower.h"
#include "serving/group_rules.h"

namespace autotune {
namespace {

constexpr int kVocabularyPadding = 64;
constexpr int kMostSearchedRanks = 1024;  // of a tp, pp or ep group

Error refused(const char* key, int value, std::string_view complaint) {
  return {key, fmt::format("{} = {} {}", key, value, complaint)};
}

std::optional<Error> tp_refusal(const ServingProblem& problem, const Model& model,
                                const Layout& layout) {
  const int tp = layout.tp;
  const bool splits_experts = model.experts > 0 && layout.ep == 1;
  const int vocabulary = ceil_div(model.vocab, kVocabularyPadding) * kVocabularyPadding;
  const auto shared = [tp](int heads) { return heads > 0 && tp % heads == 0 ? tp : heads; };
  const std::initializer_list<std::pair<int, const char*>> sizes{
      {model.heads, "heads"},
      {model.kv_lora_rank > 0 ? 0 : shared(model.kv_heads), "kv_heads"},
      {problem.towers.has(Part::mlp) ? model.ffn_hidden : 0, "ffn_hidden"},
      {splits_experts ? model.expert_ffn_hidden : 0, "expert_ffn_hidden"},
      {model.shared_expert_ffn_hidden, "shared_expert_ffn_hidden"},
      {model.output_groups, "output_groups"},
      {model.mamba_heads, "mamba_heads"},
      {shared(model.mamba_groups), "mamba_groups"},
      {model.linear_key_heads, "linear_key_heads"},
      {model.linear_value_heads, "linear_value_heads"},
      {traits_of(problem.serving.engine).widens_vocabulary ? 0 : vocabulary,
       "vocab, padded to a multiple of 64,"}};
  for (const auto& [size, name] : sizes) {
    if (size % tp != 0)
      return refused(
          "layout.tp", tp,
          fmt::format("does not divide the model's {} of {}; use a divisor", name, size));
  }
  return std::nullopt;
}

std::optional<Error> ep_refusal(const Model& model, const Layout& layout) {
  const int ep = layout.ep;
  if (ep == 1) return std::nullopt;
  if (model.experts == 0) return refused("layout.ep", ep, "needs a model with experts; use 1");
  if (model.experts % ep != 0)
    return refused(
        "layout.ep", ep,
        fmt::format("does not divide the model's {} experts; use a divisor", model.experts));
  if (ep % layout.tp != 0 || layout.dp % (ep / layout.tp) != 0) {
    return refused(
        "layout.ep", ep,
        fmt::format(
            "must span whole replicas in serving; use 1, or tp = {} times a divisor of dp = {}",
            layout.tp, layout.dp));
  }
  if (ep > layout.tp && layout.pp > 1)
    return refused("layout.pp", layout.pp,
                   "is not modelled with experts that span replicas; use 1, or ep = tp");
  return std::nullopt;
}

void refuse_training_keys(const LayoutChoices& choices) {
  const LayoutChoices unused = pin({});
  const auto check = [](const LayoutKey& key, const auto& list, const auto& usual) {
    if (list.empty() || list == usual || key.served) return;
    throw Error(
        fmt::format("layout.{}", key.name),
        fmt::format("layout.{} is a key of training; a serving layout has tp, pp, dp and ep, "
                    "and its batch is serving.max_batch",
                    key.name));
  };
  for_each_layout_key(check, choices, unused);
}

std::vector<int> sizes_to_try(const std::vector<int>& listed, int gpus) {
  if (!listed.empty()) return listed;
  std::vector<int> divisors;
  for (int size = 1; size <= std::min(gpus, kMostSearchedRanks); ++size) {
    if (gpus % size == 0) divisors.push_back(size);
  }
  return divisors;
}

int replicas_of(const Cluster& cluster, int tp, int pp) {
  return std::max(1, cluster.gpus / tp / pp);
}

}  // namespace

std::optional<Error> serving_refusal(const ServingProblem& problem, const Layout& layout) {
  if (const double used = 1.0 * layout.tp * layout.pp * layout.dp; used != problem.cluster.gpus) {
    return refused("cluster.gpus", problem.cluster.gpus,
                   fmt::format("is not tp x pp x dp = {} x {} x {}; change one of them", layout.tp,
                               layout.pp, layout.dp));
  }
  if (layout.pp > problem.model.layers)
    return refused(
        "layout.pp", layout.pp,
        fmt::format("is more than the model's {} layers; lower it", problem.model.layers));
  std::optional<Error> uneven;
  problem.towers.for_each_sizes(problem.model, [&](const Model& sizes) {
    if (!uneven) uneven = tp_refusal(problem, sizes, layout);
  });
  if (uneven) return uneven;
  if (std::optional<Error> refusal = ep_refusal(problem.model, layout)) return refusal;
  return cut_group_refusal(problem, layout);
}

// Both engines give each of a server's nodes the same number of its ranks.
bool spreads_evenly(const Cluster& cluster, const Layout& layout) {
  const int gpus = layout.tp * layout.pp * attention_ranks(layout);
  return gpus % ceil_div(gpus, cluster.gpus_per_node) == 0;
}

Layout served_layout(const ServingProblem& problem, const LayoutChoices& choices) {
  refuse_training_keys(choices);
  const auto one = [](const char* key, const std::vector<int>& list, int usual) {
    if (list.size() > 1)
      throw Error(key, fmt::format("{} lists several values; pin one, or use search", key));
    return list.empty() ? usual : list.front();
  };
  Layout layout{.tp = one("layout.tp", choices.tp, 1),
                .pp = one("layout.pp", choices.pp, 1),
                .ep = one("layout.ep", choices.ep, 1)};
  layout.dp = one("layout.dp", choices.dp, replicas_of(problem.cluster, layout.tp, layout.pp));
  if (const std::optional<Error> refusal = serving_refusal(problem, layout))
    throw Error(refusal->key(), refusal->what(), ErrorKind::illegal_layout);
  return layout;
}

std::vector<Layout> served_layouts(const ServingProblem& problem, const LayoutChoices& choices) {
  refuse_training_keys(choices);
  const int gpus = problem.cluster.gpus;
  const std::vector<int> eps = sizes_to_try(choices.ep, problem.model.experts > 0 ? gpus : 1);
  std::vector<Layout> layouts;
  std::optional<Error> first;
  for (const int pp : sizes_to_try(choices.pp, gpus)) {
    for (const int tp : sizes_to_try(choices.tp, gpus)) {
      const int dp = replicas_of(problem.cluster, tp, pp);
      const bool listed = choices.dp.empty() || std::ranges::count(choices.dp, dp) > 0;
      for (const int ep : eps) {
        const Layout layout{.tp = tp, .pp = pp, .dp = listed ? dp : choices.dp.front(), .ep = ep};
        std::optional<Error> refusal = serving_refusal(problem, layout);
        if (!refusal) layouts.push_back(layout);
        if (!first) first = std::move(refusal);
      }
    }
  }
  if (layouts.empty())
    throw Error(first.value().key(), first.value().what(), ErrorKind::illegal_layout);
  // Only a job that pins its sizes is left with layouts that cannot be launched.
  const auto uneven = [&](const Layout& each) { return !spreads_evenly(problem.cluster, each); };
  if (!std::ranges::all_of(layouts, uneven)) std::erase_if(layouts, uneven);
  return layouts;
}

}  // namespace autotune
