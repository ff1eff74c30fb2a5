#include "model/rules/rules.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/core/layout_keys.h"
#include "model/core/names.h"
#include "model/layers/graphs.h"
#include "model/ranks/topology.h"
#include "model/state/sharder.h"

namespace autotune {
namespace {

constexpr int kMostChunks = 2048;

void check_world(Judge& judge, const Problem& problem, const Layout& layout) {
  const int gpus = problem.cluster.gpus;
  const double product = 1.0 * layout.tp * layout.pp * layout.cp;
  judge.require(product <= gpus && gpus % static_cast<int>(product) == 0, "cluster.gpus", [&] {
    return fmt::format("= {} is not a multiple of tp * pp * cp = {} * {} * {}; change one of them",
                       gpus, layout.tp, layout.pp, layout.cp);
  });
  judge.require(product * layout.dp == gpus, "layout.dp", [&] {
    return fmt::format(
        "= {} makes tp * pp * dp * cp = {:.0f}, not the {} GPUs; use {:.0f} or leave it out",
        layout.dp, product * layout.dp, gpus, gpus / product);
  });
}

// Frameworks check the heads even if no layer attends.
void check_heads(Judge& judge, const Problem& problem, const Model& model, const Layout& layout) {
  const FrameworkSpec& spec = problem.spec();
  const int tp = layout.tp;
  judge.divides("layout.tp", tp, model.heads, "the model's {} heads");
  if (spec.replicates_kv_heads) {
    judge.require(model.kv_heads % tp == 0 || tp % model.kv_heads == 0, "layout.tp", [&] {
      return fmt::format(
          "= {} neither divides the model's {} KV heads nor is a multiple of them; use {}", tp,
          model.kv_heads, divisors_near(model.kv_heads, tp));
    });
  } else {
    judge.divides("layout.tp", tp, model.kv_heads,
                  "the model's {} KV heads, which this framework does not replicate");
  }
  if (spec.even_splits && model.kv_lora_rank == 0) {
    judge.divides("layout.tp", tp, (model.heads + 2LL * model.kv_heads) * model.head_dim,
                  "the {} outputs of the QKV projection");
  }
}

void check_blocks(Judge& judge, const Problem& problem, const Layout& layout) {
  judge.require(
      !problem.training.ep_overlap || problem.model.block_pattern.empty(), "training.ep_overlap",
      [] {
        return "needs attention and experts in one layer, which block_pattern has not; turn it off";
      });
  const auto has_mixer = [](const LayerType& type) { return type.mixer != LayerMixer::none; };
  judge.require(
      !problem.training.ep_overlap || std::ranges::all_of(problem.model.layer_types, has_mixer),
      "training.ep_overlap",
      [] { return "needs a mixer in every layer, which layer_types has not; turn it off"; });
  for (const Block& block : problem.towers.blocks) {
    if (block.kind->check_sizes != nullptr)
      block.kind->check_sizes(judge, problem, block.sizes, layout);
  }
}

void check_experts(Judge& judge, const Problem& problem, const Layout& layout) {
  const Model& model = problem.model;
  if (model.experts == 0) {
    for (const auto& [key, size] :
         {std::pair{"layout.ep", layout.ep}, {"layout.etp", layout.etp}}) {
      judge.require(size == 1, key, [] { return "must be 1, as the model has no experts"; });
    }
    return;
  }
  judge.divides("layout.ep", layout.ep, model.experts, "the model's {} experts");
  judge.divides("layout.etp", layout.etp, model.expert_ffn_hidden, "the experts' width of {}");
  const int stage_ranks = problem.cluster.gpus / layout.pp;
  judge.require(experts_fill_stage(problem, layout), "layout.ep", [&] {
    return fmt::format(
        "* etp = {} * {} does not divide the {} GPUs of a stage; make the product {}", layout.ep,
        layout.etp, stage_ranks, divisors_near(stage_ranks, layout.ep));
  });
  judge.require(!problem.spec().folds_experts || !model.mlp_bias || layout.etp == 1, "layout.etp",
                [] { return "must be 1: Megatron does not split experts that have biases"; });
}

void check_batch(Judge& judge, const Problem& problem, const Layout& layout) {
  const Training& training = problem.training;
  const long long round = 1LL * layout.micro_batch * layout.dp;
  judge.require(training.global_batch % round == 0, "training.global_batch", [&] {
    return fmt::format("= {} is not a multiple of micro_batch * dp = {} * {}; use {}",
                       training.global_batch, layout.micro_batch, layout.dp,
                       multiples_near(training.global_batch, round));
  });
  if (layout.cp == 1) return;
  judge.require(training.seq_len % (2 * layout.cp) == 0, "training.seq_len", [&] {
    return fmt::format("= {} is not a multiple of 2 * cp = {}; use {}", training.seq_len,
                       2 * layout.cp, multiples_near(training.seq_len, 2LL * layout.cp));
  });
  judge.require(training.attention != Attention::unfused, "layout.cp", [&] {
    return fmt::format("= {} needs a fused training.attention, such as flash2; or use cp 1",
                       layout.cp);
  });
}

void check_nvfp4(Judge& judge, const Layout& layout) {
  judge.require(!layout.tp_overlap, "layout.tp_overlap",
                [] { return "has no buffers for nvfp4 in Transformer Engine; turn it off"; });
  judge.require(layout.zero_stage < 2, "layout.zero_stage", [&] {
    return fmt::format("= {} is not modelled with nvfp4; use 1", layout.zero_stage);
  });
}

void check_fp8_widths(Judge& judge, const Problem& problem, const Layout& layout) {
  const Model& model = problem.model;
  const auto multiple = [&](long long whole, int parts, const char* what) {
    check_fp8_side(judge, problem, whole, parts, what);
  };
  multiple(model.hidden, 1, "hidden");
  multiple(1LL * problem.training.seq_len * layout.micro_batch,
           layout.cp * (layout.sequence_parallel ? layout.tp : 1), "the number of tokens");
  problem.towers.for_each_sizes(model, [&](const Model& sizes) {
    if (sizes.kv_lora_rank > 0) return;
    multiple(1LL * sizes.heads * sizes.head_dim, layout.tp, "the attention's width");
    multiple((sizes.heads + 2LL * sizes.kv_heads) * sizes.head_dim, layout.tp, "the QKV width");
  });
}

void check_fp8(Judge& judge, const Problem& problem, const Layout& layout, bool slice,
               bool others) {
  if (others && problem.training.precision == Precision::nvfp4) check_nvfp4(judge, layout);
  if (slice) check_fp8_widths(judge, problem, layout);
  for (const Block& block : problem.towers.blocks) {
    if (block.kind->check_fp8 != nullptr && (block.is(Part::experts) ? others : slice))
      block.kind->check_fp8(judge, problem, block.sizes, layout);
  }
}

void check_sequence_split(Judge& judge, const Problem& problem, const Layout& layout) {
  const int seq_len = problem.training.seq_len;
  const int parts = layout.tp * layout.cp;
  judge.require(!layout.sequence_parallel || seq_len % parts == 0, "training.seq_len", [&] {
    return fmt::format(
        "= {} is not a multiple of tp * cp = {}, which sequence_parallel needs; use {}", seq_len,
        parts, multiples_near(seq_len, parts));
  });
  judge.require(
      layout.cp == 1 || problem.model.index_top_k == 0 ||
          layout.cp_exchange == CpExchange::all_gather,
      "layout.cp_exchange", [&] {
        return fmt::format(
            "= {} cannot serve sparse attention, whose indexer needs every key; use all-gather",
            name_of(layout.cp_exchange));
      });
  judge.require(layout.sequence_parallel || !layout.tp_overlap, "layout.tp_overlap",
                [] { return "needs sequence_parallel: true"; });
}

// What Megatron has, and other frameworks lack.
void check_features(Judge& judge, const Problem& problem, const Layout& layout) {
  const FrameworkSpec& spec = problem.spec();
  const auto name = name_of(problem.training.framework);
  judge.require(!layout.sequence_parallel || spec.splits_sequence, "layout.sequence_parallel",
                [&] { return fmt::format("must be false with framework: {}", name); });
  const bool by_heads = layout.cp_exchange == CpExchange::all_to_all;
  judge.require(layout.cp == 1 || (by_heads ? spec.exchanges_heads : spec.passes_keys),
                "layout.cp_exchange", [&] {
                  return fmt::format("= {} does not exist in {}; use {}",
                                     name_of(layout.cp_exchange), name,
                                     by_heads ? "ring" : "all-to-all");
                });
  judge.require(layout.ep == 1 || spec.expert_parallel, "layout.ep",
                [&] { return fmt::format("must be 1 with framework: {}", name); });
  if (!spec.tp_joins_ep || problem.model.experts == 0) return;
  judge.require(layout.etp == 1, "layout.etp",
                [&] { return fmt::format("must be 1 with framework: {}", name); });
  judge.require(layout.ep >= layout.tp, "layout.ep", [&] {
    return fmt::format("= {} is below tp = {}, whose ranks hold different experts in {}; raise it",
                       layout.ep, layout.tp, name);
  });
}

void check_zero_stage(Judge& judge, const Problem& problem, const Layout& layout) {
  const SharderFacts& sharder = sharder_of(problem).facts;
  judge.require(layout.zero_stage <= sharder.last_zero_stage, "layout.zero_stage", [&] {
    return fmt::format("= {} does not exist in {}; use 0 or 1", layout.zero_stage,
                       problem.spec().name);
  });
  judge.require(layout.zero_stage < 2 || layout.pp == 1 || sharder.without_pipeline.empty(),
                "layout.zero_stage", [&] {
                  return fmt::format(fmt::runtime(sharder.without_pipeline), layout.zero_stage,
                                     layout.pp);
                });
  const auto name = name_of(problem.training.framework);
  judge.require(layout.zero_stage != 1 || problem.spec().shards_optimizer_alone,
                "layout.zero_stage", [&] {
                  return fmt::format(
                      "= 1 does not exist in {}; use 0, 2 or 3, or framework: deepspeed", name);
                });
  if (layout.zero_stage < 3 || problem.model.experts == 0) return;
  judge.require(problem.spec().shards_experts, "layout.zero_stage",
                [&] { return fmt::format("= 3 cannot shard experts in {}; use 1 or 2", name); });
  judge.require(sharder.splits_sharded_experts || layout.ep == 1 || layout.etp * layout.cp == 1,
                "layout.zero_stage", [&] {
                  return fmt::format(
                      "= 3 with ep needs etp and cp of 1 in DeepSpeed, not {} and {}; use 1 or 2",
                      layout.etp, layout.cp);
                });
}

void check_shard_size(Judge& judge, const Problem& problem, const Layout& layout) {
  if (layout.shard_size == 0) return;
  const auto name = name_of(problem.training.framework);
  judge.require(problem.spec().shards_in_groups, "layout.shard_size", [&] {
    return fmt::format("= {} is hybrid sharding, which {} lacks; use 0", layout.shard_size, name);
  });
  judge.require(!problem.spec().shards_span_cp || layout.shard_size % layout.cp == 0,
                "layout.shard_size", [&] {
                  return fmt::format(
                      "= {} is not a multiple of cp = {}, which {} always shards over; use {}",
                      layout.shard_size, layout.cp, name,
                      multiples_near(layout.shard_size, layout.cp));
                });
  const int ranks = layout.dp * layout.cp;
  judge.divides("layout.shard_size", layout.shard_size, ranks, "the {} ranks of dp * cp");
  if (problem.model.experts == 0 || !judge.ok()) return;
  judge.require(edp_of(layout) % (ranks / layout.shard_size) == 0, "layout.shard_size", [&] {
    return fmt::format(
        "= {} makes {} replicas, which do not divide the experts' dp of {}; raise it",
        layout.shard_size, ranks / layout.shard_size, edp_of(layout));
  });
}

void check_folding(Judge& judge, const Problem& problem, const Layout& layout) {
  const Model& model = problem.model;
  const int edp = model.experts > 0 ? edp_of(layout) : layout.dp;
  judge.require(
      layout.pp == 1 || edp == layout.dp || layout.order.ends_with("pp"), "layout.order", [&] {
        return fmt::format("= {} must end in pp, since dp = {} and the experts' dp = {} differ",
                           layout.order, layout.dp, edp);
      });
  judge.require(!problem.training.ep_overlap || layout.ep > 1, "training.ep_overlap",
                [] { return "has nothing to hide at ep 1; raise ep, or turn it off"; });
}

void check_transformer_engine(Judge& judge, const Problem& problem, const Layout& layout) {
  const Model& model = problem.model;
  judge.require(model.experts == 0 || layout.tp == 1 || layout.sequence_parallel,
                "layout.sequence_parallel", [&] {
                  return fmt::format("must be true: Megatron's MoE layer needs it at tp = {}",
                                     layout.tp);
                });
  judge.require(
      layout.cp == 1 || !model.attention_sinks || layout.cp_exchange == CpExchange::all_to_all,
      "layout.cp_exchange", [] { return "must be all-to-all for attention with sinks"; });
  if (layout.tp_overlap) {
    const int domain = used_domain(problem.cluster);
    judge.require(place(dense_grid(layout), axis::tp, domain).domains() == 1, "layout.tp_overlap",
                  [&] {
                    return fmt::format(
                        "needs each tp group of {} inside one NVLink domain of {}; turn it off",
                        layout.tp, domain);
                  });
  }
}

Modules absorbed_in_fp8(const Problem& problem) {
  const bool fp8 = is_quantized(problem.training.precision);
  return fp8 && problem.model.index_top_k > 0 && problem.spec().transformer_engine
             ? modules::mla_up_proj
             : 0;
}

// Of those other than 1F1B.
void check_schedule(Judge& judge, const Problem& problem, const Layout& layout) {
  const FrameworkSpec& spec = problem.spec();
  const PipelineSchedule schedule = layout.schedule;
  const std::string_view name = name_of(schedule);
  judge.require((spec.schedules & schedule_bit(schedule)) != 0, "layout.schedule", [&] {
    return fmt::format("= {} does not exist in {}; use 1f1b, or framework: torchtitan or other",
                       name, spec.name);
  });
  judge.require(layout.pp > 1, "layout.schedule", [&] {
    return fmt::format("= {} needs a pipeline; raise pp, or leave it out", name);
  });
  judge.require(!is_vee(schedule) || layout.vpp == 2, "layout.vpp", [&] {
    return fmt::format("must be 2 under schedule: {}, which lays the chunks as a V", name);
  });
  judge.require(
      schedule != PipelineSchedule::zero_bubble || layout.vpp > 1 || !spec.splits_by_autograd,
      "layout.vpp",
      [&] { return fmt::format("must be above 1: {}'s zero-bubble is interleaved", spec.name); });
  if (!judge.ok()) return;
  const Pipeline pipeline = pipeline_of(problem, layout);
  const long long batch = 1LL * layout.dp * layout.micro_batch;
  judge.require(
      schedule != PipelineSchedule::dualpipev || pipeline.micro_batches >= pipeline.chunks(),
      "layout.schedule", [&] {
        return fmt::format(
            "= dualpipev needs 2 * pp = {} micro-batches in a step, not {}; lower pp, or use a "
            "global_batch of {}",
            pipeline.chunks(), pipeline.micro_batches, batch * pipeline.chunks());
      });
  const int rounds = pipeline.schedule->round(pipeline);
  judge.require(pipeline.micro_batches % rounds == 0, "layout.schedule", [&] {
    return fmt::format(
        "= {} needs the {} micro-batches of a step to make {} equal rounds; use a global_batch of "
        "{}",
        name, pipeline.micro_batches, rounds,
        multiples_near(problem.training.global_batch, batch * layout.pp));
  });
}

}  // namespace

bool legal_sizes(const Problem& problem, const Layout& layout, OnRefusal on) {
  Judge judge(on);
  problem.towers.for_each_sizes(
      problem.model, [&](const Model& sizes) { check_heads(judge, problem, sizes, layout); });
  check_blocks(judge, problem, layout);
  check_world(judge, problem, layout);
  if (!judge.ok()) return false;
  check_experts(judge, problem, layout);
  check_batch(judge, problem, layout);
  return judge.ok();
}

bool legal_options(const Problem& problem, const Layout& layout, OnRefusal on, OptionRules rules) {
  const bool slice = rules != OptionRules::others;
  const bool others = rules != OptionRules::of_slice;
  const FrameworkSpec& spec = problem.spec();
  Judge judge(on);
  if (others) {
    check_features(judge, problem, layout);
    check_zero_stage(judge, problem, layout);
    check_shard_size(judge, problem, layout);
  }
  if (slice) check_sequence_split(judge, problem, layout);
  if (others) check_graphs(judge, problem, layout);
  if (slice) check_context(judge, problem, layout);
  if (others) check_state(judge, problem, layout);
  if (slice && spec.transformer_engine) check_transformer_engine(judge, problem, layout);
  if (others && spec.folds_experts) check_folding(judge, problem, layout);
  if (spec.transformer_engine && is_quantized(problem.training.precision))
    check_fp8(judge, problem, layout, slice, others);
  return judge.ok();
}

bool legal_schedule(const Problem& problem, const Layout& layout, OnRefusal on) {
  Judge judge(on);
  const long long chunks = 1LL * layout.pp * layout.vpp;
  const int most = most_chunks(problem.model);
  judge.require(chunks <= std::min(most, kMostChunks), layout.vpp > 1 ? "layout.vpp" : "layout.pp",
                [&] {
                  return fmt::format("makes pp * vpp = {} chunks, too many for {} layers; lower it",
                                     chunks, problem.model.layers);
                });
  const auto lacks = [&problem] {
    return fmt::format("must be 1 with framework: {}", name_of(problem.training.framework));
  };
  judge.require(layout.pp == 1 || problem.spec().pipelines, "layout.pp", lacks);
  const Model& model = problem.model;
  const bool shares = (model.tied_embeddings && model.head == 0) || model.mtp_layers > 0;
  judge.require(layout.pp == 1 || !shares || problem.spec().shares_across_stages, "layout.pp", [&] {
    return fmt::format("{}, whose pipeline takes neither tied_embeddings nor mtp_layers", lacks());
  });
  judge.require(!problem.training.ep_overlap || layout.pp == 1 || layout.vpp > 1, "layout.vpp",
                [] { return "must be above 1: in a pipeline, ep_overlap needs interleaving"; });
  if (layout.schedule != PipelineSchedule::one_f_one_b) {
    check_schedule(judge, problem, layout);
    return judge.ok();
  }
  if (layout.vpp == 1) return judge.ok();
  judge.require(problem.spec().interleaves, "layout.vpp", lacks);
  judge.require(layout.pp > 1, "layout.vpp", [&] {
    return fmt::format("= {} needs a pipeline; raise pp, or use vpp 1", layout.vpp);
  });
  const Pipeline pipeline = pipeline_of(problem, layout);
  const int round = pipeline.schedule->round(pipeline);
  judge.require(pipeline.micro_batches % round == 0, "layout.vpp", [&] {
    return fmt::format(
        "= {} needs the {} micro-batches of a step to be a multiple of pp = {}; use vpp 1, "
        "or a global_batch of {}",
        layout.vpp, pipeline.micro_batches, round,
        multiples_near(problem.training.global_batch,
                       1LL * round * layout.dp * layout.micro_batch));
  });
  return judge.ok();
}

bool legal_split(const Problem& problem, int pp, int vpp, const Split& split, OnRefusal on) {
  Judge judge(on);
  judge.require(split.chunks() == 1LL * pp * vpp, "layout.pipeline_layout", [&] {
    return fmt::format("has {} chunks, not pp * vpp = {} * {}; change one of them", split.chunks(),
                       pp, vpp);
  });
  judge.require(
      problem.model.mtp_layers == 0 || split.mtp_chunk >= split.chunks() - pp,
      "layout.pipeline_layout",
      [&] { return fmt::format("must have its MTP layers (m) in one of the last {} chunks", pp); });
  return judge.ok();
}

std::string_view rules_out_full_recompute(const Training& training) {
  return captures(training, ~graphs::step) ? "cuda_graphs"
         : training.ep_overlap             ? "ep_overlap"
                                           : "";
}

// A graph replays the same random numbers.
Modules modules_ruled_out(const Problem& problem) {
  const Modules absorbed = absorbed_in_fp8(problem);
  const Training& training = problem.training;
  const auto replays = [&](GraphScope part) {
    return problem.model.dropout && captures(training, part | graphs::step);
  };
  return absorbed | (training.ep_overlap || captures(training, graphs::router) ? modules::moe : 0) |
         (replays(graphs::attention) ? modules::core_attn : 0) |
         (replays(graphs::mlp) ? modules::mlp : 0);
}

bool legal_modules(const Problem& problem, Modules recomputed, OnRefusal on) {
  const Model& model = problem.model;
  Judge judge(on);
  const auto needs = [&](Modules set, bool present, const char* what) {
    judge.require((recomputed & set) == 0 || present, "layout.recompute_modules", [&] {
      return fmt::format("has {}, but the model has no {}; leave it out",
                         join_modules(recomputed & set), what);
    });
  };
  const Modules beyond_attention = recomputed & ~modules::core_attn;
  judge.require(
      beyond_attention == 0 || problem.spec().recomputes_modules, "layout.recompute_modules", [&] {
        return fmt::format("has {}, which {} cannot recompute alone; use recompute: full",
                           join_modules(beyond_attention), name_of(problem.training.framework));
      });
  judge.require((recomputed & absorbed_in_fp8(problem)) == 0, "layout.recompute_modules", [] {
    return "has mla_up_proj, which Megatron's sparse attention cannot recompute in fp8; leave it "
           "out";
  });
  const Modules clashing = recomputed & modules_ruled_out(problem);
  judge.require(clashing == 0, "layout.recompute_modules", [&] {
    return fmt::format("has {}, which cannot be recomputed under {}; leave one of them out",
                       join_modules(clashing),
                       problem.training.cuda_graphs ? "cuda_graphs" : "ep_overlap");
  });
  needs(modules::mla_up_proj, model.kv_lora_rank > 0, "latent attention");
  needs(modules::moe_act, model.experts > 0, "experts");
  return judge.ok();
}

}  // namespace autotune
