// Limits on what is imported. docs/workloads.md states them.
#pragma once

#include <cstddef>
#include <string_view>

#include "base/integers.h"

namespace convtune::import_limits {

struct FileSize {
  std::size_t bytes;
  std::string_view refusal;
};

constexpr FileSize text_file{
    std::size_t{512} << 20,
    "it holds more than 512 MiB, the limit for a text file. Split it, or keep only the convolutions."};
constexpr FileSize onnx_file{
    (std::size_t{2} << 30) - 1,  // protobuf's own limit
    "it is not under 2 GiB, the limit for an ONNX file. Save the model with its weights as external data."};
constexpr FileSize trace_file{std::size_t{64} << 30,
                              "it holds more than 64 GiB, the limit for a trace. Record fewer steps."};

constexpr std::size_t trace_value_bytes = std::size_t{32} << 20;
constexpr std::size_t trace_nesting = 64;
constexpr std::size_t layers = 100'000;
constexpr int64_t header_line = 1000;
constexpr std::size_t columns = 16'384;  // a spreadsheet's own limit
constexpr std::size_t name_bytes = 4096;
constexpr std::size_t option_combinations = 10'000;
constexpr std::size_t included_files = 10'000;
constexpr std::size_t include_nesting = 64;
constexpr int64_t foreign_number = int64_t{1} << 30;  // so that sums of products of two cannot overflow
constexpr int64_t count = 1'000'000'000'000;

}  // namespace convtune::import_limits
