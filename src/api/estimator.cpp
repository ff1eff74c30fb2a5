#include "autotune/estimator.h"

#include "autotune/autotune.h"
#include "model/core/layout_keys.h"
#include "model/core/names.h"
#include "model/rules/speedups.h"
#include "model/step/estimate.h"
#include "search/layout_pricer.h"
#include "src/store/problem.h"
#include "src/text/origins.h"

namespace autotune {
namespace {

// Whether `complete` has nothing to check in it that it has not checked in the job's own.
bool is_plain(const LayoutChoices& layout, const LayoutChoices& own) {
  bool plain = layout.ep_overlap == own.ep_overlap && layout.cuda_graphs == own.cuda_graphs &&
               layout.dispatcher == own.dispatcher;
  const auto check = [&plain]<class Item>(const LayoutKey& key, const std::vector<Item>& list,
                                          const std::vector<Item>& checked) {
    if (list.empty()) return;
    if constexpr (std::is_same_v<Item, int>) {
      plain = plain && list.front() >= key.least && list.front() <= key.most;
    } else if constexpr (std::is_enum_v<Item>) {
      plain = plain && static_cast<std::size_t>(list.front()) < names(Item{}).size();
    } else if constexpr (!std::is_same_v<Item, bool>) {
      plain = plain && list == checked;
    }
    plain = plain && list.size() == 1;
  };
  for_each_layout_key(check, layout, own);
  return plain;
}

}  // namespace

struct Estimator::State {
  Job job;

  std::optional<LayoutPricer> pricer;  // for training, with no `current` or vision_gpus
};

Estimator::Estimator(const Job& job) : state_(std::make_unique<State>()) {
  state_->job = complete(job);
  if (job.kind() != JobKind::training || job.training.vision_gpus > 0 ||
      job.current != LayoutChoices{})
    return;
  try {
    state_->pricer.emplace(settled(problem_of(job), job.layout));
  } catch (const Error& error) {
    throw located(job, error);
  }
}

Estimator::Estimator(Estimator&& other) noexcept = default;
Estimator& Estimator::operator=(Estimator&& other) noexcept = default;
Estimator::~Estimator() = default;

Figures Estimator::figures(const LayoutChoices& layout) {
  if (state_->pricer && is_plain(layout, state_->job.layout))
    return state_->pricer->figures(layout);
  Job changed = state_->job;
  changed.layout = layout;
  return figures_of(estimate(changed));
}

}  // namespace autotune
