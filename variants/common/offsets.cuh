// Where elements lie: a tensor's strides, and offsets into tensors that are read or written together.
#pragma once

#include "device/kernel/portable.cuh"
#include "variants/common/layer_spec.cuh"

using convtune::LayerSpec;

inline constexpr LayerSpec layer_spec = FROM_HOST(LayerSpec);

// Wide enough for any element's offset, with room for a tile's overhang.
using Index = Select<layer_spec.wide_index, i64, int>;
// For splitting block and thread numbers: unsigned division is cheaper.
using UIndex = Select<layer_spec.wide_index, u64, u32>;

// One position in `count` tensors of one shape but different strides, such as the output and a residual that
// is a slice of another tensor. It computes like an Index, and a plain number counts along the innermost
// axis, where all have stride 1.
template <int count>
struct Offsets {
  Index in[count];

  Offsets() = default;
  INLINE Offsets(Index same) {
    UNROLL
    for (Index& offset : in) offset = same;
  }

  INLINE Offsets& operator+=(const Offsets& other) {
    UNROLL
    for (int i = 0; i < count; ++i) in[i] += other.in[i];
    return *this;
  }
  friend INLINE Offsets operator*(Offsets offsets, Index times) {
    UNROLL
    for (Index& offset : offsets.in) offset *= times;
    return offsets;
  }
  friend INLINE Offsets operator*(Index times, const Offsets& offsets) { return offsets * times; }
  friend INLINE Offsets operator+(Offsets a, const Offsets& b) { return a += b; }
  friend INLINE Offsets operator-(Offsets a, const Offsets& b) { return a += b * -1; }
};

// Tensors with equal strides share one offset, so most layers have a plain Index.
template <int count>
using OffsetsOf = Select<count == 1, Index, Offsets<count>>;

// The offset in one of the tensors. The first is the input or the output itself.
template <int slot = 0>
INLINE Index offset_in(Index offset) {
  return offset;
}
template <int slot = 0, int count>
INLINE Index offset_in(const Offsets<count>& offsets) {
  return offsets.in[slot];
}

// Applies a function of one Index, such as kept() or a shuffle, to each.
template <class Function>
INLINE Index map_offsets(Index offset, Function function) {
  return function(offset);
}
template <int count, class Function>
INLINE Offsets<count> map_offsets(Offsets<count> offsets, Function function) {
  UNROLL
  for (Index& offset : offsets.in) offset = function(offset);
  return offsets;
}

// Element strides. For `gnhwc`, `channel` holds within a group and `group` steps between them.
template <class Offset>
struct StridesOf {
  Offset n, d, h, w, channel, group;

  INLINE Offset pixel(Index item, Index z, Index y, Index x) const {
    return item * n + z * d + y * h + x * w;
  }
};
using Strides = StridesOf<Index>;

// Of the input or the output itself.
template <class Offset>
INLINE Strides own_strides(const StridesOf<Offset>& all) {
  return {offset_in(all.n), offset_in(all.d),       offset_in(all.h),
          offset_in(all.w), offset_in(all.channel), offset_in(all.group)};
}
