#pragma once

#include <algorithm>
#include <optional>

#include "autotune/job.h"
#include "model/calibration.h"
#include "model/framework.h"
#include "model/measured.h"

namespace autotune {

// Everything that an estimate depends on but the layout, with every default filled in.
struct Problem {
  Model model;
  Cluster cluster;
  Training training;
  Calibration calibration;
  std::optional<MeasuredLayers> layers = std::nullopt;  // from a profile

  [[nodiscard]] const FrameworkTraits& traits() const { return traits_of(training.framework); }

  [[nodiscard]] bool fuses_kernels() const { return training.fused_kernels == true; }
  [[nodiscard]] bool fuses_norms() const {
    return fuses_kernels() || model.norm == Norm::layer || traits().always_fuses_norms;
  }
  [[nodiscard]] bool tiles_loss() const {
    return training.loss == Loss::chunked && traits().runs_peft;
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
    return traits().keeps_narrow_gradients && gradient_bytes() > activation_bytes();
  }
  [[nodiscard]] int micro_batches(const Layout& layout) const {
    return training.global_batch / layout.dp / layout.micro_batch;
  }
};

}  // namespace autotune
