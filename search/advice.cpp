#include "search/advice.h"

#include <algorithm>
#include <bit>
#include <set>

#include "search/search.h"

namespace autotune {
namespace {

constexpr double kWorthwhileGain = 1.15;  // in tokens a second on each GPU
constexpr int kMostGpus = 1 << 20;
constexpr int kShortestSequence = 128;
constexpr int kSteps = 8;  // tried between one power of two and the next

int power_of_two_below(int value) {
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(std::max(value, 1))));
}

class Adviser {
 public:
  Adviser(const Problem& problem, const LayoutChoices& choices, const SearchOptions& options)
      : problem_(problem),
        choices_(choices),
        options_{.top = 1, .threads = options.threads, .stop = options.stop} {}

  [[nodiscard]] std::optional<Suggestion> with_gpus(int gpus) const {
    return best(on_gpus(gpus), without_dp(), "cluster.gpus", gpus + problem_.training.vision_gpus);
  }

  // The best share of the GPUs for a vision tower alone, of those that leave the decoder whole
  // nodes or a power of two.
  [[nodiscard]] std::optional<Suggestion> with_vision_ranks() const {
    const int gpus = problem_.cluster.gpus;
    const int node = std::min(problem_.cluster.gpus_per_node, gpus);
    std::set<int> counts;
    for (int ranks = node == gpus ? 1 : node; ranks <= gpus / 2; ranks *= 2) counts.insert(ranks);
    if (gpus > 1) counts.insert(gpus - static_cast<int>(std::bit_floor(gpus - 1U)));
    const LayoutChoices choices = without_dp();
    std::optional<Suggestion> fastest;
    for (const int ranks : counts) {
      Problem changed = problem_;
      changed.cluster.gpus -= changed.training.vision_gpus = ranks;
      std::optional<Suggestion> found = best(changed, choices, "training.vision_gpus", ranks);
      if (found && (!fastest || found->best.step_s < fastest->best.step_s))
        fastest = std::move(found);
    }
    return fastest;
  }

  [[nodiscard]] std::optional<Suggestion> with_batch(int batch) const {
    return with(&Training::global_batch, "training.global_batch", batch);
  }

  // Doubles until a plan fits, then tries whole nodes between that count and the one before.
  [[nodiscard]] std::optional<Suggestion> more_gpus() const {
    const int gpus = problem_.cluster.gpus;
    for (int high = 2 * power_of_two_below(gpus); high <= kMostGpus; high *= 2) {
      if (!fits_gpus(high)) continue;
      const int step = std::max(high / 2 / kSteps, problem_.cluster.gpus_per_node);
      int count = (std::max(gpus, high / 2) / step + 1) * step;
      while (count < high && !fits_gpus(count)) count += step;
      return with_gpus(std::min(count, high));
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<Suggestion> shorter_sequence() const {
    const int seq_len = problem_.training.seq_len;
    if (seq_len <= kShortestSequence || !fits_seq_len(kShortestSequence)) return std::nullopt;
    int low = power_of_two_below(seq_len - 1);
    while (low > kShortestSequence && !fits_seq_len(low)) low /= 2;
    const int step = std::max(low / kSteps, kShortestSequence);
    int length = low;
    while (length + step < std::min(seq_len, 2 * low) && fits_seq_len(length + step))
      length += step;
    return with(&Training::seq_len, "training.seq_len", length);
  }

 private:
  [[nodiscard]] Problem on_gpus(int gpus) const {
    Problem changed = problem_;
    changed.cluster.gpus = gpus;
    return changed;
  }

  // It follows from the GPUs.
  [[nodiscard]] LayoutChoices without_dp() const {
    LayoutChoices choices = choices_;
    choices.dp.clear();
    return choices;
  }

  [[nodiscard]] bool fits_gpus(int gpus) const {
    return has_safe_layout(on_gpus(gpus), without_dp(), options_);
  }

  [[nodiscard]] bool fits_seq_len(int seq_len) const {
    Problem changed = problem_;
    changed.training.seq_len = seq_len;
    return seq_len >= problem_.training.images * problem_.training.image_tokens &&
           has_safe_layout(changed, choices_, options_);
  }

  [[nodiscard]] std::optional<Suggestion> with(int Training::*field, const char* key,
                                               int value) const {
    Problem changed = problem_;
    changed.training.*field = value;
    return best(changed, choices_, key, value);
  }

  [[nodiscard]] std::optional<Suggestion> best(const Problem& changed, const LayoutChoices& choices,
                                               const char* key, int value) const {
    std::optional<Estimate> plan = best_safe_plan(changed, choices, options_);
    if (!plan) return std::nullopt;
    return Suggestion{key, value, std::move(*plan)};
  }

  const Problem& problem_;
  const LayoutChoices& choices_;
  SearchOptions options_;
};

// The multiples of `step` on each side of a value that is not one.
void add_neighbours(std::set<int>& values, int value, int step) {
  if (value % step == 0) return;
  if (value > step) values.insert(value / step * step);
  values.insert((value / step + 1) * step);
}

std::set<int> rounder_gpus(const Cluster& cluster) {
  const int power = power_of_two_below(cluster.gpus);
  std::set<int> counts;
  if (cluster.gpus > cluster.gpus_per_node) {
    add_neighbours(counts, cluster.gpus, std::max(power / kSteps, cluster.gpus_per_node));
  }
  add_neighbours(counts, cluster.gpus, power);
  return counts;
}

// dp must divide both the batch and the GPUs, so a batch wants the GPUs' odd factor and many twos.
std::set<int> rounder_batches(int batch, int gpus) {
  const int odd = gpus >> std::countr_zero(static_cast<unsigned>(gpus));
  std::set<int> batches;
  add_neighbours(batches, batch, power_of_two_below(batch / kSteps));
  if (odd > 1 && odd <= batch)
    add_neighbours(batches, batch, odd * power_of_two_below(batch / kSteps / odd));
  return batches;
}

// The nearest value on each side for which try_value finds a good plan.
template <class Try>
void add_nearest(std::vector<Suggestion>& suggestions, const std::set<int>& values, int current,
                 Try try_value) {
  const auto take_first = [&](auto from, auto to) {
    for (; from != to; ++from) {
      if (std::optional<Suggestion> found = try_value(*from))
        return suggestions.push_back(std::move(*found));
    }
  };
  const auto above = values.upper_bound(current);
  take_first(std::make_reverse_iterator(above), values.rend());
  take_first(above, values.end());
}

double tokens_per_gpu(const Estimate& plan) {
  const Layout& layout = plan.layout;
  return plan.tokens_per_s / layout.tp / layout.pp / layout.dp / layout.cp;
}

}  // namespace

std::vector<Suggestion> suggest(const Problem& problem, const LayoutChoices& choices,
                                const SearchOptions& options, const SearchResult& result) {
  const Adviser adviser(problem, choices, options);
  const bool forced = result.needs_offload;
  const double to_beat =
      result.plans.empty() || forced ? 0 : kWorthwhileGain * tokens_per_gpu(result.plans.front());
  const auto if_good = [to_beat](std::optional<Suggestion> found) {
    return found && tokens_per_gpu(found->best) > to_beat ? std::move(found) : std::nullopt;
  };

  std::vector<Suggestion> suggestions;
  const int gpus = problem.cluster.gpus;
  const int batch = problem.training.global_batch;
  if (problem.training.images > 0 && problem.training.vision_gpus == 0 &&
      problem.spec().splits_vision) {
    std::optional<Suggestion> apart = adviser.with_vision_ranks();
    if (apart && (to_beat == 0 || apart->best.step_s < result.plans.front().step_s))
      suggestions.push_back(std::move(*apart));
  }
  std::set<int> counts = rounder_gpus(problem.cluster);
  if (result.closest || forced) {
    if (auto found = adviser.more_gpus()) suggestions.push_back(std::move(*found));
    if (auto found = adviser.shorter_sequence()) suggestions.push_back(std::move(*found));
    counts.erase(counts.upper_bound(gpus), counts.end());
  }
  add_nearest(suggestions, counts, gpus,
              [&](int count) { return if_good(adviser.with_gpus(count)); });
  add_nearest(suggestions, rounder_batches(batch, gpus), batch,
              [&](int size) { return if_good(adviser.with_batch(size)); });
  return suggestions;
}

}  // namespace autotune
