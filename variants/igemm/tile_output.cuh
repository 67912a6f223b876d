// From a tile's sums to the output: straight from registers, or through shared memory, which adds up the
// slices and puts the sums in the output's order.
#pragma once

#include "variants/igemm/tile.cuh"

constexpr bool staged_output = layout.staged_output;
constexpr int store_width = layout.store_width;
// See column_of_sum().
constexpr int lane_run = layout.phase_per_tile ? merged_phases.volume() : staged_output ? 1 : store_width;

INLINE Index output_elements(const Extents& e) { return e.n * e.out.volume() * layer::k; }

// One of several splits stores its raw sums in its own image of the output, which is dense.
INLINE auto stored_strides(const Extents& e) {
  if constexpr (config::splits > 1) {
    return dense_strides<layer::out_layout, layer::k, layer::groups>(e.n, e.out);
  } else {
    return output_strides(e);
  }
}
using StoredOffset = Select<(config::splits > 1), Index, OutOffset>;

// Where the first output of each of the block's pixels lies. The block works this out while it waits for its
// first inputs. Merged phases can leave the output, so those axes keep their coordinates too.
struct OutputPlaces {
  static constexpr u32 nowhere = 0x80000000;
  static constexpr int words = layout.place_words;
  static constexpr bool has_operand_offsets = !is_same<StoredOffset, Index>;
  struct Place : Vector<u32, words> {  // the offset, then x, y and z
    StoredOffset offset;
  };

  [[no_unique_address]] SharedArray<StoredOffset, has_operand_offsets ? block_pixels : 0> offsets;
  alignas(16) u32 table[block_pixels][words];

  INLINE void fill(const Tile& tile) {
    const Extents& e = tile.extents;
    NO_UNROLL
    for (int pixel = threadIdx.x; pixel < block_pixels; pixel += threads) {
      const Point point = point_in_tile(pixel);
      const Index item = tile.first.item + point.item;
      const Index z = axes.d.output_at(tile.first.z + point.z, tile.phase.d);
      const Index y = axes.h.output_at(tile.first.y + point.y, tile.phase.h);
      const Index x = axes.w.output_at(tile.first.x + point.x, tile.phase.w);
      const bool exists = pixel < tile_pixels && item < e.n && z < e.out.d && y < e.out.h && x < e.out.w;
      const StoredOffset offset = stored_strides(e).pixel(item, z, y, x);
      if constexpr (has_operand_offsets) offsets.data()[pixel] = offset;
      const Index place[] = {exists ? offset_in(offset) : Index(nowhere), x, y, z};
      UNROLL
      for (int i = 0; i < words; ++i) table[pixel][i] = place[i];
    }
  }

  INLINE Place at(int pixel) const {
    const auto entry = load_shared<words>(table[pixel]);
    return {entry, has_operand_offsets ? offsets.data()[pixel] : StoredOffset(entry.words[0])};
  }

  static INLINE bool has_output(const Place& place, Triple<int> phase, Dims size) {
    bool exists = place.words[0] != nowhere;
    if constexpr (merged_phases.w > 1) exists &= inside(place.words[1] + phase.w, size.w);
    if constexpr (merged_phases.h > 1) exists &= inside(place.words[2] + phase.h, size.h);
    if constexpr (merged_phases.d > 1) exists &= inside(place.words[3] + phase.d, size.d);
    return exists;
  }
};

// Stores `length` adjacent outputs, starting at one column of the block.
class ColumnWriter {
 public:
  static constexpr int length = store_width * store_pixels;

  INLINE ColumnWriter(const Tile& tile, const Constants& constants, int column)
      : tile_(tile), column_(tile.group, tile.first_column + column) {
    if constexpr (config::splits == 1) epilogue_ = constants.epilogue<channels>(column);
  }

  INLINE void store(const KernelArgs& args, const OutputPlaces::Place& place, const float* sums) const {
    const Extents& e = tile_.extents;
    const bool exists = column_.exists && OutputPlaces::has_output(place, column_.phase, e.out);
    const StoredOffset offset = place.offset + column_.offset(stored_strides(e));
    if constexpr (config::splits > 1) {
      float* const image = static_cast<float*>(args.workspace) + i64{tile_.split} * output_elements(e);
      store_global_if(exists, image + offset_in(offset), Vector<float, length>::from(sums));
    } else {
      store_outputs_if<length>(exists, args, offset, sums, epilogue_);
    }
  }

 private:
  static constexpr int channels = planar_output ? 1 : store_width;

  const Tile& tile_;
  Column column_;
  Epilogue<channels> epilogue_;
};

INLINE void store_from_registers(const KernelArgs& args, const Tile& tile, const WarpPlace& warp,
                                 const Constants& constants, const OutputPlaces& places, const Sums& sums) {
  UNROLL
  for (int i = 0; i < 2 * column_tiles; i += store_width) {
    const ColumnWriter writer(tile, constants, warp.first_column + column_of_sum<lane_run>(i, lane_quad()));
    UNROLL
    for (int slot = 0; slot < 2 * pixel_tiles; slot += store_pixels) {
      float values[ColumnWriter::length];
      UNROLL
      for (int j = 0; j < ColumnWriter::length; ++j)
        values[j] = sums.at(i + j % store_width, slot / 2, slot % 2 + j / store_width);
      writer.store(args, places.at(warp.first_pixel + store_pixels * lane_in_quad() + 4 * slot), values);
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
  static constexpr int pitch = layout.staging_pitch, slice_pitch = layout.staging_slice_pitch;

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
                                        warp.first_column + column_of_sum<lane_run>(i, lane_quad()));
    UNROLL
    for (int slot = 0; slot < 2 * pixel_tiles; ++slot)
      first[Staging::index(4 * slot, 0)] = sums.at(i, slot / 2, slot % 2);
  }
}

// A thread keeps its place in the line while it walks the lines, so half of its addressing is done once.
INLINE void store_from_staging(const KernelArgs& args, const Tile& tile, const Constants& constants,
                               const OutputPlaces& places, const float* staging) {
  constexpr int across = smaller(threads, Staging::line_vectors), down = threads / across;
  if (threadIdx.x >= across * down) return;
  NO_UNROLL
  for (unsigned vector = threadIdx.x % across; vector < Staging::line_vectors; vector += across) {
    const unsigned place = vector * store_width;
    UNROLL_BY(4)
    for (int round = 0; round < ceil_div(Staging::lines, down); ++round) {
      const unsigned line = round * down + threadIdx.x / across;
      if (Staging::lines % down != 0 && line >= Staging::lines) break;
      float sums[store_width];
      UNROLL
      for (int slice = 0; slice < config::slices; ++slice) {
        const auto part =
            load_shared<store_width>(staging + slice * Staging::slice_pitch + line * Staging::pitch + place);
        UNROLL
        for (int i = 0; i < store_width; ++i) sums[i] = slice == 0 ? part[i] : sums[i] + part[i];
      }
      constexpr int phases = Staging::row_phases;
      const ColumnWriter writer(tile, constants, planar_output ? line * phases + place % phases : place);
      writer.store(args, places.at(planar_output ? place / phases : line), sums);
    }
  }
}
