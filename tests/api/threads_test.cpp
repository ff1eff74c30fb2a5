// These link the shared library, as a user does. The preset `threads` runs them under
// ThreadSanitizer.

#include <future>
#include <latch>
#include <string>
#include <vector>

#include "autotune/autotune.h"
#include "testing.h"

namespace autotune {
namespace {

constexpr int kThreads = 6;

Job job_on(const std::string& gpu) {
  return parse_job("", {"model=llama3-8b", "layers=8", "gpu=" + gpu, "gpus=8", "seq_len=4096",
                        "global_batch=16"});
}

std::string everything(Job job, int threads) {
  const SearchResult found = search(job, {.top = 3, .threads = threads});
  std::string text = to_json(job, found) + to_text(job, found);
  job.layout = pin(found.plans.at(0).layout);
  const Estimate plan = estimate(job);
  return text + to_json(job, plan) + to_json(ranks(job)) + to_json(job) +
         to_json(export_plan(job, plan.layout), plan) +
         error_of([] { find_model("no such model"); });
}

template <class Work>
std::vector<std::string> all_at_once(Work work) {
  std::latch ready(kThreads);
  std::vector<std::future<std::string>> running(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    running[thread] = std::async(std::launch::async, [&, thread] {
      ready.arrive_and_wait();
      return work(thread);
    });
  }
  std::vector<std::string> results(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) results[thread] = running[thread].get();
  return results;
}

std::optional<ErrorKind> kind_of_error(auto call) try {
  call();
  return std::nullopt;
} catch (const Error& error) {
  return error.kind();
}

}  // namespace

// The threads come first, so that they are the ones to fill the library's caches.
TEST_CASE("threads with jobs of their own get what one thread gets") {
  const std::vector<std::string> gpus{"h100", "a100", "b200"};
  const auto results =
      all_at_once([&gpus](int thread) { return everything(job_on(gpus[thread % 3]), 2); });
  for (int thread = 0; thread < kThreads; ++thread)
    CHECK(results[thread] == everything(job_on(gpus[thread % 3]), 1));
}

TEST_CASE("ranks that share a job get one plan, whatever their number of threads") {
  const Job job = job_on("h100");
  const auto results = all_at_once(
      [&job](int thread) { return to_json(job, search(job, {.threads = thread + 1})); });
  for (const std::string& result : results) CHECK(result == results.front());
}

TEST_CASE("another thread can stop a search") {
  const Job job = parse_job(
      "", {"model=deepseek-v3", "gpu=h100", "gpus=2048", "seq_len=4096", "global_batch=16384"});
  std::stop_source stop;
  auto kind = std::async(std::launch::async, [&] {
    return kind_of_error(
        [&] { search(job, {.prune = false, .stop = stop.get_token()}); });  // hours
  });
  kind.wait_for(std::chrono::milliseconds(100));
  stop.request_stop();
  CHECK(kind.get() == ErrorKind::cancelled);
}

TEST_CASE("an error tells a bad job from an illegal layout, and both from a failed measurement") {
  Job job = job_on("h100");
  const ProfileOptions options{.out = "unused", .hardware = true, .command = "no-such-command"};
  CHECK(kind_of_error([&] { profile(job, options); }) == ErrorKind::failed);
  job.layout.tp = {3};
  CHECK(kind_of_error([&] { estimate(job); }) == ErrorKind::illegal_layout);
  CHECK(kind_of_error([&] { search(job); }) == ErrorKind::illegal_layout);
  job.training.seq_len = -1;
  CHECK(kind_of_error([&] { estimate(job); }) == ErrorKind::bad_input);
}

}  // namespace autotune
