#include "model/cost/priced_blocks.h"

#include <algorithm>
#include <utility>

#include "model/core/layout_keys.h"
#include "model/cost/slowdowns.h"
#include "model/hardware/collective_time.h"
#include "model/hardware/factors.h"
#include "model/hardware/kernel_time.h"
#include "model/layers/graphs.h"
#include "model/layers/shard.h"
#include "model/state/sharder.h"
#include "model/state/state_time.h"

namespace autotune {
namespace {

constexpr double kNewtonSchulzSteps = 5;  // the default of Megatron, DeepSpeed and PyTorch

// Of one call that a layer waits for.
Seconds ring_stalls(Collective collective, const Placement& group, const RunConstants& run) {
  const bool ring =
      collective == Collective::all_gather || collective == Collective::reduce_scatter;
  return ring && group.domains() > 1 ? group.ranks * run.ring_stall_s : 0;
}

// A reduce-scatter takes as long as an all-gather.
Collective ring_twin(Collective collective) {
  return collective == Collective::reduce_scatter ? Collective::all_gather : collective;
}

class Pricer {
 public:
  Pricer(const Problem& problem, const Placements& placements, Seconds call_s)
      : problem_(problem),
        placements_(placements),
        device_(problem.cluster.gpu),
        calibration_(problem.calibration),
        run_(problem.calibration.run),
        call_s_(call_s) {}

  Price operator()(const Matmul& matmul) const {
    if (!matmul.has_weights || matmul.batched || problem_.training.grouped_gemm)
      return at_once(matmul);
    Matmul one = matmul;
    const double experts = std::exchange(one.forward.batch, 1);
    const Price each = at_once(one);
    return {each.cause,
            experts * each.forward_s,
            experts * each.backward_s,
            experts * each.forward_host_s,
            experts * each.backward_host_s,
            each.weights_share};
  }

  [[nodiscard]] Price at_once(const Matmul& matmul) const {
    const GemmShape& forward = matmul.forward;
    const double rate = alignment_rate(matmul, run_);
    const Seconds forward_s = gemm(forward) / rate;
    Seconds backward_s = gemm(matmul.input_gradient()) / rate;
    if (matmul.repeats_forward) backward_s += forward_s;
    const Seconds input_s = backward_s;
    if (matmul.differentiates_weights) backward_s += gemm(matmul.weight_gradient()) / rate;
    if (!matmul.has_weights)
      return {&TimeByCause::attention, forward_s, backward_s, host(1), host(2)};
    int backward_calls = matmul.differentiates_weights ? 2 : 1;
    // A kernel of its own adds the gradient to the buffer.
    if (matmul.differentiates_weights && !problem_.spec().accumulates_in_gemm) {
      const double bytes = problem_.activation_bytes() + 2 * problem_.gradient_bytes();
      backward_s += stream(forward.n * forward.k * forward.batch * bytes, 1);
      ++backward_calls;
    }
    const Seconds experts_s = matmul.batched ? 0 : (forward.batch - 1) * run_.expert_host_s;
    return {&TimeByCause::gemm,
            forward_s,
            backward_s,
            host(1) + experts_s,
            host(backward_calls) + (matmul.differentiates_weights ? 2 : 1) * experts_s,
            backward_s > 0 ? 1 - input_s / backward_s : 0};
  }

  Price operator()(const FusedAttention& attention) const {
    const Seconds dropout_s =
        attention.dropout ? attention_dropout_time(attention.shape, device_) : 0;
    const auto time = [&](bool backward) {
      return attention.calls / run_.sustained_clock *
             (dropout_s + attention_time(attention.shape, backward, problem_.training.attention,
                                         device_, calibration_));
    };
    const Seconds host_s = host(std::max(1.0, attention.calls));
    return {&TimeByCause::attention, time(false), time(true), host_s, host_s};
  }

  Price operator()(const Elementwise& work) const {
    const Seconds host_s = host(work.kernels);
    return {&TimeByCause::elementwise,
            stream(work.forward_bytes, work.kernels, work.forward_kernel),
            stream(work.backward_bytes, work.kernels, work.backward_kernel), host_s, host_s};
  }

  Price operator()(const Exchange& exchange) const {
    const Placement placement = route_of(exchange, placements_).second;
    LinkRates rates = link_rates(problem_.cluster);
    rates.network /= exchange.network_share;
    const auto time = [&](Collective collective) {
      const Seconds transfer_s =
          collective_time(collective, exchange.bytes, placement, rates, calibration_) /
          run_.collective_rate / (exchange.network_share < 1 ? run_.deepep_rate : 1);
      return exchange.calls * (transfer_s + ring_stalls(collective, placement, run_)) *
             (placement.domains() > 1 ? factor_of(calibration_.factors, kAcrossNodesFactor) : 1);
    };
    const auto queue = [&](Collective collective) {
      return collective == Collective::none ? 0 : host(exchange.calls);
    };
    const Seconds forward_s = time(exchange.forward);
    const bool mirrored = ring_twin(exchange.backward) == ring_twin(exchange.forward);
    return {cause_of(exchange.group), forward_s, mirrored ? forward_s : time(exchange.backward),
            queue(exchange.forward), queue(exchange.backward)};
  }

  Price operator()(const HostSync& sync) const {
    return {.cause = &TimeByCause::elementwise,
            .forward_s = stream(0, sync.kernels),
            .forward_host_s = host(sync.kernels)};
  }

  // A step of Newton and Schulz is A = X X', B = b A + c A A and X = a X + B X, with X the wide
  // way up. Its GEMMs run in bf16, on fp32 tensors at most.
  [[nodiscard]] Matrices orthogonalize(const GemmShape& layer, bool expert) const {
    const double n = std::min(layer.n, layer.k);
    const double m = std::max(layer.n, layer.k);
    const double count = layer.batch * n * m;
    const Seconds all_s =
        layer.batch * kNewtonSchulzSteps * (gemm({n, n, m}) + gemm({n, n, n}) + gemm({n, m, n}));
    const double transient = 2 * (n * m + n * n) * kFp32Bytes;
    return expert ? Matrices{0, count, 0, all_s, transient}
                  : Matrices{count, 0, all_s, 0, transient};
  }

 private:
  [[nodiscard]] Seconds gemm(const GemmShape& shape) const {
    return gemm_time(shape, device_, calibration_) / run_.gemm_rate(shape.precision);
  }
  [[nodiscard]] Seconds stream(double bytes, int kernels,
                               std::optional<StreamKernel> kernel = {}) const {
    return stream_time(bytes, kernels, device_, calibration_, kernel);
  }
  [[nodiscard]] Seconds host(double calls) const { return calls * call_s_; }

  static double TimeByCause::*cause_of(Group group) {
    if (group == Group::tp) return &TimeByCause::tp_communication;
    return group == Group::cp ? &TimeByCause::cp_communication : &TimeByCause::ep_communication;
  }

  const Problem& problem_;
  const Placements& placements_;
  const Device& device_;
  const Calibration& calibration_;
  const RunConstants& run_;
  Seconds call_s_;  // of the host, for one call
};

// A slowdown of zero stands for a fake process group, which has no links of any kind.
void apply_slowdowns(PricedBlock& block, const PassSlowdowns& slowdowns,
                     const Placements& placements) {
  const auto factor = [&placements](const Slowdown& slowdown, double TimeByCause::*cause) {
    if (cause == &TimeByCause::gemm) return slowdown.gemm;
    if (cause == &TimeByCause::attention) return slowdown.attention;
    if (cause == &TimeByCause::elementwise) return slowdown.elementwise;
    const bool measured = cause == &TimeByCause::tp_communication && placements.tp.domains() == 1;
    return measured || slowdown.tp_communication == 0 ? slowdown.tp_communication : 1.0;
  };
  for (Price& price : block.prices) {
    price.forward_s *= factor(slowdowns.forward, price.cause);
    price.backward_s *= factor(slowdowns.backward, price.cause);
    price.forward_s += slowdowns.forward.gaps * price.forward_host_s;
    price.backward_s += slowdowns.backward.gaps * price.backward_host_s;
    price.forward_host_s *= slowdowns.forward.host;
    price.backward_host_s *= slowdowns.backward.host;
  }
}

// One of PyTorch's own operators, in a layer that is written with nothing else.
bool is_native(const Problem& problem, const Operator& op) {
  if (!problem.spec().plain_pytorch || op.role == Role::dequantize) return false;
  const auto* stream = std::get_if<Elementwise>(&op.work);
  return stream != nullptr ? !stream->forward_kernel : std::holds_alternative<Matmul>(op.work);
}

double hook_calls(const Problem& problem, const Layout& layout) {
  const SharderFacts& sharder = sharder_of(problem).facts;
  return layout.zero_stage >= sharder.shards_weights_from && layout.dp * layout.cp > 1
             ? sharder.hook_calls
             : 0;
}

void add_hooks(PricedBlock& block, Seconds tensor_s) {
  for (std::size_t i = 0; tensor_s > 0 && i < block.prices.size(); ++i) {
    const Operator& op = block.operators[i];
    if (op.parameters + op.adapter_parameters == 0) continue;
    const auto* matmul = std::get_if<Matmul>(&op.work);
    const Seconds hooks_s = (matmul == nullptr ? 1 : matmul->parts) * tensor_s;
    block.prices[i].forward_host_s += hooks_s;
    if (op.differentiated) block.prices[i].backward_host_s += hooks_s;
  }
}

// Communication that runs beside computation still takes SMs and memory bandwidth from it.
void hide_exchanges(PricedBlock& block, const RunConstants& run) {
  Price next;
  for (std::size_t i = block.operators.size(); i-- > 0;) {
    Price& price = block.prices[i];
    if (const auto* exchange = std::get_if<Exchange>(&block.operators[i].work)) {
      const double cost = exchange->fused ? run.fused_overlap_cost : run.overlap_cost;
      price.forward_s = exposed(price.forward_s, exchange->forward_cover * next.forward_s, cost);
      price.backward_s =
          exposed(price.backward_s, exchange->backward_cover * next.backward_s, cost);
    } else {
      next = price;
    }
  }
}

// The host launches a graph, in place of its operators. Experts are in it only if their shapes are
// fixed.
void capture_in_graph(PricedBlock& block, const Problem& problem) {
  for (std::size_t i = 0; i < block.prices.size(); ++i) {
    const Operator& op = block.operators[i];
    if (op.routed && problem.training.capacity_factor == 0) continue;
    block.graph_pool = std::max({block.graph_pool, op.forward_transient, op.backward_transient});
    Price& price = block.prices[i];
    price.forward_host_s = price.backward_host_s =
        i == 0 ? problem.calibration.run.operator_host_s : 0;
  }
}

// Under ep_overlap a forward pass and a backward pass run together, and take turns at the links.
// The first and last `pp` micro-batches have no partner.
double paired_share(const Problem& problem, const Layout& layout) {
  if (!problem.training.ep_overlap || layout.ep == 1) return 0;
  return std::max(0.0, 1 - 1.0 * layout.pp / problem.micro_batches(layout));
}

void hide_dispatch(PricedBlock& block, Seconds attention_s, const Problem& problem,
                   const Layout& layout) {
  Seconds exchange_s = 0;
  Seconds beside_s = attention_s;
  for (const Price& price : block.prices)
    (price.cause == &TimeByCause::ep_communication ? exchange_s : beside_s) +=
        price.forward_s + price.backward_s;
  const double left = shown_of_dispatch(problem, layout, exchange_s, beside_s);
  for (Price& price : block.prices) {
    if (price.cause != &TimeByCause::ep_communication) continue;
    price.forward_s *= left;
    price.backward_s *= left;
  }
}

Parameters priced_parameters(const Operator& op, const Problem& problem, const Layout& layout,
                             const Pricer& pricer, Part part) {
  Parameters held = parameters_of(problem, op);
  const auto* matmul = std::get_if<Matmul>(&op.work);
  held.linears.persistent =
      persistent_parameters(op.parameters, matmul == nullptr ? 1 : matmul->parts, layout);
  if (matmul == nullptr || !matmul->has_weights) return held;
  const GemmShape& shape = matmul->forward;
  if (op.parameters > 0) {
    held.linears.add(Linears::of(matmul->parts, shape.n * shape.k / matmul->parts, layout),
                     shape.batch);
  }
  if (op.frozen_bytes > 0) return held;
  if (is_quantized(shape.precision)) held.fp8 = op.parameters;
  if (problem.training.optimizer == Optimizer::muon && part != Part::head)
    held.matrices = pricer.orthogonalize(shape, op.expert);
  return held;
}

void count_parameters(PricedBlock& block, const Operator& op, const Parameters& held) {
  block.parameters.add(held, 1);
  if (op.expert) block.experts.add(held, 1);
  const auto* matmul = std::get_if<Matmul>(&op.work);
  if (matmul != nullptr && matmul->has_weights && matmul->differentiates_weights)
    block.weight_shapes += matmul->forward.n * matmul->forward.k;
}

}  // namespace

double shown_of_dispatch(const Problem& problem, const Layout& layout, Seconds exchange_s,
                         Seconds beside_s) {
  const double paired = paired_share(problem, layout);
  if (paired == 0 || exchange_s == 0) return 1;
  const double cost = problem.calibration.run.overlap_cost;
  return 1 - paired + paired * exposed(exchange_s, beside_s, cost) / exchange_s;
}

Parameters parameters_of(const Problem& problem, const Operator& op) {
  Parameters held;
  double& trained = op.expert ? held.expert : held.dense;
  const bool whole = problem.training.lora.rank == 0 && op.frozen_bytes == 0;
  trained = whole ? op.parameters : op.adapter_parameters;
  if (op.role == Role::lookup) held.embedding = trained + (whole ? op.padding : 0);
  if (op.role == Role::lookup || op.role == Role::head) held.tables = trained;
  if (whole) {
    held.padding = op.padding;
    return held;
  }
  const double wide = op.parameters + op.padding - op.quantized.weights;
  // Under LoRA, `Widths` has what they take at rest.
  const double width =
      problem.training.lora.rank > 0 ? problem.activation_bytes() : op.frozen_bytes;
  const double bytes = wide * width + op.quantized.bytes;
  held.frozen = {op.parameters, bytes, op.quantized.scale_bytes, wide, op.expert ? bytes : 0};
  return held;
}

bool PricedBlocks::update(const Layout& layout, const Placements& placements) {
  const bool sharded = std::max(layout.zero_stage, keys_.zero_stage) >= 2;
  Reprices stale = Reprices::nothing;
  const auto take = [&stale](const LayoutKey& key, auto& before, const auto& now) {
    if (key.reprices == Reprices::nothing || before == now) return;
    before = now;
    stale = std::max(stale, key.reprices);
  };
  for_each_layout_key(take, keys_, layout);
  const auto moved = [](auto& before, const auto& now) {
    return std::exchange(before, now) != now;
  };
  const bool casts = runs_unsharded(problem_->training, layout);
  const bool all = moved(dense_groups_, std::tuple{placements.tp, placements.cp, casts,
                                                   hook_calls(*problem_, layout)}) ||
                   stale == Reprices::blocks;
  const bool experts = moved(
      expert_groups_, std::tuple{placements.ep, placements.etp, paired_share(*problem_, layout)});
  const bool state = moved(sharding_groups_, std::tuple{placements.dp_cp, placements.edp}) ||
                     stale != Reprices::nothing;
  if (!all && !experts && !(sharded && state)) return false;
  for (int block = 0; block < size(); ++block) {
    if (!all && !(experts && problem_->towers.blocks[block].is(Part::experts))) continue;
    describe(*problem_, layout, block, blocks_[block].operators);
    price(block, layout, placements);
  }
  price_sharding(layout, placements);
  return true;
}

void PricedBlocks::reprice(const Layout& layout, const Placements& placements) {
  for (int block = 0; block < size(); ++block) price(block, layout, placements);
  price_sharding(layout, placements);
}

// A layer is gathered and reduced whole, and that is counted with its MLP. Where layers differ
// in what comes before that, each block is counted alone.
Parameters PricedBlocks::travelling_with(int block) const {
  const Towers& towers = problem_->towers;
  Parameters unit = blocks_[block].parameters;
  if (!towers.joins_blocks) return unit;
  const Part part = towers.blocks[block].kind->part;
  if (part == Part::mlp || part == Part::experts)
    unit.add(blocks_[towers.find(Part::mixer)].parameters, 1);
  return part == Part::mixer ? Parameters{} : unit;
}

void PricedBlocks::price_sharding(const Layout& layout, const Placements& placements) {
  const Sharding sharding(*problem_, layout);
  for (int index = 0; index < size(); ++index) {
    PricedBlock& block = blocks_[index];
    block.forward = block.backward = block.recomputed = {};
    if (!sharding.reduces_backward() || block.host_s + block.gpu_s == 0) continue;
    const Parameters unit = travelling_with(index);
    const auto [shards, regathers, waited] = sharding.unit_traffic(unit, placements);
    const auto time = [&](std::span<const Transfer> transfers) {
      return state_time(transfers, *problem_, layout.dp_overlap);
    };
    const Seconds gather_s = time(shards.gathers);
    const ShardingHostWork host = sharding.host_work(unit);
    Seconds blocking_s = gather_s;
    for (const Transfer& each : shards.gathers)
      blocking_s +=
          each.calls * ring_stalls(each.collective, each.group, problem_->calibration.run);
    const ShardTraffic gather{(1 - waited) * gather_s, waited * blocking_s, host.gather_s};

    if (sharding.gathers_forward()) block.forward = gather;
    if (!block.differentiated) continue;
    block.backward = {.dp_s = time(shards.reductions), .offload_s = host.reduce_s};
    if (!sharding.gathers_backward()) continue;
    block.backward.add(gather);
    if (gather_s > 0) block.recomputed.add(gather, time(regathers.gathers) / gather_s);
  }
}

void PricedBlocks::price(int index, const Layout& layout, const Placements& placements) {
  const Towers& towers = problem_->towers;
  const Part part = towers.blocks[index].kind->part;
  PricedBlock& block = blocks_[index];
  block.differentiated = std::ranges::any_of(block.operators, &Operator::differentiated);
  block.prices.clear();
  block.prices.reserve(block.operators.size());
  block.parameters = block.experts = {};
  block.weight_shapes = block.graph_pool = block.temporaries = 0;
  const Pricer pricer(*problem_, placements, problem_->calibration.run.operator_host_s);
  const Pricer native(*problem_, placements, problem_->calibration.run.native_host_s);
  for (const Operator& op : block.operators) {
    Price& price =
        block.prices.emplace_back(std::visit(is_native(*problem_, op) ? native : pricer, op.work));
    if (!op.logits)
      block.temporaries =
          std::max({block.temporaries, op.forward_transient, op.backward_transient});
    if (!op.differentiated) price.backward_s = price.backward_host_s = 0;
    if (op.parameters + op.adapter_parameters > 0)
      count_parameters(block, op, priced_parameters(op, *problem_, layout, pricer, part));
  }
  if (problem_->layers || problem_->table)
    apply_slowdowns(block, measured_slowdowns(*problem_, layout, index), placements);
  add_hooks(block, hook_calls(*problem_, layout) * problem_->calibration.run.native_host_s);
  hide_exchanges(block, problem_->calibration.run);
  if (part == Part::experts && paired_share(*problem_, layout) > 0)
    hide_dispatch(block, blocks_[paired_mixer(*problem_)].gpu_s, *problem_, layout);
  if (captures(problem_->training, graphs::step)) {
    for (Price& price : block.prices) price.forward_host_s = price.backward_host_s = 0;
  } else if (has_graph(problem_->training, *towers.blocks[index].kind)) {
    capture_in_graph(block, *problem_);
  }
  block.gpu_s = block.host_s = 0;
  for (const Price& price : block.prices) {
    block.gpu_s += price.forward_s + price.backward_s;
    block.host_s += price.forward_host_s + price.backward_host_s;
  }
}

}  // namespace autotune
