#pragma once

// What a report shows, already in words and numbers. page.js only draws it.

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "autotune/rl.h"
#include "model/ranks/grid.h"
#include "model/step/timeline.h"
#include "src/output/table.h"

namespace autotune {

using Labelled = std::vector<std::pair<std::string, std::string>>;

// Stacked bars: each row has a value for each part.
struct Bars {
  std::string title;
  std::vector<std::string> parts;
  std::vector<std::vector<double>> rows;
  double limit = 0;
};

struct GroupView {
  std::string name;
  std::string link;
  std::vector<Grid::Side> varying;
};

struct PlanView {
  std::string title;
  bool fits = true;
  Labelled figures;
  Labelled job;
  std::string verdict;  // why it won or lost
  std::vector<std::string> notes;
  Bars memory;
  Bars time;
  std::optional<Timeline> timeline;
  std::vector<RlPhase> phases;
  std::string bound;  // what those wait for
  int gpus = 0;
  int gpus_per_node = 0;
  std::vector<GroupView> groups;
  Labelled snippets;  // to copy
};

struct Mark {
  std::size_t row = 0;
  double x = 0;
  double y = 0;
  std::string label;
  std::string series;  // the marks of one are joined by a line
  bool faint = false;  // it only shapes that line
};

struct Axis {
  std::string title;
  double limit = 0;  // drawn as a line
  std::string limit_label;
  bool logarithmic = false;
  std::vector<std::string> steps;  // if given, a mark's value is an index into these
};

struct Plot {
  Axis x;
  Axis y;
  std::vector<Mark> marks;
};

struct Page {
  std::string title;
  std::vector<std::string> summary;
  std::vector<Plot> plots;
  Table table;
  std::size_t chosen = 0;
  std::function<std::optional<PlanView>(std::size_t row)> view;
};

// Under 2 MB: it takes the rows' views, the chosen one first, for as long as they fit.
std::string render(const Page& page);

std::string_view page_template();

}  // namespace autotune
