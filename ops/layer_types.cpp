#include "ops/layer_types.h"

#include <fmt/format.h>

#include <cmath>
#include <cstdint>

#include "base/error.h"

namespace convtune {
namespace {

Grain grain_of(const LayerTypes& types, QuantKey key) { return types.grains.at(static_cast<int>(key)); }
bool has(const LayerTypes& types, QuantKey key) { return grain_of(types, key) != Grain::none; }

void check_factors(const LayerTypes& types) {
  const DType factor = stored_as(types.arithmetic);
  if (types.input != factor && !(is_8_bit(factor) && is_float(types.input))) {
    throw InputError(
        fmt::format("in_dtype={} does not go with dtype={}. It is for an input in f32, f16 or bf16 that is "
                    "quantised to a dtype of i8, u8 or e4m3.",
                    name_of(types.input), name_of(types.arithmetic)));
  }
  if (types.weights == factor) return;
  if (is_8_bit(types.weights) && (is_float(factor) || is_integer(factor) == is_integer(types.weights)))
    return;
  throw InputError(fmt::format("weight_dtype={} does not go with dtype={}. Use {}.", name_of(types.weights),
                               name_of(types.arithmetic),
                               is_integer(factor) ? "i8 or u8"
                               : is_float(factor) ? "i8, u8 or e4m3, or leave it out"
                                                  : "e4m3"));
}

void check_bare_sum(const LayerTypes& types) {
  if (!is_integer(stored_as(types.arithmetic))) {
    throw InputError(fmt::format("out_dtype=i32 needs integer products, not dtype={}. Use i8 or u8.",
                                 name_of(types.arithmetic)));
  }
  // The input's scale may stay, to quantise it.
  if (has(types, QuantKey::w_scale) || (has(types, QuantKey::x_scale) && !is_float(types.input))) {
    throw InputError(fmt::format("out_dtype=i32 is the bare sum, and takes no {}. Leave it out, or use f32.",
                                 has(types, QuantKey::w_scale) ? "w_scale" : "x_scale"));
  }
}

void check_operand(const LayerTypes& types, QuantKey key) {
  const DType type = types.of(key);
  if (!is_8_bit(type) || (is_zero_point(key) && !is_integer(type))) {
    const char* const type_key = is_of_weights(key)         ? "weight_dtype"
                                 : key >= QuantKey::y_scale ? "out_dtype"
                                                            : "dtype";
    throw InputError(fmt::format("{} is for a tensor in {}, but this layer has {}={}. Leave it out.",
                                 name_of(key), is_zero_point(key) ? "i8 or u8" : "i8, u8 or e4m3", type_key,
                                 name_of(type)));
  }
  if (grain_of(types, key) == Grain::channel && !is_of_weights(key)) {
    throw InputError(
        fmt::format("only the weights have a value for each channel, and {0} has one in all. Write {0}=1.",
                    name_of(key)));
  }
}

void check_integer_sum(const LayerTypes& types, int64_t terms) {
  const auto reach = [&](QuantKey zero) {
    return types.of(zero) == DType::u8 || has(types, zero) ? 255 : 128;
  };
  const int most = INT32_MAX / (reach(QuantKey::x_zero) * reach(QuantKey::w_zero));
  if (terms <= most) return;
  throw InputError(fmt::format(
      "a sum of {} products could overflow i32: with these types and zero points the limit is {}. "
      "Split the channels, or use e4m3.",
      terms, most));
}

}  // namespace

DType LayerTypes::of(QuantKey key) const {
  return key >= QuantKey::y_scale ? output : key >= QuantKey::w_scale ? weights : stored_as(arithmetic);
}

void LayerTypes::check(int64_t terms) const {
  check_factors(*this);
  if (output == DType::i32) check_bare_sum(*this);
  for (const QuantKey key : all_quant_keys) {
    if (has(*this, key)) check_operand(*this, key);
  }
  if (is_integer(stored_as(arithmetic))) check_integer_sum(*this, terms);
}

void LayerTypes::check_value(QuantKey key, double value) const {
  const DType type = of(key);
  if (is_zero_point(key) && quantize_exactly(type, value, 0) != value) {
    throw InputError(fmt::format("{} is {}, but a zero point of {} is a whole number from {} to {}.",
                                 name_of(key), value, name_of(type), lowest_value(type),
                                 largest_value(type)));
  }
  // Then no product of scales and a sum overflows on its way, nor does the reciprocal of one that divides.
  const int least = key == QuantKey::y_scale || (key == QuantKey::x_scale && is_float(input)) ? -63 : -149;
  if (!is_zero_point(key) && !(value >= std::ldexp(1, least) && value <= 0x1p63)) {
    throw InputError(fmt::format("{} is {}, but a scale is a positive number from 2^{} to 2^63.",
                                 name_of(key), value, least));
  }
}

}  // namespace convtune
