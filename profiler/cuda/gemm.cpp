#include "profiler/cuda/gemm.h"

#include <fmt/format.h>

namespace autotune::cuda {
namespace {

constexpr std::size_t kWorkspaceBytes = std::size_t{32} << 20U;  // what cuBLAS asks for on Hopper

using Description = Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;
using Matrix = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
using Preference = Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

void check(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const char* reason = cublasLtGetStatusString(status);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) throw Unrunnable(Outcome::unsupported, reason);
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw Unrunnable(Outcome::out_of_memory, reason);
  fail(action, reason);
}

cudaDataType_t type_of(Precision precision) {
  switch (precision) {
    case Precision::bf16:
      return CUDA_R_16BF;
    case Precision::fp16:
      return CUDA_R_16F;
    case Precision::fp8:
      return CUDA_R_8F_E4M3;
    default:
      return CUDA_R_32F;
  }
}

// cuBLAS counts in columns, so it sees the transpose of a matrix that is stored row by row.
Matrix matrix(double rows, double columns, double batch, Precision precision) {
  const auto height = static_cast<std::int64_t>(columns);
  const auto width = static_cast<std::int64_t>(rows);
  auto layout = create<Matrix>([&](cublasLtMatrixLayout_t* handle) {
    check(cublasLtMatrixLayoutCreate(handle, type_of(precision), height, width, height),
          "describe a matrix");
  });
  const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
    check(cublasLtMatrixLayoutSetAttribute(layout.get(), attribute, &value, sizeof value),
          "describe a group of matrices");
  };
  set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(batch));
  set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, height * width);
  return layout;
}

// It computes the transpose of c = a b, so its first operand is b. fp8 scales are left at 1.
Description describe_product(const GemmTask& task) {
  const bool tf32 = task.shape.precision == Precision::fp32;
  auto description = create<Description>([tf32](cublasLtMatmulDesc_t* handle) {
    check(cublasLtMatmulDescCreate(handle, tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                                   CUDA_R_32F),
          "describe a GEMM");
  });
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    check(cublasLtMatmulDescSetAttribute(description.get(), attribute, &value, sizeof value),
          "describe a GEMM");
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, task.b_is_n_by_k() ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(CUBLASLT_MATMUL_DESC_TRANSB, task.a_is_k_by_m() ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (task.fp8() && task.pass == GemmPass::forward) {  // as Transformer Engine does
    set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, std::int8_t{1});
  }
  return description;
}

struct Product {
  Description description;
  Matrix a;
  Matrix b;
  Matrix c;
  DeviceMemory workspace;
  cublasLtMatmulAlgo_t algorithm{};
};

cublasLtMatmulAlgo_t choose_algorithm(cublasLtHandle_t handle, const Product& p) {
  const auto preference = create<Preference>([](cublasLtMatmulPreference_t* created) {
    check(cublasLtMatmulPreferenceCreate(created), "choose a GEMM kernel");
  });
  check(cublasLtMatmulPreferenceSetAttribute(preference.get(),
                                             CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                             &kWorkspaceBytes, sizeof kWorkspaceBytes),
        "choose a GEMM kernel");
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  check(cublasLtMatmulAlgoGetHeuristic(handle, p.description.get(), p.b.get(), p.a.get(), p.c.get(),
                                       p.c.get(), preference.get(), 1, &best, &found),
        "choose a GEMM kernel");
  if (found == 0) throw Unrunnable(Outcome::unsupported, "cuBLASLt has no kernel for it");
  return best.algo;
}

}  // namespace

Gemms::Gemms()
    : handle_(create<decltype(handle_)>(
          [](cublasLtHandle_t* handle) { check(cublasLtCreate(handle), "start cuBLASLt"); })) {}

Launcher Gemms::launcher(const GemmTask& task, cudaStream_t stream) const {
  const GemmShape& s = task.shape;
  const auto operand = [&s](double side, bool along_k) {
    return along_k ? matrix(side, s.k, s.batch, s.precision)
                   : matrix(s.k, side, s.batch, s.precision);
  };
  const auto p = std::make_shared<Product>(Product{
      describe_product(task), operand(s.m, !task.a_is_k_by_m()), operand(s.n, task.b_is_n_by_k()),
      matrix(s.m, s.n, s.batch, tensors_of(task).back().precision), allocate(kWorkspaceBytes)});
  p->algorithm = choose_algorithm(handle_.get(), *p);

  const float beta = s.accumulates ? 1 : 0;
  return [p, beta, stream, handle = handle_.get()](const Operands& at) {
    const float alpha = 1;
    check(cublasLtMatmul(handle, p->description.get(), &alpha, at[1], p->b.get(), at[0], p->a.get(),
                         &beta, at[2], p->c.get(), at[2], p->c.get(), &p->algorithm,
                         p->workspace.get(), kWorkspaceBytes, stream),
          "run a GEMM");
  };
}

std::string Gemms::version() {
  const std::size_t code = cublasLtGetVersion();
  return fmt::format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

}  // namespace autotune::cuda
