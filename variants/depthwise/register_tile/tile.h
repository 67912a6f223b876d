// The host's side of tile.cuh, which the direct depthwise variants share.
#pragma once

#include "variants/depthwise/common/family.h"

namespace convtune::depthwise {

constexpr int least_prefetch = 3;

// What a config says about one thread's tile.
struct TileShape {
  int planes = 1;
  int rows = 1;
  int columns = 1;
  int channels = 1;
  int prefetch = least_prefetch;
};

struct RegisterTile {
  AxisTiles axes;
  int channels = 1;
  int prefetch = 1;
  int load_columns = 1;   // in a vector
  int store_columns = 1;  // in a vector
  bool whole_filter = true;
  bool batch_as_rows = false;

  // Of one thread.
  int registers = 0;
  double instructions = 0;
  double loads = 0;
  double stores = 0;
  double input_bytes = 0;
  double round_trips = 0;
};

Support supports_register_tile(const Problem& problem);

// The values worth trying for a tile's size along an axis.
std::vector<int> tile_sizes(const Target& target, int axis);

// Nothing for an illegal or pointless shape.
std::optional<RegisterTile> register_tile(const Target& target, const TileShape& shape, bool batch_as_rows);

template <class Number>
Number count_tiles(const Problem& problem, const RegisterTile& tile, const Number& n,
                   const std::array<Number, 3>& out) {
  const Number rows = tile.batch_as_rows ? tile.axes[1].tiles(n) : n * tile.axes[1].tiles(out[1]);
  return rows * tile.axes[0].tiles(out[0]) * tile.axes[2].tiles(out[2]) * (problem.k / tile.channels);
}

// How many times a sector of the output is written, in parts, if so many lanes hold neighbouring tiles.
double store_sector_use(const Problem& problem, const RegisterTile& tile, double adjacent_lanes);

// Adds the kernel file, with the tile's constants beside `derived`, and the packing of its weights.
void use_register_tile(const Problem& problem, const RegisterTile& tile, const std::string& path,
                       Derived derived, PlanBuilder& builder);

}  // namespace convtune::depthwise
