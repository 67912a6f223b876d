#include "device/common/known_cards.h"

#include <fmt/core.h>

#include <array>

#include "base/error.h"
#include "base/text.h"

namespace convtune {
namespace {

struct KnownCard {
  std::string_view driver_name;
  DeviceInfo info;
};

// The first of an architecture is its typical one.
std::array<KnownCard, 7> known_cards() {
  constexpr int64_t kib = 1 << 10, mib = 1 << 20, gib = 1 << 30;
  return {{
      {"NVIDIA A100-SXM4-40GB", {"A100", 80, 108, 2048, 163 * kib, 164 * kib, 40 * mib, 40 * gib, 1410}},
      {"NVIDIA GeForce RTX 3090", {"RTX 3090", 86, 82, 1536, 99 * kib, 100 * kib, 6 * mib, 24 * gib, 1695}},
      {"NVIDIA GeForce RTX 4090", {"RTX 4090", 89, 128, 1536, 99 * kib, 100 * kib, 72 * mib, 24 * gib, 2520}},
      {"NVIDIA H200", {"H200", 90, 132, 2048, 227 * kib, 228 * kib, 60 * mib, 140 * gib, 1980}},
      {"NVIDIA H100 80GB HBM3", {"H100", 90, 132, 2048, 227 * kib, 228 * kib, 50 * mib, 80 * gib, 1980}},
      {"NVIDIA B200", {"B200", 100, 148, 2048, 227 * kib, 228 * kib, 126 * mib, 180 * gib, 1965}},
      {"NVIDIA GeForce RTX 5090",
       {"RTX 5090", 120, 170, 1536, 99 * kib, 100 * kib, 96 * mib, 32 * gib, 2410}},
  }};
}

std::string as_typed(std::string_view name) {
  std::string letters = lowercase(name);
  std::erase(letters, ' ');
  return letters;
}

}  // namespace

DeviceInfo known_card(std::string_view name) {
  std::vector<std::string> names;
  for (const auto& [driver_name, info] : known_cards()) {
    if (name == driver_name || as_typed(name) == as_typed(info.name)) return info;
    names.push_back(info.name);
  }
  throw InputError(fmt::format("'{}' is not a known card. Use one of {}.", name, join(names, ", ")));
}

DeviceInfo typical_device_info(int compute_capability) {
  for (const KnownCard& card : known_cards()) {
    if (card.info.compute_capability == compute_capability) return card.info;
  }
  throw InputError(
      fmt::format("sm_{} is not a known architecture. Use 80, 86, 89, 90, 100 or 120.", compute_capability));
}

}  // namespace convtune
