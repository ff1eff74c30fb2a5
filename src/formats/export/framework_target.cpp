#include <fmt/format.h>

#include "autotune/error.h"
#include "model/core/names.h"
#include "src/formats/export/targets.h"

namespace autotune {

ExportTarget own_target(const Job& job) {
  if (job.serving && job.serving->engine == Engine::trtllm)
    throw Error("serving.engine",
                "serving.engine = trtllm has no launch command here; vllm and sglang do");
  if (job.serving)
    return job.serving->engine == Engine::vllm ? ExportTarget::vllm : ExportTarget::sglang;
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
  Launch launch = target == ExportTarget::trainer      ? export_trainer(request)
                  : target == ExportTarget::torchtitan ? export_torchtitan(request)
                  : target == ExportTarget::vllm       ? export_vllm(request)
                  : target == ExportTarget::sglang     ? export_sglang(request)
                                                       : export_megatron(request);
  launch.to = target;
  return launch;
}

}  // namespace autotune
