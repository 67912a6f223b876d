#include "plan/cublaslt/product.h"

#include <cublasLt.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <vector>

#include "base/error.h"
#include "device/cuda/capture.h"
#include "plan/per_context.h"
#include "plan/record.h"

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

// A Product in cuBLASLt's terms.
struct Matmul {
  Matmul(const Product& p, const Device& device)
      : handle(per_context<Handle>(device).value),
        operation(make_operation(p)),
        weights(make_layout(stored_as(p.dtype), p.channels, p.columns, p.items, 0)),
        input(make_layout(stored_as(p.dtype), p.channels_first ? p.pixels : p.channels,
                          p.channels_first ? p.channels : p.pixels, p.items,
                          p.pitch > 0 ? p.item_stride : p.pixels * p.channels, p.pitch)),
        output(make_layout(p.out_dtype, p.columns, p.pixels, p.items, p.pixels * p.columns)) {}

  // Best first.
  std::vector<cublasLtMatmulAlgo_t> algorithms() const {
    std::array<cublasLtMatmulHeuristicResult_t, most_algorithms> results{};
    int count = 0;
    const cublasStatus_t status = CUBLASLT_FUNCTION(cublasLtMatmulAlgoGetHeuristic)(
        handle, operation.get(), weights.get(), input.get(), output.get(), output.get(),
        make_preference().get(), most_algorithms, results.data(), &count);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return {};
    check(status, "cublasLtMatmulAlgoGetHeuristic");
    std::vector<cublasLtMatmulAlgo_t> found;
    for (int i = 0; i < count; ++i) {
      if (results[i].state == CUBLAS_STATUS_SUCCESS) found.push_back(results[i].algo);
    }
    return found;
  }

  cublasLtHandle_t handle;
  std::shared_ptr<cublasLtMatmulDescOpaque_t> operation;
  std::shared_ptr<cublasLtMatrixLayoutOpaque_t> weights, input, output;
};

// cuBLASLt documents that these bytes may be stored, and restored under the same version.
using AlgorithmWords = std::array<std::uint64_t, 8>;

struct Record {
  Product product;
  int64_t rank = 0;
  std::optional<AlgorithmWords> algorithm;
};

std::string to_text(const Record& record) {
  const Product& p = record.product;
  nlohmann::json json{{"items", p.items},
                      {"pixels", p.pixels},
                      {"channels", p.channels},
                      {"columns", p.columns},
                      {"channels_first", p.channels_first},
                      {"dtype", name_of(p.dtype)},
                      {"out_dtype", name_of(p.out_dtype)},
                      {"rank", record.rank}};
  if (p.pitch > 0) json.update({{"pitch", p.pitch}, {"item_stride", p.item_stride}});
  if (record.algorithm) json["algorithm"] = *record.algorithm;
  return json.dump();
}

Record from_json(const nlohmann::json& json) {
  Record record{.product = {.items = json.at("items"),
                            .pixels = json.at("pixels"),
                            .channels = json.at("channels"),
                            .columns = json.at("columns"),
                            .channels_first = json.at("channels_first"),
                            .dtype = named<Arithmetic>(json.at("dtype")),
                            .out_dtype = stored_as(named<Arithmetic>(json.at("out_dtype"))),
                            .pitch = json.value("pitch", int64_t{0}),
                            .item_stride = json.value("item_stride", int64_t{0})},
                .rank = json.at("rank")};
  if (json.contains("algorithm")) record.algorithm = json.at("algorithm").get<AlgorithmWords>();
  return record;
}

class Call final : public LibraryCall {
 public:
  Call(Record record, const Device& device) : matmul_(record.product, device), algorithm_(resolve(record)) {
    const auto& [handle, operation, weights, input, output] = matmul_;
    cublasLtMatmulHeuristicResult_t checked{};
    CUBLASLT_CALL(cublasLtMatmulAlgoCheck, handle, operation.get(), weights.get(), input.get(), output.get(),
                  output.get(), &algorithm_, &checked);
    record.algorithm = std::bit_cast<AlgorithmWords>(algorithm_);
    facts = {.record = to_text(record), .workspace_bytes = static_cast<int64_t>(checked.workspaceSize)};
  }

  void run(const ViewArgs& args, Stream stream) const override {
    // Its handle holds no stream, so threads can share it, whether or not they capture.
    const RelaxedCaptureMode relaxed;
    const auto& [handle, operation, weights, input, output] = matmul_;
    const float one = 1, zero = 0;
    CUBLASLT_CALL(cublasLtMatmul, handle, operation.get(), &one, args.weights, weights.get(), args.input,
                  input.get(), &zero, args.output, output.get(), args.output, output.get(), &algorithm_,
                  facts.workspace_bytes > 0 ? args.workspace : nullptr, facts.workspace_bytes,
                  static_cast<cudaStream_t>(stream));
  }

 private:
  cublasLtMatmulAlgo_t resolve(const Record& record) const {
    if (record.algorithm) return std::bit_cast<cublasLtMatmulAlgo_t>(*record.algorithm);
    const std::vector<cublasLtMatmulAlgo_t> algorithms = matmul_.algorithms();
    if (record.rank < 0 || record.rank >= std::ssize(algorithms)) {
      throw BuildError(fmt::format("cuBLASLt lists {} algorithms for this product, so none has rank {}",
                                   algorithms.size(), record.rank));
    }
    return algorithms[record.rank];
  }

  Matmul matmul_;
  cublasLtMatmulAlgo_t algorithm_;
};

}  // namespace

const SharedLibrary& library() {
  static const SharedLibrary loaded("libcublasLt.so.13", cuda_libraries_remedy);
  return loaded;
}

std::string version() {
  const std::size_t number = CUBLASLT_FUNCTION(cublasLtGetVersion)();
  return fmt::format("{}.{}.{}", number / 10000, number / 100 % 100, number % 100);
}

int algorithm_count(const Product& product, const Device& device) {
  return static_cast<int>(Matmul(product, device).algorithms().size());
}

LibraryStep make_step(const Product& product, int64_t rank) {
  return {.library = "cublaslt", .record = to_text({.product = product, .rank = rank})};
}

std::unique_ptr<LibraryCall> load_call(const std::string& record, const Device& device) {
  return std::make_unique<Call>(read_record(record, from_json), device);
}

}  // namespace convtune::cublaslt
