#include "variants/wgrad/fma/box_layout.h"

#include <algorithm>

#include "variants/common/terms.h"

namespace convtune::wgrad_fma {
namespace {

constexpr int banks = 32, warp_lanes = 32;
constexpr Int least_run = 8;  // lanes along the innermost axis, so that they move whole sectors

struct Sharing {
  Int passes = 1;
  std::array<Int, box_axes> lanes{};
};

// Of the axes from `order[from]` outwards. Among equals, the inner axes get the lanes.
Sharing best_sharing(const Box& box, const AxisOrder& order, int from, Int threads) {
  if (from == box_axes) return {};
  const int axis = order[from];
  const Int pieces = box.axes[axis].extent / box.unit(axis), most = geometry::even_size(pieces, threads);
  const Int least = from == 0 ? std::min(most, least_run) : 1;
  Sharing best{.passes = INT64_MAX};
  for (Int lanes = most; lanes >= least; lanes = lanes > 1 ? geometry::even_size(pieces, lanes - 1) : 0) {
    Sharing sharing = best_sharing(box, order, from + 1, threads / lanes);
    sharing.passes *= ceil_div(pieces, lanes);
    sharing.lanes[axis] = lanes;
    if (sharing.passes < best.passes) best = sharing;
  }
  return best;
}

}  // namespace

Pitches::Pitches(const Box& box, bool pads)
    : width_(static_cast<int>(box.use_width)),
      unit_(static_cast<int>(std::max(box.use_width, box.move_width))),
      pads_(pads) {}

// Shared memory serves 128 bytes of a warp's access at a time, and lanes that read in pairs count once.
int Pitches::cycles_of(const OfLanes& offsets) const {
  const auto pairs_with = [&](int other) {
    for (int lane = 0; lane < warp_lanes; ++lane)
      if (offsets[lane] != offsets[lane ^ other]) return false;
    return true;
  };
  const int together = warp_lanes / width_ * (width_ > 1 && (pairs_with(1) || pairs_with(2)) ? 2 : 1);
  int cycles = 0;
  for (const int* first = offsets.data(); first < offsets.data() + warp_lanes; first += together) {
    std::array<unsigned char, banks> words{};
    int most = 0;
    for (const int* lane = first; lane < first + together; ++lane) {
      if (std::find(first, lane, *lane) == lane) most = std::max<int>(most, ++words[*lane & (banks - 1)]);
    }
    cycles += most;
  }
  return cycles;
}

Int Pitches::add(Int extent, const OfLanes& coordinates) {
  const auto offsets_at = [&](Int pitch) {
    OfLanes offsets = offsets_;
    for (int lane = 0; lane < warp_lanes; ++lane)
      offsets[lane] += coordinates[lane] * static_cast<int>(pitch);
    return offsets;
  };
  const Int tight = has_rows_ ? round_up(elements_, unit_) : 1;
  Int best = tight;
  if (pads_ && has_rows_ && coordinates != OfLanes{}) {
    const Int last = tight + std::clamp<Int>(tight / 4, unit_, banks - unit_);
    int fewest = cycles_of(offsets_at(tight));
    for (Int pitch = tight + unit_; pitch <= last && fewest > (width_ + 1) / 2; pitch += unit_) {
      if (const int cycles = cycles_of(offsets_at(pitch)); cycles < fewest) fewest = cycles, best = pitch;
    }
  }
  has_rows_ = true;
  offsets_ = offsets_at(best);
  elements_ = best * extent;
  return best;
}

void Pitches::add(Box& box, const AxisOrder& order, const std::array<OfLanes, box_axes>& coordinates) {
  for (const int axis : order) box.axes[axis].pitch = add(box.axes[axis].extent, coordinates[axis]);
  box.elements = round_up(elements_, 4);
}

void share_moves(Box& box, const AxisOrder& order, Int threads) {
  const Sharing sharing = best_sharing(box, order, 0, threads);
  Int lane_step = 1;
  for (const int axis : order) {
    box.axes[axis].lanes = sharing.lanes[axis];
    box.axes[axis].lane_step = lane_step;
    lane_step *= sharing.lanes[axis];
  }
}

}  // namespace convtune::wgrad_fma
