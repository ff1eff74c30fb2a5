#include "src/job/model/traced.h"
#include "model/core/quantities.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "autotune/error.h"
#include "model/core/architecture.h"
#include "model/core/framework.h"
#include "model/core/transformers.h"
#include "model/layers/counts.h"
#include "src/job/require.h"

namespace autotune {
namespace {

void require_as_traced(std::string_view name, int given, std::ptrdiff_t traced) {
  require_of_key(given == traced, fmt::format("model.{}", name),
                 fmt::format("= {} differs from the trace's {}; change the config, and trace it "
                             "again",
                             given, traced));
}

// Any other key would be ignored without a word.
void refuse_described_keys(Model& model) {
  Model plain;
  plain.name = model.name;
  for (const auto size :
       {&Model::layers, &Model::hidden, &Model::heads, &Model::kv_heads, &Model::head_dim,
        &Model::vocab, &Model::max_positions, &Model::experts, &Model::top_k}) {
    plain.*size = model.*size;
  }
  plain.tied_embeddings = model.tied_embeddings;
  plain.traced = model.traced;
  if (plain == model) return;
  const Fields usual = fields_of(plain);
  for (const Field& field : fields_of(model)) {
    require_of_key(field.write() == find_field(usual, field.name)->write(),
                   fmt::format("model.{}", field.name),
                   "has no effect on a traced model; change the config, and trace it again");
  }
}

// Returns whether it has routed experts.
bool check_traced_block(const Model& model, const TracedBlock& block) {
  bool routes = false;
  for (const TracedMatrix& matrix : block.matrices) {
    require_of_key(matrix.split == TracedSplit::none || (matrix.count == 1 && matrix.rows == 1),
                   "model.traced",
                   "splits a matrix whose count or rows is not 1; remove its split");
    if (!matrix.routed) continue;
    require_as_traced("experts", model.experts, matrix.count);
    require_as_traced("top_k", model.top_k, std::lround(matrix.rows));
    routes = true;
  }
  for (const TracedAttention& call : block.attention) {
    require_of_key(call.heads % call.kv_heads == 0, "model.traced",
                   "has attention whose kv_heads do not divide its heads; use a divisor");
  }
  return routes;
}

void check_traced_blocks(const Model& model) {
  const Traced& traced = model.traced;
  bool routes = check_traced_block(model, traced.before);
  routes = check_traced_block(model, traced.after) || routes;
  for (const TracedBlock& block : traced.kinds) routes = check_traced_block(model, block) || routes;
  if (!routes) {
    require_as_traced("experts", model.experts, 0);
    require_as_traced("top_k", model.top_k, 0);
  }
  require_of_key(model.top_k <= model.experts && (model.top_k > 0) == routes, "model.top_k",
                 "must be from 1 to the number of experts");
  require_of_key(traced.logits.matrices.empty() && traced.logits.attention.empty() &&
                     traced.logits.parameters == 0,
                 "model.traced.logits", "takes only work and kernels; move the rest to after");
  for (const int kind : traced.layers) {
    require_of_key(kind >= 0 && kind < std::ssize(traced.kinds), "model.traced.layers",
                   fmt::format("has kind {}, but there are {} kinds, numbered from 0", kind,
                               traced.kinds.size()));
  }
}

const TracedAttention* first_traced_attention(const Traced& traced) {
  for (const TracedBlock& block : traced.kinds) {
    if (!block.attention.empty()) return &block.attention.front();
  }
  return nullptr;
}

bool has_window_within(const Traced& traced, int seq_len) {
  return std::ranges::any_of(traced.kinds, [seq_len](const TracedBlock& block) {
    return std::ranges::any_of(block.attention, [seq_len](const TracedAttention& call) {
      return call.window > 0 && call.window <= seq_len;
    });
  });
}

// sdpa where it needs no mask, as for the families that keys describe.
void choose_traced_attention(Training& training, const Traced& traced, Architecture gpu) {
  if (training.attention != Attention::automatic) return;
  if (!traced.sdpa && !traced.flash) training.attention = Attention::unfused;
  if (training.precision == Precision::fp32 || lacks_bf16(gpu)) return;
  const bool masks = training.document_len > 0 || has_window_within(traced, training.seq_len);
  if (traced.flash && (masks || !traced.sdpa)) training.attention = Attention::flash2;
  // flash1 stands for sdpa where there is no cuDNN.
  if (traced.sdpa && !traced.flash)
    training.attention = is_amd(gpu) ? Attention::flash1 : Attention::cudnn;
}

void check_traced_training(const Training& training, const Model& model) {
  const Traced& traced = model.traced;
  const FrameworkSpec& spec = spec_of(training.framework);
  require_of_key(spec.transformers_modules || spec.loads_transformers, "training.framework",
                 fmt::format("= {} does not run transformers' code, which is what was traced; "
                             "use transformers or deepspeed, or describe the model by its keys",
                             spec.name));
  require_of_key(loads_from_transformers(training), "training.loss",
                 "= parallel is not that of transformers' models; use gathered or chunked");
  require_of_key(!is_quantized(training.precision), "training.precision",
                 "= fp8 is not modelled for a traced model; use bf16");
  require_of_key(training.fused_kernels != true, "training.fused_kernels",
                 "replaces the modules that were traced; leave it out");
  require_of_key(training.capacity_factor == 0, "training.capacity_factor",
                 "is not modelled for a traced model; leave it out");
  require_of_key(model.max_positions == 0 || training.seq_len <= model.max_positions,
                 "training.seq_len",
                 fmt::format("= {} is more than the model's {} learned positions; shorten it",
                             training.seq_len, model.max_positions));
  if (training.attention == Attention::automatic || training.attention == Attention::unfused)
    return;
  require_of_key(
      runs_sdpa(training, Layout{}) ? traced.sdpa : traced.flash, "training.attention",
      fmt::format("= {} was not traced for this model; leave it out", name_of(training.attention)));
}

void limit_traced_layout(LayoutChoices& layout, const Traced& traced, const std::string& section) {
  require_of_key(
      std::count(layout.sequence_parallel.begin(), layout.sequence_parallel.end(), true) == 0,
      section + ".sequence_parallel", "is not modelled for a traced model; leave it out");
  if (traced.recomputes) return;
  require_of_key(
      std::ranges::count(layout.recompute, Recompute::none) == std::ssize(layout.recompute) &&
          layout.recompute_layers.empty(),
      section + ".recompute", "needs gradient checkpointing, which this model lacks; use none");
}

}  // namespace

void complete_traced(Model& model) {
  const Traced& traced = model.traced;
  refuse_described_keys(model);
  require_as_traced("layers", model.layers, std::ssize(traced.layers));
  require_as_traced("hidden", model.hidden, traced.hidden);
  require_as_traced("vocab", model.vocab, traced.output.outputs);
  check_traced_blocks(model);
  if (model.kv_heads == 0) model.kv_heads = model.heads;
  if (model.head_dim == 0) model.head_dim = std::max(1, model.hidden / model.heads);
  if (const TracedAttention* call = first_traced_attention(traced)) {
    require_as_traced("heads", model.heads, call->heads);
    require_as_traced("kv_heads", model.kv_heads, call->kv_heads);
    require_as_traced("head_dim", model.head_dim, call->qk_dim);
  }
  require_of_key(!model.tied_embeddings || (traced.table.inputs == traced.output.outputs &&
                                            traced.table.outputs == traced.output.inputs),
                 "model.tied_embeddings", "needs a table of the head's shape; turn it off");
  const double parameters = count_parameters(model).total;
  require_of_key(parameters <= kMaxParameters, "model.traced",
                 fmt::format("has {:.3g} parameters, and the limit is {:g}; check its sizes",
                             parameters, kMaxParameters));
}

void complete_traced_job(Job& job) {
  const Traced& traced = job.model.traced;
  require_of_key(!job.serving, "serving",
                 "is not modelled for a traced model, since engines run their own code and "
                 "cache; describe the model by its keys");
  Training& training = job.training;
  if (training.framework == Training{}.framework && !job.origins.contains("training.framework"))
    training.framework = Framework::transformers;
  if (!training.fused_kernels) training.fused_kernels = false;
  check_fields(fields_of(training), "training");
  choose_traced_attention(training, traced, job.cluster.gpu.architecture);
  check_traced_training(training, job.model);
  limit_traced_layout(job.layout, traced, "layout");
  limit_traced_layout(job.current, traced, "current");
  if (!traced.recomputes) job.layout.recompute = {Recompute::none};
}

}  // namespace autotune
