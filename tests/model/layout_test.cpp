// Ranks, their links, splits, and what the rules say when they refuse.

#include <algorithm>
#include <map>

#include "model/pipeline/split.h"
#include "model/ranks/topology.h"
#include "problems.h"
#include "testing.h"

namespace autotune {
namespace {

constexpr std::string_view kJob = R"(
model: {layers: 12, hidden: 1536, ffn_hidden: 6144, heads: 24, head_dim: 64, vocab: 32000}
cluster: {gpu: h100, gpus: 48}
training: {seq_len: 3072, global_batch: 96}
)";

Overrides words_of(std::string_view text) {
  Overrides words;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find(' ', start), text.size());
    words.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return words;
}

void check_refusal(const std::string& settings, std::string_view says) {
  const std::string message = error_of([&] { return Case(kJob, words_of(settings)).estimate(); });
  CAPTURE(settings, message, says);
  CHECK(contains(message, says));
}

Layout random_layout(Dice& dice, std::initializer_list<int> sizes) {
  Layout layout{.tp = dice.pick(sizes),
                .pp = dice.pick(sizes),
                .dp = dice.pick(sizes),
                .cp = dice.pick({1, 2})};
  layout.etp = dice.pick({1, layout.tp});
  layout.ep = dice.pick({1, layout.dp, layout.dp * layout.cp * layout.tp / layout.etp});
  layout.order = dice.pick({"tp-cp-ep-dp-pp", "tp-cp-ep-pp-dp", "pp-ep-dp-cp-tp"});
  return layout;
}

// Calls visit(placement, exact groups) for each kind of group of many layouts.
template <class Visit>
void for_each_placement(std::initializer_list<int> sizes, Visit visit) {
  Dice dice(8);
  for (int trial = 0; trial < 300; ++trial) {
    const Layout layout = random_layout(dice, sizes);
    const Cluster cluster{.gpus = layout.tp * layout.pp * layout.dp * layout.cp,
                          .gpus_per_node = 4,
                          .nvlink_domain = dice.pick({4, 8, 16})};
    const Placements all = place_groups(cluster, layout);
    const std::map<std::string, Placement> placed{
        {"tp", all.tp}, {"cp", all.cp},   {"pp", all.pp},  {"dp-cp", all.dp_cp},
        {"ep", all.ep}, {"etp", all.etp}, {"edp", all.edp}};
    for (const GroupSet& set : list_ranks(cluster, layout).sets) {
      CAPTURE(layout.tp, layout.cp, layout.dp, layout.pp, layout.ep, layout.etp, layout.order,
              cluster.nvlink_domain, set.name);
      if (placed.contains(set.name)) visit(placed.at(set.name), set);
    }
  }
}

}  // namespace

TEST_CASE("sizes 2, 3, 4 in the order tp-dp-pp give the dp groups [0, 2, 4] to [19, 21, 23]") {
  const RankGenerator ranks({.tp = 2, .dp = 3, .pp = 4}, "tp-dp-pp");
  CHECK(ranks.groups("dp") == Groups{{0, 2, 4},
                                     {1, 3, 5},
                                     {6, 8, 10},
                                     {7, 9, 11},
                                     {12, 14, 16},
                                     {13, 15, 17},
                                     {18, 20, 22},
                                     {19, 21, 23}});
  CHECK(ranks.groups("tp").back() == std::vector{22, 23});
  CHECK(ranks.groups("tp-pp").front() == std::vector{0, 1, 6, 7, 12, 13, 18, 19});
  CHECK(ranks.groups("cp").size() == 24);
}

TEST_CASE("ep is carved out of dp, which shrinks only with independent_ep") {
  const RankGenerator ranks({.tp = 2, .ep = 2, .dp = 4}, "tp-ep-dp");
  CHECK(ranks.groups("ep", true) == Groups{{0, 2}, {1, 3}, {4, 6}, {5, 7}});
  CHECK(ranks.groups("dp", true) == Groups{{0, 4}, {1, 5}, {2, 6}, {3, 7}});
  CHECK(ranks.groups("tp-ep", true) == Groups{{0, 1, 2, 3}, {4, 5, 6, 7}});
  CHECK(ranks.groups("dp") == Groups{{0, 2, 4, 6}, {1, 3, 5, 7}});
}

TEST_CASE("an order or token that cannot number the ranks is refused") {
  const auto error = [](GridSizes sizes, const char* order, const char* token = "tp") {
    return error_of([&] { return RankGenerator(sizes, order).groups(token); });
  };
  CHECK(contains(error({.tp = 2, .pp = 4}, "tp-dp"), "omits pp, whose size is 4"));
  CHECK(contains(error({.ep = 2, .dp = 4}, "ep-tp-dp"), "ep next to dp"));
  CHECK(contains(error({.ep = 3, .dp = 4}, "ep-dp"), "ep = 3 does not divide dp = 4"));
  CHECK(contains(error({.tp = 0}, "tp"), "at least 1"));
  CHECK(contains(error({.tp = 1 << 16, .dp = 1 << 16}, "tp-dp"), "below 2^31"));
  for (const char* bad : {"", "tp-", "tp-tp", "tp-xp", "tp dp"}) {
    CAPTURE(bad);
    CHECK(contains(error({}, bad), "must be names from"));
    CHECK(contains(error({}, "tp", bad), "the token"));
  }
}

TEST_CASE("with powers of two, a placement spans as many domains as the listed groups") {
  for_each_placement({1, 2, 4, 8}, [](const Placement& placement, const GroupSet& set) {
    REQUIRE(placement.ranks == static_cast<int>(set.groups.front().size()));
    REQUIRE(placement.domains() == set.domains);
  });
}

TEST_CASE("with any sizes, a placement crosses the network just if a listed group does") {
  for_each_placement({1, 2, 3, 5, 6}, [](const Placement& placement, const GroupSet& set) {
    REQUIRE((placement.domains() > 1) == (set.link == "network"));
  });
}

TEST_CASE("a rack of 72 serves a job of 256 as 64") {
  CHECK(used_domain({.gpus = 256, .gpus_per_node = 4, .nvlink_domain = 72}) == 64);
  CHECK(used_domain({.gpus = 144, .gpus_per_node = 4, .nvlink_domain = 72}) == 72);
}

TEST_CASE("Et|(tt|)*30mL is one layer, thirty pairs, and the MTP layer with the loss") {
  std::vector layers(32, 2);
  layers.front() = 1;
  layers.back() = 0;
  const Model model{.layers = 61, .mtp_layers = 1};
  CHECK(parse_split("Et|(tt|)*30mL", model) == Split{layers, 31});
  CHECK(parse_split("E,t\\|(t*2\\|)*30 m,L", model) == Split{layers, 31});
  CHECK(format_split({layers, 31}, model) == "Et|(tt|)*30mL");
}

TEST_CASE("a split reads back as it was written") {
  Dice dice(9);
  for (int trial = 0; trial < 500; ++trial) {
    Model model{.mtp_layers = dice.pick({0, 0, 1, 5})};
    Split split{std::vector<int>(dice.between(1, 20))};
    for (int& layers : split.layers) model.layers += layers = dice.pick({0, 2, 2, 2, 3, 11});
    if (model.layers == 0) continue;
    split.mtp_chunk = split.chunks() - 1;
    if (model.mtp_layers > 0 && split.layers.back() == 0) --split.mtp_chunk;
    const std::string text = format_split(split, model);
    CAPTURE(text);
    REQUIRE(parse_split(text, model) == split);
  }
}

TEST_CASE("a malformed split is refused with its fault") {
  const Model model{.layers = 4, .mtp_layers = 2};
  for (const auto& bad : {std::pair{"", "must begin"},
                          {"tt|ttmmL", "must begin"},
                          {"Ett|EttmmL", "must begin"},
                          {"Ett|ttmmL|", "must begin"},
                          {"Ett|tmmL", "has 3 layers (t), but the model has 4"},
                          {"Ett|ttmL", "has 1 MTP layers (m), but the model has 2"},
                          {"Ettttm|mL", "in one chunk"},
                          {"Ettmm|ttL", "after the last layer"},
                          {"E((t)*2)*2mmL", "nested"},
                          {"Etttt)mmL", "unmatched"},
                          {"E(ttttmmL", "not closed"},
                          {"Et*mmL", "no number"},
                          {"Et*99999999999999999999999mmL", "expands to more"},
                          {"E(t*9999)*9999mmL", "expands to more"},
                          {"EttxtmmL", "use only"},
                          {"Ett\xff", "use only"}}) {
    const std::string message = error_of([&] { return parse_split(bad.first, model); });
    CAPTURE(bad.first, message);
    CHECK(contains(message, bad.second));
  }
}

TEST_CASE("a refusal of the sizes gives the numbers and the way out") {
  check_refusal("layout.tp=16", "= 16 does not divide the model's 24 heads; use 4, 6, 8, 12 or 24");
  check_refusal("layout.tp=4 model.kv_heads=6", "= 4 neither divides the model's 6 KV heads");
  check_refusal("layout.tp=4 model.kv_heads=2 training.framework=torchtitan",
                "= 4 does not divide the model's 2 KV heads");
  check_refusal("layout.tp=3 model.kv_heads=1", "= 3 does not divide the 1664 outputs of the QKV");
  check_refusal("layout.tp=3 model.ffn_hidden=4096",
                "= 3 does not divide the model's ffn_hidden of 4096");
  check_refusal("layout.tp=3 model.hidden=1024 model.mtp_layers=1", "the 1024 outputs of the MTP");
  check_refusal("layout.pp=5", "= 48 is not a multiple of tp * pp * cp = 1 * 5 * 1");
  check_refusal("layout.tp=2 layout.dp=12", "= 24, not the 48 GPUs; use 24");
  check_refusal("training.global_batch=100", "micro_batch * dp = 1 * 48; use 96 or 144");
  check_refusal("layout.cp=4 training.seq_len=3076", "2 * cp = 8; use 3072 or 3080");
  check_refusal("layout.cp=4 training.attention=unfused", "= 4 needs a fused training.attention");
  check_refusal("layout.ep=2", "must be 1, as the model has no experts");
}

TEST_CASE("a refusal of the experts' grid gives the numbers") {
  const std::string moe = "model.experts=32 model.top_k=2 model.expert_ffn_hidden=512 ";
  check_refusal(moe + "layout.ep=3", "= 3 does not divide the model's 32 experts");
  check_refusal(moe + "layout.etp=3", "= 3 does not divide the experts' width of 512");
  check_refusal(moe + "layout.ep=32", "32 * 1 does not divide the 48 GPUs of a stage");
  check_refusal(moe + "layout.tp=3 model.shared_expert_ffn_hidden=512",
                "shared experts' width of 512");
  check_refusal(moe + "layout.etp=2 model.mlp_bias=true", "experts that have biases");
  check_refusal(moe + "layout.tp=2 layout.sequence_parallel=false", "needs it at tp = 2");
  check_refusal(moe + "layout.ep=16 layout.shard_size=24",
                "makes 2 replicas, which do not divide the experts' dp of 3");
  check_refusal(moe + "layout.ep=2 layout.pp=2 layout.order=tp-cp-ep-pp-dp",
                "dp = 24 and the experts' dp = 12");
}

TEST_CASE("a refusal of an option gives the numbers") {
  check_refusal("layout.tp=8 layout.sequence_parallel=true training.seq_len=3076",
                "tp * cp = 8, which sequence_parallel needs; use 3072 or 3080");
  check_refusal("layout.tp=2 layout.tp_overlap=true layout.sequence_parallel=false",
                "needs sequence_parallel");
  check_refusal("layout.tp=12 layout.tp_overlap=true",
                "tp group of 12 inside one NVLink domain of 8");
  check_refusal("layout.cp=16 layout.cp_exchange=all-to-all",
                "= 16 does not divide the 24 KV heads");
  check_refusal("layout.cp=2 layout.cp_exchange=ring model.sliding_window=128", "sliding window");
  check_refusal("layout.cp=2 layout.cp_exchange=ring model.attention_sinks=true", "with sinks");
  check_refusal("training.precision=fp8 layout.tp=8 model.ffn_hidden=6080",
                "ffn_hidden is 6080 / 8");
  check_refusal("layout.shard_size=5", "= 5 does not divide the 48 ranks of dp * cp");
  check_refusal("layout.zero_stage=3 layout.pp=2",
                "= 3 is Megatron-FSDP, which has no pipeline, but pp = 2");
  check_refusal("layout.zero_stage=2 layout.pp=2 training.framework=deepspeed",
                "= 2 cannot run in DeepSpeed's pipeline of pp = 2");
  check_refusal("layout.zero_stage=3 training.framework=nanotron",
                "= 3 does not exist in nanotron");
  check_refusal("layout.recompute_modules=mla_up_proj",
                "has mla_up_proj, but the model has no latent");
}

TEST_CASE("a framework refuses what it lacks") {
  const std::string moe = "model.experts=32 model.top_k=2 model.expert_ffn_hidden=512 ";
  const std::string titan = "training.framework=torchtitan ";
  check_refusal(titan + "layout.zero_stage=1", "= 1 does not exist in torchtitan");
  check_refusal(titan + "layout.pp=2 model.tied_embeddings=true", "neither tied_embeddings");
  check_refusal(titan + "layout.pp=2 model.mtp_layers=1", "nor mtp_layers");
  check_refusal(titan + "layout.zero_stage=3 layout.cp=4 layout.shard_size=6",
                "not a multiple of cp = 4");
  check_refusal(titan + moe + "layout.tp=4 layout.ep=2", "= 2 is below tp = 4");
  check_refusal(titan + moe + "layout.etp=2", "etp must be 1 with framework: torchtitan");

  const std::string trainer = "training.framework=transformers ";
  check_refusal(trainer + "layout.tp=2 layout.sequence_parallel=true", "must be false");
  check_refusal(trainer + "layout.recompute_modules=mlp", "has mlp, which transformers cannot");

  const std::string deepspeed = "training.framework=deepspeed ";
  check_refusal(deepspeed + "layout.shard_size=8", "hybrid sharding, which deepspeed lacks");
  check_refusal(deepspeed + "layout.cp=2 layout.cp_exchange=ring", "use all-to-all");
  check_refusal(deepspeed + moe + "layout.zero_stage=3 layout.ep=2 layout.etp=2", "not 2 and 1");

  const std::string fork = "training.framework=megatron-deepspeed ";
  check_refusal(fork + "layout.pp=2 layout.vpp=2", "vpp must be 1");
  check_refusal(fork + moe + "layout.zero_stage=3", "cannot shard experts");

  const std::string nanotron = "training.framework=nanotron ";
  check_refusal(nanotron + "layout.cp=2 layout.cp_exchange=all-to-all", "use ring");
  check_refusal(nanotron + moe + "layout.ep=2", "ep must be 1 with framework: nanotron");
}

TEST_CASE("a refusal of the schedule gives the numbers") {
  check_refusal("layout.pp=4 layout.vpp=4", "16 chunks, too many for 12 layers");
  check_refusal("layout.vpp=2", "= 2 needs a pipeline");
  check_refusal("layout.pp=4 layout.vpp=2 training.global_batch=72",
                "the 6 micro-batches of a step to be a multiple of pp = 4; use vpp 1, or a "
                "global_batch of 48 or 96");
  check_refusal("layout.pp=2 training.framework=fsdp", "must be 1 with framework: fsdp");
  check_refusal("layout.pp=2 layout.vpp=2 training.framework=deepspeed",
                "must be 1 with framework: deepspeed");
  check_refusal("layout.pp=4 layout.vpp=1 layout.pipeline_layout=Et*6|t*6L",
                "has 2 chunks, not pp * vpp = 4 * 1");
  check_refusal("layout.pp=2 model.mtp_layers=1 layout.pipeline_layout=Et*6|t*6m||L",
                "one of the last 2 chunks");
}

}  // namespace autotune
