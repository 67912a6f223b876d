// From a tile's sums to the output: straight from registers, or through shared memory, which adds up the
// slices and puts the sums in the output's order.
#pragma once

#include "variants/igemm/tile.cuh"

#ifdef __CUDACC__
#define UNROLL_BY_4 _Pragma("unroll 4")
#else
#define UNROLL_BY_4
#endif

constexpr bool staged_output = derived::staged_output;
constexpr int store_width = derived::store_width;
constexpr int lane_run = staged_output ? 1 : store_width;  // see column_of_sum()

INLINE Index output_elements(const Extents& e) { return e.n * e.out.volume() * layer::k; }

// Stores `store_width` adjacent outputs, the first of them at this pixel and column of the tile. One of
// several splits stores its raw sums instead, in its own image of the output.
INLINE void emit(const KernelArgs& args, const Tile& tile, const Constants& constants, int pixel,
                 int column_in_block, const float* sums) {
  const Extents& e = tile.extents;
  const Column column(tile.group, tile.first_column + column_in_block);
  const Point point = point_in_tile(pixel);
  const Index item = tile.first.item + point.item;
  const Index z = Depth::output_at(tile.first.z + point.z, tile.phase.d + column.phase.d);
  const Index y = Height::output_at(tile.first.y + point.y, tile.phase.h + column.phase.h);
  const Index x = Width::output_at(tile.first.x + point.x, tile.phase.w + column.phase.w);
  const bool exists = column.exists && pixel < tile_pixels && item < e.n && inside(z, e.out.d) &&
                      inside(y, e.out.h) && inside(x, e.out.w);

  const Strides strides = output_strides(e);
  const Index offset = strides.pixel(item, z, y, x) + column.channel * strides.channel;
  if constexpr (config::splits > 1) {
    float* const image = static_cast<float*>(args.workspace) + i64{tile.split} * output_elements(e);
    if (exists) store_global(image + offset, Vector<float, store_width>::from(sums));
  } else {
    const auto epilogue = constants.epilogue < planar_output ? 1 : store_width > (column_in_block);
    if (exists) store_outputs<store_width>(args, offset, sums, epilogue);
  }
}

INLINE void store_from_registers(const KernelArgs& args, const Tile& tile, const WarpPlace& warp,
                                 const Constants& constants, const Sums& sums) {
  UNROLL
  for (int slot = 0; slot < 2 * pixel_tiles; ++slot) {
    UNROLL
    for (int i = 0; i < 2 * column_tiles; i += lane_run) {
      float values[store_width];
      UNROLL
      for (int j = 0; j < lane_run; ++j) values[j] = sums.at(i + j, slot / 2, slot % 2);
      emit(args, tile, constants, warp.first_pixel + 4 * slot + lane_in_quad(),
           warp.first_column + column_of_sum<lane_run>(i, lane_quad()), values);
    }
  }
}

// Each slice's sums, as lines that are contiguous in the output: a pixel's columns in nhwc, and in nchw a
// channel's pixels with the phases between them.
struct Staging {
  static constexpr int row_phases = merged_phases.w;
  static constexpr int lines = planar_output ? block_columns / row_phases : tile_pixels;
  static constexpr int line_vectors =
      (planar_output ? tile_pixels * row_phases : block_columns) / store_width;
  static constexpr int pitch = derived::staging_pitch, slice_pitch = derived::staging_slice_pitch;

  static INLINE int index(unsigned pixel, unsigned column) {
    return planar_output ? column / row_phases * pitch + pixel * row_phases + column % row_phases
                         : pixel * pitch + column;
  }
};

INLINE void stage_sums(float* staging, const WarpPlace& warp, const Sums& sums) {
  UNROLL
  for (int i = 0; i < 2 * column_tiles; ++i) {
    float* const first = staging + warp.slice * Staging::slice_pitch +
                         Staging::index(warp.first_pixel + lane_in_quad(),
                                        warp.first_column + column_of_sum<1>(i, lane_quad()));
    UNROLL
    for (int slot = 0; slot < 2 * pixel_tiles; ++slot)
      first[Staging::index(4 * slot, 0)] = sums.at(i, slot / 2, slot % 2);
  }
}

// A thread keeps its place in the line while it walks the lines, so half of its addressing is done once.
INLINE void store_from_staging(const KernelArgs& args, const Tile& tile, const Constants& constants,
                               const float* staging) {
  constexpr int across = smaller(threads, Staging::line_vectors), down = threads / across;
  if (threadIdx.x >= across * down) return;
  NO_UNROLL
  for (unsigned vector = threadIdx.x % across; vector < Staging::line_vectors; vector += across) {
    const unsigned place = vector * store_width;
    UNROLL_BY_4
    for (unsigned line = threadIdx.x / across; line < Staging::lines; line += down) {
      float sums[store_width];
      UNROLL
      for (int slice = 0; slice < config::slices; ++slice) {
        const auto part =
            load_shared<store_width>(staging + slice * Staging::slice_pitch + line * Staging::pitch + place);
        UNROLL
        for (int i = 0; i < store_width; ++i) sums[i] = slice == 0 ? part[i] : sums[i] + part[i];
      }
      constexpr int phases = Staging::row_phases;
      emit(args, tile, constants, planar_output ? place / phases : line,
           planar_output ? line * phases + place % phases : place, sums);
    }
  }
}
