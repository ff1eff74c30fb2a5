#include <nlohmann/json.hpp>

#include "autotune/autotune.h"
#include "src/job/fields.h"
#include "src/job/job_file.h"

namespace autotune {
namespace {

using Json = nlohmann::ordered_json;

// Text is not escaped to ASCII, since YAML has no surrogate pairs.
std::string dump(const Job& job, int indent) {
  return job_document(job).dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

Json job_document(const Job& job) {
  Job whole = complete(job);
  Json cluster{{"gpu", section_json(fields_of(whole.cluster.gpu))}};
  cluster.update(section_json(fields_of(whole.cluster)));
  Json document{{"format", kJobFormat},
                {"model", section_json(fields_of(whole.model))},
                {"cluster", cluster}};
  if (whole.rl) document["training"] = section_json(fields_of(whole.training));
  document[name_of(whole.kind())] = section_json(fields_of(whole, whole.kind()));
  document["layout"] = section_json(fields_of(whole.layout));
  if (whole.current != LayoutChoices{})
    document["current"] = section_json(fields_of(whole.current));
  return document;
}

std::string job_line(const Job& job) { return dump(job, -1); }
std::string to_json(const Job& job) { return dump(job, 2); }

}  // namespace autotune
