// The layer that a kernel is compiled for: its constants, its extents, and where its elements lie.
#pragma once

#include "device/kernel/memory.cuh"
#include "device/kernel/overlap.cuh"
#include "plan/kernel_args.h"
#include "variants/common/layer_spec.cuh"

using convtune::Act;
using convtune::Arithmetic;
using convtune::DType;
using convtune::KernelArgs;
using convtune::LayerSpec;
using convtune::Layout;
using convtune::Op;
using convtune::StepKey;
using convtune::Triple;

#define KERNEL(name, threads, blocks_per_sm) DEFINE_KERNEL(name, KernelArgs, threads, blocks_per_sm)

inline constexpr LayerSpec layer_spec = FROM_HOST(LayerSpec);

// Wide enough for any element's offset, with room for a tile's overhang.
using Index = Select<layer_spec.wide_index, i64, int>;
// For splitting block and thread numbers: unsigned division is cheaper.
using UIndex = Select<layer_spec.wide_index, u64, u32>;

template <DType type>
using Storage = Select<type == DType::f16, Half, Select<type == DType::bf16, BFloat, float>>;

using Dims = Triple<Index>;

struct Extents {
  Index n;
  Dims in, out;
};

// Element strides of a tensor. For `gnhwc`, `channel` holds within a group and `group` steps between them.
struct Strides {
  Index n, d, h, w, channel, group;

  INLINE Index pixel(Index item, Index z, Index y, Index x) const { return item * n + z * d + y * h + x * w; }
};

template <Layout layout, Index channels, Index groups>
INLINE Strides dense_strides(Index n, Dims size) {
  constexpr Index per_group = channels / groups;
  const Index pixels = size.volume();
  if constexpr (layout == Layout::nchw)
    return {channels * pixels, size.h * size.w, size.w, 1, pixels, per_group * pixels};
  constexpr Index pitch = layout == Layout::nhwc ? channels : per_group;
  const Index group = layout == Layout::nhwc ? per_group : n * pixels * pitch;
  return {pixels * pitch, size.h * size.w * pitch, size.w * pitch, pitch, 1, group};
}

// Shared device code takes one as its last template parameter, L, so a kernel can use it for several layers.
template <const LayerSpec& of>
struct Layer {
  static constexpr const LayerSpec& spec = of;
  static constexpr Op op = static_cast<Op>(of.op);
  static constexpr bool transposed = op == Op::deconv || op == Op::deconv_reduce;
  static constexpr bool is_reduce = op == Op::conv_reduce || op == Op::deconv_reduce;
  static constexpr bool size_generic = of.size_generic;
  static constexpr int rank = of.rank;

  static constexpr Index c = of.c, k = of.k, groups = of.groups;
  static constexpr Index c_per_group = c / groups, k_per_group = k / groups;
  static constexpr Triple<int> filter = of.filter, stride = of.stride, dilation = of.dilation;
  // Before the first element, and possibly negative. The far side follows from the output's extents.
  static constexpr Triple<int> pad = of.pad;
  static constexpr Index taps = Index{filter.d} * filter.h * filter.w;

  static constexpr Arithmetic arithmetic = static_cast<Arithmetic>(of.arithmetic);
  static constexpr DType in_type = stored_as(arithmetic), out_type = static_cast<DType>(of.out_type);
  static constexpr Layout layout = static_cast<Layout>(of.layout),
                          out_layout = static_cast<Layout>(of.out_layout);
  using In = Storage<in_type>;
  using Out = Storage<out_type>;

  template <StepKey key>
  static constexpr convtune::StepSpec step = of.steps[static_cast<int>(key)];
  static constexpr Act act = static_cast<Act>(step<StepKey::act>.act),
                       in_act = static_cast<Act>(step<StepKey::in_act>.act);
  static constexpr u32 slope_bits = step<StepKey::act>.number_bits,
                       in_slope_bits = step<StepKey::in_act>.number_bits;
  static constexpr bool has_bias = step<StepKey::bias>.present, has_scale = step<StepKey::scale>.present,
                        has_residual = step<StepKey::residual>.present, has_add = step<StepKey::add>.present;
  // The input needs no work on load, so it can be copied to shared memory as it is.
  static constexpr bool plain_input = of.plain_input;
};

// The one that the kernel is compiled for.
using layer = Layer<layer_spec>;
using In = layer::In;
using Out = layer::Out;

// Constants that the compiler folds, unless the kernel is size-generic.
template <class L = layer>
INLINE Extents extents_of(const KernelArgs& args) {
  const auto dims = [](i64 d, i64 h, i64 w) {
    return Dims{L::rank < 3 ? 1 : static_cast<Index>(d), L::rank < 2 ? 1 : static_cast<Index>(h),
                static_cast<Index>(w)};
  };
  if constexpr (L::size_generic) {
    return {static_cast<Index>(args.n), dims(args.in[0], args.in[1], args.in[2]),
            dims(args.out[0], args.out[1], args.out[2])};
  } else {
    constexpr Triple<i64> in = L::spec.in, out = L::spec.out;
    constexpr Index n = L::spec.n;
    return {n, dims(in.d, in.h, in.w), dims(out.d, out.h, out.w)};
  }
}

// For a reduce op, a channel's taps are adjacent, and `channel` steps over them.
template <class L = layer>
INLINE Strides input_strides(const Extents& e) {
  if constexpr (L::is_reduce) {
    Strides strides = dense_strides<Layout::nhwc, L::k * L::taps, L::groups>(e.n, e.in);
    strides.channel = L::taps;
    return strides;
  } else {
    return dense_strides<L::layout, L::c, L::groups>(e.n, e.in);
  }
}

template <class L = layer>
INLINE Strides output_strides(const Extents& e) {
  return dense_strides<L::out_layout, L::k, L::groups>(e.n, e.out);
}

// Takes the fastest-varying coordinate off a flat number: `x = take(id, width)`, then `y = take(id, height)`.
template <class Count>
INLINE Index take(UIndex& number, Count count) {
  const UIndex coordinate = number % static_cast<UIndex>(count);
  number /= static_cast<UIndex>(count);
  return static_cast<Index>(coordinate);
}

// Splits a number below depth * height * width. Unit extents cost no instruction.
template <int depth, int height, int width>
INLINE constexpr Triple<int> unflatten(u32 number) {
  const u32 row = depth * height == 1 ? 0 : number / width;
  const u32 plane = depth == 1 ? 0 : row / height;
  return {static_cast<int>(plane), static_cast<int>(row - plane * height),
          static_cast<int>(number - row * width)};
}
