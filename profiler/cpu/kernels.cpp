#include "profiler/cpu/kernels.h"

#include <Eigen/Core>
#include <algorithm>

#include "profiler/measure/kernel_constants.h"

namespace autotune::cpu {
namespace {

using Eigen::Index;
using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using View = Eigen::Map<Matrix, 0, Eigen::OuterStride<>>;
using Row = Eigen::Map<Eigen::ArrayXf>;

constexpr Index kQueryBlock = 128;

Index whole(double count) { return static_cast<Index>(count); }

View view(float* data, Index rows, Index columns) {
  return {data, rows, columns, Eigen::OuterStride<>(columns)};
}

// Some rows of a view, as the same type, so that Eigen's products are compiled once.
View rows_of(View& all, Index first, Index count) {
  return {&all(first, 0), count, all.cols(), Eigen::OuterStride<>(all.outerStride())};
}

void add_product(View c, const View& a, bool a_transposed, const View& b, bool b_transposed) {
  if (a_transposed) {
    c.noalias() += a.transpose() * b;
  } else if (b_transposed) {
    c.noalias() += a * b.transpose();
  } else {
    c.noalias() += a * b;
  }
}

// One head of one sequence, a block of queries at a time.
class Head {
 public:
  Head(const AttentionShape& shape, Values& values, Index sequence, Index head)
      : shape_(shape),
        values_(values),
        sequence_(sequence),
        head_(head),
        length_(whole(shape.seq_len)),
        scale_(static_cast<float>(1 / std::sqrt(shape.qk_dim))),
        scratch_(2 * kQueryBlock * length_) {}

  void run(bool backward) {
    for (first_ = 0; first_ < length_; first_ += kQueryBlock) {
      queries_ = std::min(kQueryBlock, length_ - first_);
      first_key_ = seen_by(first_).first;
      keys_ = seen_by(first_ + queries_ - 1).second - first_key_;
      const View weights = softmax();
      if (backward) {
        add_gradients(weights);
      } else {
        add_product(of_queries(3, shape_.v_dim), weights, false, of_keys(2, shape_.v_dim), false);
      }
    }
  }

 private:
  // The first key that a query sees, and the one after its last.
  [[nodiscard]] std::pair<Index, Index> seen_by(Index query) const {
    const Index window = shape_.window > 0 ? whole(shape_.window) : length_;
    return {std::max<Index>(0, query + 1 - window), shape_.causal ? query + 1 : length_};
  }

  View slice(std::size_t tensor, double heads, Index head, double dim, Index first, Index count) {
    const Index stride = whole(heads * dim);
    View all(values_[tensor].data() + sequence_ * length_ * stride + head * whole(dim), length_,
             whole(dim), Eigen::OuterStride<>(stride));
    return rows_of(all, first, count);
  }
  View of_queries(std::size_t tensor, double dim) {
    return slice(tensor, shape_.heads, head_, dim, first_, queries_);
  }
  View of_keys(std::size_t tensor, double dim) {
    const Index shared = head_ / whole(shape_.heads / shape_.kv_heads);
    return slice(tensor, shape_.kv_heads, shared, dim, first_key_, keys_);
  }
  View cleared_scores(Index which) {
    View scores = view(scratch_.data() + which * kQueryBlock * length_, queries_, keys_);
    scores.setZero();
    return scores;
  }

  View softmax() {
    View scores = cleared_scores(0);
    add_product(scores, of_queries(0, shape_.qk_dim), false, of_keys(1, shape_.qk_dim), true);
    for (Index i = 0; i < queries_; ++i) {
      const auto [first, end] = seen_by(first_ + i);
      Row all(&scores(i, 0), keys_);
      Row seen(&scores(i, first - first_key_), end - first);
      seen = (scale_ * (seen - seen.maxCoeff())).exp();
      seen /= seen.sum();
      all.head(first - first_key_).setZero();
      all.tail(first_key_ + keys_ - end).setZero();
    }
    return scores;
  }

  void add_gradients(const View& weights) {
    const View output_gradient = of_queries(3, shape_.v_dim);
    add_product(of_keys(6, shape_.v_dim), weights, true, output_gradient, false);
    View gradient = cleared_scores(1);
    add_product(gradient, output_gradient, false, of_keys(2, shape_.v_dim), true);
    for (Index i = 0; i < queries_; ++i) {
      Row row(&gradient(i, 0), keys_);
      const Row weight(scratch_.data() + i * keys_, keys_);
      row = scale_ * weight * (row - (row * weight).sum());
    }
    add_product(of_queries(4, shape_.qk_dim), gradient, false, of_keys(1, shape_.qk_dim), false);
    add_product(of_keys(5, shape_.qk_dim), gradient, true, of_queries(0, shape_.qk_dim), false);
  }

  const AttentionShape& shape_;
  Values& values_;
  Index sequence_;
  Index head_;
  Index length_;
  float scale_;
  std::vector<float> scratch_;
  Index first_ = 0;
  Index queries_ = 0;
  Index first_key_ = 0;
  Index keys_ = 0;
};

void clear(std::vector<float>& values) { std::fill(values.begin(), values.end(), 0.0F); }

void compute_row(const StreamTask& task, Values& values, Index row) {
  const auto at = [&](std::size_t tensor, Index which) {
    return Row(values[tensor].data() + which * task.width, task.width);
  };
  const Row x = at(0, row);
  const auto norm_scale = [&x] { return 1 / std::sqrt(x.square().mean() + kNormEpsilon); };
  switch (task.kernel) {
    case StreamKernel::norm:
      at(2, row) = x * norm_scale() * at(1, 0);
      break;
    case StreamKernel::norm_backward: {
      const float scale = norm_scale();
      const float along_x = scale * scale * (x * at(1, 0) * at(2, row)).mean();
      at(3, row) = scale * (at(2, row) * at(1, 0) - along_x * x);
      break;
    }
    case StreamKernel::activation:
      at(2, row) = x * x.logistic() * at(1, row);
      break;
    case StreamKernel::activation_backward: {
      Row sigmoid = at(4, row);
      sigmoid = x.logistic();
      at(3, row) = at(2, row) * at(1, row) * sigmoid * (1 + x * (1 - sigmoid));
      at(4, row) = at(2, row) * x * sigmoid;
      break;
    }
    case StreamKernel::adam:
      at(2, row) = kAdamBeta1 * at(2, row) + (1 - kAdamBeta1) * x;
      at(3, row) = kAdamBeta2 * at(3, row) + (1 - kAdamBeta2) * x.square();
      at(1, row) -=
          kAdamRate * (at(2, row) / (at(3, row).sqrt() + kAdamEpsilon) + kAdamDecay * at(1, row));
      break;
    case StreamKernel::lookup:
      at(1, row) = at(0, row * kLookupStride % task.rows);
  }
}

}  // namespace

void compute(const GemmTask& task, Values& values) {
  const Index m = whole(task.shape.m);
  const Index n = whole(task.shape.n);
  const Index k = whole(task.shape.k);
  if (!task.shape.accumulates) clear(values[2]);
  for (Index group = 0; group < whole(task.shape.batch); ++group) {
    float* a = values[0].data() + group * m * k;
    float* b = values[1].data() + group * k * n;
    add_product(view(values[2].data() + group * m * n, m, n),
                task.a_is_k_by_m() ? view(a, k, m) : view(a, m, k), task.a_is_k_by_m(),
                task.b_is_n_by_k() ? view(b, n, k) : view(b, k, n), task.b_is_n_by_k());
  }
}

void compute(const AttentionTask& task, Values& values) {
  std::for_each(values.begin() + (task.backward ? 4 : 3), values.end(), clear);
  for (Index sequence = 0; sequence < whole(task.shape.batch); ++sequence) {
    for (Index head = 0; head < whole(task.shape.heads); ++head) {
      Head(task.shape, values, sequence, head).run(task.backward);
    }
  }
}

void compute(const StreamTask& task, Values& values) {
  for (Index row = 0; row < task.rows; ++row) compute_row(task, values, row);
}

void compute(const Task& task, Values& values) {
  if (const auto* gemm = std::get_if<GemmTask>(&task)) compute(*gemm, values);
  if (const auto* attention = std::get_if<AttentionTask>(&task)) compute(*attention, values);
  if (const auto* stream = std::get_if<StreamTask>(&task)) compute(*stream, values);
}

std::string eigen_version() {
  return std::to_string(EIGEN_WORLD_VERSION) + '.' + std::to_string(EIGEN_MAJOR_VERSION) + '.' +
         std::to_string(EIGEN_MINOR_VERSION);
}

}  // namespace autotune::cpu
