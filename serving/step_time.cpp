#include "serving/step_time.h"

#include <cmath>
#include <utility>

#include "model/core/architecture.h"
#include "model/cost/layer_cost.h"
#include "model/cost/slowdowns.h"
#include "model/hardware/collective_time.h"
#include "model/hardware/kernel_time.h"
#include "model/layers/blocks/attention_core.h"
#include "model/layers/layer_types.h"
#include "serving/cache.h"

namespace autotune {
namespace {

// The rows that a decoding kernel multiplies, however few heads share a key.
constexpr double kQueryRows = 16;
constexpr double kHopperQueryRows = 64;  // the least that its tensor cores take at full rate
constexpr double kLatentQueryRows = 64;  // MLA's
constexpr double kOwnAllReduceBytes = 8 * kMiB;  // above it, engines leave the work to NCCL
constexpr double kThinRows = 64;                 // a GEMM's smallest tile
constexpr double kGraphTokens = 512;             // the largest step that a CUDA graph holds

bool in_graph(const StepLoad& load) {
  return load.prefill == 0 || load.decoding + load.prefill <= kGraphTokens;
}

double context_of(const ServingProblem& problem, const StepLoad& load) {
  if (load.context > 0) return load.context;
  return problem.serving.input_tokens + problem.serving.output_tokens / 2.0;
}

// A chunk of a prompt counts as a shorter prompt.
GridPoint prefill_point(const Replica& replica, double tokens) {
  const double prompts = std::fmax(1, tokens / replica.problem.serving.input_tokens);
  return {1.0 * replica.layout.tp, prompts, tokens / prompts};
}

GridPoint decode_point(const Replica& replica, const StepLoad& load) {
  return {1.0 * replica.layout.tp, load.decoding, context_of(replica.problem, load)};
}

// The training curves, for kernels that mostly read. Inside a CUDA graph they follow each other
// more closely.
Calibration served_curves(const ServingProblem& problem, const StepLoad& load) {
  const ServingConstants& constants = problem.constants;
  Calibration curves = problem.calibration;
  for (const Precision precision : {Precision::bf16, Precision::fp8}) {
    GemmCurve& curve = precision == Precision::fp8 ? curves.gemm_fp8 : curves.gemm;
    curve.efficiency *= curves.run.gemm_rate(precision);
    curve.bandwidth *= constants.weight_bandwidth;
    if (in_graph(load)) curve.latency_s = constants.kernel_s;
  }
  if (in_graph(load)) curves.stream.latency_s = constants.kernel_s;
  return curves;
}

// A request is on average halfway through a chunk.
double keys_of_last_query(const Model& model, double context) {
  const auto at_most = [](double keys, double limit) {
    return limit > 0 ? std::fmin(limit, keys) : keys;
  };
  if (model.compress_ratio == 0) return at_most(context, attended_window(model, context));
  return at_most(context, model.sliding_window) +
         at_most(context / model.compress_ratio, model.index_top_k);
}

class StepPricer {
 public:
  StepPricer(Replica& replica, const StepLoad& load)
      : replica_(replica),
        problem_(replica.problem),
        device_(problem_.cluster.gpu),
        load_(load),
        curves_(served_curves(problem_, load)) {}

  // With what a profile measured of it.
  TimeByCause price(int index) {
    TimeByCause time = modelled(index);
    if (problem_.table) {
      const double slowdown = measured_slowdown(index);
      for (Seconds* cause : {&time.gemm, &time.attention, &time.elementwise}) *cause *= slowdown;
    }
    if (replica_.towers().blocks[index].is(Part::head)) add_sampling(time, sampled());
    return time;
  }

  TimeByCause modelled(int index) {
    const Block& block = replica_.towers().blocks[index];
    const bool shared = block.is(Part::experts) && attention_ranks(replica_.layout) > 1;
    const double tokens = block.is(Part::head)
                              ? sampled()
                              : load_.decoding + (shared ? load_.others_prefill : load_.prefill);
    TimeByCause time;
    const Operator* cast = nullptr;  // of the next linear layer's input
    for (const Operator& op : replica_.operators(index, tokens)) {
      if (op.role == Role::cast) {
        cast = &op;
      } else if (std::holds_alternative<Matmul>(op.work) && op.parameters > 0) {
        add_linear(time, block, op, std::exchange(cast, nullptr), tokens);
      } else {
        add(time, op);
      }
    }
    if (block.is(Cache::tokens) || block.is(Cache::window))
      time.attention += prefill_attention(block.sizes) + decode_attention(block);
    if (block.is(Cache::state))
      time.attention += stream(2 * load_.decoding * layer_cache(replica_, block).state, 1);
    return time;
  }

  [[nodiscard]] Seconds send() const {
    return collective_time(Collective::send, replica_.stream_bytes(load_.decoding + load_.prefill),
                           {2, replica_.placements().pp.domains() > 1 ? 1 : 2},
                           link_rates(problem_.cluster), curves_);
  }

 private:
  [[nodiscard]] double sampled() const {
    return load_.decoding + std::ceil(load_.prefill / problem_.serving.input_tokens);
  }

  // A table times prefill and decoding apart. In a step with both, each counts by its own time.
  double measured_slowdown(int index) {
    const std::optional<TimedLayer> layer = timed_layer(replica_.towers(), index);
    if (!layer) return 1;
    const TableTimes& table = *problem_.table;
    const double prefill =
        table.of(*layer, TimedOp::prefill).kernels.slowdown(prefill_point(replica_, load_.prefill));
    if (load_.decoding == 0) return prefill;
    const double decode =
        table.of(*layer, TimedOp::decode).kernels.slowdown(decode_point(replica_, load_), false);
    if (load_.prefill == 0) return decode;
    const auto alone = [&](const StepLoad& part) {
      const TimeByCause time = StepPricer(replica_, part).modelled(index);
      return time.gemm + time.attention + time.elementwise;
    };
    const Seconds prefill_s = alone({0, load_.prefill, load_.others_prefill});
    const Seconds decode_s = alone({.decoding = load_.decoding, .context = load_.context});
    return std::lerp(decode, prefill, prefill_s / (prefill_s + decode_s));
  }

  // The mean over the layers, whose formats may differ.
  void add_linear(TimeByCause& time, const Block& block, const Operator& op, const Operator* cast,
                  double tokens) {
    GemmShape shape = std::get<Matmul>(op.work).forward;
    for (const auto& [format, share] : replica_.formats().of(block, op)) {
      const Arithmetic arithmetic = cast != nullptr ? arithmetic_of(format, device_) : Arithmetic{};
      if (cast != nullptr && arithmetic.casts)
        time.elementwise += share * stream(std::get<Elementwise>(cast->work).forward_bytes, 1);
      shape.precision = arithmetic.precision;
      GemmCurve& curve = shape.precision == Precision::fp8 ? curves_.gemm_fp8 : curves_.gemm;
      const GemmCurve usual = curve;
      const GemmShape run = op.expert ? chosen_experts(shape, tokens) : shape;
      // One tile of rows uses each weight once, and cannot keep the tensor cores busy. That shows
      // on a chip with so little compute that it, and not the memory, bounds decoding.
      const double thin = problem_.constants.thin_rate * std::ceil(run.m / kThinRows);
      curve.efficiency = arithmetic.speed * std::min(curve.efficiency, thin);
      if (op.expert) slow_for_experts(curve, shape);
      time.gemm += share * gemm_time(run, device_, curves_, weight_bytes(format, op));
      curve = usual;
    }
  }

  void add(TimeByCause& time, const Operator& op) const {
    if (const auto* matmul = std::get_if<Matmul>(&op.work)) {
      time.attention += gemm_time(matmul->forward, device_, curves_, 0);
    } else if (const auto* pass = std::get_if<Elementwise>(&op.work)) {
      time.elementwise += stream(pass->forward_bytes, std::min(1, pass->kernels));
    } else if (const auto* exchange = std::get_if<Exchange>(&op.work)) {
      (exchange->group == Group::ep ? time.ep_communication : time.tp_communication) +=
          communicate(*exchange);
    }
  }

  // A small batch reads only the experts that its tokens chose. Under ep, all wait for the rank
  // that got the most: about sqrt(2 ln ranks) standard deviations above the mean.
  [[nodiscard]] GemmShape chosen_experts(GemmShape shape, double tokens) const {
    const Model& model = problem_.model;
    const double all_tokens = std::fmax(1, tokens) * attention_ranks(replica_.layout);
    const double chosen = 1 - std::pow(1 - 1.0 * model.top_k / model.experts, all_tokens);
    const double luck = std::sqrt(2 * std::log(replica_.layout.ep));
    const double mean = shape.batch * chosen;
    const double rows = shape.batch * shape.m;
    shape.batch = std::min(shape.batch, mean + luck * std::sqrt(mean * (1 - chosen)));
    shape.m = (rows + luck * std::sqrt(rows)) / shape.batch;
    return shape;
  }

  // A narrow expert's tiles end before their loads fill the kernel's pipeline.
  void slow_for_experts(GemmCurve& curve, const GemmShape& shape) const {
    const double width = std::min(shape.n, shape.k);
    const ServingConstants& constants = problem_.constants;
    curve.efficiency *= constants.expert_rate;
    curve.bandwidth *= width / (width + constants.expert_ramp);
  }

  [[nodiscard]] Seconds communicate(const Exchange& exchange) const {
    const Placement group = route_of(exchange, replica_.placements()).second;
    LinkRates rates = link_rates(problem_.cluster);
    rates.network /= exchange.network_share;
    const Seconds nccl_s = collective_time(exchange.forward, exchange.bytes, group, rates, curves_);
    if (exchange.forward != Collective::all_reduce || group.domains() > 1 ||
        exchange.bytes > kOwnAllReduceBytes)
      return nccl_s;
    const double moved = 2 * exchange.bytes * (group.ranks - 1) / group.ranks;
    return std::min(
        nccl_s, problem_.constants.all_reduce_s + moved / (rates.scale_up * curves_.scale_up.send));
  }

  void add_sampling(TimeByCause& time, double requests) const {
    const double logits = requests * problem_.model.vocab;
    time.elementwise += stream(2 * problem_.constants.logit_copies * logits * kFp32Bytes, 1);
    time.tp_communication += communicate({Group::tp, 2 * logits, Collective::all_gather});
  }

  // A chunk costs its share of its prompt's attention.
  [[nodiscard]] Seconds prefill_attention(const Model& model) const {
    if (load_.prefill == 0) return 0;
    const double length = problem_.serving.input_tokens;
    const double prompts = load_.prefill / length;
    const bool latent = model.kv_lora_rank > 0;
    const double heads = 1.0 * model.heads / replica_.layout.tp;
    const auto time = [&](const AttentionShape& shape) {
      return std::fmin(1, prompts) / curves_.run.sustained_clock *
             attention_time(shape, false, Attention::cudnn, device_, curves_);
    };
    const double batch = std::fmax(1, prompts);
    const Seconds index_s =
        model.index_heads == 0
            ? 0
            : time({batch, length, 1.0 * model.index_heads, 1, 1.0 * model.index_head_dim}) /
                  std::max(1, model.compress_ratio);
    return index_s +
           time({batch, length, heads, latent ? heads : replica_.kv_heads(model),
                 1.0 * (latent ? model.qk_nope_head_dim + model.qk_rope_head_dim : model.head_dim),
                 1.0 * value_dim(model), attended_window(model, length)});
  }

  // Each request reads its cache once. All of MLA's heads read the one latent vector.
  [[nodiscard]] Seconds decode_attention(const Block& block) const {
    if (load_.decoding == 0) return 0;
    const Model& model = block.sizes;
    const LayerCache cache = layer_cache(replica_, block);
    const ServingConstants& constants = problem_.constants;
    const double context = context_of(problem_, load_);
    const double keys = load_.decoding * keys_of_last_query(model, context);
    const double bytes = keys * cache.entry + load_.decoding * context * cache.index;
    const double heads = 1.0 * model.heads / replica_.layout.tp;
    const double rows =
        device_.architecture == Architecture::hopper ? kHopperQueryRows : kQueryRows;
    const double products = model.kv_lora_rank > 0
                                ? std::max(heads, kLatentQueryRows) *
                                      (2 * model.kv_lora_rank + model.qk_rope_head_dim) /
                                      constants.latent_rate
                                : std::max(heads, rows * replica_.kv_heads(model)) *
                                      (model.head_dim + value_dim(model));
    const Seconds compute_s =
        2 * keys * products / (peak_flops(device_, Precision::bf16) * curves_.attention.forward);
    const bool rocm_latent = model.kv_lora_rank > 0 && is_amd(device_.architecture);
    // One kernel writes the cache, one reads its parts, and one joins them.
    return 3 * constants.kernel_s + (rocm_latent ? constants.rocm_latent_s : 0) +
           std::max(compute_s, bytes / (device_.memory_gb_s * 1e9 * constants.cache_bandwidth));
  }

  [[nodiscard]] Seconds stream(double bytes, int kernels) const {
    return stream_time(bytes, kernels, device_, curves_);
  }

  Replica& replica_;
  const ServingProblem& problem_;
  const Device& device_;
  StepLoad load_;
  Calibration curves_;
};

}  // namespace

Seconds total_time(const TimeByCause& time) {
  return time.gemm + time.attention + time.elementwise + time.host + time.tp_communication +
         time.ep_communication + time.pp_communication + time.bubble;
}

TimeByCause modelled_block_time(Replica& replica, int block, const StepLoad& load) {
  return StepPricer(replica, load).modelled(block);
}

bool beyond_table(const Replica& replica, double decoding) {
  const ServingProblem& problem = replica.problem;
  if (!problem.table) return false;
  const auto reaches = [&problem](TimedOp op, const GridPoint& at) {
    return problem.table->of(TimedLayer::block, op).kernels.reaches(at);
  };
  const int chunk = std::min(problem.serving.input_tokens, problem.serving.max_prefill_tokens);
  return !reaches(TimedOp::prefill, prefill_point(replica, chunk)) ||
         !reaches(TimedOp::decode, decode_point(replica, {decoding}));
}

TimeByCause step_time(Replica& replica, const StepLoad& load, int in_flight) {
  const ServingConstants& constants = replica.problem.constants;
  StepPricer pricer(replica, load);
  std::vector<TimeByCause> blocks;
  for (int block = 0; block < replica.blocks(); ++block) blocks.push_back(pricer.price(block));

  TimeByCause whole{.host = constants.step_host_s + load.decoding * constants.request_host_s};
  Seconds slowest_s = 0;
  for (const ServedStage& stage : replica.stages()) {
    TimeByCause time;
    for (int block = 0; block < replica.blocks(); ++block)
      add_causes(time, blocks[block], stage.blocks[block]);
    if (!in_graph(load))
      time.host = std::fmax(0, stage.layers * constants.layer_host_s - total_time(time));
    if (!stage.last) time.pp_communication = pricer.send();
    slowest_s = std::max(slowest_s, total_time(time));
    add_causes(whole, time, 1);
  }
  whole.bubble = std::fmax(0, in_flight * slowest_s - total_time(whole));
  return whole;
}

}  // namespace autotune
