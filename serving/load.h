#pragma once

// From the time of steps to what the requests of one replica see.

#include "serving/step_time.h"

namespace autotune {

struct Served {
  Seconds first_token_s = 0;
  TimeByCause token;      // of each later one
  Seconds request_s = 0;  // from its arrival to its last token
};

// A client starts its next request when one ends. Those beyond `room` wait their turn. The other
// replicas have on average `peer_load` times the requests of this one.
Served serve(Replica& replica, int requests, int room, double peer_load = 1);

// The mean request, when so many are dealt out over all replicas.
Served serve_all(Replica& replica, int concurrency, int room);

}  // namespace autotune
