#include <fmt/format.h>

#include <map>

#include "autotune/error.h"
#include "model/core/names.h"
#include "rl/library.h"
#include "src/formats/export/targets.h"

namespace autotune {

ExportTarget own_target(const Job& job) {
  if (job.serving && job.serving->engine == Engine::trtllm)
    throw Error("serving.engine",
                "serving.engine = trtllm has no launch command here; vllm and sglang do");
  if (job.serving)
    return job.serving->engine == Engine::vllm ? ExportTarget::vllm : ExportTarget::sglang;
  if (job.rl) {
    const RlLibrary library = library_of(*job.rl, job.training);
    if (library == RlLibrary::slime)
      throw Error("rl.library", "rl.library = slime has no export; edit its script with --like");
    return library == RlLibrary::verl      ? ExportTarget::verl
           : library == RlLibrary::nemo_rl ? ExportTarget::nemo_rl
                                           : ExportTarget::trl;
  }
  const Framework framework = job.training.framework;
  switch (framework) {
    case Framework::megatron:
      return ExportTarget::megatron;
    case Framework::deepspeed:
    case Framework::transformers:
      return ExportTarget::trainer;
    case Framework::torchtitan:
      return ExportTarget::torchtitan;
    default:
      throw Error("training.framework",
                  fmt::format("training.framework = {} has no launch settings here; megatron, "
                              "deepspeed, transformers and torchtitan do",
                              name_of(framework)));
  }
}

ExportTarget script_target(const Job& job) {
  return job.training.framework == Framework::deepspeed ? ExportTarget::deepspeed
                                                        : ExportTarget::accelerate;
}

Launch export_for_framework(const ExportRequest& request) {
  const ExportTarget target = own_target(request.job);
  using enum ExportTarget;
  const std::map<ExportTarget, Launch (*)(const ExportRequest&)> writers{
      {megatron, export_megatron}, {trainer, export_trainer}, {torchtitan, export_torchtitan},
      {vllm, export_vllm},         {sglang, export_sglang},   {verl, export_verl},
      {nemo_rl, export_nemo_rl},   {trl, export_trl}};
  Launch launch = writers.at(target)(request);
  launch.to = target;
  return launch;
}

}  // namespace autotune
