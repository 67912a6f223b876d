// bias_act where the layout changes.
// Block: a tile of up to 32 channels by some pixels, turned in shared memory, so that the lanes follow the
//        input's fastest axis when they load and the output's when they store.
#include "device/kernel/shared.cuh"
#include "variants/common/element_order.cuh"
#include "variants/common/quantized.cuh"
#include "variants/elementwise/geometry.cuh"

using convtune::RelayoutTile;

constexpr RelayoutTile shape = FROM_HOST(RelayoutTile);
constexpr int tile_channels = shape.channels, tile_pixels = shape.pixels, pitch = shape.pitch();
constexpr int steps = ceil_div(tile_channels * tile_pixels, config::threads);

// One of a thread's elements, when the tile is walked in the order of a layout.
struct Element {
  int slot;
  Index channel, number;  // as in a dense tensor
  bool valid;
};

template <Layout layout>
INLINE Element element_of(const Extents& e, int step) {
  UIndex block = blockIdx.x;
  const Index first_channel = take(block, ceil_div(layer::k, tile_channels)) * tile_channels;
  const Index first_pixel = take(block, ceil_div(e.out.volume(), tile_pixels)) * tile_pixels;

  const u32 number = threadIdx.x + step * config::threads;
  const int across = layout == Layout::nchw ? number / tile_pixels : number % tile_channels;
  const int along = layout == Layout::nchw ? number % tile_pixels : number / tile_channels;
  const Index channel = first_channel + across, pixel = first_pixel + along;

  const Strides strides = dense_strides<layout, layer::k, layer::groups>(e.n, e.out);
  const Index channel_offset =
      layout == Layout::gnhwc ? channel / layer::k_per_group * strides.group + channel % layer::k_per_group
                              : channel * strides.channel;
  return {across * pitch + along, channel, strides.pixel(block, 0, 0, pixel) + channel_offset,
          number < tile_channels * tile_pixels && channel < layer::k && pixel < e.out.volume()};
}

KERNEL(bias_act_relayout, config::threads, 1) {
  const Extents e = extents_of(args);
  float* const tile = shared_as<SharedArray<float, tile_channels * pitch>, shape.shared_bytes()>().data();

  wait_for_earlier_kernels();
  float inputs[steps];
  UNROLL
  for (int step = 0; step < steps; ++step) {
    const Element from = element_of<layer::layout>(e, step);
    inputs[step] = load_input<1>(args, offset_of_input(e, from.number), from.valid)[0];
  }
  UNROLL
  for (int step = 0; step < steps; ++step) {
    const Element from = element_of<layer::layout>(e, step);
    if (from.valid) tile[from.slot] = inputs[step];
  }
  __syncthreads();

  UNROLL
  for (int step = 0; step < steps; ++step) {
    const Element to = element_of<layer::out_layout>(e, step);
    if (to.valid)
      QuantizedEpilogue<1>(args, to.channel).store(args, offset_of_output(e, to.number), tile + to.slot);
  }
}
