// How a block of depthwise.pairs moves rows between global and shared memory.
// A staged row is [item][pixel][pitch]. Each thread copies the same few pieces of every row, and keeps their
// routes for all steps. Given stage_pieces(), the compiler works them out again in each.
#pragma once

#include "device/kernel/shared.cuh"
#include "variants/depthwise/common/access.cuh"
#include "variants/depthwise/common/block.cuh"
#include "variants/depthwise/pairs/geometry.cuh"

constexpr PairsGeometry geometry = FROM_HOST(PairsGeometry);
constexpr int threads = geometry.threads, items = geometry.items, pitch = geometry.pitch;
constexpr int steps = geometry.steps, vector = config::vector, input_planes = depth.inputs();
constexpr int input_row_size = items * geometry.item_pixels * pitch, output_row_size = 64 * pitch;

struct Shared {
  SharedArray<In, geometry.input_slots * input_planes * input_row_size> inputs;
  [[no_unique_address]] SharedArray<
      Out, planar_output ? 0 : geometry.output_slots * depth.outputs * output_row_size>
      outputs;
  // Were it in a register, the assembler would put off all watching, and hold the sums for it.
  volatile u32 alarm;

  INLINE In* input(int plane, int row) {
    return inputs.data() +
           ((row - geometry.first_row) % geometry.input_slots * input_planes + plane) * input_row_size;
  }
  INLINE Out* output(int plane, int row) {
    return outputs.data() + (row % geometry.output_slots * depth.outputs + plane) * output_row_size;
  }
};
INLINE Shared& shared() { return shared_as<Shared, geometry.shared_bytes>(); }

using Block = BlockOf<items, config::channels>;

INLINE Block place_block(const Tensors& tensors, UIndex id) {
  const Index channel = take(id, ceil_div(layer::k, config::channels)) * config::channels;
  Dims tile;
  tile.w = take(id, width.tiles(tensors.size.out.w));
  tile.d = take(id, depth.tiles(tensors.size.out.d));
  tile.h = take(id, height.tiles(tensors.size.out.h));
  return Block(tensors, id * items, channel, tile);
}

// One of a thread's pieces of a row of `pixels` pixels for each item. If the block has all channels and no
// gap between its pixels, a piece may straddle two of them.
template <int pixels>
struct Piece {
  static constexpr int per_item = pixels * config::channels / vector;
  static constexpr int per_thread = ceil_div(items * per_item, threads);

  int item, pixel, channel;
  bool exists;

  INLINE explicit Piece(int number) {
    const u32 id = number * threads + threadIdx.x, element = id % per_item * vector;
    item = id / per_item;
    pixel = element / config::channels;
    channel = element % config::channels;
    exists = (number + 1) * threads <= items * per_item || id < items * per_item;
  }
};

// The staged pixels outside [first_pixel, end_pixel) are padding for every block, so they are written once.
INLINE void clear_side_padding() {
  constexpr int copied = (geometry.end_pixel - geometry.first_pixel) * pitch;
  constexpr int pieces = (geometry.item_pixels * pitch - copied) / vector;
  if constexpr (pieces > 0) {
    for (u32 i = threadIdx.x; i < geometry.input_slots * input_planes * items * pieces; i += threads) {
      const int element = i % pieces * vector;
      In* item = shared().inputs.data() + i / pieces * geometry.item_pixels * pitch;
      store_shared(item + element + (element < geometry.first_pixel * pitch ? 0 : copied),
                   Vector<In, vector>{});
    }
  }
}

class InputCopier {
 public:
  INLINE InputCopier(const KernelArgs& args, const Block& block) : block_(block) {
    unrolled<Pieces::per_thread>([&]<int i>() {
      const Pieces piece(i);
      const int pixel = geometry.first_pixel + piece.pixel, column = pixel - geometry.skew;
      const InOffset offset =
          block.input + block.input_offset(0, 0, column) + piece.item * block.from.n + piece.channel;
      routes_[i] = {
          advanced(args, offset, 0), (piece.item * geometry.item_pixels + pixel) * pitch + piece.channel,
          piece.exists,
          block.has_item(piece.item) && block.has_channel(piece.channel) && block.w.is_inside(column)};
    });
  }

  // Commits a group even past the last step, so that every step waits for the same number.
  INLINE void start(int step) const {
    unrolled<Pieces::per_thread>([&]<int i>() {
      const Route& route = routes_[i];
      if (!route.exists) return;
      UNROLL
      for (int j = 0; j < config::step_rows * input_planes; ++j) {
        const int row = geometry.first_row + step * config::step_rows + j / input_planes,
                  plane = j % input_planes;
        if (row >= geometry.end_row || depth.never_inside(plane)) continue;
        stage_input<vector>(shared().input(plane, row) + route.shared, route.global,
                            block_.input_offset(plane, row, 0),
                            route.inside && block_.d.has_input(plane) && block_.h.has_input(row));
      }
    });
    commit_copies();
  }

 private:
  using Pieces = Piece<geometry.end_pixel - geometry.first_pixel>;
  struct Route {
    KernelArgs global;
    int shared;
    bool exists, inside;
  };

  const Block block_;
  Route routes_[Pieces::per_thread];
};

class OutputCopier {
 public:
  INLINE OutputCopier(const KernelArgs& args, const Block& block) : block_(block) {
    unrolled<Pieces::per_thread>([&]<int i>() {
      const Pieces piece(i);
      const OutOffset offset =
          block.output + block.output_offset(0, 0, piece.pixel) + piece.item * block.to.n + piece.channel;
      routes_[i] = {
          output_of(args) + offset_in(offset),
          piece.exists ? (piece.item * width.outputs + piece.pixel) * pitch + piece.channel : 0,
          block.has_item(piece.item) && block.has_channel(piece.channel) && block.w.is_stored(piece.pixel)};
    });
  }

  // The rows that a step completed.
  INLINE void flush(int step) const {
    UNROLL
    for (int i = 0; i < geometry.output_slots * depth.outputs; ++i) {
      const int row = geometry.rows_complete(step) + i / depth.outputs, plane = i % depth.outputs;
      if (row >= geometry.rows_complete(step + 1)) continue;
      const bool has_row = block_.d.has_output(plane) && block_.h.has_output(row);
      unrolled<Pieces::per_thread>([&]<int j>() {
        store_global_if(has_row && routes_[j].exists,
                        routes_[j].global + offset_in(block_.output_offset(plane, row, 0)),
                        load_shared<vector>(shared().output(plane, row) + routes_[j].shared));
      });
    }
  }

 private:
  using Pieces = Piece<width.outputs>;
  struct Route {
    Out* global;
    int shared;
    bool exists;
  };

  const Block block_;
  Route routes_[Pieces::per_thread];
};
