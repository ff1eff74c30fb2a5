#include "search/spaces.h"

#include <algorithm>

#include "autotune/error.h"
#include "model/core/layout_keys.h"
#include "model/cost/layer_cost.h"
#include "model/ranks/dispatch.h"
#include "model/rules/speedups.h"
#include "search/splits.h"

namespace autotune {
namespace {

// One way for each value of a flag. A flag that is not tried stays as it is.
void vary_flag(std::vector<LayoutChoices>& ways, std::vector<bool> LayoutChoices::*key,
               OpenFlag stated, bool searched) {
  std::vector<bool> values = ways.front().*key;
  if (values.empty() && searched) values = {false, true};
  if (!stated.is_open() || values.empty()) return;
  std::vector<LayoutChoices> product;
  for (const bool value : values) {
    for (const LayoutChoices& way : ways) product.emplace_back(way).*key = {value};
  }
  ways = std::move(product);
}

// The two dispatchers differ only where DeepEP can run, so the second one keeps to those sizes.
// Returns whether there are any.
bool keep_to_deepep(const Problem& problem, LayoutChoices& choices) {
  if (!choices.etp.empty() && std::ranges::count(choices.etp, 1) == 0) return false;
  choices.etp = {1};
  if (choices.ep.empty()) {
    for (int ep = 2; ep <= problem.model.experts; ++ep) choices.ep.push_back(ep);
  }
  std::erase_if(choices.ep, [&problem](int ep) {
    return problem.model.experts % ep != 0 ||
           !deepep_can_run(problem.model, problem.cluster, problem.training, {.ep = ep});
  });
  return !choices.ep.empty();
}

void vary_dispatcher(std::vector<LayoutChoices>& ways, const Problem& problem, bool searched) {
  const std::vector<Dispatcher> listed = ways.front().dispatcher;
  if (problem.training.dispatcher != Dispatcher::automatic || (listed.empty() && !searched)) return;
  const Dispatcher usual = usual_dispatcher(problem.model, problem.training);
  const Dispatcher other =
      usual == Dispatcher::deepep ? Dispatcher::all_to_all : Dispatcher::deepep;
  const auto others = std::ranges::count(listed, other);
  if (!listed.empty() && (others == 0 || others == std::ssize(listed))) return;
  for (std::size_t i = 0, count = ways.size(); i < count; ++i) {
    ways[i].dispatcher = {usual};
    LayoutChoices way = ways[i];
    way.dispatcher = {other};
    if (keep_to_deepep(problem, way)) ways.push_back(std::move(way));
  }
}

std::vector<LayoutChoices> combinations_of(const Problem& problem, const LayoutChoices& choices) {
  const SearchedSpeedups searched = searched_speedups(problem.model, problem.training);
  std::vector ways{choices};
  vary_flag(ways, &LayoutChoices::cuda_graphs, problem.training.cuda_graphs, searched.cuda_graphs);
  vary_flag(ways, &LayoutChoices::ep_overlap, problem.training.ep_overlap, searched.ep_overlap);
  vary_dispatcher(ways, problem, searched.dispatcher);
  return ways;
}

// A list may name what one combination rules out and another admits. If it names nothing else, it
// stays, and the space refuses it.
void drop_ruled_out(const Problem& problem, LayoutChoices& choices) {
  const auto drop = [](auto& list, auto ruled_out) {
    if (!std::ranges::all_of(list, ruled_out)) std::erase_if(list, ruled_out);
  };
  if (!rules_out_full_recompute(problem.training).empty()) {
    drop(choices.recompute, [](Recompute mode) { return mode == Recompute::full; });
    if (choices.recompute.empty()) {
      drop(choices.recompute_layers, [](int layers) { return layers > 0; });
    } else if (choices.recompute.front() != Recompute::full) {
      choices.recompute_layers.clear();
    }
  }
  drop(choices.recompute_modules,
       [&problem](Modules set) { return (set & modules_ruled_out(problem)) != 0; });
}

LayerCosts plain_costs(const Problem& problem, const Layout& layout) {
  PricedBlocks blocks(problem);
  blocks.update(layout, place_groups(problem.cluster, layout));
  return layer_costs(problem, layout, blocks, 0);
}

bool is_no_worse(const LayerCosts& one, const LayerCosts& other) {
  return std::ranges::equal(one, other, [](const LayerCost& a, const LayerCost& b) {
    return a.pass.forward_s <= b.pass.forward_s && a.pass.backward_s <= b.pass.backward_s &&
           a.pass.backward_peak.total() <= b.pass.backward_peak.total();
  });
}

}  // namespace

bool Spaces::Combination::loses_dispatch(const Sizes& sizes) const {
  if (usual_dispatch == nullptr || !space) return false;
  Layout layout;
  sizes.apply_to(layout, problem.cluster.gpus);
  for (const std::size_t variant : space->variants_at(sizes.slice)) {
    if (!space->apply_variant(variant, layout)) continue;
    return is_no_worse(plain_costs(usual_dispatch->problem, layout), plain_costs(problem, layout));
  }
  return false;
}

Spaces::Spaces(const Problem& problem, const LayoutChoices& choices, const LayoutChoices& given)
    : choices_(choices) {
  std::optional<Error> refusal;
  for (LayoutChoices& way : combinations_of(problem, choices)) {
    Combination& each = combinations_.emplace_back(Combination{settled(problem, way), way});
    const Training& training = each.problem.training;
    if (training.ep_overlap != bool{problem.training.ep_overlap} ||
        training.cuda_graphs != bool{problem.training.cuda_graphs})
      drop_ruled_out(each.problem, each.choices);
    each.extras = combinations_.size() - 1;
    try {
      each.space.emplace(each.problem, each.choices, given);
    } catch (const Error& error) {
      // What the plainest one refuses is the job's own mistake.
      if (each.extras == 0 && !training.ep_overlap && !training.cuda_graphs) throw;
      if (!refusal) refusal = error;
    }
  }
  const auto exports = [](const Combination& each) {
    return each.space && each.space->keeps_to_export();
  };
  const bool any_exports = std::ranges::any_of(combinations_, exports);
  for (Combination& each : combinations_) {
    if (!each.space || (any_exports && !exports(each))) continue;
    if (all_.empty()) plainest_ = &*each.space;
    all_.insert(all_.begin(), &each);
  }
  if (refusal && all_.empty()) throw Error(*refusal);
  std::stable_partition(all_.begin(), all_.end(), [](const Combination* each) {
    return each->problem.training.cuda_graphs == true;
  });
  std::stable_partition(all_.begin(), all_.end(), [this](const Combination* each) {
    return each->choices.dispatcher == combinations_.front().choices.dispatcher;
  });
  for (Combination& each : combinations_) relate(each);
}

void Spaces::relate(Combination& each) {
  const auto find = [this](bool overlap, bool graphs, Dispatcher dispatcher) -> const Combination* {
    const auto found = std::ranges::find_if(all_, [&](const Combination* other) {
      const Training& its = other->problem.training;
      return its.ep_overlap == overlap && its.cuda_graphs == graphs && its.dispatcher == dispatcher;
    });
    return found == all_.end() ? nullptr : *found;
  };
  const Training& own = each.problem.training;
  const Training& first = combinations_.front().problem.training;
  each.counted = (own.ep_overlap == first.ep_overlap || !choices_.ep_overlap.empty()) &&
                 (own.cuda_graphs == first.cuda_graphs || !choices_.cuda_graphs.empty()) &&
                 (own.dispatcher == first.dispatcher || !choices_.dispatcher.empty());
  if (choices_.dispatcher.empty() && own.dispatcher != first.dispatcher) {
    each.usual_dispatch = find(own.ep_overlap, own.cuda_graphs, first.dispatcher);
  }
}

bool Spaces::lists_sizes_once() const {
  return plainest_->one_group() && choices_.ep_overlap.size() <= 1 &&
         choices_.cuda_graphs.size() <= 1 && choices_.dispatcher.size() <= 1;
}

bool Spaces::are_rivals(const Candidate& one, const Candidate& other) const {
  if (all_.size() == 1) return false;
  bool alike = !splits_are_listed(choices_) || one.split == other.split;
  const auto compare = [&alike](const LayoutKey& /*key*/, const auto& list, const auto& first,
                                const auto& second) {
    if (list.size() > 1 && first != second) alike = false;
  };
  for_each_layout_key(compare, choices_, one.layout, other.layout);
  return alike;
}

}  // namespace autotune
