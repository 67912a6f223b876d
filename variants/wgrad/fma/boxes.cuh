// How a block moves a box between a tensor and shared memory.
#pragma once

#include "variants/common/layer.cuh"
#include "variants/wgrad/fma/geometry.cuh"

using namespace convtune::wgrad_fma;

using Coordinates = Index[box_axes];

// Where a box lies in its tensor. It may reach outside.
struct Region {
  Coordinates first, size, strides;
};

template <Box box>
INLINE constexpr int offset_in_box(int outer, int group, int channel, Triple<int> at) {
  return outer * box.axes[outer_axis].pitch + group * box.axes[group_axis].pitch +
         channel * box.axes[channel_axis].pitch + at.d * box.axes[depth_axis].pitch +
         at.h * box.axes[height_axis].pitch + at.w * box.axes[width_axis].pitch;
}

namespace box_detail {

constexpr int most_unrolled_moves = 24;

template <Box box, int axis>
INLINE int own_coordinate() {
  constexpr BoxAxis along = box.axes[axis];
  constexpr int unit = box.unit(axis);
  return static_cast<int>(threadIdx.x / along.lane_step % along.lanes) * unit;
}

template <Box box, int axis, class T, class Move>
INLINE void walk(const Region& region, float* shared, T* global, bool exists, bool in_tensor, Move move) {
  if constexpr (axis == box_axes) {
    if (exists) move(shared, global, in_tensor);
  } else {
    constexpr BoxAxis along = box.axes[axis];
    constexpr int stride = box.stride(axis);
    const int own = own_coordinate<box, axis>();
    UNROLL_BY(box.passes_from(axis) <= most_unrolled_moves ? box.passes(axis) : 1)
    for (int on = 0; on < along.extent; on += stride) {
      walk<box, axis + 1>(
          region, shared + on * along.pitch, global + on * (along.spacing * region.strides[axis]),
          exists & (along.extent % stride == 0 || on + stride <= along.extent || own + on < along.extent),
          in_tensor & inside(region.first[axis] + Index{own + on} * along.spacing, region.size[axis]), move);
    }
  }
}

}  // namespace box_detail

// Calls move(in shared memory, in the tensor, whether the tensor has it) for each of a thread's vectors. The
// threads form a box too, so each computes one address, and the rest are constant offsets.
template <Box box, int axis = 0, int lanes = 1, class T, class Move>
INLINE void move_box(const Region& region, float* shared, T* tensor, Move move, Index offset = 0) {
  if constexpr (axis == box_axes) {
    if (threadIdx.x < lanes) box_detail::walk<box, 0>(region, shared, tensor + offset, true, true, move);
  } else {
    constexpr BoxAxis along = box.axes[axis];
    const int own = box_detail::own_coordinate<box, axis>();
    move_box<box, axis + 1, lanes * along.lanes>(
        region, shared + own * along.pitch, tensor, move,
        offset + (region.first[axis] + Index{own} * along.spacing) * region.strides[axis]);
  }
}

// With zeros outside the tensor.
template <Box box>
INLINE void start_loading(const Region& region, float* shared, const float* tensor) {
  move_box<box>(region, shared, tensor, [](float* to, const float* from, bool in_tensor) {
    copy_async<4 * box.move_width>(to, from, in_tensor);
  });
}
