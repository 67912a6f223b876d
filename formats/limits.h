// Limits on what is imported. docs/workloads.md states them.
#pragma once

#include <cstddef>

#include "base/integers.h"

namespace convtune::import_limits {

constexpr std::size_t text_bytes = std::size_t{512} << 20;
constexpr std::size_t onnx_bytes = std::size_t{2} << 30;  // protobuf's own limit
constexpr std::size_t trace_bytes = std::size_t{64} << 30;
constexpr std::size_t trace_value_bytes = std::size_t{32} << 20;
constexpr std::size_t trace_nesting = 64;
constexpr std::size_t layers = 100'000;
constexpr std::size_t columns = 16'384;  // a spreadsheet's own limit
constexpr std::size_t name_bytes = 4096;
constexpr int64_t foreign_number = int64_t{1} << 30;  // so that sums of products of two cannot overflow
constexpr int64_t count = 1'000'000'000'000;

}  // namespace convtune::import_limits
