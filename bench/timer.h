#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/names.h"
#include "device/common/device.h"

namespace convtune {

enum class Cache { cold, hot };
constexpr auto enum_names(Cache) { return std::to_array<std::string_view>({"cold", "hot"}); }

// Queues one call of whatever is timed on the stream.
using Work = std::function<void(Stream)>;

class Timer {
 public:
  virtual ~Timer() = default;
  virtual std::string name() const = 0;  // "cupti", "events" or "host"
  // Why this is not CUPTI although the device is a GPU; otherwise empty.
  virtual std::string caveat() const { return {}; }
  // Takes `rounds` samples of each work, and returns each one's times in microseconds.
  // Each must have run before, so that nothing is loaded lazily while it is timed.
  virtual std::vector<std::vector<double>> sample(std::span<const Work> works, int rounds) = 0;
  // Queues so many runs back to back, untimed, to load the GPU for the samples that follow.
  virtual void load(const Work& /*work*/, int /*runs*/) {}
  // Runs work for the first time, and returns a time that it cannot beat, whatever was loaded on the way; or
  // 0.
  virtual double lower_bound_us(const Work& work) = 0;
};

// One per process: CUPTI has a single subscriber.
std::unique_ptr<Timer> make_timer(Device& device, Cache cache);

// Compiles timer.cu.
std::string timer_kernels(const std::string& architecture);

}  // namespace convtune
