#pragma once

#include <algorithm>
#include <memory>
#include <optional>

#include "autotune/job.h"
#include "model/core/calibration.h"
#include "model/core/framework.h"
#include "model/core/measured.h"
#include "model/core/timed_grid.h"
#include "model/core/transformers.h"
#include "model/layers/tower.h"

namespace autotune {

// One step of an engine, whose blocks have no backward pass.
struct ForwardOnly {
  double tokens = 0;  // on average; training.seq_len has them rounded
  TokenExchange exchange = TokenExchange::none;
};

// What other models need of the same GPUs, so that a search for layouts leaves them room.
struct Companions {
  double bytes = 0;
  double weight_copies = 0;  // of a rank's own weights
  double state_copies = 0;   // of all its state
  // What they take when it is their turn, and this model keeps only its weights, or its state.
  double beside_weights = 0;
  double beside_state = 0;
};

// Everything that an estimate depends on but the layout, with every default filled in. Another
// model needs another problem, since `towers` follows from it.
struct Problem {
  Model model;
  Cluster cluster;
  Training training;
  Calibration calibration;
  std::optional<MeasuredLayers> layers = std::nullopt;  // from a profile
  std::optional<ForwardOnly> forward_only = std::nullopt;
  Towers towers{model};
  bool chose_speedups = false;  // a layout has settled ep_overlap or cuda_graphs
  bool scores_tokens = false;   // the loss reads each token's log-probability and entropy
  std::optional<Companions> companions = std::nullopt;
  std::shared_ptr<const TableTimes> table = nullptr;  // from a profile

  [[nodiscard]] const FrameworkSpec& spec() const { return spec_of(training.framework); }

  // The constants that runs of its kind have shown.
  [[nodiscard]] Slack Calibration::*slack() const {
    const bool checked = spec().plain_pytorch || spec().transformer_engine;
    return checked ? &Calibration::slack : &Calibration::unchecked_slack;
  }
  [[nodiscard]] ErrorBand Calibration::*error_band() const {
    if (model.experts > 0) return &Calibration::moe_error;
    const bool tunes = training.lora.rank > 0 || loads_from_transformers(training);
    return tunes ? &Calibration::tuning_error : &Calibration::dense_error;
  }

  // The kind of block that neither the built-in curves nor a profile has timed; empty if none.
  [[nodiscard]] std::string_view untimed() const {
    return layers && layers->times_every_kind ? std::string_view() : towers.untimed();
  }
  [[nodiscard]] bool fuses_kernels() const { return training.fused_kernels == true; }
  [[nodiscard]] bool fuses_norms() const { return fuses_norms(model); }
  [[nodiscard]] bool fuses_norms(const Model& sizes) const {
    return fuses_kernels() || sizes.norm == Norm::layer || spec().always_fuses_norms;
  }
  // Whether scans and sparse attention run their own kernels, and not plain PyTorch in fp32.
  [[nodiscard]] bool fuses_mixers() const { return fuses_kernels() || spec().always_fuses_mixers; }
  [[nodiscard]] bool tiles_loss() const {
    return training.loss == Loss::chunked && spec().tiles_loss;
  }
  // The tokens that attend to each other.
  [[nodiscard]] int attended_len() const {
    return training.document_len > 0 ? std::min(training.document_len, training.seq_len)
                                     : training.seq_len;
  }
  [[nodiscard]] double activation_bytes() const {
    return element_bytes(activation_precision(training.precision));
  }
  [[nodiscard]] double gradient_bytes() const {
    return training.grad_precision == GradPrecision::fp32 ? kFp32Bytes : 2;
  }
  [[nodiscard]] bool keeps_two_gradients() const {
    return spec().keeps_narrow_gradients && gradient_bytes() > activation_bytes();
  }
  [[nodiscard]] int micro_batches(const Layout& layout) const {
    return training.global_batch / layout.dp / layout.micro_batch;
  }
};

}  // namespace autotune
