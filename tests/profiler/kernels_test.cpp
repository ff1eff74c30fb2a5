// The CPU kernels judge the GPU's, so they are held to definitions written out in loops.

#include "profiler/cpu/kernels.h"

#include <cmath>
#include <numeric>
#include <random>

#include "profiler/measure/tensors.h"
#include "testing.h"

namespace autotune {
namespace {

using cpu::Values;

Values random_values(const Task& task) {
  std::mt19937 random(7);
  std::normal_distribution<float> normal;
  Values values;
  for (const Tensor& tensor : tensors_of(task)) {
    for (float& value : values.emplace_back(tensor.elements)) value = normal(random);
  }
  return values;
}

// Compares a gradient with a central difference of sum(output * output_gradient).
void check_gradient(const Task& forward, const Values& backward, std::size_t input,
                    std::size_t gradient) {
  const std::size_t output = tensors_of(forward).size() - 1;
  const auto loss = [&](std::size_t at, float step) {
    Values values(backward.begin(), backward.begin() + static_cast<int>(output) + 1);
    values[input][at] += step;
    cpu::compute(forward, values);
    return std::inner_product(values[output].begin(), values[output].end(),
                              backward[output].begin(), 0.0);
  };
  const std::size_t size = backward[input].size();
  for (const std::size_t at : {size / 7, size / 2, size - 3}) {
    const double slope = (loss(at, 0.02F) - loss(at, -0.02F)) / 0.04;
    CHECK(backward[gradient][at] == Approx(slope).margin(2e-3));
  }
}

TEST_CASE("a GEMM multiplies each group's matrices, in the layout of its pass") {
  const auto product = [](GemmPass pass, std::vector<float> a, std::vector<float> b, bool adds) {
    Values values{std::move(a), std::move(b), {100, 100}};
    cpu::compute(GemmTask{{2, 1, 3, 1, Precision::bf16, adds}, pass}, values);
    return values[2];
  };
  CHECK(product(GemmPass::forward, {1, 2, 3, 4, 5, 6}, {1, 0, 2}, false) ==
        std::vector<float>{7, 16});
  CHECK(product(GemmPass::weight_gradient, {1, 4, 2, 5, 3, 6}, {1, 0, 2}, true) ==
        std::vector<float>{107, 116});

  Values values{{1, 2, 3, 4}, {1, 2, 3, 4, 0, 1, 1, 0}, {0, 0, 0, 0}};
  cpu::compute(GemmTask{{1, 2, 2, 2}, GemmPass::input_gradient}, values);
  CHECK(values[2] == std::vector<float>{7, 10, 4, 3});
  cpu::compute(GemmTask{{1, 2, 2, 2}, GemmPass::forward}, values);
  CHECK(values[2] == std::vector<float>{5, 11, 4, 3});
}

TEST_CASE("attention is the softmax-weighted mean of the values in a query's window") {
  const int window = 20;
  const int length = 150;
  const AttentionTask task{{2, length, 4, 2, 8, 4, 1.0 * window}};
  Values values = random_values(task);
  cpu::compute(task, values);

  const int head = 2;  // of the second sequence; it shares the second KV head
  for (const int query : {0, 19, 20, 127, 128, 149}) {
    double sum = 0;
    double weighted = 0;
    for (int key = std::max(0, query - window + 1); key <= query; ++key) {
      double score = 0;
      for (int d = 0; d < 8; ++d) {
        score += values[0][((length + query) * 4 + head) * 8 + d] *
                 values[1][((length + key) * 2 + 1) * 8 + d];
      }
      sum += std::exp(score / std::sqrt(8));
      weighted += std::exp(score / std::sqrt(8)) * values[2][((length + key) * 2 + 1) * 4 + 3];
    }
    CHECK(values[3][((length + query) * 4 + head) * 4 + 3] == Approx(weighted / sum).margin(1e-5));
  }
}

TEST_CASE("each backward kernel gives the slope of its forward kernel") {
  const AttentionShape shape{1, 140, 2, 1, 8, 4, 30};
  Values attention = random_values(AttentionTask{shape, true});
  cpu::compute(AttentionTask{shape, true}, attention);
  for (const int input : {0, 1, 2})
    check_gradient(AttentionTask{shape}, attention, input, input + 4);

  const auto backward = [](StreamKernel kernel) {
    Values values = random_values(StreamTask{kernel, 3, 16});
    cpu::compute(StreamTask{kernel, 3, 16}, values);
    return values;
  };
  check_gradient(StreamTask{StreamKernel::norm, 3, 16}, backward(StreamKernel::norm_backward), 0,
                 3);
  for (const int input : {0, 1}) {
    check_gradient(StreamTask{StreamKernel::activation, 3, 16},
                   backward(StreamKernel::activation_backward), input, input + 3);
  }
}

TEST_CASE("RMSNorm, SwiGLU and AdamW give the values of their definitions") {
  Values norm{{1, 7}, {2, 10}, {0, 0}};  // the root of the mean square is 5
  cpu::compute(StreamTask{StreamKernel::norm, 1, 2}, norm);
  CHECK(norm[2][0] == Approx(0.4));
  CHECK(norm[2][1] == Approx(14));

  Values activation{{1}, {3}, {0}};
  cpu::compute(StreamTask{StreamKernel::activation, 1, 1}, activation);
  CHECK(activation[2][0] == Approx(3 * 0.7310586));

  Values adam{{2}, {10}, {1}, {4}};
  cpu::compute(StreamTask{StreamKernel::adam, 1, 1}, adam);
  CHECK(adam[2][0] == Approx(1.1));
  CHECK(adam[3][0] == Approx(4));
  CHECK(adam[1][0] == Approx(10 - 0.1 * (1.1 / 2 + 0.1 * 10)));
  CHECK(traffic_bytes(StreamTask{StreamKernel::adam, 1, 1}) == 28);
}

}  // namespace
}  // namespace autotune
