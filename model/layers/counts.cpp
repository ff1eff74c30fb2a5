#include "model/layers/counts.h"

#include "model/layers/shard.h"

namespace autotune {
namespace {

// `like` is a job with adapters, which differ by framework.
Problem on_one_gpu(const Model& model, int seq_len, const Training& like) {
  const Framework framework = like.lora.rank > 0 ? like.framework : Framework::other;
  return {
      .model = model,
      .training = {
          .framework = framework, .seq_len = seq_len, .fused_kernels = true, .lora = like.lora}};
}

// Calls visit(operator, times) for the model on one GPU, with nothing padded. An MTP layer reads
// the embedding, and has none of its own.
template <class Visit>
void for_each_operator(const Model& model, int seq_len, int mtp_layers, Visit visit,
                       const Training& like = {}) {
  const Problem problem = on_one_gpu(model, seq_len, like);
  const Towers& towers = problem.towers;
  const std::vector<int> layers = towers.counts(mtp_layers);
  Operators operators;
  for (int block = 0; block < std::ssize(towers.blocks); ++block) {
    const int times =
        towers.blocks[block].is(Part::embedding) ? 1 : towers.occurrences(block, layers);
    describe(problem, Layout{}, block, operators);
    for (const Operator& op : operators) visit(op, times);
  }
}

// A frozen layer has one gradient to compute, and an adapter or attention two.
double needed_flops(const Model& model, const Operator& op, int seq_len) {
  if (op.adapter_parameters > 0 && op.role != Role::lookup) {
    const double rows = op.expert ? 1.0 * seq_len * model.top_k / model.experts : seq_len;
    return 3 * 2 * rows * op.adapter_parameters;
  }
  if (const auto* matmul = std::get_if<Matmul>(&op.work))
    return (matmul->has_weights ? 2 : 3) * matmul->forward.flops();
  const auto* attention = std::get_if<FusedAttention>(&op.work);
  return attention == nullptr ? 0 : 3 * attention->shape.flops();
}

}  // namespace

ParameterCount count_parameters(const Model& model) {
  ParameterCount count;
  for_each_operator(model, 1, 0, [&](const Operator& op, double times) {
    count.total += times * op.parameters;
    count.active +=
        times * (op.expert ? op.parameters / model.experts * model.top_k : op.parameters);
  });
  if (model.tied_embeddings && model.head == 0) {
    const int width = model.traced.empty() ? model.hidden : model.traced.table.outputs;
    count.total -= 1.0 * model.vocab * width;
    count.active -= 1.0 * model.vocab * width;
  }
  return count;
}

double trainable_parameters(const Model& model, const Training& training) {
  if (training.lora.rank == 0) return count_parameters(model).total;
  double count = 0;
  const auto add = [&count](const Operator& op, double times) {
    count += times * op.adapter_parameters;
  };
  for_each_operator(model, 1, 0, add, training);
  return count;
}

double flops_per_sequence(const Model& model, int seq_len) {
  double forward = 0;
  for_each_operator(model, seq_len, model.mtp_layers, [&](const Operator& op, double times) {
    if (const auto* matmul = std::get_if<Matmul>(&op.work)) {
      forward += times * matmul->forward.flops();
    } else if (const auto* attention = std::get_if<FusedAttention>(&op.work)) {
      forward += times * attention->calls * attention->shape.flops();
    }
  });
  return 3 * forward;
}

double lora_flops_per_sequence(const Model& model, const Training& training, int seq_len) {
  Training plain = training;
  plain.lora.dora = false;  // whose second GEMM is no useful work
  const Problem problem = on_one_gpu(model, seq_len, plain);
  const std::vector<int> layers = problem.towers.counts(0);
  double flops = 0;
  Operators operators;
  for (std::size_t kind = 0; kind < layers.size(); ++kind) {
    for (const int block : problem.towers.kinds[kind].blocks) {
      describe(problem, Layout{}, block, operators);
      for (const Operator& op : operators) flops += layers[kind] * needed_flops(model, op, seq_len);
    }
  }
  return flops;
}

}  // namespace autotune
