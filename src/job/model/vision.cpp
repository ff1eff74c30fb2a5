#include "src/job/model/vision.h"

#include "model/core/framework.h"
#include "src/job/field_kinds.h"
#include "src/job/require.h"
#include "src/job/sections.h"

namespace autotune {
namespace {

constexpr int kMaxVisionWidth = 1 << 20;
constexpr int kMaxProjections = 16;
constexpr double kMaxPatches = 1 << 26;  // in a sequence

Field projector_field(std::vector<Projection>& member) {
  return {"projector",
          [&member](const Value& value) {
            member.clear();
            for (const Value& matrix : value.items()) {
              const std::vector<Value> sides = matrix.items();
              if (sides.size() != 2)
                value.refuse("must list [inputs, outputs] for each matrix, as in [[4608, 4096]]");
              member.push_back(
                  {sides[0].integer({1, kMaxVisionWidth}), sides[1].integer({1, kMaxVisionWidth})});
            }
          },
          [&member](const std::string& key) {
            require_of_key(
                !member.empty() && member.size() <= kMaxProjections, key,
                fmt::format("must list 1 to {} matrices, as in [[4608, 4096]]", kMaxProjections));
            for (const auto& [inputs, outputs] : member) {
              for (const int side : {inputs, outputs})
                check_number(key, side, {1, kMaxVisionWidth}, Zero::is_a_value);
            }
          },
          [&member] {
            FieldJson list;
            for (const auto& [inputs, outputs] : member) list.push_back({inputs, outputs});
            return list;
          }};
}

}  // namespace

Fields fields_of(Vision& vision) {
  return {required("layers", vision.layers, kMaxLayers),
          required("hidden", vision.hidden, kMaxVisionWidth),
          required("ffn_hidden", vision.ffn_hidden, kMaxVisionWidth),
          required("heads", vision.heads, 1 << 12),
          derived("head_dim", vision.head_dim, 1 << 14),
          required("patch_inputs", vision.patch_inputs, kMaxVisionWidth),
          required("merge", vision.merge, 1 << 10),
          count("positions", vision.positions, kMaxVisionWidth),
          choice("norm", vision.norm),
          flag("gated_mlp", vision.gated_mlp),
          flag("bias", vision.bias),
          flag("joined_qkv", vision.joined_qkv),
          flag("rotary", vision.rotary),
          flag("qk_norm", vision.qk_norm),
          flag("post_norms", vision.post_norms),
          count("window", vision.window, kMaxVisionWidth),
          count("full_attention_every", vision.full_attention_every, kMaxLayers),
          count("other_parameters", vision.other_parameters, 1 << 30),
          projector_field(vision.projector),
          required("projectors", vision.projectors, kMaxLayers),
          count("projector_other_parameters", vision.projector_other_parameters, 1 << 30)};
}

Field vision_field(Vision& member) {
  return {"vision",
          [&member](const Value& value) {
            if (!value.node().is_scalar()) return read_section(value, fields_of(member));
            if (!value.is("none")) value.refuse("must be none, or a map of the tower's sizes");
            member = {};
          },
          [&member](const std::string& key) {
            if (member != Vision{}) check_fields(fields_of(member), key);
          },
          [&member] {
            FieldJson section;
            if (member == Vision{}) return section;
            for (const Field& field : fields_of(member)) section[field.name] = field.write();
            return section;
          }};
}

// "vision,projector", [vision, projector] or none.
void complete_vision(Vision& vision) {
  if (vision.layers == 0 || vision.head_dim > 0) return;
  require_of_key(vision.hidden % vision.heads == 0, "model.vision.heads",
                 fmt::format("= {} does not divide hidden = {}; change it, or give head_dim",
                             vision.heads, vision.hidden));
  vision.head_dim = vision.hidden / vision.heads;
}

void check_images(const Job& job) {
  const Training& training = job.training;
  const bool has_tower = job.model.vision.layers > 0;
  const bool has_images = training.images > 0;
  const double tokens = 1.0 * training.images * training.image_tokens;
  require_of_key(has_tower || !has_images, "training.images",
                 "needs a model with a vision tower; give model.vision, or leave it out");
  require_of_key(has_tower || training.frozen == 0, "training.frozen",
                 "names the parts of a model with a vision tower; leave it out");
  require_of_key(has_images == (training.image_tokens > 0), "training.image_tokens",
                 "and training.images go together; give both, or neither");
  if (!has_tower)
    return require_of_key(training.vision_gpus == 0, "training.vision_gpus",
                          "needs a model with a vision tower; leave it out");
  require_of_key(
      tokens <= training.seq_len, "training.images",
      fmt::format(
          "* image_tokens = {:.0f} is more than the seq_len of {}, which includes them; raise it",
          tokens, training.seq_len));
  require_of_key(
      tokens * job.model.vision.merge <= kMaxPatches, "training.images",
      fmt::format("makes more than {:.0f} patches in a sequence; lower it", kMaxPatches));
  const bool language = (training.frozen & frozen::language) != 0;
  require_of_key(
      !language || (has_images &&
                    training.frozen != (frozen::vision | frozen::projector | frozen::language)),
      "training.frozen", "leaves nothing to train; take a part out, and give training.images");
  require_of_key(!language || training.lora.rank == 0, "training.frozen",
                 "has language, which training.lora adapts; leave one of them out");
  if (training.vision_gpus == 0) return;
  require_of_key(has_images && spec_of(training.framework).splits_vision, "training.vision_gpus",
                 "needs training.images and framework: megatron; leave it out");
  require_of_key(training.vision_gpus < job.cluster.gpus, "training.vision_gpus",
                 fmt::format("= {} leaves none of the {} GPUs for the decoder; lower it",
                             training.vision_gpus, job.cluster.gpus));
}

}  // namespace autotune
