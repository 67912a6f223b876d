// Where the boxes of wgrad.fma lie in shared memory, and which threads move them.
#pragma once

#include <array>

#include "variants/wgrad/fma/geometry.cuh"

namespace convtune::wgrad_fma {

using AxisOrder = std::array<int, box_axes>;  // the innermost first
constexpr AxisOrder planes_order{width_axis, height_axis, depth_axis, channel_axis, group_axis, outer_axis},
    pixels_order{channel_axis, group_axis, width_axis, height_axis, depth_axis, outer_axis},
    kcrs_order{width_axis, height_axis, depth_axis, channel_axis, outer_axis, group_axis},
    krsc_order{channel_axis, width_axis, height_axis, depth_axis, outer_axis, group_axis};

// A coordinate or an offset for each lane of a warp.
using OfLanes = std::array<int, 32>;

// Lays out axes from the innermost on, padding each so that one access of a warp meets few bank conflicts.
class Pitches {
 public:
  Pitches(const Box& box, bool pads);

  // Gives the axis its pitch.
  Int add(Int extent, const OfLanes& coordinates);
  void add(Box& box, const AxisOrder& order, const std::array<OfLanes, box_axes>& coordinates);
  int access_cycles() const { return cycles_of(offsets_); }

 private:
  int cycles_of(const OfLanes& offsets) const;

  int width_, unit_;
  bool pads_, has_rows_ = false;
  Int elements_ = 1;
  OfLanes offsets_{};
};

// Sets the lanes of each axis, for the fewest moves a thread. `order` is the tensor's.
void share_moves(Box& box, const AxisOrder& order, Int threads);

}  // namespace convtune::wgrad_fma
