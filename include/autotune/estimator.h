#pragma once

#include <memory>

#include "autotune/job.h"
#include "autotune/visibility.h"

namespace autotune {

// The fields of an Estimate that a loop over layouts reads.
struct Figures {
  bool fits = false;
  bool tight = false;
  double oom_risk = 0;
  double step_s = 0;
  double tokens_per_s = 0;
  double mfu = 0;
  Bytes peak_allocated_bytes = 0;
  Bytes peak_reserved_bytes = 0;
  Bytes required_bytes = 0;
  Bytes capacity_bytes = 0;

  bool operator==(const Figures&) const = default;
};

// Gives the figures of `estimate` for many layouts of one job. It keeps what they share, so each
// thread needs its own.
class AUTOTUNE_API Estimator {
 public:
  explicit Estimator(const Job& job);
  Estimator(Estimator&& other) noexcept;
  Estimator& operator=(Estimator&& other) noexcept;
  ~Estimator();

  // `layout` takes the place of the job's.
  Figures figures(const LayoutChoices& layout);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace autotune
