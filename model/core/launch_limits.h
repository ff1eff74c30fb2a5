#pragma once

// What a framework could run from a script of the user's own, but its export cannot express.

#include <optional>
#include <span>
#include <string_view>

#include "autotune/job.h"

namespace autotune {

struct LaunchLimit {
  std::string_view key;
  std::string_view reason;  // ends with the way out
};

// The first limit that the layout passes. One is left out if the job has `given` every key that it
// depends on, since the job then asks for it. It reads neither vpp, the split nor recomputation.
std::optional<LaunchLimit> launch_limit(const Model& model, const Training& training,
                                        const Layout& layout, const LayoutChoices& given = {});

std::optional<LaunchLimit> launch_limit(const Training& training,
                                        std::span<const int> chunk_layers);

// Over quantised weights, TRL narrows DoRA's adapters and not its lengths. FSDP refuses that mix.
bool mixes_trained_widths(const Training& training);
// Under peft's copies of them, Accelerate's FSDP 2 does not see that two tables are one.
bool copies_tied_tables(const Model& model, const Training& training);

// Of the dp ranks, those that PyTorch's FSDP shards over.
int dp_shards(const Layout& layout);

// For the frameworks' specs.
struct Limits;
void limit_megatron(Limits& limits);
void limit_deepspeed(Limits& limits);
void limit_accelerate(Limits& limits);
void limit_torchtitan(Limits& limits);

}  // namespace autotune
