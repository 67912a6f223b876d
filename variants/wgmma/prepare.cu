// The first pass of wgmma.prepared: the input after its steps, quantised, dense and in nhwc, in the
// workspace. It gets its padding too, unless that is zeros. Thread: one cell of 16 bytes of channels. In nchw
// it takes several adjacent pixels, and turns them in its
//         registers. A warp is a few lanes wide either way, so its loads and its stores fill whole sectors.
#include "device/kernel/portable.cuh"
#include "ops/geometry.h"
#include "variants/common/element_order.cuh"
#include "variants/common/quantized.cuh"
#include "variants/common/terms.cuh"
#include "variants/wgmma/design/preparation.cuh"

using convtune::wgmma::Preparation;

constexpr Preparation pass = FROM_HOST(Preparation);
constexpr int cell_depth = 16 / sizeof(Factor), loads_per_cell = cell_depth * pass.pixels / pass.load_width;

constexpr bool pads = layer::pad_mode != convtune::PadMode::zeros;

template <int axis>
INLINE Index copy_extent(const Sizes& sizes) {
  return pads ? (sizes.out[axis] - 1) * AxisOf<axis>::stride + AxisOf<axis>::span : sizes.in[axis];
}

// The input's pixel that stands at this one of the copy.
INLINE Index source_of(const Sizes& sizes, UIndex pixel) {
  if constexpr (!pads) return pixel;
  const Index x = take(pixel, copy_extent<2>(sizes)), y = take(pixel, copy_extent<1>(sizes)), z = pixel;
  const auto source = [](Index position, Index extent) {
    return convtune::padded_source(layer::pad_mode, position, extent);
  };
  return (source(z - layer::pad.d, sizes.in.d) * sizes.in.h + source(y - layer::pad.h, sizes.in.h)) *
             sizes.in.w +
         source(x - layer::pad.w, sizes.in.w);
}

constexpr bool planar = layer::layout == Layout::nchw;
using Loaded = Vector<Factor, pass.load_width>[loads_per_cell];

INLINE Vector<Factor, cell_depth> cell_of(const Loaded& loaded, int pixel) {
  if constexpr (planar && sizeof(Factor) == 1) {
    Vector<Factor, cell_depth> cell;
    UNROLL
    for (int i = 0; i < cell.word_count; ++i) {
      const auto at = [&](int channel) { return loaded[4 * i + channel].words[pixel / 4]; };
      cell.words[i] = same_byte_of(at(0), at(1), at(2), at(3), pixel % 4);
    }
    return cell;
  } else {
    float values[cell_depth];
    UNROLL
    for (int i = 0; i < cell_depth; ++i)
      values[i] = planar ? loaded[i][pixel] : loaded[i / pass.load_width][i % pass.load_width];
    return Vector<Factor, cell_depth>::from(values);
  }
}

KERNEL(wgmma_prepare, convtune::wgmma::preparing_threads, 2) {
  const Extents e = extents_of(args);
  const Index pixels = copy_extent<0>(e) * copy_extent<1>(e) * copy_extent<2>(e);
  UIndex job = UIndex{blockIdx.x} * convtune::wgmma::preparing_threads + threadIdx.x;
  const Index lane = take(job, pass.pixel_lanes), channel = take(job, layer::c / cell_depth) * cell_depth;
  const Index pixel =
      (take(job, ceil_div(pixels, pass.pixel_lanes * pass.pixels)) * pass.pixel_lanes + lane) * pass.pixels;
  const Index item = job;
  wait_for_earlier_kernels();
  if (item >= e.n || pixel >= pixels) return;

  const Index in_copy = (item * pixels + pixel) * layer::c + channel, source = source_of(e, pixel);
  const InputQuantizer quantize(args);
  Loaded loaded;
  UNROLL
  for (int i = 0; i < loads_per_cell; ++i) {
    const Index number = planar ? (item * layer::c + channel + i) * e.in.volume() + source
                                : (item * e.in.volume() + source) * layer::c + channel + i * pass.load_width;
    loaded[i] = quantize(load_input<pass.load_width>(args, offset_of_input(e, number)));
  }
  UNROLL
  for (int i = 0; i < pass.pixels; ++i)
    store_global(static_cast<Factor*>(args.output) + in_copy + i * layer::c, cell_of(loaded, i));
}
