#include "src/store/measured_job.h"

#include "autotune/autotune.h"
#include "model/core/framework.h"
#include "model/core/quantities.h"
#include "serving/engine.h"

namespace autotune {

Job measured_job(Job job, Framework modules, bool own_script) {
  const Training given = job.training;
  const bool megatron = spec_of(modules).transformer_engine;
  if (!own_script || megatron != spec_of(given.framework).transformer_engine) {
    job.training = {.framework = modules,
                    .seq_len = given.seq_len,
                    .global_batch = given.global_batch,
                    .precision = megatron ? given.precision : activation_precision(given.precision),
                    .attention = given.attention};
  }
  job.cluster.profile.clear();
  job.current = {};
  job.rl.reset();
  job = complete(std::move(job));
  if (job.serving)
    job.serving->max_prefill_tokens = prefill_limit(*job.serving, job.cluster.gpu, 1);
  return job;
}

Job as_training_job(const Job& served) {
  Job job{served.model,
          served.cluster,
          {.framework = Framework::transformers,
           .seq_len = served.serving.value().input_tokens,
           .global_batch = served.cluster.gpus}};
  job.cluster.profile.clear();
  job.layout.tp = served.layout.tp;
  return complete(std::move(job));
}

}  // namespace autotune
