#pragma once

// What the framework would refuse, at start-up or in its first step. docs/model.md names the
// release that each framework's rules follow.

#include "model/core/judge.h"
#include "model/layers/problem.h"
#include "model/pipeline/split.h"

namespace autotune {

// The sizes: tp, pp, dp, cp, ep, etp and micro_batch.
bool legal_sizes(const Problem& problem, const Layout& layout, OnRefusal on);

// The only rule of those that ties ep and etp to pp.
inline bool experts_fill_stage(const Problem& problem, const Layout& layout) {
  return problem.cluster.gpus / layout.pp % (1LL * layout.ep * layout.etp) == 0;
}

// In Megatron's order of ranks, the rules `of_slice` read only tp, cp, micro_batch,
// sequence_parallel, tp_overlap and cp_exchange. A search asks them once for all other keys.
enum class OptionRules { all, of_slice, others };

// Given legal sizes: sequence_parallel, tp_overlap, cp_exchange, the sharding and order, and
// whether the framework has this ep and etp.
bool legal_options(const Problem& problem, const Layout& layout, OnRefusal on,
                   OptionRules rules = OptionRules::all);

// Whatever the layout.
inline bool takes_ep_overlap(const Model& model, const Training& training) {
  return model.experts > 0 && model.mtp_layers <= 1 && training.precision != Precision::fp32;
}

// A chunk may hold only the embedding, or only the head.
inline int most_chunks(const Model& model) { return model.layers + model.mtp_layers + 2; }

// Given legal sizes: vpp and the schedule.
bool legal_schedule(const Problem& problem, const Layout& layout, OnRefusal on);

bool legal_split(const Problem& problem, int pp, int vpp, const Split& split, OnRefusal on);

// The key that forbids recomputing whole layers, or nothing; and the modules that it forbids.
std::string_view rules_out_full_recompute(const Training& training);
Modules modules_ruled_out(const Problem& problem);
bool legal_modules(const Problem& problem, Modules recomputed, OnRefusal on);

// The parts of legal_options that have files of their own.
void check_state(Judge& judge, const Problem& problem, const Layout& layout);
void check_graphs(Judge& judge, const Problem& problem, const Layout& layout);
void check_context(Judge& judge, const Problem& problem, const Layout& layout);

}  // namespace autotune
