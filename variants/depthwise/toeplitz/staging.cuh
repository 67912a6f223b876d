// How a block of depthwise.toeplitz moves planes between global and shared memory.
// Staged rows are grouped in strips, one for each row of the matrix product. Strips lie an odd number of
// 16-byte blocks apart, so the eight rows that ldmatrix reads fall in different banks.
#pragma once

#include "device/kernel/predicated.cuh"
#include "device/kernel/shared.cuh"
#include "variants/common/staging.cuh"
#include "variants/depthwise/common/block.cuh"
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

using Block = BlockOf<config::items, 1>;

INLINE Block place_block(const Tensors& tensors, UIndex id) {
  const Dims tile = take_tile(id, tensors.size);
  const Index channel = take(id, layer::k);
  return Block(tensors, id * config::items, channel, tile);
}

// Here and in flush(), a thread moves the same piece of all the rows of a strip.
INLINE void start_loading(const KernelArgs& args, const Block& block, int plane) {
  constexpr int vector = config::vector, pieces = row_size / vector;
  const auto place_at = [&](int i, int /*plane*/, int in_strip) {
    const auto [item, strip, piece] = unflatten<config::items, geometry.input_strips, pieces>(i);
    const int row = strip * strip_rows + in_strip;
    const int column = geometry.first_block * block_size + piece * vector - geometry.skew;
    const bool has_column = block.has_item(item) & block.d.is_inside(plane) & block.w.is_inside(column) &
                            (column < width.inputs());
    return PiecePlace<InOffset>{
        item * geometry.item_pitch + strip * geometry.strip_pitch + piece * vector + in_strip * row_size,
        block.input_offset(0, row, column) + item * block.from.n,
        static_cast<bool>(has_column & block.h.is_inside(row))};
  };
  if (plane < depth.inputs()) {
    stage_pieces<threads, vector, 1, strip_rows, config::items * geometry.input_strips * pieces>(
        shared().planes.inputs[plane], args, block.input + block.input_offset(plane, 0, 0), place_at);
  }
  commit_copies();
}

INLINE void flush(const KernelArgs& args, const Block& block, int plane) {
  constexpr int vector = geometry.store_vector, pieces = width.outputs / vector;
  const auto place_at = [&](int i, int /*plane*/, int in_strip) {
    const auto [item, strip, piece] = unflatten<config::items, strips, pieces>(i);
    const int row = strip * config::rows + in_strip, column = piece * vector;
    const bool has_column = block.has_item(item) & block.d.is_stored(plane) & block.w.is_stored(column);
    return PiecePlace<OutOffset>{
        (item * strips + strip) * geometry.output_pitch + column + in_strip * width.outputs,
        block.output + block.output_offset(plane, row, column) + item * block.to.n,
        static_cast<bool>(has_column & block.h.is_stored(row))};
  };
  Transfer<threads, 1, config::rows, config::items * strips * pieces, 32>::for_each([&](const auto& item) {
    const auto at = item.address(place_at);
    store_global_if(at.in_tensor, output_of(args) + offset_in(at.own.global) + offset_in(at.step.global),
                    load_shared<vector>(at.in_shared(shared().planes.outputs[plane])));
  });
}
