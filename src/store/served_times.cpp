#include "src/store/served_times.h"

#include <algorithm>

#include "model/hardware/kernel_time.h"
#include "model/layers/shard.h"
#include "serving/step_time.h"

namespace autotune {
namespace {

// transformers runs a norm, a rotation or an activation as several kernels, which an engine fuses.
Seconds unfused_time(const TimedRank& rank, int block) {
  const Problem& problem = rank.problem;
  Operators operators;
  describe(problem, rank.layout, block, operators);
  Seconds time_s = 0;
  for (const Operator& op : operators) {
    const auto* work = std::get_if<Elementwise>(&op.work);
    if (work == nullptr || op.logits) continue;
    time_s += stream_time(work->forward_bytes, work->kernels, problem.cluster.gpu,
                          problem.calibration, work->forward_kernel);
  }
  return time_s;
}

// An engine and our probe take only each prompt's last token through the head. Another tool takes
// all of them, unless its time is too short for that. A critic values every token.
bool heads_every_token(const LayerTable& table, const LayerRow& row) {
  if (row.op != TimedOp::prefill) return false;
  if (row.layer != TimedLayer::head) return row.layer == TimedLayer::critic_head;
  const Model& model = table.job.model;
  const GemmShape all{row.at.batch * row.at.seq_len, model.vocab / row.at.tp, 1.0 * model.hidden};
  return table.timed_by == TimedBy::other_tool &&
         row.time_s >= all.flops() / peak_flops(table.job.cluster.gpu, Precision::bf16);
}

// With 16-bit weights and cache, as they were timed.
Seconds modelled_generation(const LayerTable& table, const LayerRow& row,
                            const Calibration& calibration, const ServingConstants& constants) {
  const bool decodes = row.op == TimedOp::decode;
  const bool probed = table.timed_by != TimedBy::other_tool;
  const auto [tp, batch, seq_len] = row.at;
  const TimedRank rank(table.job, row.layer, {tp, batch, decodes ? 1 : seq_len}, calibration);
  ServingProblem problem{rank.problem.model, rank.problem.cluster, {}, calibration, constants};
  problem.model.quantization = {};
  problem.serving.weight_precision = WeightPrecision::bf16;
  problem.serving.kv_precision = KvPrecision::bf16;
  problem.serving.input_tokens = static_cast<int>(seq_len);
  const double tokens = batch * seq_len;
  const StepLoad load = decodes ? StepLoad{.decoding = batch, .context = seq_len}
                        : heads_every_token(table, row) ? StepLoad{.decoding = tokens}
                                                        : StepLoad{0, tokens, tokens};
  Seconds time_s = 0;
  for (const int block : problem.towers.kinds[rank.kind].blocks) {
    // The probe leaves experts whole.
    const bool whole = probed && problem.towers.blocks[block].is(Part::experts);
    Replica replica(problem, {.tp = whole ? 1 : rank.layout.tp});
    const TimeByCause time = modelled_block_time(replica, block, load);
    time_s += time.gemm + time.attention +
              std::max(time.elementwise, probed ? unfused_time(rank, block) : 0);
  }
  return time_s;
}

}  // namespace

TableTimes served_times(const LayerTable& table, const Calibration& calibration,
                        const ServingConstants& constants) {
  TableTimes times;
  for (const LayerRow& row : table.rows) {
    if (row.op != TimedOp::prefill && row.op != TimedOp::decode) continue;
    times.of(row.layer, row.op)
        .kernels.add(row.at, {row.time_s, modelled_generation(table, row, calibration, constants)});
  }
  return times;
}

Seconds predicted_generation(const TableTimes& times, const LayerTable& table, const LayerRow& row,
                             const Calibration& calibration, const ServingConstants& constants) {
  return times.of(row.layer, row.op).kernels.slowdown(row.at, row.op == TimedOp::prefill) *
         modelled_generation(table, row, calibration, constants);
}

TableUse apply_table(const LayerTable& table, ServingProblem& problem) {
  if (std::string why = table_mismatch(table, problem.model, Precision::bf16); !why.empty())
    return {.note = std::move(why)};
  std::string note =
      table_note(table, problem.model, std::array{TimedOp::prefill, TimedOp::decode});
  if (note.empty()) return {.note = "The profile's layer times have no row that this job uses."};
  problem.table = std::make_shared<const TableTimes>(
      served_times(table, problem.calibration, problem.constants));
  return {true, std::move(note)};
}

}  // namespace autotune
