// The first pass of wgmma.prepared: the input after its steps, dense and in nhwc, in the workspace.
// Thread: one cell of 16 bytes of channels. In nchw it takes several adjacent pixels, and turns them in its
//         registers. A warp is a few lanes wide either way, so its loads and its stores fill whole sectors.
#include "variants/common/element_order.cuh"
#include "variants/common/input.cuh"
#include "variants/wgmma/design/preparation.cuh"

using convtune::wgmma::Preparation;

constexpr Preparation pass = FROM_HOST(Preparation);
constexpr int cell_depth = 16 / sizeof(In), loads_per_cell = cell_depth * pass.pixels / pass.load_width;

KERNEL(wgmma_prepare, convtune::wgmma::preparing_threads, 2) {
  const Extents e = extents_of(args);
  const Index pixels = e.in.volume();
  UIndex job = UIndex{blockIdx.x} * convtune::wgmma::preparing_threads + threadIdx.x;
  const Index lane = take(job, pass.pixel_lanes), channel = take(job, layer::c / cell_depth) * cell_depth;
  const Index pixel =
      (take(job, ceil_div(pixels, pass.pixel_lanes * pass.pixels)) * pass.pixel_lanes + lane) * pass.pixels;
  const Index item = job;
  const bool exists = item < e.n && pixel < pixels;
  const Index in_copy = exists ? (item * pixels + pixel) * layer::c + channel : 0;

  wait_for_earlier_kernels();
  if (!exists) return;
  float values[pass.pixels][cell_depth];
  UNROLL
  for (int i = 0; i < loads_per_cell; ++i) {
    constexpr bool planar = layer::layout == Layout::nchw;
    const Index number =
        planar ? (item * layer::c + channel + i) * pixels + pixel : in_copy + i * pass.load_width;
    const auto loaded = load_input<pass.load_width>(args, offset_of_input(e, number));
    UNROLL
    for (int j = 0; j < pass.load_width; ++j)
      values[planar ? j : 0][planar ? i : i * pass.load_width + j] = loaded[j];
  }
  UNROLL
  for (int i = 0; i < pass.pixels; ++i)
    store_global(static_cast<In*>(args.workspace) + in_copy + i * layer::c,
                 Vector<In, cell_depth>::from(values[i]));
}
