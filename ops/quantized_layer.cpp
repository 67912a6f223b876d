#include "ops/quantized_layer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "base/error.h"

namespace convtune {
namespace {

// The spec's key for the type of that operand's tensor.
std::string_view type_key(QuantKey key) {
  return key >= QuantKey::y_scale ? "out_dtype" : key >= QuantKey::w_scale ? "weight_dtype" : "dtype";
}

void check_op(const Problem& p) {
  const auto refuse = [](std::string_view what) {
    throw InputError(fmt::format("a quantised layer takes no {}. Make that a layer of its own.", what));
  };
  if (!p.has_weights()) {
    throw InputError(fmt::format(
        "{} takes no 8-bit type, scale or zero point: only conv and deconv do. Use f32, f16 or bf16.",
        name_of(p.op)));
  }
  if (p.is_written_as_conv()) refuse(p.upsamples ? "upsample" : "shuffle");
  if (p.moment_groups > 0) refuse("moments");
  if (!p.before.empty()) refuse(fmt::format("step before the op, such as {}", name_of(p.before[0].key)));
  if (p.residuals() > 0 && !is_float(p.output().type)) {
    throw InputError(
        fmt::format("a residual or a gate needs an output in f32, f16 or bf16, not out_dtype={}.",
                    name_of(p.output().type)));
  }
}

void check_types(const Problem& p) {
  const DType factor = p.factor_type(), weights = p.weight_type();
  if (p.own_input_type && !(is_8_bit(factor) && is_float(*p.own_input_type))) {
    throw InputError(
        fmt::format("in_dtype={} does not go with dtype={}. It is for an input in f32, f16 or bf16 that is "
                    "quantised to a dtype of i8, u8 or e4m3.",
                    name_of(*p.own_input_type), name_of(p.arithmetic)));
  }
  const bool fits = is_8_bit(weights) && (is_float(factor) || is_integer(factor) == is_integer(weights));
  if (p.own_weight_type && !fits) {
    throw InputError(fmt::format("weight_dtype={} does not go with dtype={}. Use {}.", name_of(weights),
                                 name_of(p.arithmetic),
                                 is_integer(factor) ? "i8 or u8"
                                 : is_float(factor) ? "i8, u8 or e4m3, or leave it out"
                                                    : "e4m3"));
  }
  if (p.output().type != DType::i32) return;
  if (!is_integer(factor)) {
    throw InputError(fmt::format("out_dtype=i32 needs integer products, not dtype={}. Use i8 or u8.",
                                 name_of(p.arithmetic)));
  }
  // The input's scale may stay, to quantise it.
  if (p.has_epilogue() || p.has(QuantKey::w_scale) || (p.has(QuantKey::x_scale) && !p.own_input_type)) {
    throw InputError(fmt::format("out_dtype=i32 is the bare sum, and takes no {}. Leave it out, or use f32.",
                                 p.has_epilogue()           ? name_of(p.after[0].key)
                                 : p.has(QuantKey::w_scale) ? "w_scale"
                                                            : "x_scale"));
  }
}

void check_operand(const Problem& p, QuantKey key) {
  const DType type = quantized_type(p, key);
  if (!is_8_bit(type) || (is_zero_point(key) && !is_integer(type))) {
    throw InputError(fmt::format("{} is for a tensor in {}, but this layer has {}={}. Leave it out.",
                                 name_of(key), is_zero_point(key) ? "i8 or u8" : "i8, u8 or e4m3",
                                 type_key(key), name_of(type)));
  }
  if (p.grain(key) == Grain::channel && key != QuantKey::w_scale && key != QuantKey::w_zero) {
    throw InputError(
        fmt::format("only the weights have a value for each channel, and {0} has one in all. Write {0}=1.",
                    name_of(key)));
  }
}

void check_sums(const Problem& p) {
  if (!is_integer(p.factor_type())) return;
  const auto reach = [&](QuantKey zero) {
    return quantized_type(p, zero) == DType::u8 || p.has(zero) ? 255 : 128;
  };
  const int64_t most = INT32_MAX / (reach(QuantKey::x_zero) * reach(QuantKey::w_zero));
  if (terms_per_output(p) <= most) return;
  throw InputError(fmt::format(
      "a sum of {} products could overflow i32: with these types and zero points the limit is {}. "
      "Split the channels, or use e4m3.",
      terms_per_output(p), most));
}

}  // namespace

DType quantized_type(const Problem& p, QuantKey key) {
  return key >= QuantKey::y_scale   ? p.output().type
         : key >= QuantKey::w_scale ? p.weight_type()
                                    : p.factor_type();
}

void check_quantization(const Problem& p) {
  if (!p.is_quantized()) return;
  check_op(p);
  check_types(p);
  for (const QuantKey key : all_quant_keys) {
    if (p.has(key)) check_operand(p, key);
  }
  check_sums(p);
}

void check_value(const Problem& p, QuantKey key, double value) {
  const DType type = quantized_type(p, key);
  if (is_zero_point(key) && quantize_exactly(type, value, 0) != value) {
    throw InputError(fmt::format("{} is {}, but a zero point of {} is a whole number from {} to {}.",
                                 name_of(key), value, name_of(type), lowest_value(type),
                                 largest_value(type)));
  }
  // Kernels multiply by the reciprocal of one.
  if (!is_zero_point(key) && !(value >= 0x1p-126 && value <= 0x1p126)) {
    throw InputError(
        fmt::format("{} is {}, but a scale is a positive number from 2^-126 to 2^126.", name_of(key), value));
  }
}

Problem with_arithmetic(Problem p, Arithmetic arithmetic) {
  if (arithmetic == p.arithmetic) return p;
  const DType type = stored_as(arithmetic);
  const bool starts_afresh = is_8_bit(p.factor_type()) || is_8_bit(type);
  if (p.output().type == p.input().type || (starts_afresh && !is_float(p.output().type)))
    p.output().type = is_8_bit(type) && p.residuals() > 0 ? p.output().type : type;
  p.arithmetic = arithmetic;
  if (!starts_afresh) return p;
  p.own_input_type = p.own_weight_type = std::nullopt;
  p.grains = {};
  if (is_8_bit(type)) p.grain(QuantKey::x_scale) = Grain::tensor, p.grain(QuantKey::w_scale) = Grain::channel;
  if (is_8_bit(p.output().type)) p.grain(QuantKey::y_scale) = Grain::tensor;
  return p;
}

}  // namespace convtune
