// How a block of depthwise.pairs moves rows between global and shared memory.
// A staged row is [item][pixel][pitch]. Each thread copies the same few pieces of every row, and keeps their
// routes for all steps. Given stage_pieces(), the compiler works them out again in each.
#pragma once

#include "device/kernel/predicated.cuh"
#include "device/kernel/shared.cuh"
#include "variants/depthwise/common/block.cuh"
#include "variants/depthwise/pairs/geometry.cuh"

constexpr PairsGeometry geometry = FROM_HOST(PairsGeometry);
constexpr int threads = geometry.threads, items = geometry.items, pitch = geometry.pitch;
constexpr int steps = geometry.steps, vector = config::vector, input_planes = depth.inputs();
constexpr int input_row_size = items * geometry.item_pixels * pitch, output_row_size = 64 * pitch;
constexpr int output_rows = planar_output ? 0 : geometry.output_slots * depth.outputs;

struct Shared {
  SharedArray<In, geometry.input_slots * input_planes * input_row_size> inputs;
  [[no_unique_address]] SharedArray<Out, output_rows * output_row_size> outputs;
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

// The way of one piece of a row. Another row's lies a constant offset from it.
struct Route {
  KernelArgs global;
  int shared;
  bool exists, in_tensor;
};

// Of a thread's pieces of a row of `pixels` pixels for each item. If the block has all channels and no gap
// between its pixels, a piece may straddle two of them.
template <int pixels>
struct Routes {
  static constexpr int per_item = pixels * config::channels / vector,
                       count = ceil_div(items * per_item, threads);
  Route of[count];

  template <class RouteOf>
  INLINE explicit Routes(RouteOf route_of) {
    unrolled<count>([&]<int i>() {
      const u32 id = i * threads + threadIdx.x, element = id % per_item * vector;
      const int item = id / per_item, channel = element % config::channels;
      const bool exists = (i + 1) * threads <= items * per_item || id < items * per_item;
      of[i] = route_of(item, element / config::channels, channel, exists);
    });
  }
};
using InputRoutes = Routes<geometry.end_pixel - geometry.first_pixel>;
using OutputRoutes = Routes<width.outputs>;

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

INLINE InputRoutes input_routes(const KernelArgs& args, const Block& block) {
  return InputRoutes([&](int item, int copied_pixel, int channel, bool exists) {
    const int pixel = geometry.first_pixel + copied_pixel, column = pixel - geometry.skew;
    const InOffset offset = block.input + block.input_offset(0, 0, column) + item * block.from.n + channel;
    return Route{advanced(args, offset, 0), (item * geometry.item_pixels + pixel) * pitch + channel, exists,
                 block.has_item(item) && block.has_channel(channel) && block.w.is_inside(column)};
  });
}

INLINE OutputRoutes output_routes(const KernelArgs& args, const Block& block) {
  return OutputRoutes([&](int item, int pixel, int channel, bool exists) {
    const OutOffset offset = block.output + block.output_offset(0, 0, pixel) + item * block.to.n + channel;
    return Route{advanced(args, 0, offset), exists ? (item * width.outputs + pixel) * pitch + channel : 0,
                 exists, block.has_item(item) && block.has_channel(channel) && block.w.is_stored(pixel)};
  });
}

// Commits a group even past the last step, so that every step waits for the same number.
INLINE void start_loading(const Block& block, const InputRoutes& routes, int step) {
  unrolled<InputRoutes::count>([&]<int i>() {
    const Route& route = routes.of[i];
    if (!route.exists) return;
    UNROLL
    for (int j = 0; j < config::step_rows * input_planes; ++j) {
      const int row = geometry.first_row + step * config::step_rows + j / input_planes,
                plane = j % input_planes;
      if (row >= geometry.end_row || depth.never_inside(plane)) continue;
      stage_input<vector>(shared().input(plane, row) + route.shared, route.global,
                          block.input_offset(plane, row, 0),
                          route.in_tensor && block.d.has_input(plane) && block.h.has_input(row));
    }
  });
  commit_copies();
}

// The rows that a step completed.
INLINE void flush(const Block& block, const OutputRoutes& routes, int step) {
  UNROLL
  for (int i = 0; i < output_rows; ++i) {
    const int row = geometry.rows_complete(step) + i / depth.outputs, plane = i % depth.outputs;
    if (row >= geometry.rows_complete(step + 1)) continue;
    const bool has_row = block.d.has_output(plane) && block.h.has_output(row);
    unrolled<OutputRoutes::count>([&]<int j>() {
      const Route& route = routes.of[j];
      store_global_if(has_row && route.in_tensor,
                      output_of(route.global) + offset_in(block.output_offset(plane, row, 0)),
                      load_shared<vector>(shared().output(plane, row) + route.shared));
    });
  }
}
