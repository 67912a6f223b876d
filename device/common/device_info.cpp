#include "device/common/device_info.h"

#include <fmt/core.h>

namespace convtune {
namespace {

constexpr int64_t kib = 1 << 10, mib = 1 << 20, gib = 1 << 30;

}  // namespace

std::string DeviceInfo::architecture() const {
  if (is_host()) return "host";
  // Hopper's own instructions exist only in the "a" target, and every sm_90 card runs it.
  return fmt::format("sm_{}{}", compute_capability, compute_capability == 90 ? "a" : "");
}

DeviceInfo host_device_info() { return {"host", 0, 2, 2048, 227 * kib, 228 * kib, mib, 4 * gib, 2000}; }

}  // namespace convtune
