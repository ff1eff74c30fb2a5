#pragma once

// What one rank keeps of a request between its tokens. A page is what engines, and so our keys,
// call a block of the cache.

#include "serving/replica.h"

namespace autotune {

// Bytes in one layer.
struct LayerCache {
  double entry = 0;   // keys and values, or MLA's latent vector, of one place
  double token = 0;   // the entries that stay, for each token
  double window = 0;  // what a token has until the window leaves it
  double index = 0;   // a token's key for sparse attention's indexer
  double state = 0;   // of a recurrent layer, whatever the length
};

LayerCache layer_cache(const Replica& replica, const Block& block);

// Each figure is that of the layer which has the most of it.
LayerCache layer_cache(const Replica& replica);

// Of a token in all of the stage's layers that keep it for good, or in all that have a window.
double token_bytes(const Replica& replica, const ServedStage& stage, Cache kind);

// With a window's layers counted in full, as engines report their capacity.
double bytes_per_token(const Replica& replica, const ServedStage& stage);

bool keeps_states_in_pages(const ServingProblem& problem);

// The prompt's tokens that are scheduled and not yet done, at most.
double tokens_in_flight(const Replica& replica);

// The tokens that a request's pages have room for.
double whole_pages(const Replica& replica, double tokens);

// What a layer with a window holds of a request, in whole pages. It gives back the pages that
// the window has left, which takes until the end of the steps that add `step_tokens`.
double window_tokens(const Replica& replica, double tokens, double step_tokens);

// In whole pages, with windows and states.
double request_bytes(const Replica& replica, const ServedStage& stage, double tokens,
                     double step_tokens = 1);

}  // namespace autotune
