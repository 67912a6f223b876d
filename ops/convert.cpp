#include "ops/convert.h"

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "ops/quantization.h"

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

std::uint8_t to_e4m3_bits(double value) {
  if (std::isnan(value)) return 0x7f;
  const auto scaled = static_cast<float>(std::fabs(value) * 0x1p-120);
  return (std::signbit(value) ? 0x80 : 0) | std::bit_cast<std::uint32_t>(scaled) >> 20;
}

double from_e4m3_bits(std::uint32_t bits) {
  const double value = (bits & 0x7f) == 0x7f ? NAN : std::bit_cast<float>((bits & 0x7f) << 20) * 0x1p120;
  return (bits & 0x80) != 0 ? -value : value;
}

std::uint32_t to_bits(DType type, double value) {
  switch (type) {
    case DType::f32: return std::bit_cast<std::uint32_t>(static_cast<float>(value));
    case DType::f16: return to_half_bits(value);
    case DType::bf16: return to_bfloat_bits(value);
    case DType::e4m3: return to_e4m3_bits(quantize_exactly(type, value, 0));
    default: return static_cast<std::int32_t>(quantize_exactly(type, value, 0));
  }
}

double from_bits(DType type, std::uint32_t bits) {
  switch (type) {
    case DType::f32: return std::bit_cast<float>(bits);
    case DType::f16: return from_half_bits(bits);
    case DType::bf16: return std::bit_cast<float>(bits << 16);
    case DType::e4m3: return from_e4m3_bits(bits);
    case DType::i8: return static_cast<std::int8_t>(bits);
    default: return static_cast<std::int32_t>(bits);
  }
}

}  // namespace

std::string encode(DType type, std::span<const double> values) {
  std::string bytes(values.size() * size_of(type), '\0');
  char* next = bytes.data();
  for (const double value : values) {
    const std::uint32_t bits = to_bits(type, value);
    std::memcpy(next, &bits, size_of(type));
    next += size_of(type);
  }
  return bytes;
}

std::vector<double> decode(DType type, std::string_view bytes) {
  std::vector<double> values(bytes.size() / size_of(type));
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::uint32_t bits = 0;
    std::memcpy(&bits, bytes.data() + i * size_of(type), size_of(type));
    values[i] = from_bits(type, bits);
  }
  return values;
}

}  // namespace convtune
