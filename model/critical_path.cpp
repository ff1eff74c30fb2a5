#include "model/critical_path.h"

#include <algorithm>

namespace autotune {
namespace {

constexpr std::size_t kMostCachedTasks = 1U << 19U;
constexpr int kWalkedRounds = 6;  // of pp micro-batches, before the steady state is extended
constexpr int kEarlierRounds = 4;

Seconds stage_work(const Pipeline& pipeline, std::span<const ChunkTime> chunks, int stage) {
  Seconds work = 0;
  for (std::size_t chunk = stage; chunk < chunks.size(); chunk += pipeline.pp) {
    work += chunks[chunk].forward_s + chunks[chunk].backward_s;
  }
  return work;
}

}  // namespace

void earliest_finish(const Pipeline& pipeline, std::span<const ChunkTime> chunks,
                     std::span<Seconds> finish) {
  Seconds start = 0;
  for (int stage = 0; stage < pipeline.pp; ++stage) {
    finish[stage] = start + pipeline.micro_batches * stage_work(pipeline, chunks, stage);
    start += chunks[stage].forward_s + chunks[stage].send_s;
  }
  for (int stage = pipeline.pp - 2; stage >= 0; --stage) {
    finish[stage] = std::max(finish[stage],
                             finish[stage + 1] + chunks[stage].send_s + chunks[stage].backward_s);
  }
}

// Sweeps the stages, taking from each every pass whose input exists, until all are taken.
const std::vector<ScheduleWalker::Task>& ScheduleWalker::tasks_of(const Pipeline& pipeline) {
  if (const auto found = schedules_.find(pipeline); found != schedules_.end()) return found->second;
  const int chunks = pipeline.pp * pipeline.vpp;
  const std::size_t steps = 2 * static_cast<std::size_t>(chunks);  // of one micro-batch
  const std::size_t total = steps * pipeline.micro_batches;
  if (cached_tasks_ + total > kMostCachedTasks) {
    schedules_.clear();
    cached_tasks_ = 0;
  }
  cached_tasks_ += total;

  std::vector<std::vector<Pass>> orders;
  orders.reserve(pipeline.pp);
  for (int stage = 0; stage < pipeline.pp; ++stage) orders.push_back(stage_order(pipeline, stage));
  std::vector<std::size_t> taken(pipeline.pp);
  std::vector<int> next_step(pipeline.micro_batches);
  std::vector<int> last_task(pipeline.micro_batches);
  std::vector<Task>& tasks = schedules_[pipeline];
  tasks.reserve(total);
  for (int sweep = 0; tasks.size() < total; ++sweep) {
    for (int i = 0; i < pipeline.pp; ++i) {
      const int stage = sweep % 2 == 0 ? i : pipeline.pp - 1 - i;
      for (; taken[stage] < orders[stage].size(); ++taken[stage]) {
        const Pass& pass = orders[stage][taken[stage]];
        const int chunk = pass.chunk * pipeline.pp + stage;
        const int step = pass.backward ? 2 * chunks - 1 - chunk : chunk;
        if (step != next_step[pass.micro_batch]) break;
        ++next_step[pass.micro_batch];
        tasks.push_back({stage, step, last_task[pass.micro_batch]});
        last_task[pass.micro_batch] = static_cast<int>(tasks.size());
      }
    }
  }
  return tasks;
}

void ScheduleWalker::walk(const Pipeline& pipeline, std::span<const ChunkTime> chunks,
                          std::span<Seconds> finish) {
  const std::vector<Task>& tasks = tasks_of(pipeline);
  const std::size_t count = chunks.size();
  durations_.resize(2 * count);
  for (std::size_t i = 0; i < count; ++i) {
    durations_[i] = {chunks[i].forward_s, i + 1 < count ? chunks[i].send_s : 0};
    durations_[2 * count - 1 - i] = {chunks[i].backward_s, i > 0 ? chunks[i - 1].send_s : 0};
  }
  arrivals_.resize(std::max(arrivals_.size(), tasks.size() + 1));
  std::fill(finish.begin(), finish.end(), 0.0);
  std::size_t index = 0;
  for (const Task& task : tasks) {
    const auto [work, send] = durations_[task.duration];
    finish[task.stage] = std::max(finish[task.stage], arrivals_[task.after]) + work;
    arrivals_[++index] = finish[task.stage] + send;
  }
}

void ScheduleWalker::finish_times(const Pipeline& pipeline, std::span<const ChunkTime> chunks,
                                  std::span<Seconds> finish) {
  const int pp = pipeline.pp;
  if (pp == 1) return earliest_finish(pipeline, chunks, finish);
  if (pipeline.micro_batches <= (kWalkedRounds + kEarlierRounds) * pp) {
    return walk(pipeline, chunks, finish);
  }
  scratch_.resize(pp);
  walk({pp, pipeline.vpp, kEarlierRounds * pp}, chunks, scratch_);
  walk({pp, pipeline.vpp, kWalkedRounds * pp}, chunks, finish);
  const Seconds each = (finish[0] - scratch_[0]) / ((kWalkedRounds - kEarlierRounds) * pp);
  earliest_finish(pipeline, chunks, scratch_);
  for (int stage = 0; stage < pp; ++stage) {
    finish[stage] = std::max(scratch_[stage],
                             finish[stage] + each * (pipeline.micro_batches - kWalkedRounds * pp));
  }
}

}  // namespace autotune
