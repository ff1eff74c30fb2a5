#pragma once

// Without a sharder, the Hugging Face Trainer's only fp32 weights are the model's own. Autocast
// makes a 16-bit copy of all that a linear layer reads, and the rest stays in fp32.

#include "model/layers/operator.h"
#include "model/layers/problem.h"

namespace autotune {

// DoRA's fp32 lengths widen the stream too, as nothing narrows a quantised layer's result again.
bool autocasts(const Training& training, const Layout& layout);

// Of the weights that autograd sees, of their gradients and of the residual stream.
double weight_bytes(const Problem& problem, const Layout& layout);

// The residual stream's operators, and the experts'.
bool stays_fp32(const Operator& op);

// Of all that it keeps and moves.
void scale_bytes(Operator& op, double factor);

// Turns the description of a 16-bit block into that of an fp32 one under autocast.
void apply_autocast(const Problem& problem, Operators& block);

// The parameters whose 16-bit copies autocast holds until the forward pass ends.
double cast_parameters(const Operators& block);

}  // namespace autotune
