#include "ops/convert.h"

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

namespace convtune {
namespace {

constexpr std::uint16_t half_infinity = 0x7c00;

std::uint16_t to_half_bits(double value) {
  const int sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value)) return 0x7e00;
  if (std::fabs(value) >= 65520) return sign | half_infinity;
  // Scaling by the difference of the biases lines a float's fields up with a half's, subnormals included.
  const auto scaled = static_cast<float>(std::fabs(round_to(DType::f16, value)) * 0x1p-112);
  return sign | std::bit_cast<std::uint32_t>(scaled) >> 13;
}

double from_half_bits(std::uint16_t bits) {
  const std::uint32_t magnitude = bits & 0x7fffU;
  double value = std::bit_cast<float>(magnitude << 13) * 0x1p112;
  if (magnitude >= half_infinity) value = magnitude == half_infinity ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -value : value;
}

std::uint16_t to_bfloat_bits(double value) {
  if (std::isnan(value)) return 0x7fc0;
  return std::bit_cast<std::uint32_t>(static_cast<float>(round_to(DType::bf16, value))) >> 16;
}

}  // namespace

std::string encode(DType type, std::span<const double> values) {
  std::string bytes(values.size() * size_of(type), '\0');
  char* next = bytes.data();
  for (const double value : values) {
    if (size_of(type) == 4) {
      const auto single = static_cast<float>(value);
      std::memcpy(next, &single, 4);
    } else {
      const std::uint16_t bits = type == DType::f16 ? to_half_bits(value) : to_bfloat_bits(value);
      std::memcpy(next, &bits, 2);
    }
    next += size_of(type);
  }
  return bytes;
}

std::vector<double> decode(DType type, std::string_view bytes) {
  std::vector<double> values(bytes.size() / size_of(type));
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::uint32_t bits = 0;
    std::memcpy(&bits, bytes.data() + i * size_of(type), size_of(type));
    values[i] = type == DType::f16 ? from_half_bits(bits)
                                   : std::bit_cast<float>(type == DType::bf16 ? bits << 16 : bits);
  }
  return values;
}

}  // namespace convtune
