#include "device/common/device_info.h"

#include <fmt/core.h>

#include <array>

#include "base/error.h"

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

DeviceInfo typical_device_info(int compute_capability) {
  const std::array<DeviceInfo, 6> cards{{
      {"A100", 80, 108, 2048, 163 * kib, 164 * kib, 40 * mib, 40 * gib, 1410},
      {"RTX 3090", 86, 82, 1536, 99 * kib, 100 * kib, 6 * mib, 24 * gib, 1695},
      {"RTX 4090", 89, 128, 1536, 99 * kib, 100 * kib, 72 * mib, 24 * gib, 2520},
      {"H200", 90, 132, 2048, 227 * kib, 228 * kib, 60 * mib, 140 * gib, 1980},
      {"B200", 100, 148, 2048, 227 * kib, 228 * kib, 126 * mib, 180 * gib, 1965},
      {"RTX 5090", 120, 170, 1536, 99 * kib, 100 * kib, 96 * mib, 32 * gib, 2410},
  }};
  for (const DeviceInfo& card : cards) {
    if (card.compute_capability == compute_capability) return card;
  }
  throw InputError(
      fmt::format("sm_{} is not a known architecture. Use 80, 86, 89, 90, 100 or 120.", compute_capability));
}

}  // namespace convtune
