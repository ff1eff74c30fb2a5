#include "model/layers/blocks/vision.h"

#include "model/layers/autocast.h"
#include "model/layers/blocks/mlp.h"
#include "model/layers/freezing.h"
#include "model/layers/linears.h"
#include "model/layers/lora.h"

namespace autotune {
namespace {

// A patch's row of the position table is interpolated between these.
constexpr double kCorners = 4;

// A job without images is described with one token of one, for the parameters' sake.
int image_tokens(const Training& training) {
  return std::max(1, training.images * training.image_tokens);
}

// The pixels arrive in fp32, and get no gradient.
void add_patches(Shard& shard) {
  const Vision& vision = shard.model.vision;
  const double pixels = shard.tokens * vision.patch_inputs;
  const double wide = shard.tokens * vision.hidden * kFp32Bytes;
  shard.add("pixels", Elementwise{pixels * (kFp32Bytes + shard.element), 0}).kept =
      pixels * shard.element;
  const GemmShape shape{shard.tokens, 1.0 * vision.hidden, 1.0 * vision.patch_inputs, 1,
                        activation_precision(shard.problem.training.precision)};
  shard.add("patches", Matmul{shape}).parameters = shape.n * shape.k;
  Operator& rest =
      shard.add("patch_positions", Elementwise{2 * kCorners * wide, 2 * kCorners * wide, 4});
  rest.parameters = 1.0 * vision.positions * vision.hidden + vision.other_parameters;
  if (vision.rotary) rest.kept = 2 * shard.tokens * vision.head_dim * kFp32Bytes;  // cos and sin
  if (vision.positions > 0)
    rest.forward_transient = rest.backward_transient = kCorners * (wide + shard.hidden_bytes());
}

// Each image, or each window of one, is a sequence with no mask.
void add_vision_attention(Shard& shard) {
  const Model& model = shard.model;
  const Vision& vision = model.vision;
  const Training& training = shard.problem.training;
  const double width = 1.0 * model.heads * model.head_dim;
  const double heads = 1.0 * model.heads / shard.layout.tp;
  const double bytes = shard.tokens * heads * model.head_dim * shard.element;
  const double image = 1.0 * std::max(1, training.image_tokens) * vision.merge;
  const double length = vision.window > 0 ? std::min<double>(vision.window, image) : image;

  shard.input();
  shard.norm({"attention_norm", Role::input_norm}, shard.tokens, model.hidden);
  Operator& qkv = shard.column_linear(
      {"qkv", Role::qkv}, {1.0 * model.hidden, 3 * width, vision.bias, vision.joined_qkv ? 1 : 3});
  qkv.kept = 3 * bytes;
  qkv.backward_transient += 3 * bytes;
  if (vision.qk_norm) {
    shard.norm({"q_norm", Role::q_norm}, shard.tokens * heads, model.head_dim);
    shard.norm({"k_norm", Role::k_norm}, shard.tokens * heads, model.head_dim);
    shard.norm({"v_norm", Role::other_norm}, shard.tokens * heads, model.head_dim).parameters = 0;
  }
  if (vision.rotary) {  // in fp32. Values that are a view of one projection keep all of it.
    Operator& rotary = shard.add("rotary", shard.problem.fuses_kernels()
                                               ? Elementwise{4 * bytes, 8 * bytes, 2}
                                               : Elementwise{44 * bytes, 52 * bytes, 14});
    rotary.kept = vision.joined_qkv ? 2 * bytes : 0;
    // Queries and keys, the turned queries, and the keys' two products and their sum.
    rotary.forward_transient = rotary.backward_transient = 6 * bytes / shard.element * kFp32Bytes;
  }
  const double dim = model.head_dim;
  Operator& core =
      shard.add({"attention", Role::core},
                FusedAttention{{shard.tokens / length, length, heads, heads, dim, dim, 0, false}});
  core.kept = bytes + shard.tokens * heads * kFp32Bytes;
  core.backward_transient = 6 * bytes;
  if (training.attention == Attention::unfused) {  // the softmax in fp32, and its 16-bit copy
    const double scores = shard.tokens * heads * length;
    Operator& softmax = shard.add("softmax", Elementwise{28 * scores, 32 * scores, 5});
    softmax.kept = scores * (kFp32Bytes + shard.element);
    softmax.forward_transient = softmax.backward_transient = scores * kFp32Bytes;
  }
  if (vision.joined_qkv && runs_sdpa(training, shard.layout))  // the images' outputs are joined
    shard.add({"join_images", Role::context}, Elementwise{2 * bytes, 2 * bytes}).kept = bytes;
  shard.row_linear({"attention_output", Role::attention_output},
                   {width, 1.0 * model.hidden, vision.bias});
  if (model.post_norms)
    shard.norm({"post_attention_norm", Role::post_norm}, shard.tokens, model.hidden);
  shard.residual("attention_residual");
}

void add_vision_mlp(Shard& shard) {
  shard.input();
  shard.norm({"mlp_norm", Role::input_norm}, shard.tokens, shard.model.hidden);
  add_feed_forward(shard, shard.model.ffn_hidden);
  add_mlp_end(shard);
}

// Its matrices read patches, up to the one that takes `merge` of them at once. Without such a one,
// the patches are pooled first.
void add_projector(Shard& shard) {
  const Vision& vision = shard.model.vision;
  const std::vector<Projection>& matrices = vision.projector;
  std::size_t merging = 0;
  for (std::size_t i = 1; i < matrices.size(); ++i) {
    if (matrices[i].inputs == 1LL * vision.merge * matrices[i - 1].outputs && vision.merge > 1)
      merging = i;
  }
  const double bytes = shard.hidden_bytes();
  shard.input();
  Operator& norm =
      shard.add({"projector_norm", Role::input_norm}, Elementwise{2 * bytes, 4 * bytes});
  norm.kept = bytes;
  norm.backward_transient = 3 * bytes;
  for (std::size_t i = 0; i < matrices.size(); ++i) {
    const double rows = shard.tokens / (i < merging ? 1 : vision.merge);
    const auto [inputs, outputs] = matrices[i];
    if (i > 0) shard.activation({"activation", Role::activation}, rows, inputs);
    Operator& linear = shard.linear({"projector", i == 0 ? Role::fc1 : Role::fc2}, rows,
                                    {1.0 * inputs, 1.0 * outputs});
    linear.kept = i + 1 < matrices.size() ? rows * outputs * shard.element : 0;
  }
  shard.add("projector_rest", Elementwise{.kernels = 0}).parameters =
      1.0 * vision.projector_other_parameters / vision.projectors;
}

// What the tower's forward pass holds until it returns: the pixels, the rows of the position table,
// and the angles with their cosines and sines.
double embedded_bytes(const Shard& shard) {
  const Vision& vision = shard.model.vision;
  const double wide =
      (vision.positions > 0 ? vision.hidden : 0) + (vision.rotary ? 3.5 * vision.head_dim : 0);
  return shard.tokens * (vision.patch_inputs * shard.element + wide * kFp32Bytes);
}

// peft adapts by name, and only all-linear is sure to find a tower's layers. It adapts no
// convolution.
bool takes_adapters(const Block& block, const Lora& lora) {
  if (block.kind == &kPatches) return false;
  const bool named =
      block.kind == &kVisionAttention ? !block.sizes.vision.joined_qkv : block.sizes.gated_mlp;
  return lora.targets == targets::all_linear || (named && !wraps_linears(block.sizes.vision));
}

}  // namespace

const BlockKind kPatches{Part::vision, add_patches};
const BlockKind kVisionAttention{Part::vision, add_vision_attention};
const BlockKind kVisionMlp{Part::vision, add_vision_mlp};
const BlockKind kProjector{Part::projector, add_projector};

void add_vision_tower(const Vision& vision, Towers& towers) {
  Model sizes{.hidden = vision.hidden,
              .ffn_hidden = vision.ffn_hidden,
              .heads = vision.heads,
              .kv_heads = vision.heads,
              .head_dim = vision.head_dim};
  sizes.gated_mlp = vision.gated_mlp;
  sizes.norm = vision.norm;
  sizes.mlp_bias = vision.bias;
  sizes.post_norms = vision.post_norms;
  sizes.vision = vision;
  for (Block& block : towers.blocks) ++block.tower;
  const auto block = [&](const BlockKind& kind) {
    towers.blocks.push_back({&kind, sizes});
    return static_cast<int>(towers.blocks.size()) - 1;
  };
  const auto kind = [&towers](Place place, std::vector<int> blocks) {
    towers.kinds.push_back({place, std::move(blocks)});
    return static_cast<int>(towers.kinds.size()) - 1;
  };

  Tower tower{
      image_tokens, vision.hidden, {kind(Place::encoder_end, {block(kPatches)})}, vision.merge};
  const int mlp = block(kVisionMlp);
  const int usual = kind(Place::encoder, {block(kVisionAttention), mlp});
  sizes.vision.window = 0;
  const int every = vision.window > 0 ? vision.full_attention_every : 0;
  const int full = every > 0 ? kind(Place::encoder, {block(kVisionAttention), mlp}) : usual;
  sizes.gated_mlp = false;
  const int projector = kind(Place::encoder_end, {block(kProjector)});
  // Several projectors read the tower at even intervals, and the last one at its end.
  const auto projected = [&vision](int layers) {
    return 1LL * layers * vision.projectors / vision.layers;
  };
  for (int layer = 1; layer <= vision.layers; ++layer) {
    tower.layers.push_back(every > 0 && layer % every == 0 ? full : usual);
    tower.layers.insert(tower.layers.end(), projected(layer) - projected(layer - 1), projector);
  }
  towers.list.insert(towers.list.begin(), std::move(tower));
}

Layout vision_layout(const Problem& problem, Layout layout) {
  const Vision& vision = problem.model.vision;
  const bool splits = problem.spec().splits_vision && vision.heads % layout.tp == 0 &&
                      vision.ffn_hidden % layout.tp == 0;
  if (!splits) layout.tp = 1;
  layout.cp = 1;
  layout.sequence_parallel = layout.tp_overlap = false;
  return layout;
}

// Under LoRA the Trainer asks for the gradient of every tower's input, if it recomputes. That is
// counted in any case.
void describe_vision(const Problem& problem, const Layout& layout, const Block& block,
                     Operators& operators) {
  const Training& training = problem.training;
  const Layout own = vision_layout(problem, layout);
  Shard shard(problem, own, block, operators);
  if (training.vision_gpus > 0 || (training.images == 0 && !problem.spec().loads_vision)) return;
  shard.use_fp8(false);
  block.kind->describe(shard);
  if (autocasts(training, layout)) apply_autocast(problem, operators);

  const Frozen part = block.is(Part::vision) ? frozen::vision : frozen::projector;
  const bool adapted = training.lora.rank > 0;
  const bool is_frozen =
      (training.frozen & part) != 0 || (adapted && !takes_adapters(block, training.lora));
  if (is_frozen) {
    freeze(shard, operators);
    if (!adapted && (training.frozen & frozen::vision) != 0)
      drop_backward(operators, embedded_bytes(shard));
  } else if (adapted) {
    apply_lora(shard, operators);
  }
  if (training.images == 0) leave_idle(operators);
}

double vision_flops(Problem problem) {
  problem.training.vision_gpus = 0;
  const Towers& towers = problem.towers;
  const std::vector<int> layers = towers.counts(0);
  double flops = 0;
  Operators operators;
  for (int block = 0; block < std::ssize(towers.blocks); ++block) {
    if (!towers.blocks[block].reads_images()) continue;
    describe(problem, Layout{}, block, operators);
    for (const Operator& op : operators) {
      const auto* matmul = std::get_if<Matmul>(&op.work);
      const auto* core = std::get_if<FusedAttention>(&op.work);
      const double forward = matmul != nullptr ? matmul->forward.flops()
                             : core != nullptr ? core->shape.flops()
                                               : 0;
      const int passes = !op.differentiated                                     ? 1
                         : matmul != nullptr && !matmul->differentiates_weights ? 2
                                                                                : 3;
      flops += towers.occurrences(block, layers) * passes * forward;
    }
  }
  return flops;
}

}  // namespace autotune
