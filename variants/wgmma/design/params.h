#pragma once

#include <algorithm>

#include "base/integers.h"
#include "variants/wgmma/design/geometry.cuh"

namespace convtune::wgmma {

struct Params {
  int pixels, columns;  // of one warpgroup
  int warpgroups, sharing;
  int chunk;  // bytes of the depth in a patch
  int loaders;
  int splits;
  int merged_axes;
};

// A config, with the sizes that follow from it alone.
struct Block : Params {
  bool column_rows, has_short_sums;
  double met_share = 1;  // of the columns, by a patch on average

  double mean_width() const { return met_share * static_cast<double>(product_width()); }
  int64_t product_width() const { return column_rows ? pixels : columns; }
  int64_t products() const { return (column_rows ? columns : pixels) / 64; }
  int64_t sums() const { return pixels * columns / 128; }  // of a thread
  // Of short sums, which takes registers for both products twice over.
  bool overlaps_runs() const {
    return has_short_sums && products() == 2 && sums() <= (warpgroups < 3 ? 96 : 64);
  }
  int64_t unit_points() const { return column_rows ? pixels : 64; }
  int64_t tile_points() const { return pixels * (sharing == share_weights ? warpgroups : 1); }
  int64_t tile_units() const { return tile_points() / unit_points(); }
  int64_t tile_columns() const { return columns * (sharing == share_patches ? warpgroups : 1); }
  int64_t tile_warpgroups() const { return sharing == take_turns ? 1 : warpgroups; }
  int64_t loading_warpgroups() const { return ceil_div(loaders + 1, 4); }
  int64_t threads() const { return 128 * (warpgroups + loading_warpgroups()); }

  // That the tensor cores take for one tap of a patch. A narrow product waits for shared memory instead.
  double tap_cycles() const {
    return std::max(mean_width() / 2 + 2, 18 + mean_width() / 4) *
           static_cast<double>(products() * tile_warpgroups() * chunk) / 32;
  }
};

}  // namespace convtune::wgmma
