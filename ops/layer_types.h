// The types of a layer's tensors: their names, and which go together.
#pragma once

#include <array>
#include <string_view>

#include "base/integers.h"
#include "base/names.h"
#include "ops/quantization.h"

namespace convtune {

constexpr auto enum_names(Arithmetic) {
  return std::to_array<std::string_view>({"f32", "tf32", "f16", "bf16", "i8", "u8", "e4m3"});
}
constexpr auto enum_names(QuantKey) {
  return std::to_array<std::string_view>({"x_scale", "x_zero", "w_scale", "w_zero", "y_scale", "y_zero"});
}
constexpr std::string_view name_of(DType type) {
  return type == DType::i32 ? "i32" : name_of(arithmetic_of(type));
}

inline constexpr std::array all_quant_keys{QuantKey::x_scale, QuantKey::x_zero,  QuantKey::w_scale,
                                           QuantKey::w_zero,  QuantKey::y_scale, QuantKey::y_zero};
constexpr bool is_of_weights(QuantKey key) { return key == QuantKey::w_scale || key == QuantKey::w_zero; }
using Grains = std::array<Grain, quant_key_count>;  // by QuantKey

struct LayerTypes {
  Arithmetic arithmetic;
  DType input, weights, output;
  Grains grains;

  // That of the values which a scale or a zero point is for.
  DType of(QuantKey key) const;

  // Each throws InputError. `terms` is the most products in one sum.
  void check(int64_t terms) const;
  void check_value(QuantKey key, double value) const;
};

}  // namespace convtune
