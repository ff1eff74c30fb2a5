#include <fmt/format.h>

#include "model/core/quantities.h"
#include "src/output/reports.h"

namespace autotune {

std::string report(const WorkloadTime& result, Style style) {
  std::vector<Row> rows;
  rows.reserve(result.totals.size());
  for (const CollectiveTotal& total : result.totals) {
    rows.push_back({{total.group, std::to_string(total.ranks), total.link, total.collective,
                     fmt::format("{:g}", total.calls), fmt::format("{:.3f}", total.bytes / kGiB),
                     fmt::format("{:.4f}", total.time_s)}});
  }
  const std::vector<Column> columns{{"group", Align::left},
                                    {"ranks"},
                                    {"link", Align::left},
                                    {"collective", Align::left},
                                    {"calls"},
                                    {"GiB"},
                                    {"seconds"}};
  return table(columns, rows, style) + '\n' +
         paragraph(fmt::format("{} s an iteration if no call overlaps another, as the mean of {}.",
                               significant(result.time_s),
                               counted(result.iterations, "iteration")));
}

std::string to_text(const WorkloadTime& result) { return report(result, {}); }

}  // namespace autotune
