#include "src/output/report/page.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "src/output/fields.h"

namespace autotune {
namespace {

using PageJson = nlohmann::ordered_json;

constexpr std::string_view kDataMark = "{{data}}";
constexpr std::size_t kMostDataBytes = 1'800'000;
constexpr std::size_t kMostTableBytes = 500'000;
constexpr std::size_t kLongestText = 2000;
constexpr std::size_t kLongestSnippet = 50'000;
constexpr std::size_t kMostViews = 100;
constexpr std::size_t kDrawnPasses = 100'000;  // on the whole page
constexpr std::size_t kDrawnPassesEach = 20'000;
constexpr double kTicks = 1e5;  // in a step

// No text can then end the script element, or open a comment in it.
std::string script_text(const PageJson& json) {
  std::string text;
  for (const char c : json.dump(-1, ' ', true, PageJson::error_handler_t::replace)) {
    text += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  }
  return text;
}

PageJson clipped(const std::string& text) {
  return text.size() <= kLongestText ? text : text.substr(0, kLongestText) + "...";
}

PageJson clipped(const std::vector<std::string>& texts) {
  PageJson list = PageJson::array();
  for (const std::string& text : texts) list.push_back(clipped(text));
  return list;
}

double four_digits(double value) { return std::stod(fmt::format("{:.4g}", value)); }

PageJson bars_json(Bars bars) {
  for (std::vector<double>& row : bars.rows) std::ranges::transform(row, row.begin(), four_digits);
  return {{"title", bars.title}, {"parts", bars.parts}, {"rows", bars.rows}, {"limit", bars.limit}};
}

// A stage is a flat list of gap, length and kind for each pass. The kind is twice the chunk, plus
// one for backward; -1 stands for the steady middle of a stage that has too many passes to draw,
// and -2 for a weight gradient that was put off.
PageJson timeline_json(const Timeline& timeline, std::size_t budget) {
  const Seconds step_s = timeline.ending.back().end_s;
  const auto tick = [step_s](Seconds time_s) { return std::lround(time_s / step_s * kTicks); };
  const std::size_t half = std::max<std::size_t>(1, budget / timeline.stages.size() / 2);
  std::vector<std::vector<std::int64_t>> stages;
  for (const std::vector<TimedPass>& passes : timeline.stages) {
    std::vector<std::int64_t>& flat = stages.emplace_back();
    std::int64_t now = 0;
    for (std::size_t i = 0; i < passes.size(); ++i) {
      const std::int64_t start = tick(passes[i].start_s);
      const bool folded = i == half && passes.size() > 2 * half + 1;
      if (folded) i = passes.size() - half - 1;
      const Pass pass = passes[i].pass;
      flat.insert(flat.end(), {start - now, tick(passes[i].end_s) - start,
                               folded ? -1
                               : pass.gradients == Gradients::weights
                                   ? -2
                                   : 2 * pass.chunk + static_cast<int>(pass.backward)});
      now = tick(passes[i].end_s);
    }
  }
  PageJson ending = PageJson::array();
  for (const auto& [name, start_s, end_s] : timeline.ending)
    ending.push_back({name, tick(start_s), tick(end_s)});
  return {{"seconds", step_s}, {"ticks", kTicks}, {"stages", stages}, {"ending", ending}};
}

PageJson phases_json(const std::vector<RlPhase>& phases) {
  PageJson list = PageJson::array();
  for (const RlPhase& phase : phases) {
    list.push_back({{"name", phase.name},
                    {"engine", phase.engine},
                    {"gpus", phase.gpus},
                    {"start", four_digits(phase.start_s)},
                    {"seconds", four_digits(phase.seconds)},
                    {"gib", four_digits(static_cast<double>(phase.required_bytes) / kGiB)},
                    {"others", four_digits(static_cast<double>(phase.others_bytes) / kGiB)}});
  }
  return list;
}

PageJson view_json(PlanView view, std::size_t passes) {
  PageJson groups = PageJson::array();
  for (const GroupView& group : view.groups) {
    PageJson sides = PageJson::array();
    for (const Grid::Side& side : group.varying) sides.push_back({side.size, side.stride});
    groups.push_back({{"name", group.name}, {"link", group.link}, {"sides", sides}});
  }
  for (auto& [label, text] : view.snippets) {
    if (text.size() > kLongestSnippet) text = "Too long for this page; autotune export writes it.";
  }
  return {{"title", clipped(view.title)},
          {"fits", view.fits},
          {"figures", view.figures},
          {"job", view.job},
          {"verdict", clipped(view.verdict)},
          {"notes", clipped(view.notes)},
          {"memory", bars_json(view.memory)},
          {"time", bars_json(view.time)},
          {"timeline", view.timeline ? timeline_json(*view.timeline, passes) : PageJson()},
          {"phases", phases_json(view.phases)},
          {"bound", view.bound},
          {"gpus", view.gpus},
          {"gpus_per_node", view.gpus_per_node},
          {"groups", groups},
          {"snippets", view.snippets}};
}

PageJson axis_json(const Axis& axis, std::size_t rows) {
  return {{"title", clipped(axis.title)},
          {"limit", axis.limit},
          {"limit_label", axis.limit_label},
          {"log", axis.logarithmic},
          {"steps", std::vector(axis.steps.begin(),
                                axis.steps.begin() + std::min(std::ssize(axis.steps),
                                                              static_cast<std::ptrdiff_t>(rows)))}};
}

PageJson plots_json(const std::vector<Plot>& plots, std::size_t rows) {
  PageJson list = PageJson::array();
  for (const Plot& plot : plots) {
    PageJson marks = PageJson::array();
    for (const auto& [row, x, y, label, series, faint] : plot.marks) {
      if (row < rows) marks.push_back({row, four_digits(x), four_digits(y), label, series, faint});
    }
    list.push_back(
        {{"x", axis_json(plot.x, rows)}, {"y", axis_json(plot.y, rows)}, {"marks", marks}});
  }
  return list;
}

PageJson overview_json(const Page& page, std::size_t rows) {
  PageJson columns = PageJson::array();
  for (const Column& column : page.table.columns)
    columns.push_back({column.heading, column.align == Align::left});
  PageJson cells = PageJson::array();
  for (std::size_t i = 0; i < rows; ++i) cells.push_back(clipped(page.table.rows[i].cells));
  return {{"format", kResultFormat},
          {"title", clipped(page.title)},
          {"summary", clipped(page.summary)},
          {"plots", plots_json(page.plots, rows)},
          {"columns", columns},
          {"rows", cells},
          {"all_rows", page.table.rows.size()},
          {"chosen", page.chosen},
          {"views", PageJson::object()}};
}

}  // namespace

std::string render(const Page& page) {
  std::size_t rows = page.table.rows.size();
  while (rows > 1 && script_text(overview_json(page, rows)).size() > kMostTableBytes) rows /= 2;
  PageJson data = overview_json(page, rows);

  std::vector<std::size_t> order{page.chosen};
  for (std::size_t row = 0; row < rows; ++row) {
    if (row != page.chosen) order.push_back(row);
  }
  const std::size_t passes =
      std::min(kDrawnPassesEach, kDrawnPasses / std::min(order.size(), kMostViews));
  std::size_t bytes = script_text(data).size();
  for (const std::size_t row : order) {
    std::optional<PlanView> view = page.view(row);
    if (!view) continue;
    PageJson json = view_json(std::move(*view), passes);
    bytes += script_text(json).size();
    if (bytes > kMostDataBytes || data["views"].size() == kMostViews) break;
    data["views"][std::to_string(row)] = std::move(json);
  }

  std::string html(page_template());
  return html.replace(html.find(kDataMark), kDataMark.size(), script_text(data));
}

}  // namespace autotune
