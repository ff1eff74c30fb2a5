// Reports of results made by hand, at sizes that real jobs seldom reach.

#include <algorithm>
#include <sstream>

#include "src/output/reports.h"
#include "testing.h"

namespace autotune {
namespace {

constexpr Bytes kGib = Bytes{1} << 30U;

Job huge_job() {
  Job job = complete(parse_job(R"(
model: deepseek-v3
cluster: {gpu: h100-sxm-80gb, gpus: 131072}
training: {seq_len: 131072, global_batch: 65536}
)"));
  job.model.name = std::string(300, 'x') + "\xff\x1b";
  return job;
}

Estimate huge_plan() {
  Estimate plan{.layout = {.tp = 16,
                           .pp = 32,
                           .dp = 1024,
                           .cp = 128,
                           .ep = 256,
                           .etp = 16,
                           .vpp = 16,
                           .pipeline_layout = "Et|(tt|)*30mL",
                           .recompute = Recompute::selective,
                           .recompute_modules = 127},
                .fits = true,
                .tight = true,
                .step_s = 12345,
                .tokens_per_s = 123456789,
                .time = {.gemm = 12345},
                .capacity_bytes = 80 * kGib};
  const Bytes much = 12345 * kGib;
  plan.stages.assign(32, {.peak_allocated_bytes = 7 * much,
                          .required_bytes = 7 * much,
                          .memory = {much, much, much, much, much, much, much}});
  plan.stages.at(17).required_bytes = 8 * much;
  return plan;
}

std::size_t widest_line(const std::string& text) {
  std::istringstream lines(text);
  std::size_t widest = 0;
  for (std::string line; std::getline(lines, line);) widest = std::max(widest, line.size());
  return widest;
}

}  // namespace

TEST_CASE("reports of a huge job still fit in 100 columns") {
  const Estimate plan = huge_plan();
  const std::vector<Suggestion> suggestions{{"training.global_batch", 131072, plan}};
  CHECK(widest_line(report(huge_job(), plan, {})) <= 100);
  CHECK(widest_line(report(huge_job(), SearchResult{9, {plan}, plan, {}, suggestions}, {})) <= 100);
  CHECK(widest_line(report(huge_job(), SearchResult{9, {}, {}, plan, suggestions}, {})) <= 100);
}

TEST_CASE("a long pipeline is folded, but its fullest stage is shown") {
  const std::string text = report(huge_job(), huge_plan(), {});
  CHECK(contains(text, "\n   17 "));
  CHECK(contains(text, "\n   31 "));
  CHECK_FALSE(contains(text, "\n   16 "));
}

TEST_CASE("a tight plan is marked in its row") {
  CHECK(contains(report(huge_job(), SearchResult{1, {huge_plan()}}, {}), " 0.0 tight "));
}

TEST_CASE("a name that is not UTF-8 still gives JSON") {
  CHECK(contains(to_json(huge_job(), huge_plan()), R"(x\ufffd\u001b")"));
}

}  // namespace autotune
