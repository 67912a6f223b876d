// How a block of depthwise.toeplitz moves planes between global and shared memory.
// Staged rows are grouped in strips, one for each row of the matrix product. Strips lie an odd number of
// 16-byte blocks apart, so the eight rows that ldmatrix reads fall in different banks.
#pragma once

#include "device/kernel/shared.cuh"
#include "variants/common/epilogue.cuh"
#include "variants/depthwise/common/access.cuh"
#include "variants/depthwise/common/place.cuh"
#include "variants/depthwise/toeplitz/geometry.cuh"

constexpr ToeplitzGeometry geometry = FROM_HOST(ToeplitzGeometry);
constexpr int threads = geometry.threads, strips = geometry.strips, strip_rows = geometry.strip_rows;
constexpr int block_size = 16 / sizeof(In),
              row_size = (geometry.end_block - geometry.first_block) * block_size;
constexpr bool streams = config::stages > 1;

using InputPlanes = SharedRing<In, config::items * geometry.item_pitch, config::stages>;
using OutputPlanes = SharedRing<Out, 16 * config::warps_down * geometry.output_pitch, streams ? 2 : 1>;
struct StreamedPlanes {
  InputPlanes inputs;
  OutputPlanes outputs;
};
union SinglePlane {
  InputPlanes inputs;
  OutputPlanes outputs;
};

struct Shared {
  [[no_unique_address]] SharedArray<u32, geometry.bands_in_registers ? 0 : geometry.channel_words()> bands;
  Select<streams, StreamedPlanes, SinglePlane> planes;
};
INLINE Shared& shared() { return shared_as<Shared, geometry.shared_bytes>(); }

struct BlockPlace : Place {
  Index items_left;

  INLINE bool has_item(int item) const { return item < config::items && item < items_left; }
};

INLINE BlockPlace place_block(const KernelArgs& args, UIndex id) {
  const Tensors tensors(args);
  Dims tile;
  tile.w = take(id, width.tiles(tensors.size.out.w));
  tile.h = take(id, height.tiles(tensors.size.out.h));
  tile.d = take(id, depth.tiles(tensors.size.out.d));
  const Index channel = take(id, layer::k), item = id * config::items;
  return {Place(tensors, item, channel, tile), tensors.size.n - item};
}

// A thread moves the same piece of all the rows of a strip, which shares its index arithmetic among them.
template <int pieces, int strips_per_item, class Move>
INLINE void for_own_pieces(Move move) {
  constexpr int count = config::items * strips_per_item * pieces;
  UNROLL
  for (int first = 0; first < count; first += threads) {
    UIndex id = first + threadIdx.x;
    if (first + threads > count && id >= count) break;
    const int piece = take(id, pieces), strip = take(id, strips_per_item);
    move(static_cast<int>(id), strip, piece);
  }
}

INLINE void start_loading(const KernelArgs& args, const BlockPlace& block, int plane) {
  constexpr int vector = config::vector;
  if (plane < depth.inputs()) {
    for_own_pieces<row_size / vector, geometry.input_strips>([&](int item, int strip, int piece) {
      const int first_row = strip * strip_rows,
                column = geometry.first_block * block_size + piece * vector - geometry.skew;
      const bool has_column = block.has_item(item) && block.d.is_inside(plane) && block.w.is_inside(column) &&
                              column < width.inputs();
      In* to = shared().planes.inputs[plane] + item * geometry.item_pitch + strip * geometry.strip_pitch +
               piece * vector;
      const KernelArgs from =
          advanced(args, block.input + block.input_offset(plane, first_row, column) + item * block.from.n, 0);
      UNROLL
      for (int i = 0; i < strip_rows; ++i)
        stage_input_if<vector>(has_column && block.h.is_inside(first_row + i), to + i * row_size, from,
                               block.input_offset(0, i, 0));
    });
  }
  commit_copies();
}

INLINE void flush(const KernelArgs& args, const BlockPlace& block, int plane) {
  constexpr int vector = geometry.store_vector;
  for_own_pieces<width.outputs / vector, strips>([&](int item, int strip, int piece) {
    const int first_row = strip * config::rows, column = piece * vector;
    const bool has_column = block.has_item(item) && block.d.is_stored(plane) && block.w.is_stored(column);
    const Out* from =
        shared().planes.outputs[plane] + (item * strips + strip) * geometry.output_pitch + column;
    Out* to =
        output_of(args) + (block.output + block.output_offset(plane, first_row, column) + item * block.to.n);
    UNROLL
    for (int i = 0; i < config::rows; ++i)
      store_global_if(has_column && block.h.is_stored(first_row + i), to + block.output_offset(0, i, 0),
                      load_shared<vector>(from + i * width.outputs));
  });
}
