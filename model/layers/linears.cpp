#include "model/layers/linears.h"

#include <array>

#include "model/layers/layer_types.h"

namespace autotune {
namespace {

// `pieces` has the whole model's widths.
std::vector<Piece> scaled_to(std::vector<Piece> pieces, double out) {
  std::erase_if(pieces, [](const Piece& piece) { return piece.out == 0; });
  double whole = 0;
  for (const Piece& piece : pieces) whole += piece.out;
  for (Piece& piece : pieces) piece.out = piece.out * out / whole;
  return pieces;
}

std::vector<Piece> attention_pieces(const Model& model) {
  const double queries = (model.attention_output_gate ? 2.0 : 1.0) * model.heads * model.head_dim;
  const double values = model.keys_as_values ? 0 : 1.0 * model.kv_heads * value_dim(model);
  return {{queries, targets::q_proj},
          {1.0 * model.kv_heads * model.head_dim, targets::k_proj},
          {values, targets::v_proj},
          {model.attention_head_gate ? 1.0 * model.heads : 0}};
}

// As in Qwen3.5: queries, keys and values together, the gate, beta and the decay.
std::vector<Piece> delta_net_pieces(const Model& model) {
  const double heads = model.linear_value_heads;
  const double values = heads * model.linear_value_head_dim;
  return {{2.0 * model.linear_key_heads * model.linear_key_head_dim + values},
          {values},
          {heads},
          {heads}};
}

}  // namespace

bool has_llama_names(const Model& model) { return model.gated_mlp || model.norm != Norm::layer; }

std::span<const Joined> joined_linears(const Model& model) {
  static constexpr std::array kJoined{
      Joined{"gate_up_proj", Role::fc1, targets::gate_proj | targets::up_proj},
      Joined{"qkv_proj", Role::qkv, targets::q_proj | targets::k_proj | targets::v_proj}};
  if (model.joined_projections == JoinedProjections::none) return {};
  return std::span(kJoined).first(model.joined_projections == JoinedProjections::mlp ? 1 : 2);
}

std::vector<Piece> pieces_of(const Model& model, const Operator& linear) {
  const double out = std::get<Matmul>(linear.work).forward.n;
  const bool in_tower = model.layers == 0 && model.vision.layers > 0;
  switch (linear.role) {
    case Role::qkv:
      if (in_tower ? model.vision.joined_qkv : !has_llama_names(model)) return {{out}};
      return scaled_to(attention_pieces(model), out);
    case Role::q_up:
      return {{out, model.q_lora_rank == 0 ? targets::q_proj : 0}};
    case Role::attention_output:
      return {{out, targets::o_proj}};
    case Role::mixer_in:
      if (model.linear_value_heads == 0) return {{out}};
      return scaled_to(delta_net_pieces(model), out);
    case Role::fc1:
    case Role::expert_fc1:
      if (!model.gated_mlp) return {{out, targets::up_proj}};
      return {{out / 2, targets::gate_proj}, {out / 2, targets::up_proj}};
    case Role::fc2:
    case Role::expert_fc2:
      return {{out, targets::down_proj}};
    default:
      return {{out}};
  }
}

}  // namespace autotune
