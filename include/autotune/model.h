#pragma once

#include <optional>
#include <string>
#include <vector>

#include "autotune/quantization.h"
#include "autotune/traced.h"
#include "autotune/vision.h"

namespace autotune {

enum class Activation { automatic, silu, gelu, squared_relu };
enum class Positions { rotary, learned, none };
enum class RotaryScaling { none, linear, llama3, yarn, other };
enum class RouterScore { softmax, sigmoid };
// A norm of each head, with weights that all share; of the whole projection; or with no weights.
enum class QkNormKind { head, projection, weightless };
enum class SoftCap { automatic, none, logits, all };  // `all` is attention's scores too
enum class JoinedProjections { none, mlp, all };      // `all` is queries, keys and values too
enum class LayerMixer { attention, linear, none };
enum class LayerMlp { automatic, dense, experts, none };  // experts, if the model has any

inline constexpr double kQuickGeluAlpha = 1.702;  // the swiglu_alpha that makes silu close to gelu

// How some layers differ. What it leaves unset is the model's.
struct LayerType {
  LayerMixer mixer = LayerMixer::attention;
  LayerMlp mlp = LayerMlp::automatic;
  std::optional<int> heads;
  std::optional<int> kv_heads;
  std::optional<int> head_dim;
  std::optional<int> ffn_hidden;
  std::optional<int> compress_ratio;
  std::optional<bool> keys_as_values;
  // These can only be turned off, so that the model's own keys say all that any layer has.
  std::optional<int> sliding_window;
  std::optional<int> index_top_k;
  std::optional<int> index_heads;  // 0: it takes the keys that the last indexer before it chose
  std::optional<bool> attention_sinks;
  std::optional<bool> qk_norm;

  bool operator==(const LayerType&) const = default;
};

// A decoder-only transformer. Each field is the job file's key of the same name.
struct Model {
  std::string name;
  int layers = 0;
  int hidden = 0;
  int ffn_hidden = 0;
  int heads = 0;
  int kv_heads = 0;  // 0: as many as heads
  int head_dim = 0;  // 0: hidden / heads
  int vocab = 0;
  bool gated_mlp = true;
  bool tied_embeddings = false;
  bool dropout = false;
  int head = 0;  // 0: a language-model head; otherwise the outputs of a critic or classifier

  Norm norm = Norm::rms;
  Activation activation = Activation::automatic;  // silu if gated_mlp, else gelu
  Positions positions = Positions::rotary;
  int max_positions = 0;  // rows of a learned position table; 0: seq_len
  bool qkv_bias = false;
  bool attention_output_bias = false;
  bool mlp_bias = false;               // experts included
  bool qk_norm = false;                // a norm of head_dim weights on queries, and one on keys
  bool post_norms = false;             // a second norm after attention and after the MLP
  bool parallel_residual = false;      // attention and the MLP read the same input
  bool attention_sinks = false;        // one learned softmax offset a head
  bool attention_output_gate = false;  // a sigmoid of a second query projection scales the output
  int sliding_window = 0;              // 0: every layer sees the whole sequence
  int full_attention_every = 0;        // every n-th layer has no window, or no DeltaNet; 0: none
  bool window_chunked = false;         // a token sees only its own chunk of sliding_window tokens
  bool pre_norms = true;               // a norm before attention and before the MLP
  QkNormKind qk_norm_kind = QkNormKind::head;
  bool value_norm = false;                // on each value head, with no weights
  bool keys_as_values = false;            // one projection gives both
  bool qkv_clip = false;                  // queries, keys and values are clamped
  bool attention_head_gate = false;       // a sigmoid of one output a head scales that head
  SoftCap soft_cap = SoftCap::automatic;  // by a tanh; all with post_norms but no qk_norm
  int residual_streams = 1;               // above 1, hyper-connections mix them

  // In place of full_attention_every and dense_layers. The pattern has indices of types, and
  // repeats.
  std::vector<LayerType> layer_types;
  std::vector<int> layer_pattern;  // empty: each type in turn

  // Mixture of experts, if experts > 0.
  int experts = 0;
  int top_k = 0;
  int expert_ffn_hidden = 0;         // 0: ffn_hidden
  int shared_expert_ffn_hidden = 0;  // all shared experts together
  bool shared_expert_gate = false;
  int dense_layers = 0;  // leading layers that have no experts
  bool router_bias = false;
  int expert_latent = 0;      // routed experts read and write this width; 0: hidden
  bool expert_norms = false;  // the router, the routed and the shared experts each have theirs
  bool router_scales_inputs = false;  // of the experts, and not their outputs

  // Multi-head latent attention, if kv_lora_rank > 0.
  int q_lora_rank = 0;  // 0: queries are not compressed
  int kv_lora_rank = 0;
  int qk_nope_head_dim = 0;
  int qk_rope_head_dim = 0;
  int v_head_dim = 0;  // also without latent attention; 0 is then head_dim

  // Compressed attention, if output_lora_rank > 0. One vector is every head's key and value.
  int output_lora_rank = 0;  // that each group of heads is projected to, before the last projection
  int output_groups = 0;
  int compress_ratio = 0;  // beside the window, a query sees one key for so many tokens; 0: none

  // Sparse attention, if index_top_k > 0: an indexer picks that many keys for each query.
  int index_top_k = 0;
  int index_heads = 0;
  int index_head_dim = 0;
  int index_block = 0;  // under grouped attention, which picks keys in blocks of so many

  // Gated DeltaNet in place of attention, if linear_value_heads > 0.
  int linear_value_heads = 0;
  int linear_key_heads = 0;  // 0: as many as linear_value_heads
  int linear_key_head_dim = 0;
  int linear_value_head_dim = 0;

  // If given, each layer is one block: M (Mamba 2), * (attention), - (MLP) or E (experts). The
  // pattern repeats to fill `layers`.
  std::string block_pattern;
  int mamba_heads = 0;
  int mamba_head_dim = 0;
  int mamba_state_dim = 0;
  int mamba_groups = 0;  // of heads that share their B and C
  int mamba_chunk = 0;   // tokens that the scan takes at once; 0: 128
  int conv_kernel = 0;   // of Mamba's and DeltaNet's convolution; 0: 4

  int mtp_layers = 0;  // multi-token prediction

  Vision vision;
  Traced traced;  // in place of the layers that the keys above describe

  // How transformers' code for the model is written. Other frameworks ignore these.
  std::optional<bool> norm_in_fp32;  // a norm applies its weight before it casts back
  bool router_in_fp32 = false;       // it reads an fp32 copy of its input
  JoinedProjections joined_projections = JoinedProjections::none;
  bool peft_skips_experts = false;  // no LoRA target reaches routed experts, nor the router

  // Of the checkpoint, for serving.
  int context_length = 0;  // tokens of the longest request that it takes; 0: unknown
  Quantization quantization;

  // These change neither memory nor time. They reach the launch flags, so that the model that
  // trains is the one described.
  double norm_epsilon = 1e-5;
  bool norm_zero_centered = false;  // a norm multiplies by 1 + its weight
  double attention_dropout = 0.1;   // the two rates, if `dropout`
  double hidden_dropout = 0.1;
  double swiglu_alpha = 1;   // silu is x * sigmoid(alpha * x)
  double swiglu_limit = 0;   // both inputs of the gate are clamped to it; 0: they are not
  double swiglu_offset = 0;  // added to the linear one
  double rotary_base = 10000;
  double rotary_fraction = 1;
  RotaryScaling rotary_scaling = RotaryScaling::none;
  double rotary_scaling_factor = 1;
  int rotary_original_positions = 0;
  double yarn_beta_fast = 32;
  double yarn_beta_slow = 1;
  bool yarn_truncate = true;  // the ramp between the betas starts and ends at whole dimensions
  double yarn_mscale = 1;
  double yarn_mscale_all_dim = 1;  // under latent attention only
  bool index_rope_interleaved = false;
  RouterScore router_score = RouterScore::softmax;
  bool router_normalize = true;  // the chosen experts' weights sum to 1, if there are several
  double router_scale = 1;
  int router_groups = 0;  // routing is limited to router_group_top_k of these groups; 0: it is not
  int router_group_top_k = 0;
  bool router_balance_bias = false;  // a bias on the choice of experts, kept by load, not gradients
  std::string config_only;           // keys of its config that none of the above can hold

  bool operator==(const Model&) const = default;
};

}  // namespace autotune
