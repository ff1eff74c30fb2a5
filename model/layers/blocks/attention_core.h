#pragma once

#include "model/layers/shard.h"

namespace autotune {

// Queries, keys and values as one rank holds them before any context-parallel exchange.
struct Heads {
  double query = 0;
  double kv = 0;
  double qk_dim = 0;
  double v_dim = 0;

  [[nodiscard]] double query_width() const { return query * qk_dim; }
  [[nodiscard]] double kv_width() const { return kv * (qk_dim + v_dim); }
  [[nodiscard]] double output_width() const { return query * v_dim; }
};

// From queries, keys and values to the output, with what context parallelism exchanges.
void add_attention_core(Shard& shard, const Heads& heads);

// The sliding window under which a query sees as many of `length` keys, on average, as it does in
// this block. 0 if it sees all before it.
double attended_window(const Model& model, double length);

// Under cp_exchange: two-level, the ranks that exchange heads. They share NVLink, and rings join
// them.
int cp_head_ranks(const Model& model, const Cluster& cluster, const Layout& layout);

}  // namespace autotune
