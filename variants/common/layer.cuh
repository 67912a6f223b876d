// The layer that a kernel is compiled for: its constants, its extents, and where its elements lie.
#pragma once

#include "constants.h"
#include "device/kernel/memory.cuh"
#include "device/kernel/overlap.cuh"
#include "ops/steps.h"
#include "plan/kernel_args.h"
#include "variants/common/from_host.cuh"

using convtune::Act;
using convtune::Arithmetic;
using convtune::DType;
using convtune::KernelArgs;
using convtune::Layout;
using convtune::Op;
using convtune::Triple;

#define KERNEL(name, threads, blocks_per_sm) DEFINE_KERNEL(name, KernelArgs, threads, blocks_per_sm)

// Wide enough for any element's offset, with room for a tile's overhang.
using Index = Select<spec::wide_index, i64, int>;
// For splitting block and thread numbers: unsigned division is cheaper.
using UIndex = Select<spec::wide_index, u64, u32>;

template <DType type>
using Storage = Select<type == DType::f16, Half, Select<type == DType::bf16, BFloat, float>>;

using Dims = Triple<Index>;

namespace layer {

constexpr Op op = static_cast<Op>(spec::op);
constexpr bool transposed = op == Op::deconv || op == Op::deconv_reduce;
constexpr bool is_reduce = op == Op::conv_reduce || op == Op::deconv_reduce;
constexpr bool size_generic = spec::size_generic;
constexpr int rank = spec::rank;

constexpr Index c = spec::c, k = spec::k, groups = spec::groups;
constexpr Index c_per_group = c / groups, k_per_group = k / groups;
constexpr Triple<int> filter{spec::filter_d, spec::filter_h, spec::filter_w};
constexpr Triple<int> stride{spec::stride_d, spec::stride_h, spec::stride_w};
constexpr Triple<int> dilation{spec::dilation_d, spec::dilation_h, spec::dilation_w};
// Before the first element, and possibly negative. The far side follows from the output's extents.
constexpr Triple<int> pad{spec::pad_d, spec::pad_h, spec::pad_w};
constexpr Index taps = Index{filter.d} * filter.h * filter.w;

constexpr Arithmetic arithmetic = static_cast<Arithmetic>(spec::dtype);
constexpr DType in_type = stored_as(arithmetic), out_type = static_cast<DType>(spec::out_dtype);
constexpr Layout layout = static_cast<Layout>(spec::layout),
                 out_layout = static_cast<Layout>(spec::out_layout);
constexpr Act act = static_cast<Act>(spec::act), in_act = static_cast<Act>(spec::in_act);
constexpr bool has_bias = spec::bias, has_scale = spec::scale, has_residual = spec::residual,
               has_add = spec::add;
// The input needs no work on load, so it can be copied to shared memory as it is.
constexpr bool plain_input = !has_add && in_act == Act::none;

}  // namespace layer

using In = Storage<layer::in_type>;
using Out = Storage<layer::out_type>;

struct Extents {
  Index n;
  Dims in, out;
};

// Constants that the compiler folds, unless the kernel is size-generic.
INLINE Extents extents_of(const KernelArgs& args) {
  if constexpr (layer::size_generic) {
    const auto axis = [](int number, i64 extent) {
      return number + layer::rank < 3 ? 1 : static_cast<Index>(extent);
    };
    return {static_cast<Index>(args.n),
            {axis(0, args.in[0]), axis(1, args.in[1]), axis(2, args.in[2])},
            {axis(0, args.out[0]), axis(1, args.out[1]), axis(2, args.out[2])}};
  } else {
    return {spec::n, {spec::in_d, spec::in_h, spec::in_w}, {spec::out_d, spec::out_h, spec::out_w}};
  }
}

// Element strides of a tensor. For `gnhwc`, `channel` holds within a group and `group` steps between them.
struct Strides {
  Index n, d, h, w, channel, group;

  INLINE Index pixel(Index item, Index z, Index y, Index x) const { return item * n + z * d + y * h + x * w; }
};

template <Layout layout, Index channels>
INLINE Strides strides_of(Index n, Dims size) {
  constexpr Index per_group = channels / layer::groups;
  const Index pixels = size.volume();
  if constexpr (layout == Layout::nchw)
    return {channels * pixels, size.h * size.w, size.w, 1, pixels, per_group * pixels};
  constexpr Index pitch = layout == Layout::nhwc ? channels : per_group;
  const Index group = layout == Layout::nhwc ? per_group : n * pixels * pitch;
  return {pixels * pitch, size.h * size.w * pitch, size.w * pitch, pitch, 1, group};
}

// For a reduce op, a channel's taps are adjacent, and `channel` steps over them.
INLINE Strides input_strides(const Extents& e) {
  if constexpr (layer::is_reduce) {
    Strides strides = strides_of<Layout::nhwc, layer::k * layer::taps>(e.n, e.in);
    strides.channel = layer::taps;
    return strides;
  } else {
    return strides_of<layer::layout, layer::c>(e.n, e.in);
  }
}

INLINE Strides output_strides(const Extents& e) {
  return strides_of<layer::out_layout, layer::k>(e.n, e.out);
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
