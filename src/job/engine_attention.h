#pragma once

// Which attention kernels Transformer Engine 2.21, and so Megatron, has for a model.

#include <string_view>

#include "autotune/job.h"

namespace autotune {

// What the kernel lacks; empty if it runs the model.
std::string_view engine_lacks(Attention kernel, const Model& model, Architecture architecture);

// `usual`, or else the fastest kernel that runs the model.
Attention engine_attention(Attention usual, const Model& model, Architecture architecture);

}  // namespace autotune
