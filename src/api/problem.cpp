#include "src/api/problem.h"

#include <fmt/format.h>

#include <algorithm>

#include "autotune/autotune.h"
#include "model/names.h"
#include "src/input/embedded.h"
#include "src/input/value.h"

namespace autotune {
namespace {

void read_fitted(std::string_view name, Calibration& calibration) {
  const std::string path = fmt::format("fitted/{}.yaml", name);
  const DocNode file = parse_yaml(embedded_file(path).value(), path);
  for (const Constant& constant : constants_of(calibration)) {
    if (const DocNode* node = file.find(constant.name)) {
      *constant.value = Value(*node, constant.name).number({constant.least, constant.most});
    }
  }
  if (const DocNode* caveat = file.find("caveat")) calibration.caveats.push_back(caveat->text);
}

}  // namespace

Calibration built_in_calibration(Architecture architecture) {
  Calibration calibration;
  read_fitted("common", calibration);
  read_fitted(name_of(architecture), calibration);
  return calibration;
}

Problem problem_of(const Job& job) {
  Job whole = complete(job);
  if (!whole.cluster.profile.empty()) {
    throw Error("cluster.profile", "cluster.profile is not supported yet; leave it out");
  }
  Calibration calibration = built_in_calibration(whole.cluster.gpu.architecture);
  return {std::move(whole.model), std::move(whole.cluster), whole.training, std::move(calibration)};
}

}  // namespace autotune
