#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace convtune {

// One kernel, copy or memset as the GPU ran it.
struct Activity {
  enum class Kind { gate, flush, work };
  Kind kind;
  std::uint64_t start_ns;
  std::uint64_t end_ns;
};

// The microseconds from the first start to the last end of the work behind each flush, since the last gate.
// Nothing if a record lacks a timestamp or a flush has no work behind it.
std::optional<std::vector<double>> spans_us(std::vector<Activity> activities);

// The microseconds during which at least one of them ran.
double busy_us(std::vector<Activity> activities);

}  // namespace convtune
