#include "src/calibrate/table_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "autotune/error.h"
#include "src/store/problem.h"
#include "src/store/served_times.h"

namespace autotune {
namespace {

CurveFit row_errors(std::string name, std::vector<double> errors) {
  std::ranges::sort(errors);
  const std::size_t count = errors.size();
  return {std::move(name), static_cast<int>(count), errors[count / 2], errors[count * 9 / 10]};
}

}  // namespace

std::string table_report(const LayerTable& timed, Style style) {
  std::vector<Column> columns{{"rows", Align::left}};
  for (const std::string_view name : kTimedOpNames) columns.push_back({std::string(name)});
  std::array<std::array<int, kTimedOps>, kTimedLayers> counts{};
  for (const LayerRow& row : timed.rows)
    ++counts.at(static_cast<std::size_t>(row.layer)).at(static_cast<std::size_t>(row.op));
  std::vector<Row> rows;
  for (std::size_t layer = 0; layer < kTimedLayers; ++layer) {
    Row& row = rows.emplace_back(Row{{std::string(kTimedLayerNames.at(layer))}});
    for (const int count : counts.at(layer))
      row.cells.push_back(count == 0 ? "-" : std::to_string(count));
  }
  return '\n' +
         paragraph(fmt::format("The layer times of {}, for its training and serving plans.",
                               timed.job.model.name)) +
         '\n' + table(columns, rows, style);
}

std::vector<CurveFit> judge_table(const LayerTable& fitted, LayerTable other,
                                  const Calibration& calibration) {
  if (other.timed_by != fitted.timed_by)
    throw Error("", "--check has layer times of another tool or device than the rest; use one");
  std::erase_if(other.rows, [&fitted](const LayerRow& row) {
    return row.op == TimedOp::optimizer || !fitted.has(row.layer, row.op) ||
           std::ranges::any_of(fitted.rows, [&row](const LayerRow& old) {
             return old.layer == row.layer && old.op == row.op && old.at == row.at;
           });
  });
  const ServingConstants& constants = built_in_serving_constants();
  const TableTimes trained = training_times(fitted, calibration, false);
  const TableTimes served = served_times(fitted, calibration, constants);
  std::map<std::pair<TimedLayer, TimedOp>, std::vector<double>> errors;
  for (const LayerRow& row : other.rows) {
    const Seconds predicted_s =
        row.op <= TimedOp::backward
            ? predicted_pass(trained, other, row, calibration)
            : predicted_generation(served, other, row, calibration, constants);
    errors[{row.layer, row.op}].push_back(std::abs(predicted_s / row.time_s - 1));
  }
  std::vector<CurveFit> fits;
  fits.reserve(errors.size());
  for (const auto& [key, each] : errors) {
    fits.push_back(
        row_errors(fmt::format("{} {}", kTimedLayerNames.at(static_cast<std::size_t>(key.first)),
                               kTimedOpNames.at(static_cast<std::size_t>(key.second))),
                   each));
  }
  return fits;
}

}  // namespace autotune
