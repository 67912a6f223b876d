// The host's side of tile.cuh, which the direct depthwise variants share.
#pragma once

#include <array>
#include <string>

#include "variants/depthwise/common/family.h"
#include "variants/depthwise/register_tile/geometry.cuh"

namespace convtune::depthwise {

constexpr int least_prefetch = 3;

// What a config says about one thread's tile.
struct TileShape {
  int planes = 1, rows = 1, columns = 1, channels = 1;
  int prefetch = least_prefetch;
};

struct RegisterTile : ThreadTile {
  AxisTiles axes;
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
  const Number rows = tile.batch_as_rows ? tile.axes.height.tiles(n) : n * tile.axes.height.tiles(out[1]);
  return rows * tile.axes.depth.tiles(out[0]) * tile.axes.width.tiles(out[2]) * (problem.k / tile.channels);
}

// How many times a sector of the output is written, in parts, if so many lanes hold neighbouring tiles.
double store_sector_use(const Problem& problem, const RegisterTile& tile, double adjacent_lanes);

// Adds the kernel file, which reads the tile and a struct of its `own`, and the packing of its weights.
template <class Own>
void use_register_tile(const Problem& problem, const RegisterTile& tile, const std::string& path,
                       const Own& own, PlanBuilder& builder) {
  builder.use_kernel_file<AxisTiles, ThreadTile, Own>(path, tile.axes, tile, own);
  builder.pack_weights("depthwise_pack_tile_weights",
                       problem.taps() / tile.held_taps * tile.held_pieces * 16 * (problem.k / tile.channels));
}

}  // namespace convtune::depthwise
