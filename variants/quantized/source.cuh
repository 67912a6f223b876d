// Where the kernels of 8-bit products find their input and put their output.
#pragma once

#include "device/kernel/portable.cuh"
#include "ops/geometry.h"
#include "variants/common/quantized.cuh"
#include "variants/quantized/geometry.cuh"

using convtune::quantized::Source;

constexpr Source source = FROM_HOST(Source);
constexpr Index source_runs = layer::c / source.run_channels;

INLINE Strides source_strides(const Extents& e) {
  if constexpr (source.is_copy)
    return dense_strides<Layout::nhwc, source_runs * source.run_bytes, 1>(e.n, e.in);
  return own_strides(input_strides(e));
}

INLINE const Factor* source_of(const KernelArgs& args) { return static_cast<const Factor*>(args.input); }

// It lies outside the input where that is padded with zeros, and may for an output beyond the end.
INLINE Index padded(Index position, Index extent) {
  if constexpr (layer::pad_mode == convtune::PadMode::zeros) return position;
  return convtune::padded_source(layer::pad_mode, position, extent);
}

// In any layout.
template <Index per_group, class Offset>
INLINE Offset offset_of_channel(const StridesOf<Offset>& strides, Index channel) {
  return channel / per_group * strides.group + channel % per_group * strides.channel;
}

// A sum of x * w, turned into one of (x - x_zero) * (w - w_zero). The padding holds x_zero, and so counts for
// nothing. Its terms may wrap around, but the result fits.
INLINE int without_zero_points(u32 products, u32 inputs, u32 weights, u32 terms, u32 x_zero, float w_zero) {
  return static_cast<int>(products - x_zero * weights -
                          static_cast<u32>(static_cast<int>(w_zero)) * (inputs - terms * x_zero));
}
