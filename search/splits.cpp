#include "search/splits.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>

#include "autotune/error.h"
#include "model/layers/counts.h"

namespace autotune {
namespace {

constexpr int kOpen = -1;  // an end stage whose layers are not given

double tail_in_layers(const Problem& problem) {
  Model bare = problem.model;
  bare.vocab = bare.head = 1;
  bare.mtp_layers = 0;
  const double layers = flops_per_sequence(bare, problem.training.seq_len);
  return (flops_per_sequence(problem.model, problem.training.seq_len) / layers - 1) * bare.layers;
}

// Chunks of a stage are equal but for one, which is short: the last stage's last, any other's
// first.
void fill_stage(Split& split, const Pipeline& pipeline, int stage, int layers) {
  const int pp = pipeline.pp;
  const int vpp = pipeline.vpp;
  const int full = ceil_div(layers, vpp);
  const bool outer_takes_rest = (stage == 0 || stage == pp - 1) && full * (vpp - 1) < layers;
  for (int i = 0; i < vpp; ++i) {  // from the inside out
    const int share = outer_takes_rest ? std::min(full, layers) : ceil_div(layers, vpp - i);
    split.layers[pipeline.chunk_on(stage, stage == pp - 1 ? i : vpp - 1 - i)] = share;
    layers -= share;
  }
}

std::optional<Split> with_end_stages(const Model& model, const Pipeline& pipeline, int first,
                                     int last, OnRefusal on) {
  const int pp = pipeline.pp;
  if (pp == 1 && first == last) last = kOpen;
  const int open_stages = pp - (first == kOpen ? 0 : 1) - (last == kOpen ? 0 : 1);
  int rest = model.layers - std::max(first, 0) - std::max(last, 0);
  if (open_stages < 0 || rest < open_stages || (open_stages == 0 && rest > 0)) {
    if (on == OnRefusal::answer) return std::nullopt;
    const char* key = first == kOpen ? "layout.last_stage_layers" : "layout.first_stage_layers";
    throw Error(
        key, fmt::format("{}: the end stages' layers leave {} of the model's {} for the other {} "
                         "stages of pp = {}; change them, or leave them out",
                         key, rest, model.layers, std::max(open_stages, 0), pp));
  }
  Split split{std::vector<int>(pipeline.chunks()), pipeline.chunks() - 1};
  for (int stage = 0, open = open_stages; stage < pp; ++stage) {
    int layers = stage == 0 && first != kOpen ? first : stage == pp - 1 ? last : kOpen;
    if (layers == kOpen) {  // later stages hold fewer activations, so they take what is left over
      layers = rest / open--;
      rest -= layers;
    }
    fill_stage(split, pipeline, stage, layers);
  }
  return split;
}

void add_once(std::vector<Split>& splits, Split split) {
  if (std::find(splits.begin(), splits.end(), split) == splits.end())
    splits.push_back(std::move(split));
}

}  // namespace

Splitter::Splitter(const Problem& problem, const LayoutChoices& choices)
    : problem_(problem), choices_(choices), tail_(tail_in_layers(problem)) {
  for (const std::string& text : choices.pipeline_layout)
    add_once(written_, parse_split(text, problem.model));
}

// The inner chunks differ by at most one layer. Each extra one goes to the stage with the least
// work.
Split Splitter::with_end_chunks(const Pipeline& pipeline, int first, int last) const {
  const int pp = pipeline.pp;
  const int chunks = pipeline.chunks();
  const int head = pipeline.stage_of(chunks - 1);
  const int rest = problem_.model.layers - first - last;
  const int base = chunks > 2 ? rest / (chunks - 2) : 0;
  Split split{std::vector<int>(chunks, base), chunks - 1};
  split.layers.front() = first;
  split.layers.back() = last;

  std::vector<double> work(pp);
  std::vector<int> next(pp);  // of each stage's chunks, the latest inner one with no extra layer
  for (int stage = 0; stage < pp; ++stage) {
    work[stage] = split.stage_layers(pipeline, stage) + (stage == head ? tail_ : 0);
    next[stage] = pipeline.vpp - (stage == head ? 2 : 1);
  }
  for (int extra = rest - base * (chunks - 2); extra > 0; --extra) {
    int best = -1;
    for (int stage = 0; stage < pp; ++stage) {
      const bool has_room = next[stage] >= (stage == 0 ? 1 : 0);
      if (has_room && (best < 0 || work[stage] <= work[best])) best = stage;
    }
    ++split.layers[pipeline.chunk_on(best, next[best]--)];
    ++work[best];
  }
  return split;
}

// The last chunk gives up layers for the head, and the first may give up one, since its stage holds
// the most activations.
std::vector<Split> Splitter::balanced(const Pipeline& pipeline) const {
  const int layers = problem_.model.layers;
  const int chunks = pipeline.chunks();
  if (chunks == 1) return {Split{{layers}}};
  const int even = layers / chunks;
  const int ideal = static_cast<int>(std::lround(std::max(0.0, (layers + tail_) / chunks - tail_)));

  std::vector<Split> splits;
  for (const int last : {even, even - 1, ideal, ideal - 1, ideal + 1}) {
    const int share = ceil_div(layers - last, chunks - 1);
    for (const int first : {share, share - 1}) {
      const int rest = layers - first - last;
      if (first < 0 || last < 0 || rest < chunks - 2 || (chunks == 2 && rest > 0)) continue;
      add_once(splits, with_end_chunks(pipeline, first, last));
    }
  }
  if (splits.empty()) {  // more chunks than layers: the ends hold only the embedding and the head
    splits.push_back(with_end_chunks(pipeline, 0, 0));
  }
  if (layers % chunks != 0) {
    const auto busiest = [&](const Split& split) {
      double most = split.stage_layers(pipeline, pipeline.stage_of(chunks - 1)) + tail_;
      for (int stage = 0; stage < pipeline.pp; ++stage)
        most = std::max<double>(most, split.stage_layers(pipeline, stage));
      return std::tuple{most, split.layers.back(), split.layers.front()};
    };
    std::stable_sort(splits.begin(), splits.end(),
                     [&](const Split& a, const Split& b) { return busiest(a) < busiest(b); });
  }
  return splits;
}

bool Splitter::ends_agree(const Split& split, const Pipeline& pipeline, OnRefusal on) const {
  const auto agrees = [&](const std::vector<int>& allowed, int stage, const char* key) {
    const int layers = split.stage_layers(pipeline, stage);
    if (allowed.empty() || std::find(allowed.begin(), allowed.end(), layers) != allowed.end())
      return true;
    if (on == OnRefusal::answer) return false;
    throw Error(
        key, fmt::format("{} = {}, but pipeline_layout gives that stage {}; leave one of them out",
                         key, allowed.front(), layers));
  };
  return agrees(choices_.first_stage_layers, 0, "layout.first_stage_layers") &&
         agrees(choices_.last_stage_layers, pipeline.pp - 1, "layout.last_stage_layers");
}

std::vector<Split> Splitter::splits(const Pipeline& pipeline, OnRefusal on) const {
  std::vector<Split> splits;
  if (!written_.empty()) {
    std::copy_if(written_.begin(), written_.end(), std::back_inserter(splits),
                 [&](const Split& split) {
                   return legal_split(problem_, pipeline.pp, pipeline.vpp, split, on) &&
                          ends_agree(split, pipeline, on);
                 });
    return splits;
  }
  if (choices_.first_stage_layers.empty() && choices_.last_stage_layers.empty())
    return balanced(pipeline);

  const auto or_open = [](const std::vector<int>& list) {
    return list.empty() ? std::vector{kOpen} : list;
  };
  std::set<std::vector<int>> seen;
  for (const int first : or_open(choices_.first_stage_layers)) {
    for (const int last : or_open(choices_.last_stage_layers)) {
      auto split = with_end_stages(problem_.model, pipeline, first, last, on);
      if (split && seen.insert(split->layers).second) splits.push_back(std::move(*split));
    }
  }
  return splits;
}

}  // namespace autotune
