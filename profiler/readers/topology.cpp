#include "profiler/readers/topology.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "model/core/names.h"

namespace autotune {
namespace {

using Words = std::vector<std::string_view>;
using Links = std::vector<std::vector<int>>;  // the NVLinks between each two GPUs

constexpr int kMostNvlinks = 18;  // that any GPU has
constexpr int kSelf = -1;
constexpr auto kPciePaths = words("SYS", "SOC", "NODE", "PHB", "PXB", "PIX");

std::optional<int> links_in(std::string_view cell) {
  if (cell == "X") return kSelf;
  if (std::count(kPciePaths.begin(), kPciePaths.end(), cell) > 0) return 0;
  const double count = cell.starts_with("NV") ? number_in(cell.substr(2)).value_or(0) : 0;
  return count >= 1 && count < 100 ? std::optional(static_cast<int>(count)) : std::nullopt;
}

std::string gpu_name(std::size_t index) { return fmt::format("GPU{}", index); }

Words words_after(const PastedLine& line, std::string_view name) {
  Words words = line.words();
  const auto at = std::find(words.begin(), words.end(), name);
  words.erase(words.begin(), at == words.end() ? at : at + 1);
  return words;
}

bool is_row_of(const PastedLine& line, std::size_t gpu) {
  const Words cells = words_after(line, gpu_name(gpu));
  return !cells.empty() && links_in(cells.front());
}

bool is_header(const PastedLine& line) {
  const Words rest = words_after(line, "GPU0");
  return !rest.empty() &&
         (rest[0] == "GPU1" || rest[0] == "NIC0" || rest[0] == "CPU" || rest[0].starts_with("mlx"));
}

std::vector<int> read_row(const Pasted& text, const PastedLine& line, const Links& above,
                          std::size_t gpus) {
  const std::size_t gpu = above.size();
  const Words cells = words_after(line, gpu_name(gpu));
  std::vector<int> row;
  for (std::size_t other = 0; other < gpus; ++other) {
    const std::optional<int> links = other < cells.size() ? links_in(cells[other]) : std::nullopt;
    if (!links || (*links == kSelf) != (other == gpu) ||
        (other < gpu && above[other][gpu] != *links)) {
      text.refuse(line.number,
                  fmt::format("the link from GPU{} to GPU{} is missing or wrong; paste "
                              "the matrix whole, with no line wrapped",
                              gpu, other));
    }
    row.push_back(std::max(*links, 0));
  }
  return row;
}

int joined_to(const Links& links, std::size_t gpu) {
  std::vector<std::size_t> found{gpu};
  for (std::size_t next = 0; next < found.size(); ++next) {
    for (std::size_t other = 0; other < links.size(); ++other) {
      if (links[found[next]][other] > 0 && std::count(found.begin(), found.end(), other) == 0) {
        found.push_back(other);
      }
    }
  }
  return static_cast<int>(found.size());
}

// Behind a switch every cell shows all of a GPU's links; without one, each has its own.
int links_of(const std::vector<int>& row) {
  const int sum = std::accumulate(row.begin(), row.end(), 0);
  return sum <= kMostNvlinks ? sum : *std::max_element(row.begin(), row.end());
}

}  // namespace

bool is_topology(const Pasted& text) {
  return std::any_of(text.lines().begin(), text.lines().end(),
                     [](const PastedLine& line) { return is_header(line) || is_row_of(line, 0); });
}

NodeLinks read_topology(const Pasted& text) {
  const std::vector<PastedLine>& lines = text.lines();
  const auto header = std::find_if(lines.begin(), lines.end(), is_header);
  if (header == lines.end()) {
    text.refuse(lines.front().number, "the matrix has no header; paste it from its first line");
  }
  const Words columns = words_after(*header, "GPU0");
  std::size_t gpus = 1;
  while (gpus <= columns.size() && columns[gpus - 1] == gpu_name(gpus)) ++gpus;
  const auto devices = std::find(columns.begin(), columns.end(), "CPU") - columns.begin() + 1;

  Links links;
  for (auto line = header + 1; line != lines.end() && links.size() < gpus; ++line) {
    if (is_row_of(*line, links.size())) links.push_back(read_row(text, *line, links, gpus));
  }
  if (links.size() < gpus) {
    text.refuse(header->number, fmt::format("the header has {} GPUs, but the row of GPU{} is "
                                            "missing; paste the matrix whole",
                                            gpus, links.size()));
  }

  NodeLinks node{.gpus = static_cast<int>(gpus),
                 .nvlink_domain = static_cast<int>(gpus),
                 .nvlinks = links_of(links.front()),
                 .nics = static_cast<int>(devices - static_cast<std::ptrdiff_t>(gpus))};
  for (std::size_t gpu = 0; gpu < gpus; ++gpu) {  // the worst placed GPU sets the pace
    node.nvlink_domain = std::min(node.nvlink_domain, joined_to(links, gpu));
    node.nvlinks = std::min(node.nvlinks, links_of(links[gpu]));
  }
  return node;
}

}  // namespace autotune
