// Towers that no job can state yet, against the plain models that they are made of.

#include <fmt/format.h>

#include "model/step/priced_layout.h"
#include "problems.h"
#include "testing.h"

namespace autotune {
namespace {

Case plain(int layers, int ffn_hidden, int seq_len = 1024) {
  return {R"(
model: {hidden: 1024, heads: 8, vocab: 1024}
cluster: {gpu: h100, gpus: 1}
training: {global_batch: 1}
)",
          {fmt::format("layers={}", layers), fmt::format("ffn_hidden={}", ffn_hidden),
           fmt::format("seq_len={}", seq_len)}};
}

struct Totals {
  double parameters = 0;
  Seconds gemm_s = 0;
  Seconds attention_s = 0;
};

Totals totals_of(const Problem& problem) {
  PricedLayout priced(problem, {}, {{problem.model.layers}});
  const TimeByCause time = priced.step().time_by_cause();
  return {priced.step().state(0).parameters.all(), time.gemm, time.attention};
}

// Adds a layer like the first of `other`, and returns its kind.
int add_kind(Towers& towers, const Towers& other, int tower) {
  LayerKind kind;
  for (const int block : other.layer(0).blocks) {
    kind.blocks.push_back(static_cast<int>(towers.blocks.size()));
    towers.blocks.emplace_back(other.blocks[block]).tower = tower;
  }
  towers.kinds.push_back(kind);
  return static_cast<int>(towers.kinds.size()) - 1;
}

// What a second layer adds to the plain model.
void add_layer(Totals& sum, int ffn_hidden, int seq_len, int times = 1) {
  const Totals one = totals_of(plain(1, ffn_hidden, seq_len).problem);
  const Totals two = totals_of(plain(2, ffn_hidden, seq_len).problem);
  sum.parameters += times * (two.parameters - one.parameters);
  sum.gemm_s += times * (two.gemm_s - one.gemm_s);
  sum.attention_s += times * (two.attention_s - one.attention_s);
}

void check_totals(const Problem& problem, const Totals& expected) {
  const Totals found = totals_of(problem);
  CHECK(found.parameters == expected.parameters);
  CHECK(found.gemm_s == Approx(expected.gemm_s));
  CHECK(found.attention_s == Approx(expected.attention_s));
}

TEST_CASE("twelve layers of twelve widths cost what each does in a model of its own") {
  Problem problem = plain(12, 1024).problem;
  Totals expected = totals_of(plain(1, 1024).problem);
  for (int layer = 1; layer < 12; ++layer) {
    const int width = 1024 * (layer + 1);
    const int kind = add_kind(problem.towers, plain(1, width).problem.towers, 0);
    problem.towers.list.back().layers[layer] = kind;
    add_layer(expected, width, 1024);
  }
  check_totals(problem, expected);
}

TEST_CASE("a tower before the decoder runs its layers on its own tokens") {
  Problem problem = plain(2, 1024).problem;
  Totals expected = totals_of(problem);
  Towers& towers = problem.towers;
  for (Block& block : towers.blocks) block.tower = 1;
  const int kind = add_kind(towers, plain(1, 4096).problem.towers, 0);
  towers.list.insert(towers.list.begin(),
                     {[](const Training&) { return 8192; }, 1024, {kind, kind, kind}});
  add_layer(expected, 4096, 8192, 3);
  check_totals(problem, expected);
}

}  // namespace
}  // namespace autotune
