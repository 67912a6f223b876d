// The work of a layer: its tiles, the patches that each one multiplies, and where its points lie.
#pragma once

#include "device/kernel/warp.cuh"
#include "device/kernel/warpgroup.cuh"
#include "variants/common/columns.cuh"
#include "variants/common/terms.cuh"
#include "variants/wgmma/design/geometry.cuh"

using namespace convtune::wgmma;

constexpr Tiling tiling = FROM_HOST(Tiling);
constexpr Loads loads = FROM_HOST(Loads);
constexpr Pipeline pipeline = FROM_HOST(Pipeline);
template <int axis>
constexpr TileAxis along = tiling.axes[axis];

constexpr int stacked_planes = layer::transposed ? 1 : along<0>.merged_phases;
constexpr bool stacks_planes = stacked_planes > 1;

// The layer as its products see it.
struct Windows {
  static constexpr bool transposed = layer::transposed;
  static constexpr Triple<int> filter =
      tiling.window_is_depth
          ? Triple<int>{1, 1, 1}
          : Triple<int>{layer::filter.d + stacked_planes - 1, layer::filter.h, layer::filter.w};
  static constexpr Triple<int> stride = layer::stride, dilation = layer::dilation, pad = layer::pad;
};
template <int axis>
using Axis = AxisOf<axis, Windows>;
template <int axis>
constexpr int point_step = layer::transposed ? 1 : Axis<axis>::stride;  // between the inputs of two points
template <int axis>
constexpr int phases = layer::transposed ? Axis<axis>::stride : along<axis>.merged_phases;
template <int axis>
constexpr int tile_phases = phases<axis> / along<axis>.merged_phases;  // that have tiles of their own

constexpr int row_bytes = config::chunk, chunk_depth = row_bytes / sizeof(In);
constexpr Index depth = layer::c_per_group * (tiling.window_is_depth ? layer::taps : 1);
constexpr int chunks = ceil_div(depth, chunk_depth);
constexpr int patches_per_tile = chunks * along<0>.pieces * along<1>.pieces * along<2>.pieces;
constexpr int patch_rows = along<1>.patch * tiling.items * along<0>.patch, patch_width = along<2>.patch;

// Of one warpgroup.
constexpr int product_width = pipeline.column_rows ? config::pixels : config::columns;
constexpr int products = (pipeline.column_rows ? config::columns : config::pixels) / product_rows;
constexpr int unit_points = pipeline.column_rows ? config::pixels : product_rows;
constexpr int own_units = config::pixels / unit_points;

constexpr int tile_units = own_units * (config::sharing == share_weights ? config::warpgroups : 1);
constexpr int tile_columns = config::columns * (config::sharing == share_patches ? config::warpgroups : 1);
using Column =
    ColumnOf<tiling.planar_output, along<0>.merged_phases, along<1>.merged_phases, along<2>.merged_phases>;
constexpr int column_tiles = ceil_div(Column::count, tile_columns);
constexpr int panels = layer::groups * tile_phases<0> * tile_phases<1> * tile_phases<2> * column_tiles;

// Stacked planes all read one set of weights, whose rows have the filter's planes from the last to the first.
constexpr int planes_per_weights = stacks_planes ? along<0>.pieces : 1;
constexpr int weight_rows = stacks_planes ? layer::filter.d * layer::k_per_group : tile_columns;

// Those that the patches of one input plane meet, and the first row of their weights.
struct MetColumns {
  int first = 0, count = product_width, first_row = 0;
};
constexpr MetColumns met_by(int plane) {
  const int first = larger(plane - layer::filter.d + 1, 0), end = smaller(plane + 1, stacked_planes);
  constexpr int k = layer::k_per_group;
  return {first * k, (end - first) * k, (layer::filter.d - 1 - plane + first) * k};
}

// The weights of some columns, in one phase.
struct Panel {
  u32 number;
  Index group, first_column;
  Triple<int> phase;

  INLINE explicit Panel(u32 panel_number) : number(panel_number) {
    UIndex rest = panels == 1 ? 0 : number;
    first_column = take(rest, column_tiles) * tile_columns;
    phase.w = take(rest, tile_phases<2>);
    phase.h = take(rest, tile_phases<1>);
    phase.d = take(rest, tile_phases<0>);
    group = layer::groups == 1 ? 0 : rest;
  }

  template <int axis>
  INLINE Index first_output_of(Index point) const {
    return point * phases<axis> + phase[axis] - along<axis>.shift;
  }
};

struct Tile {
  Panel panel;
  Index item;
  Dims point;
  Index input_planes;
};

// Blocks take every so many tiles. Those of a cluster take the same one, and each a share of its patches.
class Tiles {
 public:
  Sizes sizes;

  INLINE explicit Tiles(const Sizes& of_layer) : sizes(of_layer) {
    if constexpr (tiling.joined_axes > 0) {
      const Index items = tiling.joined_axes > 3 ? 1 : sizes.n;
      const Dims row{1, 1, sizes.in.volume() * (tiling.joined_axes > 3 ? sizes.n : 1)};
      sizes = {items, row, row};
    }
    across_ = {count_along<0>(), count_along<1>(), count_along<2>()};
    item_tiles_ = ceil_div(sizes.n, tiling.items);
  }

  // Calls visit(tile, how many came before it) for each of the block's.
  template <class Visit>
  INLINE void for_each(Visit visit) const {
    const u32 count = across_.volume() * item_tiles_ * panels;
    NO_UNROLL
    for (u32 number = blockIdx.x / config::splits, turn = 0; number < count; number += gridDim.x) {
      visit(at(number), turn++);
      if constexpr (config::splits > 1) break;
    }
  }

 private:
  template <int axis>
  INLINE Index count_along() const {
    return ceil_div(sizes.out[axis] + along<axis>.shift, phases<axis> * along<axis>.tile);
  }

  // Tiles that run together share planes, and a band's weights, through the L2 cache.
  INLINE Tile at(UIndex number) const {
    const u32 in_band = take(number, pipeline.band);
    const Index z = take(number, across_.d), x = take(number, across_.w), y = take(number, across_.h);
    const Index item = pipeline.band == panels ? number : take(number, item_tiles_);
    return {Panel(pipeline.band == panels ? in_band : number * pipeline.band + in_band),
            item * tiling.items,
            {z * along<0>.tile, y * along<1>.tile, x * along<2>.tile},
            sizes.in.d};
  }

  Dims across_;
  Index item_tiles_;
};

INLINE u32 own_split() { return blockIdx.x % config::splits; }

// One piece of a point's terms along an axis.
template <int axis>
class Piece {
 public:
  INLINE Piece(const Panel& panel, Index point, int number)
      : terms_(panel.first_output_of<axis>(point)), number_(number) {}

  INLINE int taps() const {
    if constexpr (!along<axis>.is_ragged) return along<axis>.taps;
    const int terms = ceil_div(Axis<axis>::filter - terms_.first_tap, Axis<axis>::tap_step);
    return ceil_div(terms - number_, pieces);
  }
  INLINE int filter_tap(int tap) const { return terms_.tap(number_ + tap * pieces); }
  INLINE Index first_input() const { return terms_.input(number_ + (backwards ? last_tap * pieces : 0)); }

  // How many pixels into its plane a tap starts.
  static INLINE constexpr u32 offset_of(u32 tap) {
    constexpr int reach = pieces * along<axis>.planes * (backwards ? -1 : 1) * Axis<axis>::input_step;
    return (backwards ? last_tap - tap : tap / along<axis>.planes) * (reach / point_step<axis>);
  }

 private:
  static constexpr int pieces = along<axis>.pieces, last_tap = along<axis>.taps - 1;
  static constexpr bool backwards = layer::transposed;  // later taps read earlier inputs

  Terms<Axis<axis>> terms_;
  int number_;
};

// One chunk of the depth, for some of the taps.
struct Patch {
  u32 number;
  Piece<2> w;
  Piece<1> h;
  Piece<0> d;
  Index first_depth;

  INLINE Patch(const Panel& panel, Dims point, UIndex rest)
      : number(rest),
        w(panel, point.w, take(rest, along<2>.pieces)),
        h(panel, point.h, take(rest, along<1>.pieces)),
        d(panel, point.d, take(rest, along<0>.pieces)),
        first_depth(rest * chunk_depth) {}

  // Calls visit(first tap along the height, and along the width) for each stage of weights.
  template <class Visit>
  INLINE void for_each_stage(Visit visit) const {
    NO_UNROLL
    for (int row = 0; row < h.taps(); row += along<1>.stage_taps) {
      NO_UNROLL
      for (int tap = 0; tap < w.taps(); tap += along<2>.stage_taps) visit(row, tap);
    }
  }
  INLINE bool is_last_stage(int row, int tap) const {
    return (row + along<1>.stage_taps >= h.taps()) & (tap + along<2>.stage_taps >= w.taps());
  }
};

INLINE bool is_skipped(const Tile& tile, const Patch& patch) {
  constexpr int last_plane = (along<0>.patch - 1) * point_step<0>;
  return pipeline.skips_planes && !inside(patch.d.first_input() + last_plane, tile.input_planes + last_plane);
}

// Loaders and multipliers all go through this, and so agree on what each slot holds.
template <class Visit>
INLINE void for_each_patch(const Tile& tile, Visit visit) {
  const u32 end = (own_split() + 1) * patches_per_tile / config::splits;
  NO_UNROLL
  for (u32 number = own_split() * patches_per_tile / config::splits; number < end; ++number) {
    const Patch patch(tile.panel, tile.point, number);
    if (patch.d.taps() > 0 && patch.h.taps() > 0 && patch.w.taps() > 0 && !is_skipped(tile, patch))
      visit(patch);
  }
}

// Where a pixel lies in a plane of the patch, or a point in its tile.
struct Place {
  int item;
  Triple<int> at;

  INLINE Place(u32 row, int x) {
    const Triple<int> split = unflatten<along<1>.patch, tiling.items, along<0>.patch>(row);
    item = split.h;
    at = {split.w, split.d, x};
  }
};
