#include "bench/cupti.h"

#include <cupti.h>
#include <fmt/core.h>

#include <cstdlib>
#include <mutex>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "device/common/shared_library.h"

#define CUPTI_FUNCTION(name) CONVTUNE_SYMBOL(cupti_library(), name)

namespace convtune {
namespace {

constexpr std::size_t buffer_bytes = 256 << 10;

const SharedLibrary& cupti_library() {
  static const SharedLibrary library("libcupti.so.13", cuda_libraries_remedy);
  return library;
}

// CUPTI may deliver buffers from a thread of its own, even while the process exits, so this is never
// destroyed.
struct Recording {
  std::mutex mutex;
  std::vector<Activity> activities;
  bool dropped = false;
};
Recording& recording = *new Recording;

std::optional<Activity> activity_of(const CUpti_Activity* record) {
  if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
    const auto* kernel = reinterpret_cast<const CUpti_ActivityKernel10*>(record);
    const std::string_view name = kernel->name != nullptr ? kernel->name : "";
    const auto kind = name == "timer_gate"    ? Activity::Kind::gate
                      : name == "timer_flush" ? Activity::Kind::flush
                                              : Activity::Kind::work;
    return Activity{kind, kernel->start, kernel->end};
  }
  if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
    const auto* copy = reinterpret_cast<const CUpti_ActivityMemcpy6*>(record);
    return Activity{Activity::Kind::work, copy->start, copy->end};
  }
  if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
    const auto* fill = reinterpret_cast<const CUpti_ActivityMemset4*>(record);
    return Activity{Activity::Kind::work, fill->start, fill->end};
  }
  return std::nullopt;
}

void CUPTIAPI supply_buffer(std::uint8_t** buffer, std::size_t* size, std::size_t* most_records) {
  *buffer = static_cast<std::uint8_t*>(std::malloc(buffer_bytes));
  *size = *buffer != nullptr ? buffer_bytes : 0;
  *most_records = 0;
}

void CUPTIAPI read_buffer(CUcontext context, std::uint32_t stream, std::uint8_t* buffer, std::size_t /*size*/,
                          std::size_t used) {
  const std::lock_guard lock(recording.mutex);
  CUpti_Activity* record = nullptr;
  while (CUPTI_FUNCTION(cuptiActivityGetNextRecord)(buffer, used, &record) == CUPTI_SUCCESS) {
    if (const auto activity = activity_of(record)) recording.activities.push_back(*activity);
  }
  std::size_t dropped = 0;
  CUPTI_FUNCTION(cuptiActivityGetNumDroppedRecords)(context, stream, &dropped);
  recording.dropped |= dropped > 0;
  std::free(buffer);
}

std::string describe(CUptiResult result) {
  const char* text = "an unknown error";
  CUPTI_FUNCTION(cuptiGetResultString)(result, &text);
  return text;
}

}  // namespace

int cupti_version() {
  std::uint32_t version = 0;
  CUPTI_FUNCTION(cuptiGetVersion)(&version);
  return static_cast<int>(version);
}

std::optional<std::string> start_recording_activity() {
  // Within a major version, record structs only grow at their ends.
  if (cupti_version() / 10000 != CUPTI_API_VERSION / 10000) {
    throw InputError(
        fmt::format("CUPTI has API version {}, but this program reads the records of {}. Put CUDA {}'s CUPTI "
                    "first on LD_LIBRARY_PATH.",
                    cupti_version(), CUPTI_API_VERSION, CUPTI_API_VERSION / 10000));
  }
  // A profiler announces itself this way. It may share our copy of CUPTI, and then our callbacks would
  // replace its own.
  for (const char* variable : {"CUDA_INJECTION64_PATH", "NV_NSIGHT_INJECTION_TRANSPORT_TYPE"}) {
    if (std::getenv(variable) != nullptr) return fmt::format("a profiler is attached ({} is set)", variable);
  }
  CUptiResult result = CUPTI_FUNCTION(cuptiActivityRegisterCallbacks)(supply_buffer, read_buffer);
  // The plain KERNEL kind serialises launches, and adds a microsecond to each.
  for (const auto kind :
       {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET}) {
    if (result == CUPTI_SUCCESS) result = CUPTI_FUNCTION(cuptiActivityEnable)(kind);
  }
  if (result == CUPTI_SUCCESS) return std::nullopt;
  return fmt::format("CUPTI answers {}", describe(result));
}

std::optional<std::vector<Activity>> take_activity() {
  const CUptiResult result = CUPTI_FUNCTION(cuptiActivityFlushAll)(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  if (result != CUPTI_SUCCESS) throw DeviceError("cuptiActivityFlushAll failed: " + describe(result));
  const std::lock_guard lock(recording.mutex);
  auto activities = std::exchange(recording.activities, {});
  if (std::exchange(recording.dropped, false)) return std::nullopt;
  return activities;
}

}  // namespace convtune
