// A product's record, and running it.
#include <fmt/core.h>

#include <array>
#include <bit>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/error.h"
#include "device/cuda/capture.h"
#include "plan/cublaslt/matmul.h"
#include "plan/record.h"

namespace convtune::cublaslt {
namespace {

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
                            .dtype = named_field<Arithmetic>(json, "dtype"),
                            .out_dtype = stored_as(named_field<Arithmetic>(json, "out_dtype")),
                            .pitch = json.value("pitch", int64_t{0}),
                            .item_stride = json.value("item_stride", int64_t{0})},
                .rank = json.at("rank")};
  if (json.contains("algorithm")) record.algorithm = json.at("algorithm").get<AlgorithmWords>();
  return record;
}

class Call final : public LibraryCall {
 public:
  Call(Record record, const Device& device) : matmul_(record.product, device), algorithm_(resolve(record)) {
    record.algorithm = std::bit_cast<AlgorithmWords>(algorithm_);
    facts_ = {.record = to_text(record), .workspace_bytes = matmul_.workspace_bytes(algorithm_)};
  }

  const Facts& facts() const override { return facts_; }

  void run(const KernelArgs& args, Stream stream) const override {
    // Its handle holds no stream, so threads can share it, whether or not they capture.
    const RelaxedCaptureMode relaxed;
    matmul_.run(algorithm_, args, facts_.workspace_bytes, stream);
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
  Facts facts_;
};

}  // namespace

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
