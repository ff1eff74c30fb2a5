#include "src/api/problem.h"

#include <fmt/format.h>

#include <algorithm>

#include "autotune/autotune.h"
#include "model/names.h"
#include "src/input/embedded.h"
#include "src/input/value.h"

namespace autotune {
namespace {

// Sets the constants that a file of data/fitted/ has, and returns the file: null if there is none.
DocNode read_fitted(std::string_view name, const std::vector<Constant>& constants) {
  const std::string path = fmt::format("fitted/{}.yaml", name);
  DocNode file = parse_yaml(embedded_file(path).value_or(""), path);
  for (const Constant& constant : constants) {
    if (const DocNode* node = file.find(constant.name)) {
      *constant.value = Value(*node, constant.name).number({constant.least, constant.most});
    }
  }
  return file;
}

}  // namespace

Calibration built_in_calibration(const Device& device) {
  Calibration calibration;
  const std::vector<Constant> constants = constants_of(calibration);
  read_fitted("common", constants);
  const DocNode family = read_fitted(name_of(device.architecture), constants);
  if (read_fitted(device.name, constants).find("gemm.efficiency") == nullptr) {
    const DocNode* relative = family.find("borrows");
    calibration.borrowed_from = relative == nullptr ? name_of(device.architecture) : relative->text;
  }
  return calibration;
}

Problem problem_of(const Job& job) {
  Job whole = complete(job);
  if (!whole.cluster.profile.empty()) {
    throw Error("cluster.profile", "cluster.profile is not supported yet; leave it out");
  }
  Calibration calibration = built_in_calibration(whole.cluster.gpu);
  return {std::move(whole.model), std::move(whole.cluster), whole.training, std::move(calibration)};
}

}  // namespace autotune
