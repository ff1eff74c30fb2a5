#include <algorithm>

#include "model/core/names.h"
#include "model/layers/blocks/attention_core.h"
#include "model/layers/graphs.h"
#include "model/rules/rules.h"

namespace autotune {

void check_graphs(Judge& judge, const Problem& problem, const Layout& layout) {
  const bool packed = problem.training.document_len > 0;
  judge.require(
      !packed || !captures(problem.training, graphs::attention | graphs::step),
      "training.cuda_graphs", [] {
        return "cannot capture attention over packed documents; leave it or document_len out";
      });
  judge.require(
      !captures(problem.training, graphs::router) || !problem.training.ep_overlap ||
          problem.training.capacity_factor == 0,
      "training.cuda_graphs",
      [] { return "cannot capture padded experts under ep_overlap; leave one of the three out"; });
  judge.require(
      layout.zero_stage < 2 || !problem.training.ep_overlap ||
          !captures(problem.training, ~graphs::step),
      "layout.zero_stage", [&] {
        return fmt::format(
            "= {} cannot run ep_overlap with graphs of layers; use 1, or turn one of them off",
            layout.zero_stage);
      });
}

void check_context(Judge& judge, const Problem& problem, const Layout& layout) {
  if (layout.cp == 1) return;
  const bool packed = problem.training.document_len > 0;
  judge.require(problem.training.images == 0 || problem.spec().splits_vision, "layout.cp", [] {
    return "would cut a sequence before its images are put in, which only megatron avoids; use 1";
  });
  const Model& model = problem.model;
  if (layout.cp_exchange == CpExchange::all_to_all) {
    const bool copies = problem.spec().copies_kv_for_cp;
    problem.towers.for_each_sizes(model, [&](const Model& sizes) {
      const int kv_heads = std::max(1, sizes.kv_heads / layout.tp);
      const bool shared = copies && layout.cp % kv_heads == 0;
      const int heads = shared ? sizes.heads / layout.tp : kv_heads;
      judge.require(heads % layout.cp == 0, "layout.cp", [&] {
        return fmt::format(
            "= {} does not divide the {} {}heads of a rank, which cp_exchange: all-to-all "
            "shares out; use {}, or ring",
            layout.cp, heads, shared ? "" : "KV ", divisors_near(heads, layout.cp));
      });
    });
  }
  const bool two_level = layout.cp_exchange == CpExchange::two_level;
  if (two_level) {
    judge.require(problem.spec().transformer_engine, "layout.cp_exchange",
                  [] { return "= two-level exists only in megatron; use ring or all-to-all"; });
    const int inner = cp_head_ranks(model, problem.cluster, layout);
    judge.require(inner > 1 && inner < layout.cp, "layout.cp_exchange", [&] {
      return fmt::format(
          "= two-level has only one level here: {} of the {} cp ranks share NVLink and a rank's KV "
          "heads; use {}",
          inner, layout.cp, inner == 1 ? "ring" : "all-to-all");
    });
  }
  const bool windowed =
      problem.towers.has(Cache::window) && model.sliding_window < problem.training.seq_len;
  judge.require(!windowed || (layout.cp_exchange != CpExchange::ring && !two_level),
                "layout.cp_exchange", [&] {
                  return fmt::format(
                      "= {} cannot apply a sliding window; use all-to-all or all-gather",
                      name_of(layout.cp_exchange));
                });
  const bool takes_documents = !two_level && layout.cp_exchange != CpExchange::all_gather;
  judge.require(
      !packed || !problem.spec().transformer_engine || takes_documents, "layout.cp_exchange", [&] {
        return fmt::format("= {} cannot take packed documents in megatron; use ring or all-to-all",
                           name_of(layout.cp_exchange));
      });
}

}  // namespace autotune
