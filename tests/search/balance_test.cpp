// The splits that estimate and search choose, against every split of the layers.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "model/step/priced_layout.h"
#include "problems.h"
#include "search/search.h"
#include "testing.h"

namespace autotune {
namespace {

constexpr std::string_view kRoomy = R"(
model: {hidden: 2048, ffn_hidden: 8192, heads: 16}
cluster: {gpu: h100}
layout: {tp: 1, cp: 1, dp: 1, micro_batch: 1, recompute: none}
)";

// Heavy heads, MTP layers, dense layers before the experts, and windows between full attention.
Overrides random_pipeline(Dice& dice, int pp, int vpp, int most_layers) {
  Overrides keys{fmt::format("model.layers={}", dice.between(pp * vpp, most_layers)),
                 fmt::format("model.vocab={}", dice.pick({1000, 32000, 128000, 256000})),
                 fmt::format("model.mtp_layers={}", dice.pick({0, 0, 0, 1})),
                 fmt::format("cluster.gpus={}", pp),
                 fmt::format("layout.pp={}", pp),
                 fmt::format("layout.vpp={}", vpp),
                 fmt::format("training.global_batch={}", pp * dice.pick({2, 4, 16})),
                 fmt::format("training.seq_len={}", dice.pick({2048, 8192, 32768}))};
  if (dice.chance(0.4)) {
    keys.insert(keys.end(),
                {"model.experts=8", "model.expert_ffn_hidden=1024", "model.dense_layers=2",
                 fmt::format("model.top_k={}", dice.pick({1, 8}))});
  }
  if (dice.chance(0.4)) {
    keys.insert(keys.end(), {"model.sliding_window=512",
                             fmt::format("model.full_attention_every={}", dice.between(2, 4))});
  }
  return keys;
}

// Counts through every way to give the layers to the chunks, from all in the last one on.
bool next_split(std::vector<int>& layers) {
  for (std::size_t chunk = 0; chunk + 1 < layers.size(); ++chunk) {
    if (layers.back() > 0) {
      ++layers[chunk];
      --layers.back();
      return true;
    }
    layers.back() += std::exchange(layers[chunk], 0);
  }
  return false;
}

struct Priced {
  Seconds step_s = 0;
  double safe_bytes = 0;  // the capacity at which it fails with a risk of 1%
};

// Of every split whose step may be shorter than `most_s`.
std::vector<Priced> price_splits(const Problem& problem, const Layout& layout,
                                 Seconds most_s = std::numeric_limits<Seconds>::infinity()) {
  constexpr double kOnePercentRisk = 2.33;  // in standard deviations
  const int chunks = layout.pp * layout.vpp;
  const Placements placements = place_groups(problem.cluster, layout);
  PricedBlocks blocks(problem);
  blocks.update(layout, placements);
  const LayerCosts costs = layout.recompute == Recompute::full
                               ? recomputed_layer_costs(problem, layout, blocks)
                               : layer_costs(problem, layout, blocks, 0);
  Seconds cheapest_layer = std::numeric_limits<Seconds>::infinity();
  for (int layer = 0; layer < problem.model.layers; ++layer) {
    const PassCost& pass = costs[problem.towers.decoder().layers[layer]].pass;
    cheapest_layer = std::min(cheapest_layer, pass.forward_s + pass.backward_s);
  }
  Step step(problem);
  std::vector<Priced> all;
  Split split{std::vector<int>(chunks), chunks - 1};
  split.layers.back() = problem.model.layers;
  do {
    // Every micro-batch passes the fullest chunk.
    if (std::ranges::max(split.layers) * cheapest_layer * problem.micro_batches(layout) > most_s)
      continue;
    const Chunks layers(problem, split, pipeline_of(layout));
    step.set_split(layout, placements, blocks, layers);
    step.set_recomputation({&costs, &costs, 0});
    Priced& priced = all.emplace_back(Priced{step.time()});
    for (int stage = 0; stage < layout.pp; ++stage) {
      const StageMemory memory = step.memory(stage);
      priced.safe_bytes =
          std::max(priced.safe_bytes, memory.likely + kOnePercentRisk * memory.error);
    }
  } while (next_split(split.layers));
  return all;
}

Priced fastest(const std::vector<Priced>& all) {
  return std::ranges::min(all, {}, &Priced::step_s);
}

// How many times slower than the fastest split the search's is, or estimate's if that is slower.
double shortfall(const Overrides& keys) {
  Case job(kRoomy, keys);
  job.problem.cluster.gpu.memory = Bytes{1} << 50;
  const Estimate by_default = job.estimate();
  const Layout& layout = by_default.layout;
  Seconds step_s =
      rank_layouts(job.problem, job.choices, {.top = 1, .threads = 1}, false).plans.at(0).step_s;
  if (job.problem.model.layers % (layout.pp * layout.vpp) == 0) {
    const Split split = parse_split(layout.pipeline_layout, job.problem.model);
    CHECK(std::ranges::min(split.layers) == std::ranges::max(split.layers));
  } else {
    step_s = std::max(step_s, by_default.step_s);
  }
  return step_s / fastest(price_splits(job.problem, layout, step_s)).step_s;
}

}  // namespace

TEST_CASE("where the fastest split has no room, the search finds a safe one near the best") {
  int jobs = 0;
  int found = 0;
  int close = 0;
  for (unsigned seed = 0; seed < 600; ++seed) {
    Dice dice(seed);
    Case job(kRoomy, random_pipeline(dice, dice.between(2, 4), 1, 16));
    Bytes& memory = job.problem.cluster.gpu.memory = Bytes{1} << 50;
    const Layout layout = job.estimate().layout;
    std::vector<Priced> all = price_splits(job.problem, layout);
    const double least = std::ranges::min(all, {}, &Priced::safe_bytes).safe_bytes;
    const double wanted = fastest(all).safe_bytes;
    if (wanted < 1.1 * least) continue;
    const double capacity = least + (wanted - least) * dice.between(1, 7) / 10;
    memory = static_cast<Bytes>(capacity);
    all = price_splits(job.problem, layout);  // a full allocator takes time
    std::erase_if(all, [&](const Priced& each) { return each.safe_bytes > capacity; });
    const SearchResult result =
        rank_layouts(job.problem, job.choices, {.top = 1, .threads = 1}, false);
    ++jobs;
    if (!leads_safely(result)) continue;
    ++found;
    close += result.plans.front().step_s <= 1.02 * fastest(all).step_s ? 1 : 0;
  }
  CHECK(jobs >= 200);
  CHECK(found >= jobs * 99 / 100);
  CHECK(close >= jobs * 97 / 100);
}

TEST_CASE("the chosen split is within 2% of the fastest of all, and in 99% of jobs within 1%") {
  constexpr unsigned kJobs = 600;
  unsigned close = 0;
  for (unsigned seed = 0; seed < kJobs; ++seed) {
    Dice dice(seed);
    const int pp = dice.between(2, 4);
    Overrides keys = random_pipeline(dice, pp, pp == 4 ? 1 : dice.between(1, 2), 14);
    if (dice.chance(0.2))
      keys.insert(keys.end(), {"layout.recompute=full", "layout.recompute_layers=64"});
    INFO(fmt::format("seed {}: {}", seed, fmt::join(keys, " ")));
    const double ratio = shortfall(keys);
    CHECK(ratio <= 1.02);
    close += ratio <= 1.01 ? 1 : 0;
  }
  CHECK(close >= kJobs * 99 / 100);
}

TEST_CASE("the split of nine stages is within 2% of the fastest, and in 95% of jobs within 1%",
          "[exhaustive]") {
  constexpr unsigned kJobs = 60;
  unsigned close = 0;
  for (unsigned seed = 0; seed < kJobs; ++seed) {
    Dice dice(seed);
    const Overrides keys = random_pipeline(dice, 9, 1, 10);
    INFO(fmt::format("seed {}: {}", seed, fmt::join(keys, " ")));
    const double ratio = shortfall(keys);
    CHECK(ratio <= 1.02);
    close += ratio <= 1.01 ? 1 : 0;
  }
  CHECK(close >= kJobs * 95 / 100);
}

}  // namespace autotune
