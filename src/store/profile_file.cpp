#include "src/store/profile_file.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/hardware/factors.h"
#include "src/store/layers_file.h"
#include "src/store/record.h"
#include "src/store/table_file.h"
#include "src/store/warmup_file.h"

namespace autotune {
namespace {

constexpr Range kCount{0, 1e9};
constexpr Range kInNode{1, 1024};

std::string numbers(std::string_view key, const std::map<std::string, double>& values) {
  std::string text = fmt::format("{}:{}\n", key, values.empty() ? " {}" : "");
  for (const auto& [name, value] : values) text += fmt::format("  {}: {:.6g}\n", name, value);
  return text;
}

NodeLinks read_node(const Value& node) {
  return {.gpus = required(node, "gpus").integer(kInNode),
          .nvlink_domain = required(node, "nvlink_domain").integer(kInNode),
          .nvlinks = required(node, "nvlinks").integer({0, kInNode.most}),
          .nics = required(node, "nics").integer({0, kInNode.most})};
}

std::map<std::string, double> read_constants(const Value& root) {
  Calibration calibration;
  const std::vector<Constant> known = constants_of(calibration);
  std::map<std::string, double> constants;
  for (const Value& entry : entries_at(root, "constants")) {
    const auto constant = std::find_if(known.begin(), known.end(), [&entry](const Constant& each) {
      return each.name == entry.node().key;
    });
    if (constant == known.end()) {
      entry.refuse("is no constant of this version; run `autotune fit` on the measurements again");
    }
    constants[constant->name] = entry.number({constant->least, constant->most});
  }
  return constants;
}

std::string bounds_text(const std::map<std::string, RateBounds>& all) {
  std::string text = all.empty() ? "" : "rate_bounds:\n";
  for (const auto& [curve, bounds] : all)
    text +=
        fmt::format("  {}: {{least: {:.6g}, most: {:.6g}}}\n", curve, bounds.least, bounds.most);
  return text;
}

std::map<std::string, RateBounds> read_bounds(const Value& root) {
  std::map<std::string, RateBounds> all;
  if (root.node().find("rate_bounds") == nullptr) return all;
  for (const Value& entry : entries_at(root, "rate_bounds")) {
    const double least = required(entry, "least").number({0, kNoBound});
    all[entry.node().key] = {least,
                             required(entry, "most").number({std::max(least, 1e-6), kNoBound})};
  }
  return all;
}

Factors read_factors(const Value& root) {
  Factors factors;
  for (const Value& entry : entries_at(root, "factors")) {
    const FactorKind* kind = find_factor(entry.node().key);
    if (kind == nullptr)
      entry.refuse("is no factor of this version; run `autotune calibrate` on the logs again");
    factors[entry.node().key] = entry.number({kind->least, kMostFactor});
  }
  return factors;
}

}  // namespace

std::string profile_text(const Profile& profile) {
  std::vector<std::string> sources;
  for (const Source& source : profile.sources) {
    sources.push_back(fmt::format("{{file: {}, device: {}, software: {}}}",
                                  yaml_string(source.file), yaml_string(source.device),
                                  yaml_map(source.software)));
  }
  std::vector<std::string> curves;
  for (const CurveFit& fit : profile.curves) {
    curves.push_back(
        fmt::format("{{curve: {}, timings: {}, median_error: {:.4f}, p90_error: {:.4f}}}",
                    fit.curve, fit.timings, fit.median_error, fit.p90_error));
  }
  std::vector<std::string> findings;
  for (const std::string& finding : profile.findings) findings.push_back(yaml_string(finding));

  std::string body =
      fmt::format("gpu: {}\nprecision: {}\ncapacity_bytes: {}\n", yaml_device(profile.gpu),
                  name_of(profile.precision), profile.capacity_bytes);
  if (const auto& node = profile.node) {
    body += fmt::format("node: {{gpus: {}, nvlink_domain: {}, nvlinks: {}, nics: {}}}\n",
                        node->gpus, node->nvlink_domain, node->nvlinks, node->nics);
  }
  if (profile.warmup) body += warmup_text(*profile.warmup);
  if (profile.layers) body += layers_text(*profile.layers);
  if (profile.table) body += layer_table_text(*profile.table);
  body += yaml_list("sources", sources) + yaml_list("curves", curves) +
          bounds_text(profile.rate_bounds) + numbers("constants", profile.constants) +
          numbers("host", profile.host) + yaml_list("findings", findings);
  if (!profile.factors.empty()) {
    body += fmt::format("calibrated_runs: {}\n", profile.calibrated_runs) +
            numbers("factors", {profile.factors.begin(), profile.factors.end()});
  }
  return yaml_record("profile", body);
}

Profile parse_profile(std::string_view text, const std::string& file) {
  const DocNode document = parse_record(text, file, "profile");
  const Value root(document, "");
  Profile profile{.gpu = device_at(root, "gpu"),
                  .precision = required(root, "precision").choice<Precision>(),
                  .capacity_bytes = bytes_at(root, "capacity_bytes"),
                  .rate_bounds = read_bounds(root),
                  .constants = read_constants(root)};
  if (document.find("node") != nullptr) profile.node = read_node(required(root, "node"));
  if (document.find("warmup") != nullptr) profile.warmup = read_warmup(required(root, "warmup"));
  if (document.find("layers") != nullptr) profile.layers = read_layers(required(root, "layers"));
  if (document.find("layer_times") != nullptr)
    profile.table = read_table_section(required(root, "layer_times"));
  if (document.find("factors") != nullptr) {
    profile.factors = read_factors(root);
    profile.calibrated_runs = required(root, "calibrated_runs").integer(kCount);
  }
  for (const Value& source : list_at(root, "sources")) {
    profile.sources.push_back({required(source, "file").text(), required(source, "device").text(),
                               texts_at(source, "software")});
  }
  for (const Value& fit : list_at(root, "curves")) {
    profile.curves.push_back(
        {required(fit, "curve").text(), required(fit, "timings").integer(kCount),
         required(fit, "median_error").number(kCount), required(fit, "p90_error").number(kCount)});
  }
  for (const Value& entry : entries_at(root, "host")) {
    profile.host[entry.node().key] = entry.number(kCount);
  }
  for (const Value& finding : list_at(root, "findings")) profile.findings.push_back(finding.text());
  return profile;
}

}  // namespace autotune
