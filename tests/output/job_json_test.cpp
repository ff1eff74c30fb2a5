#include "job/fixtures.h"
#include "src/job/catalog.h"

namespace autotune {

TEST_CASE("a job's JSON reads back as the same job") {
  std::vector<std::vector<std::string>> changes{
      {"head=1", "dropout=0.1", "name=\"a \\\"b\\\" 🙂\"", "memory_margin=1.5%"},
      {"memory_margin=1KiB", "precision=fp16", "framework=fsdp"},
      {"tp=[2, 4]", "sequence_parallel=[true, false]", "recompute=[none, full]"},
      {"recompute_modules=mla_up_proj,mlp", "pipeline_layout=Et|(tt|)*30mL"},
      {"recompute_modules=[[mlp], [core_attn]]"},
      {"recompute_modules=none"}};
  for (const std::string& name : preset_names())
    changes.push_back({"model=" + name, "seq_len=512"});
  for (const std::string& name : device_names())
    changes.push_back({"gpu=" + name, "precision=fp16"});
  for (const std::vector<std::string>& overrides : changes) {
    CAPTURE(overrides);
    const Job job = job_with(overrides);
    CHECK(same_job(parse_job(to_json(job)), job));
  }
}

}  // namespace autotune
