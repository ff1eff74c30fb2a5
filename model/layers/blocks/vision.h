#pragma once

#include "model/layers/operator.h"
#include "model/layers/problem.h"

namespace autotune {

// Puts the tower and its projector before the decoder.
void add_vision_tower(const Vision& vision, Towers& towers);

// The tower knows neither cp nor sequence parallelism, and only some frameworks split it by tp.
Layout vision_layout(const Problem& problem, Layout layout);

// As describe(). The block is empty where the decoder's ranks do not hold the tower.
void describe_vision(const Problem& problem, const Layout& layout, const Block& block,
                     Operators& operators);

// Of the passes over one sequence's images.
double vision_flops(Problem problem);

}  // namespace autotune
