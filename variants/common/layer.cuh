// The layer that a kernel is compiled for: its constants, its extents, and where its elements lie.
#pragma once

#include "device/kernel/memory.cuh"
#include "device/kernel/overlap.cuh"
#include "plan/kernel_args.h"
#include "variants/common/offsets.cuh"

using convtune::Act;
using convtune::Arithmetic;
using convtune::DType;
using convtune::Layout;
using convtune::Op;
using convtune::StepKey;
using convtune::Triple;

using KernelArgs = Select<(layer_spec.size_generic && layer_spec.has_views) || layer_spec.has_quantizers,
                          convtune::ViewArgs, convtune::KernelArgs>;

#define KERNEL(name, threads, blocks_per_sm) DEFINE_KERNEL(name, KernelArgs, threads, blocks_per_sm)

template <DType type>
using ByteStorage = Select<type == DType::i8, I8, Select<type == DType::u8, U8, E4M3>>;
template <DType type>
using Storage = Select<is_8_bit(type), ByteStorage<type>,
                       Select<type == DType::f16, Half,
                              Select<type == DType::bf16, BFloat, Select<type == DType::i32, int, float>>>>;

using Dims = Triple<Index>;

struct Sizes {
  Index n;
  Dims in, out;
};

// The strides of views change with the sizes, so a size-generic kernel gets them too.
template <class InStrides, class OutStrides>
struct SizesAndStrides : Sizes {
  InStrides input;
  OutStrides output;

  INLINE SizesAndStrides(const Sizes& sizes, const InStrides& of_input, const OutStrides& of_output)
      : Sizes(sizes), input(of_input), output(of_output) {}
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
  static constexpr auto pad_mode = static_cast<convtune::PadMode>(of.pad_mode);
  static constexpr int shuffled_phases = of.shuffles ? stride.d * stride.h * stride.w : 1;
  static constexpr Index taps = Index{filter.d} * filter.h * filter.w;

  static constexpr Arithmetic arithmetic = static_cast<Arithmetic>(of.arithmetic);
  static constexpr DType in_type = static_cast<DType>(of.in_type),
                         weight_type = static_cast<DType>(of.weight_type),
                         out_type = static_cast<DType>(of.out_type);
  static constexpr Layout layout = static_cast<Layout>(of.layout),
                          out_layout = static_cast<Layout>(of.out_layout);
  using In = Storage<in_type>;
  using Out = Storage<out_type>;

  template <StepKey key>
  static constexpr convtune::StepSpec step = of.steps[static_cast<int>(key)];
  template <StepKey key>
  static constexpr bool has = step<key>.present;
  static constexpr bool has_add = has<StepKey::add>;
  static constexpr bool has_last_steps = has<StepKey::gate> || has<StepKey::late_residual>;  // after `act`
  static constexpr bool has_residuals = has<StepKey::residual> || has_last_steps;
  // The input needs no work on load, so it can be copied to shared memory as it is.
  static constexpr bool plain_input = of.plain_input;

  // Each serves the tensor, and the steps' operands that are like it.
  using InOffset = OffsetsOf<of.input_slots>;
  using OutOffset = OffsetsOf<of.output_slots>;
  using InStrides = StridesOf<InOffset>;
  using OutStrides = StridesOf<OutOffset>;
  static constexpr bool has_views = of.has_views;
  using Extents = Select<size_generic && has_views, SizesAndStrides<InStrides, OutStrides>, Sizes>;
};

// The one that the kernel is compiled for.
using layer = Layer<layer_spec>;
using In = layer::In;
using Out = layer::Out;
using InOffset = layer::InOffset;
using OutOffset = layer::OutOffset;
using InStrides = layer::InStrides;
using OutStrides = layer::OutStrides;
using Extents = layer::Extents;

// The offset in a step's operand.
template <StepKey key, class L = layer, class Offset>
INLINE Index offset_in_operand(const Offset& offset) {
  return offset_in<L::template step<key>.slot>(offset);
}

// Constants that the compiler folds, unless the kernel is size-generic.
template <class L = layer>
INLINE Sizes sizes_of(const KernelArgs& args) {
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

namespace layer_detail {

// For a reduce op, a channel's taps are adjacent, and `channel` steps over them.
template <class L, bool is_input>
INLINE Strides dense_strides_of(const Sizes& sizes) {
  if constexpr (!is_input) {
    return dense_strides<L::out_layout, L::k, L::groups>(sizes.n, sizes.out);
  } else if constexpr (L::is_reduce) {
    Strides strides = dense_strides<Layout::nhwc, L::k * L::taps, L::groups>(sizes.n, sizes.in);
    strides.channel = L::taps;
    return strides;
  } else {
    return dense_strides<L::layout, L::c, L::groups>(sizes.n, sizes.in);
  }
}

// Of the input or the output, and of the operands like it. Only a size-generic kernel reads `args`.
template <class L, bool is_input>
INLINE auto view_strides(const Sizes& sizes, const convtune::ViewArgs& args) {
  constexpr Layout layout = is_input ? L::layout : L::out_layout;
  const auto strides_of = [&](const convtune::ViewSpec& view, const convtune::OuterStrides& given) {
    Strides strides = dense_strides_of<L, is_input>(sizes);
    if (!view.has_strides) return strides;
    const convtune::OuterStrides outer = L::size_generic ? given : view.outer;
    strides.n = outer.n, strides.d = outer.d, strides.h = outer.h, strides.w = view.pitch;
    if constexpr (layout == Layout::gnhwc) strides.group = outer.group;
    if constexpr (layout == Layout::nchw) {
      strides.channel = outer.channel;
      strides.group = outer.channel * (is_input ? L::c_per_group : L::k_per_group);
    }
    return strides;
  };
  constexpr LayerSpec spec = L::spec;
  const Strides own =
      is_input ? strides_of(spec.input, args.input_strides) : strides_of(spec.output, args.output_strides);
  Select<is_input, typename L::InStrides, typename L::OutStrides> all{own.n, own.d,       own.h,
                                                                      own.w, own.channel, own.group};
  if constexpr (sizeof(all) > sizeof(own)) {
    UNROLL
    for (int key = 0; key < convtune::step_key_count; ++key) {
      const int slot = spec.steps[key].slot;
      if (slot == 0 || declaration_of(static_cast<StepKey>(key)).is_before != is_input) continue;
      const Strides other = strides_of(spec.steps[key].operand, args.operand_strides[key]);
      all.n.in[slot] = other.n, all.d.in[slot] = other.d, all.h.in[slot] = other.h, all.w.in[slot] = other.w;
      all.channel.in[slot] = other.channel, all.group.in[slot] = other.group;
    }
  }
  return all;
}

template <class L, bool is_input>
INLINE auto strides_of(const typename L::Extents& e) {
  if constexpr (!L::has_views) {
    return dense_strides_of<L, is_input>(e);
  } else if constexpr (!L::size_generic) {
    return view_strides<L, is_input>(e, {});
  } else if constexpr (is_input) {
    return e.input;
  } else {
    return e.output;
  }
}

}  // namespace layer_detail

template <class L = layer>
INLINE typename L::Extents extents_of(const KernelArgs& args) {
  const Sizes sizes = sizes_of<L>(args);
  if constexpr (L::size_generic && L::has_views) {
    return {sizes, layer_detail::view_strides<L, true>(sizes, args),
            layer_detail::view_strides<L, false>(sizes, args)};
  } else {
    return sizes;
  }
}

template <class L = layer>
INLINE typename L::InStrides input_strides(const typename L::Extents& e) {
  return layer_detail::strides_of<L, true>(e);
}

template <class L = layer>
INLINE typename L::OutStrides output_strides(const typename L::Extents& e) {
  return layer_detail::strides_of<L, false>(e);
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
