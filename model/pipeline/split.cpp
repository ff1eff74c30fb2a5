#include "model/pipeline/split.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <utility>

#include "autotune/error.h"

namespace autotune {
namespace {

constexpr std::size_t kLongestLayout = 16384;  // characters, once expanded

[[noreturn]] void refuse(const std::string& why) {
  throw Error("layout.pipeline_layout", "layout.pipeline_layout " + why);
}

// Reads a "*n" at `at`, if there is one.
std::size_t read_repeats(std::string_view text, std::size_t& at) {
  if (at == text.size() || text[at] != '*') return 1;
  const std::size_t start = ++at;
  std::size_t repeats = 0;
  for (; at < text.size() && std::isdigit(static_cast<unsigned char>(text[at])) != 0; ++at) {
    repeats = std::min(10 * repeats + static_cast<std::size_t>(text[at] - '0'), kLongestLayout + 1);
  }
  if (at == start) refuse("has a * with no number after it; write for example (tt|)*30");
  return repeats;
}

void append(std::string& to, std::string_view unit, std::size_t repeats) {
  if (to.size() + unit.size() * repeats > kLongestLayout) {
    refuse(fmt::format("expands to more than {} entries; lower its repeats", kLongestLayout));
  }
  for (std::size_t i = 0; i < repeats; ++i) to += unit;
}

std::string expand(std::string_view written) {
  std::string text(written);
  std::erase_if(text, [](char c) { return c == ',' || c == ' ' || c == '\\'; });
  std::string whole;
  std::string group;
  bool in_group = false;
  for (std::size_t at = 0; at < text.size();) {
    const char c = text[at++];
    if (c == '(' || c == ')') {
      if (in_group != (c == ')')) refuse("has nested or unmatched brackets; use one level");
      in_group = !in_group;
      if (!in_group) append(whole, std::exchange(group, {}), read_repeats(text, at));
    } else if (std::string_view("EtmL|").find(c) != std::string_view::npos) {
      append(in_group ? group : whole, {&c, 1}, read_repeats(text, at));
    } else {
      refuse(
          fmt::format("has {:?}; use only E (embedding), t (layer), m (MTP), L (loss) and |", c));
    }
  }
  if (in_group) refuse("has a bracket that is not closed");
  return whole;
}

std::string repeated(char c, int times) {
  return times > 3 ? fmt::format("{}*{}", c, times) : std::string(times, c);
}

}  // namespace

int Split::stage_layers(const Pipeline& pipeline, int stage) const {
  int sum = 0;
  for (int index = 0; index < pipeline.vpp; ++index) sum += layers[pipeline.chunk_on(stage, index)];
  return sum;
}

Split parse_split(std::string_view text, const Model& model) {
  const std::string flat = expand(text);
  const auto count = [&flat](char c) { return std::count(flat.begin(), flat.end(), c); };
  if (!flat.starts_with('E') || !flat.ends_with('L') || count('E') != 1 || count('L') != 1) {
    refuse("must begin with its one E and end with its one L, as in Ett|ttL");
  }
  if (count('t') != model.layers) {
    refuse(fmt::format("has {} layers (t), but the model has {}", count('t'), model.layers));
  }
  if (count('m') != model.mtp_layers) {
    refuse(
        fmt::format("has {} MTP layers (m), but the model has {}", count('m'), model.mtp_layers));
  }
  const std::size_t mtp = flat.find('m');
  if (mtp != std::string::npos &&
      (flat.rfind('t') > mtp ||
       flat.rfind('m') - mtp + 1 != static_cast<std::size_t>(count('m')))) {
    refuse("must have all its MTP layers (m) in one chunk, after the last layer (t)");
  }

  Split split{.layers = {0}};
  for (const char c : flat) {
    if (c == '|') split.layers.push_back(0);
    if (c == 't') ++split.layers.back();
    if (c == 'm' || (c == 'L' && model.mtp_layers == 0)) split.mtp_chunk = split.chunks() - 1;
  }
  return split;
}

std::string format_split(const Split& split, const Model& model) {
  std::vector<std::string> chunks;
  for (int chunk = 0; chunk < split.chunks(); ++chunk) {
    chunks.push_back(fmt::format("{}{}{}{}", chunk == 0 ? "E" : "",
                                 repeated('t', split.layers[chunk]),
                                 repeated('m', chunk == split.mtp_chunk ? model.mtp_layers : 0),
                                 chunk + 1 == split.chunks() ? 'L' : '|'));
  }
  std::string text;
  for (auto run = chunks.begin(); run != chunks.end();) {
    const auto end = std::find_if(run, chunks.end(), [&](const auto& c) { return c != *run; });
    text += end - run > 1 ? fmt::format("({})*{}", *run, end - run) : *run;
    run = end;
  }
  return text;
}

}  // namespace autotune
