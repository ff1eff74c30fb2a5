// Serving's times against data sheets and a simulated scheduler, and its search against brute
// force.

#include <algorithm>

#include "autotune/autotune.h"
#include "serving/load.h"
#include "src/store/problem.h"
#include "testing.h"

namespace autotune {
namespace {

using Overrides = std::vector<std::string>;

Job job_with(const Overrides& overrides) {
  return parse_job(R"(
model: llama3-8b
cluster: {gpu: h100, gpus: 1}
serving: {input_tokens: 1024, output_tokens: 256}
)",
                   overrides);
}

ServingFigures served(const Overrides& overrides) {
  return estimate(job_with(overrides)).serving.value();
}

struct Request {
  int prompt = 0;  // tokens that are left of each
  int output = 0;
};

// vLLM's scheduler: a token for each request that decodes, and the rest of the budget for prompts.
StepLoad schedule(std::vector<Request>& requests, int budget) {
  StepLoad load;
  for (Request& request : requests) {
    if (request.prompt > 0) continue;
    --request.output;
    ++load.decoding;
    --budget;
  }
  for (Request& request : requests) {
    const int chunk = std::min(request.prompt, budget);
    request.prompt -= chunk;
    budget -= chunk;
    load.prefill += chunk;
  }
  load.others_prefill = load.prefill;
  return load;
}

// Output tokens a second, with clients that each send a new request when theirs ends.
double simulate(const Job& job, int clients) {
  const ServingProblem problem = serving_problem_of(job);
  const Serving& serving = problem.serving;
  const Layout layout;
  Replica replica(problem, layout);
  std::vector<Request> requests(clients);
  for (int i = 0; i < clients; ++i) requests[i].output = 1 + i * serving.output_tokens / clients;
  Seconds clock = 0;
  int finished = 0;
  while (finished < 8 * clients) {
    clock += total_time(step_time(replica, schedule(requests, serving.max_prefill_tokens), 1));
    for (Request& request : requests) {
      if (request.output > 0) continue;
      request = {serving.input_tokens, serving.output_tokens - 1};
      ++finished;
    }
  }
  return (finished - clients / 2.0) * serving.output_tokens / clock;
}

double best_by_brute_force(Job job) {
  double best = 0;
  for (int tp = 1; tp <= job.cluster.gpus; ++tp) {
    for (int pp = 1; tp * pp <= job.cluster.gpus; ++pp) {
      for (int ep = 1; ep <= job.cluster.gpus; ++ep) {
        job.layout = {.tp = {tp}, .pp = {pp}, .ep = {ep}};
        try {
          const Estimate plan = estimate(job);
          if (plan.fits && plan.serving.value().meets_targets)
            best = std::max(best, plan.tokens_per_s);
        } catch (const Error& error) {
          CHECK_FALSE(error.key().empty());
        }
      }
    }
  }
  return best;
}

}  // namespace

// 7.5 billion weights beside the embedding table, at 3.35 TB/s.
TEST_CASE("one request's token takes less than twice the time to read the weights") {
  const double reading_ms = 1e3 * 7.505e9 * 2 / 3.35e12;
  const double tpot_ms = served({"concurrency=1"}).tpot_ms;
  CHECK(tpot_ms > reading_ms);
  CHECK(tpot_ms < 2 * reading_ms);
  CHECK(served({"concurrency=1", "weight_precision=int4"}).tpot_ms < 0.6 * tpot_ms);
}

TEST_CASE("a long prompt takes a little longer than its arithmetic") {
  const double flops = 2 * 6.98e9 * 8192 + 32 * 2.0 * 8192 * 8192 * 4096;
  const double least_ms = 1e3 * flops / 989e12;
  const double ttft_ms = served({"concurrency=1", "input_tokens=8192"}).ttft_ms;
  CHECK(ttft_ms > least_ms);
  CHECK(ttft_ms < 2.2 * least_ms);
}

TEST_CASE("a long context adds the time to read its cache") {
  const auto tpot_ms = [](const char* tokens) {
    return served({"concurrency=4", "static_batch=true", tokens}).tpot_ms;
  };
  const double reading_ms = 1e3 * 4 * 64000 * 131072 / 3.35e12;
  const double added_ms = tpot_ms("input_tokens=65000") - tpot_ms("input_tokens=1000");
  CHECK(added_ms > reading_ms);
  CHECK(added_ms < 1.5 * reading_ms);
}

TEST_CASE("one request reads only the experts that it chose") {
  const double all_weights_ms = 1e3 * 46.7e9 * 2 / 4.8e12;
  const auto tpot_ms = [](const char* requests) {
    return served({"model=mixtral-8x7b", "gpu=h200", "static_batch=true", requests}).tpot_ms;
  };
  CHECK(tpot_ms("concurrency=1") < all_weights_ms);
  CHECK(tpot_ms("concurrency=64") > all_weights_ms);
}

TEST_CASE("the steady state is that of a scheduler run step by step") {
  for (const int clients : {2, 16, 64}) {
    for (const char* prompt : {"input_tokens=128", "input_tokens=1024", "input_tokens=6000"}) {
      const Job job =
          job_with({prompt, "max_prefill_tokens=2048", "concurrency=" + std::to_string(clients)});
      CAPTURE(clients, prompt);
      CHECK(estimate(job).tokens_per_s == Approx(simulate(job, clients)).epsilon(0.1));
    }
  }
}

TEST_CASE("throughput is the requests under way over the time that one takes") {
  for (const char* batches : {"static_batch=true", "static_batch=false"}) {
    for (const char* requests : {"concurrency=1", "concurrency=48", "concurrency=5000"}) {
      const ServingFigures figures = served({batches, requests});
      const double request_s = (figures.ttft_ms + 255 * figures.tpot_ms) / 1e3;
      CHECK(figures.output_tokens_per_s == Approx(figures.concurrency * 256 / request_s));
    }
  }
}

TEST_CASE("the load has the throughput of the best one that meets the targets") {
  for (const char* prompt : {"input_tokens=1024", "input_tokens=16000"}) {
    const ServingFigures chosen = served({prompt, "max_tpot_ms=15"});
    CHECK(chosen.tpot_ms <= 15);
    double best = 0;
    for (int requests = 1; requests <= 80; ++requests) {
      const ServingFigures each =
          served({prompt, "max_tpot_ms=15", "concurrency=" + std::to_string(requests)});
      if (each.meets_targets) best = std::max(best, each.output_tokens_per_s);
    }
    CHECK(chosen.output_tokens_per_s == Approx(best).epsilon(0.02));
  }
}

// A step of 2,048 tokens is full with one prompt, so further requests only queue.
TEST_CASE("of loads with the same throughput, the lightest is chosen") {
  const Overrides prompts{"input_tokens=8000", "output_tokens=4", "max_prefill_tokens=2048"};
  const ServingFigures chosen = served(prompts);
  CHECK(chosen.max_concurrency > 40);
  CHECK(chosen.concurrency <= 2);
  CHECK(chosen.output_tokens_per_s > 0.98 * chosen.curve.back().output_tokens_per_s);
}

TEST_CASE("replicas with unequal loads serve what each would alone") {
  const auto alone = [](const char* requests) { return served({requests}).output_tokens_per_s; };
  CHECK(served({"gpus=4", "concurrency=9"}).output_tokens_per_s ==
        Approx(alone("concurrency=3") + 3 * alone("concurrency=2")));
}

// Mixtral has 12.6 billion weights in the layers that a token passes.
TEST_CASE("replicas that share experts wait for each other's prompts") {
  const auto request_s = [](const char* requests) {
    const ServingFigures figures = served(
        {"model=mixtral-8x7b", "gpus=8", "ep=8", "input_tokens=8192", "output_tokens=4", requests});
    return (figures.ttft_ms + 3 * figures.tpot_ms) / 1e3;
  };
  const double arithmetic_s = 2 * 12.6e9 * 8192 / 989e12;
  CHECK(request_s("concurrency=8") > arithmetic_s);
  CHECK(request_s("concurrency=1") < arithmetic_s);  // idle replicas lend their experts
}

// 7 billion weights and 8,192 tokens, at the data sheets' rates.
TEST_CASE("narrow weights speed up a prompt only on a GPU that has their arithmetic") {
  const auto speedup = [](const std::string& gpu, const std::string& weights) {
    const Overrides wide{"gpu=" + gpu, "concurrency=1", "input_tokens=8192"};
    Overrides narrow = wide;
    narrow.push_back("quantization={weights: " + weights + "}");
    return served(wide).ttft_ms / served(narrow).ttft_ms;
  };
  CHECK(speedup("a100", "{precision: fp8}") == Approx(1).epsilon(0.05));
  CHECK(speedup("h100", "{precision: nvfp4}") == Approx(1).epsilon(0.05));
  CHECK(speedup("h100", "{precision: fp8, activations: bf16}") == Approx(1).epsilon(0.05));
  CHECK(speedup("h100", "{precision: fp8}") > 1.2);
  CHECK(speedup("a100", "{precision: int8, activations: int8}") > 1.2);
  CHECK(speedup("b200", "{precision: nvfp4}") > 1.1 * speedup("b200", "{precision: fp8}"));
}

TEST_CASE("the search finds what trying every layout finds, on the examples") {
  for (const char* file : {"examples/serve-llama3-70b.yaml", "examples/serve-deepseek-v3.yaml"}) {
    const Job job = load_job(file);
    const SearchResult found = search(job);
    REQUIRE_FALSE(found.plans.empty());
    CHECK(found.plans[0].tokens_per_s == best_by_brute_force(job));
    CHECK(found.plans[0].serving.value().tpot_ms <= job.serving.value().max_tpot_ms);
  }
}

TEST_CASE("a serving job can be built from structs") {
  Job job;
  job.model = find_model("llama3-8b");
  job.cluster = {.gpu = find_device("h100"), .gpus = 1};
  job.serving = Serving{.input_tokens = 1024, .output_tokens = 256};
  CHECK(estimate(job).tokens_per_s == served({}).output_tokens_per_s);
  CHECK(contains(export_plan(job, {}, {.to = ExportTarget::vllm}).text, "\nvllm serve"));
  job.training.seq_len = 4096;
  CHECK_THROWS_AS(estimate(job), Error);
}

}  // namespace autotune
