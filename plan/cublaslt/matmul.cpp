#include "plan/cublaslt/matmul.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "plan/per_context.h"

#define CUBLASLT_FUNCTION(name) CONVTUNE_SYMBOL(library(), name)
#define CUBLASLT_CALL(name, ...) check(CUBLASLT_FUNCTION(name)(__VA_ARGS__), #name)

namespace convtune::cublaslt {
namespace {

constexpr int most_algorithms = 6;
constexpr std::uint64_t workspace_limit_bytes = 32 << 20;  // what NVIDIA recommends for Hopper
constexpr std::uint32_t tensor_alignment = 16;             // a Plan's default; cuBLASLt would assume 256

void check(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const std::string message =
      fmt::format("{} failed: {}", call, CUBLASLT_FUNCTION(cublasLtGetStatusString)(status));
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw OutOfMemory(message);
  if (status == CUBLAS_STATUS_EXECUTION_FAILED) throw DeviceError(message);
  throw BuildError(message);
}

struct Handle {
  cublasLtHandle_t value = nullptr;
  Handle() { CUBLASLT_CALL(cublasLtCreate, &value); }
};

cudaDataType data_type(DType type) {
  if (size_of(type) == 4) return CUDA_R_32F;
  return type == DType::f16 ? CUDA_R_16F : CUDA_R_16BF;
}

// cuBLASLt's matrices are column-major, so it computes the transpose: [columns, channels] x [channels,
// pixels].
std::shared_ptr<cublasLtMatmulDescOpaque_t> make_operation(const Product& product) {
  cublasLtMatmulDesc_t operation = nullptr;
  CUBLASLT_CALL(cublasLtMatmulDescCreate, &operation,
                product.dtype == Arithmetic::tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                CUDA_R_32F);
  std::shared_ptr<cublasLtMatmulDescOpaque_t> owner(operation, CUBLASLT_FUNCTION(cublasLtMatmulDescDestroy));
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, std::int32_t value) {
    CUBLASLT_CALL(cublasLtMatmulDescSetAttribute, operation, attribute, &value, sizeof value);
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  set(CUBLASLT_MATMUL_DESC_TRANSB, product.channels_first ? CUBLAS_OP_T : CUBLAS_OP_N);
  return owner;
}

// `inner` is the extent that is contiguous in memory.
std::shared_ptr<cublasLtMatrixLayoutOpaque_t> make_layout(DType type, int64_t inner, int64_t outer,
                                                          int64_t items, int64_t item_stride,
                                                          int64_t pitch = 0) {
  cublasLtMatrixLayout_t layout = nullptr;
  CUBLASLT_CALL(cublasLtMatrixLayoutCreate, &layout, data_type(type), inner, outer, std::max(pitch, inner));
  std::shared_ptr<cublasLtMatrixLayoutOpaque_t> owner(layout, CUBLASLT_FUNCTION(cublasLtMatrixLayoutDestroy));
  const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
    CUBLASLT_CALL(cublasLtMatrixLayoutSetAttribute, layout, attribute, &value, sizeof value);
  };
  if (items > 1) {
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(items));
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, item_stride);
  }
  return owner;
}

std::shared_ptr<cublasLtMatmulPreferenceOpaque_t> make_preference() {
  cublasLtMatmulPreference_t preference = nullptr;
  CUBLASLT_CALL(cublasLtMatmulPreferenceCreate, &preference);
  std::shared_ptr<cublasLtMatmulPreferenceOpaque_t> owner(preference,
                                                          CUBLASLT_FUNCTION(cublasLtMatmulPreferenceDestroy));
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    CUBLASLT_CALL(cublasLtMatmulPreferenceSetAttribute, preference, attribute, &value, sizeof value);
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_limit_bytes);
  // The other ways to join a split sum round its parts to the output's type.
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  for (const auto matrix :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    set(matrix, tensor_alignment);
  }
  return owner;
}

}  // namespace

const SharedLibrary& library() {
  static const SharedLibrary loaded("libcublasLt.so.13", cuda_libraries_remedy);
  return loaded;
}

std::string version() {
  const std::size_t number = CUBLASLT_FUNCTION(cublasLtGetVersion)();
  return fmt::format("{}.{}.{}", number / 10000, number / 100 % 100, number % 100);
}

Matmul::Matmul(const Product& p, const Device& device)
    : handle_(per_context<Handle>(device).value),
      operation_(make_operation(p)),
      weights_(make_layout(stored_as(p.dtype), p.channels, p.columns, p.items, 0)),
      input_(make_layout(stored_as(p.dtype), p.channels_first ? p.pixels : p.channels,
                         p.channels_first ? p.channels : p.pixels, p.items,
                         p.pitch > 0 ? p.item_stride : p.pixels * p.channels, p.pitch)),
      output_(make_layout(p.out_dtype, p.columns, p.pixels, p.items, p.pixels * p.columns)) {}

std::vector<cublasLtMatmulAlgo_t> Matmul::algorithms() const {
  std::array<cublasLtMatmulHeuristicResult_t, most_algorithms> results{};
  int count = 0;
  const cublasStatus_t status = CUBLASLT_FUNCTION(cublasLtMatmulAlgoGetHeuristic)(
      handle_, operation_.get(), weights_.get(), input_.get(), output_.get(), output_.get(),
      make_preference().get(), most_algorithms, results.data(), &count);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return {};
  check(status, "cublasLtMatmulAlgoGetHeuristic");
  std::vector<cublasLtMatmulAlgo_t> found;
  for (int i = 0; i < count; ++i) {
    if (results[i].state == CUBLAS_STATUS_SUCCESS) found.push_back(results[i].algo);
  }
  return found;
}

int64_t Matmul::workspace_bytes(const cublasLtMatmulAlgo_t& algorithm) const {
  cublasLtMatmulHeuristicResult_t result{};
  CUBLASLT_CALL(cublasLtMatmulAlgoCheck, handle_, operation_.get(), weights_.get(), input_.get(),
                output_.get(), output_.get(), &algorithm, &result);
  return static_cast<int64_t>(result.workspaceSize);
}

void Matmul::run(const cublasLtMatmulAlgo_t& algorithm, const KernelArgs& args, int64_t workspace_bytes,
                 Stream stream) const {
  const float one = 1;
  const float zero = 0;
  CUBLASLT_CALL(cublasLtMatmul, handle_, operation_.get(), &one, args.weights, weights_.get(), args.input,
                input_.get(), &zero, args.output, output_.get(), args.output, output_.get(), &algorithm,
                workspace_bytes > 0 ? args.workspace : nullptr, workspace_bytes,
                static_cast<cudaStream_t>(stream));
}

}  // namespace convtune::cublaslt
