#include "search/tuning/forecast.h"

#include <fmt/format.h>

#include <algorithm>

#include "autotune/error.h"
#include "model/hardware/factors.h"
#include "model/rules/speedups.h"
#include "model/step/uncertainty.h"

namespace autotune {

Estimate estimate_whole(const Problem& problem, const Layout& layout) {
  return estimate_choices(problem, pin(layout));
}

Forecaster::Forecaster(const Problem& problem, const Layout& layout, const Observed& observed)
    : problem_(settled(problem, pin(layout))),
      given_(problem.calibration),
      resolved_(resolve_layout(problem, pin(layout))),
      observed_(observed),
      priced_(problem_, resolved_.layout, resolved_.split) {
  if (const int stage = observed.stage.value_or(0); stage < 0 || stage >= layout.pp) {
    throw Error("layout.pp",
                fmt::format("a run's memory is that of stage {}, and layout.pp = {} has stages 0 "
                            "to {}; check that the run and the layout belong together",
                            stage, layout.pp, layout.pp - 1));
  }
}

Step& Forecaster::step_under(const Factors& factors) {
  if (factors != problem_.calibration.factors) {
    if (watcher_) watcher_();
    set_factors(problem_, given_, factors);
    priced_.reprice();
  }
  return priced_.step();
}

Seconds Forecaster::step_s(const Factors& factors) { return step_under(factors).time(); }

std::array<Seconds, 2> Forecaster::step_s_range(const Factors& factors) {
  Step& step = step_under(factors);
  const Seconds time_s = step.time();
  return step_range(problem_, time_s,
                    network_share(step.time_by_cause(), time_s, priced_.placements()));
}

StageMemory Forecaster::neediest_stage(const Factors& factors) {
  const Step& step = step_under(factors);
  StageMemory neediest;
  for (int stage = 0; stage < layout().pp; ++stage) {
    const StageMemory memory = step.memory(stage);
    if (memory.likely > neediest.likely) neediest = memory;
  }
  return neediest;
}

bool Forecaster::fits_host() { return priced_.step().fits_host(); }

RunForecast Forecaster::forecast(const Factors& factors) {
  Step& step = step_under(factors);
  RunForecast result{.step_s = step.time()};
  for (int stage = 0; stage < layout().pp; ++stage) {
    const StageMemory memory = step.memory(stage);
    result.oom_risk = std::max(result.oom_risk,
                               oom_risk(memory, static_cast<double>(problem_.cluster.gpu.memory)));
    if (observed_.stage.value_or(stage) != stage) continue;
    result.peak_allocated_bytes = std::max(result.peak_allocated_bytes, to_bytes(memory.allocated));
    result.peak_reserved_bytes = std::max(result.peak_reserved_bytes, to_bytes(memory.reserved));
  }
  return result;
}

}  // namespace autotune
