#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "autotune/autotune.h"
#include "autotune/calibrate.h"
#include "src/job/sections.h"
#include "src/output/fields.h"
#include "src/store/record.h"

namespace autotune {
namespace {

using RunsJson = nlohmann::ordered_json;

constexpr auto kEndingNames = words("ran", "out_of_memory", "crashed", "hung");
constexpr Range kAnyFigure{0, 1e15};

std::string dump_runs(const RunsJson& json) {
  return json.dump(2, ' ', true, RunsJson::error_handler_t::replace);
}

template <class Number>
RunsJson unless_zero(Number number) {
  return number == 0 ? RunsJson() : RunsJson(number);
}

RunsJson keys_json(const Layout& layout) {
  RunsJson json;
  for_each_key(layout, [&](std::string_view key, const auto& value) { json[key] = value; });
  return json;
}

RunsJson figures_json(const RunFigures& figures) {
  return {{"step_s", unless_zero(figures.step_s)},
          {"peak_allocated_bytes", unless_zero(figures.peak_allocated_bytes)},
          {"peak_reserved_bytes", unless_zero(figures.peak_reserved_bytes)}};
}

RunsJson record_json(const RunRecord& record) {
  return {{"source", record.source},
          {"layout", keys_json(record.layout)},
          {"outcome", kEndingNames.at(static_cast<std::size_t>(record.outcome))},
          {"measured", figures_json(record.measured)},
          {"stage", record.stage ? RunsJson(*record.stage) : RunsJson()},
          {"steps", record.steps},
          {"steady_steps", record.steady_steps},
          {"notes", record.notes}};
}

RunsJson calibration_json(const CalibrateResult& result) {
  RunsJson runs = RunsJson::array();
  for (const ReviewedRun& run : result.runs) {
    RunsJson& json = runs.emplace_back(record_json(run.record));
    json["predicted"] = figures_json(run.predicted);
    json["calibrated"] = figures_json(run.calibrated);
    json["likely_fault"] = run.likely_fault;
    json["set_aside"] = run.set_aside;
    json["causes"] = run.causes;
  }
  return {{"format", kResultFormat},
          {"gpu", result.gpu},
          {"runs", runs},
          {"learned_from", result.learned_from},
          {"factors", result.factors},
          {"profile", result.profile},
          {"notes", result.notes}};
}

double figure_at(const Value& map, std::string_view key) {
  const DocNode* node = map.node().find(key);
  return node == nullptr || node->is_null() ? 0 : map.entry(*node).number(kAnyFigure);
}

RunRecord parse_trial(Job job, const Value& trial) {
  job.layout = job.current = {};
  job.origins = {{"", trial.node().place}};
  read_section(Value(required(trial, "layout").node(), "layout"), fields_of(job.layout));
  const Value measured = required(trial, "measured");
  const auto count = [](const Value& map, std::string_view key) {
    return static_cast<std::int64_t>(figure_at(map, key));
  };
  RunRecord record{
      .source = required(trial, "source").text(),
      .layout = estimate(job).layout,
      .outcome = static_cast<RunEnding>(required(trial, "outcome").word(kEndingNames)),
      .measured = {figure_at(measured, "step_s"), count(measured, "peak_allocated_bytes"),
                   count(measured, "peak_reserved_bytes")},
      .steps = count(trial, "steps"),
      .steady_steps = count(trial, "steady_steps")};
  if (const DocNode* stage = trial.node().find("stage"); stage != nullptr && !stage->is_null())
    record.stage = trial.entry(*stage).integer({0, record.layout.pp - 1.0});
  for (const Value& note : list_at(trial, "notes")) record.notes.push_back(note.text());
  return record;
}

}  // namespace

std::vector<RunRecord> parse_trials(const Job& job, std::string_view json,
                                    std::string_view source) {
  const DocNode document = parse_json(json, source);
  std::vector<RunRecord> trials;
  for (const Value& trial : list_at(Value(document, ""), "trials"))
    trials.push_back(parse_trial(job, trial));
  return trials;
}

std::string to_json(const RunRecord& record) { return dump_runs(record_json(record)); }
std::string to_json(const CalibrateResult& result) { return dump_runs(calibration_json(result)); }

std::string to_json(const TuneResult& result) {
  RunsJson json = calibration_json(result.calibration);
  json["best"] = result.best ? RunsJson(*result.best) : RunsJson();
  json["next"] = RunsJson::array();
  for (const auto& [plan, chance] : result.next) {
    json["next"].push_back({{"layout", keys_json(plan.layout)},
                            {"step_s", plan.step_s},
                            {"required_bytes", plan.required_bytes},
                            {"oom_risk", plan.oom_risk},
                            {"chance", chance}});
  }
  return dump_runs(json);
}

}  // namespace autotune
