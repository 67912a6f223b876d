// The first pass of a kernel that cannot read the caller's input: a copy that is quantised, dense and in
// nhwc. Thread: one piece. Neighbours take what is adjacent in the input.
#include "variants/quantized/source.cuh"

using convtune::quantized::preparing_threads;

constexpr int piece = source.piece, width = source.load_width;
constexpr Index pieces_per_run = source.run_bytes / piece, pieces_per_pixel = source_runs * pieces_per_run;

KERNEL(quantized_prepare, preparing_threads, 2) {
  const Extents e = extents_of(args);
  UIndex job = UIndex{blockIdx.x} * preparing_threads + threadIdx.x;
  Index in_pixel = 0;
  if constexpr (layer::layout != Layout::nchw) in_pixel = take(job, pieces_per_pixel);
  const Index x = take(job, e.in.w), y = take(job, e.in.h), z = take(job, e.in.d);
  if constexpr (layer::layout == Layout::nchw) in_pixel = take(job, pieces_per_pixel);
  const Index item = job;
  wait_for_earlier_kernels();
  if (item >= e.n) return;

  const InputQuantizer input(args);
  const Strides strides = own_strides(input_strides(e));
  const In* const pixel = input_of(args) + strides.pixel(item, z, y, x);
  const Index run = in_pixel / pieces_per_run, first = in_pixel % pieces_per_run * piece;
  Vector<Factor, piece> made{};
  UNROLL
  for (int at = 0; at < piece; at += width) {
    const Index channel = run * source.run_channels + first + at;
    const bool exists = source.run_channels == source.run_bytes || first + at < source.run_channels;
    Vector<Factor, width> part = input.padding<width>();
    if (exists)
      part = input(load_global<width>(pixel + offset_of_channel<layer::c_per_group>(strides, channel)));
    UNROLL
    for (int i = 0; i < part.word_count; ++i)
      made.words[at / 4 + i] |= (part.words[i] & ~0u >> 8 * larger(4 - width, 0)) << at % 4 * 8;
  }
  store_global(static_cast<Factor*>(args.output) + source_strides(e).pixel(item, z, y, x) + in_pixel * piece,
               made);
}
