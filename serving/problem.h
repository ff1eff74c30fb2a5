#pragma once

#include <algorithm>
#include <map>

#include "model/layers/problem.h"
#include "serving/constants.h"

namespace autotune {

// What an engine really does differently. No entry is a correction factor.
struct EngineTraits {
  // What memory_fraction is a share of.
  enum class Share { everything, weights_and_cache, what_is_free };

  Share share = Share::everything;
  bool mixes_phases = true;       // a step may hold both prefill and decoding
  bool widens_vocabulary = true;  // pads it further where tp does not divide it
  bool refines_blocks = false;    // lets tp cut an expert's fp8 block, by repeating its scale
  bool splits_pools = false;      // windows and recurrent states have pools of a fixed size
  bool groups_layers = false;     // one pool, of pages that span equally many layers of one kind
};

inline EngineTraits traits_of(Engine engine) {
  using Share = EngineTraits::Share;
  if (engine == Engine::sglang)
    return {.share = Share::weights_and_cache, .mixes_phases = false, .splits_pools = true};
  if (engine == Engine::trtllm) return {.share = Share::what_is_free};
  return {.widens_vocabulary = false, .refines_blocks = true, .groups_layers = true};
}

// What a warm-up holds beside the weights.
struct WarmupPeak {
  double prefill = 0;
  double sampling = 0;  // on the last stage
};

// Everything that a serving estimate depends on but the layout. settled_for() fills in the defaults
// that depend on that.
struct ServingProblem {
  Model model;
  Cluster cluster;
  Serving serving;
  Calibration calibration;
  ServingConstants constants;
  std::map<int, WarmupPeak> measured;  // from a profile, by tp
  // The cache must hold serving.max_model_len. Where the job leaves that open it is the usual
  // request, and longer ones are admitted up to this.
  int most_tokens = 0;
  bool limits_length = false;  // the job states max_model_len
  Towers towers{model};
  std::shared_ptr<const TableTimes> table = nullptr;  // from a profile

  [[nodiscard]] int request_tokens() const { return serving.input_tokens + serving.output_tokens; }
};

// The replicas that share one set of experts, and so step together.
inline int attention_ranks(const Layout& layout) { return std::max(1, layout.ep / layout.tp); }

}  // namespace autotune
