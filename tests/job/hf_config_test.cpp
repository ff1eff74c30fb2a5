#include "fixtures.h"
#include "model/layers/counts.h"

namespace autotune {
namespace {

Model read_config(const std::string& json) {
  TemporaryFolder folder;
  return find_model(folder.write("config.json", json));
}

// 4 layers of width 64, with 4 heads, an MLP of 128 and 100 words.
std::string tiny(const std::string& model_type, const std::string& more = "") {
  return R"({"num_hidden_layers": 4, "hidden_size": 64, "intermediate_size": 128,
    "num_attention_heads": 4, "num_key_value_heads": 4, "vocab_size": 100,
    "model_type": ")" +
         model_type + '"' + (more.empty() ? "" : ",\n" + more) + "}";
}

std::string tiny_deepseek(const std::string& model_type, const std::string& more) {
  return tiny(model_type, R"("kv_lora_rank": 32, "qk_nope_head_dim": 16, "qk_rope_head_dim": 8,
    "v_head_dim": 16, "n_routed_experts": 16, "num_experts_per_tok": 2,
    "moe_intermediate_size": 32, )" +
                              more);
}

std::string tiny_qwen_moe(const std::string& model_type, const std::string& more) {
  return tiny(model_type, R"("num_experts_per_tok": 2, "moe_intermediate_size": 32, )" + more);
}

double parameters(const std::string& json) { return count_parameters(read_config(json)).total; }

std::string refusal(const std::string& json) {
  return error_of([&] { read_config(json); });
}

}  // namespace

TEST_CASE("each dense family adds its own weights to Llama's") {
  const int llama = 4 * (4 * 64 * 64 + 3 * 64 * 128 + 2 * 64) + 2 * 100 * 64 + 64;
  const std::string narrow = R"("head_dim": 16)";
  CHECK(parameters(tiny("llama")) == llama);
  CHECK(parameters(tiny("phi3")) == llama);
  CHECK(parameters(tiny("llama", R"("attention_bias": true)")) == llama + 4 * 4 * 64);
  CHECK(parameters(tiny("qwen2")) == llama + 4 * 3 * 64);
  CHECK(parameters(tiny("qwen3", narrow)) == llama + 4 * 2 * 16);
  CHECK(parameters(tiny("gemma", narrow)) == llama - 100 * 64);
  CHECK(parameters(tiny("gemma2", narrow)) == llama - 100 * 64 + 4 * 2 * 64);
}

TEST_CASE("GPT-2's six sizes make its 124,439,808 parameters") {
  const Model model = read_config(R"({"model_type": "gpt2", "n_layer": 12, "n_embd": 768,
    "n_head": 12, "n_positions": 1024, "n_inner": null, "vocab_size": 50257})");
  CHECK(count_parameters(model).total == 124'439'808);
  CHECK(model.dropout);
}

TEST_CASE("GPT-NeoX has parallel blocks, layer norms, biases and partial rotation") {
  const Model model = read_config(tiny("gpt_neox"));
  CHECK(count_parameters(model).total ==
        4 * (4 * 64 * 65 + 2 * 64 * 128 + 128 + 64 + 4 * 64) + 2 * 100 * 64 + 2 * 64);
  CHECK(model.parallel_residual);
  CHECK(model.rotary_fraction == 0.25);
}

TEST_CASE("an absent key takes the library's default, and a null one takes none") {
  CHECK(read_config(tiny("qwen3")).head_dim == 128);
  CHECK(read_config(tiny("mistral")).sliding_window == 4096);
  CHECK(read_config(tiny("mistral", R"("sliding_window": null)")).sliding_window == 0);
  CHECK(read_config(tiny("qwen2", R"("sliding_window": 512)")).sliding_window == 0);
}

TEST_CASE("Gemma 3 is its text_config, with a full layer after five that slide") {
  const Model model = read_config(R"({"model_type": "gemma3", "vision_config": {"hidden_size": 24},
    "text_config": {"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34,
                    "sliding_window": 1024, "rope_scaling": {"rope_type": "linear", "factor": 8}}})");
  CHECK(model.hidden == 2560);
  CHECK(model.heads == 8);
  CHECK(model.vocab == 262'208);
  CHECK(model.tied_embeddings);
  CHECK(model.sliding_window == 1024);
  CHECK(model.full_attention_every == 6);
  CHECK(model.rotary_scaling == RotaryScaling::linear);
}

TEST_CASE("rotary settings read the same from transformers 4 and 5") {
  const std::string scaling =
      R"({"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 8192)";
  const Model four =
      read_config(tiny("llama", R"("rope_theta": 5e5, "rope_scaling": )" + scaling + "}"));
  Model five =
      read_config(tiny("llama", R"("rope_parameters": )" + scaling + R"(, "rope_theta": 5e5})"));
  CHECK(four.rotary_base == 500'000);
  CHECK(four.rotary_scaling == RotaryScaling::llama3);
  CHECK(four.rotary_original_positions == 8192);
  five.name = four.name;
  CHECK(five == four);
}

// The lengths are those of vLLM's _get_and_verify_max_len.
TEST_CASE("only linear and dynamic scaling stretch the context that a config states") {
  const auto context = [](const std::string& model_type, const std::string& scaling) {
    return read_config(tiny(model_type, R"("max_position_embeddings": 4096, "rope_scaling":
      {"factor": 4, "original_max_position_embeddings": 1024, "rope_type": ")" +
                                            scaling + R"("})"))
        .context_length;
  };
  CHECK(context("llama", "linear") == 16384);
  CHECK(context("llama", "dynamic") == 16384);
  CHECK(context("llama", "llama3") == 4096);
  CHECK(context("qwen3", "yarn") == 4096);
  CHECK(context("phi3", "longrope") == 4096);
  CHECK(context("gemma3_text", "linear") == 4096);
  CHECK(read_config(tiny("gemma3_text")).context_length == 131072);
  CHECK(read_config(tiny("llama")).context_length == 0);
}

TEST_CASE("DeepSeek's shared experts add up, and only V3 routes by group unasked") {
  const Model three = read_config(tiny_deepseek(
      "deepseek_v3",
      R"("n_shared_experts": 2, "first_k_dense_replace": 1, "num_nextn_predict_layers": 1)"));
  CHECK(three.shared_expert_ffn_hidden == 64);
  CHECK(three.dense_layers == 1);
  CHECK(three.mtp_layers == 1);
  CHECK(three.router_score == RouterScore::sigmoid);
  CHECK(three.router_groups == 8);

  const Model two =
      read_config(tiny_deepseek("deepseek_v2", R"("q_lora_rank": null, "n_group": 8)"));
  CHECK(two.q_lora_rank == 0);
  CHECK(two.router_groups == 0);
  CHECK_FALSE(two.router_normalize);
}

TEST_CASE("Qwen's mixtures have leading dense layers, and Qwen2's a gated shared expert") {
  const Model three = read_config(
      tiny_qwen_moe("qwen3_moe", R"("num_local_experts": 8, "mlp_only_layers": [0, 1])"));
  CHECK(three.experts == 8);
  CHECK(three.dense_layers == 2);
  CHECK(parameters(tiny_qwen_moe("qwen2_moe",
                                 R"("num_experts": 8, "shared_expert_intermediate_size": 48)")) ==
        4 * (4 * 64 * 64 + 3 * 64 + 8 * (3 * 64 * 32 + 64) + 3 * 64 * 48 + 64 + 2 * 64) +
            2 * 100 * 64 + 64);
}

TEST_CASE("gpt-oss has sinks, biases everywhere and a window in every other layer") {
  const Model model = read_config(
      tiny("gpt_oss", R"("num_local_experts": 8, "num_experts_per_tok": 2, "head_dim": 16)"));
  const int expert = 3 * 64 * 128 + 2 * 128 + 64;
  CHECK(count_parameters(model).total ==
        4 * (4 * 64 * 65 + 4 + 8 * (expert + 65) + 2 * 64) + 2 * 100 * 64 + 64);
  CHECK(model.sliding_window == 128);
  CHECK(model.full_attention_every == 2);
}

TEST_CASE("a reward model's head has one output") {
  CHECK(read_config(tiny("llama", R"("architectures": ["LlamaForSequenceClassification"],
    "id2label": {"0": "LABEL_0"})"))
            .head == 1);
}

TEST_CASE("what cannot be modelled is refused by name") {
  for (const std::string type : {"jamba", "bert"}) {
    CHECK(contains(refusal(tiny(type)), "config.json:3: model_type = " + type));
  }
  const std::vector<std::pair<std::string, std::string>> cases = {
      {tiny_deepseek("deepseek_v3", R"("moe_layer_freq": 2)"), "moe_layer_freq = 2"},
      {tiny_deepseek("deepseek_v3", R"("attention_bias": true)"), "attention_bias = true"},
      {tiny("gemma2", R"("layer_types": ["full_attention"])"), "has 1 entries for 4 layers"},
      {tiny("gemma2", R"("layer_types": ["linear_attention"])"), "linear_attention"},
      {tiny("nemotron_h", R"("hybrid_override_pattern": "*E", "num_nextn_predict_layers": 1,
                             "mtp_hybrid_override_pattern": "ME")"),
       "attention and then experts"},
      {tiny("nemotron_h", R"("hybrid_override_pattern": "M-", "use_bias": true)"), "use_bias"},
      {tiny("gemma4_text"), "an embedding for each layer"},
      {tiny("gemma4_text", R"("hidden_size_per_layer_input": 0, "num_kv_shared_layers": 2)"),
       "share keys and values"},
      {tiny("llama", R"("hidden_act": "mish")"), "hidden_act = mish"},
      {tiny("llama", R"("rope_scaling": {"factor": 8})"), "rope_type"},
      {tiny("qwen2", R"("architectures": ["Qwen2ForRewardModel"])"), "Qwen2ForRewardModel"},
  };
  for (const auto& [json, words] : cases) {
    INFO(words << " in: " << refusal(json));
    CHECK(contains(refusal(json), words));
  }
}

TEST_CASE("a broken config is refused with its line") {
  CHECK(contains(refusal(tiny("llama", R"("vocab_size": 5)")), ":4: the key vocab_size is given"));
  CHECK(contains(refusal(tiny("llama", R"("head_dim": -1)")), ":4: head_dim = -1 is out of range"));
  CHECK(contains(refusal(tiny("llama", R"("head_dim": NaN)")), ":4: head_dim = NaN is not"));
  CHECK(contains(refusal(tiny("llama", R"("head_dim": {"__float__": "Infinity"})")),
                 ":4: head_dim = Infinity is not"));
  CHECK(contains(refusal(tiny("llama", R"("head_dim": Infinite)")), ":4: not valid JSON"));
  CHECK(contains(refusal(R"({"model_type": "llama"})"), "num_hidden_layers is missing"));
  CHECK(contains(refusal(std::string(100'000, '[')), "nested more than 32"));
  CHECK(contains(refusal("[]"), "must be an object"));
  CHECK(read_config("\xEF\xBB\xBF" + tiny("llama") + "\r\n").layers == 4);
}

}  // namespace autotune
