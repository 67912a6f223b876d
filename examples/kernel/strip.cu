// A depthwise convolution in NHWC. Try it with: convtune tune depthwise --kernel examples/kernel/strip.cu
// Thread: `channels` adjacent channels of `outputs` adjacent outputs in one row, summed in registers.
// Warp:   adjacent channels first, so that its loads and stores coalesce.

/* convtune
entry:   strip
summary: depthwise; each thread sums a strip of one row in registers
op:      conv
dtype:   f16, bf16, f32, tf32
layout:  nhwc
fuses:   bias, scale, residual, act, add, in_act
require: rank <= 2 && groups == c && k == c
require: dilation_w == 1 && filter_w <= 9 && stride_w <= 4

param:   threads = 128, 256
param:   channels = 4, 8, 2, 1
param:   outputs = 4, 2, 8
require: c % channels == 0

let:     window = (outputs - 1) * stride_w + filter_w  // the inputs under one strip
let:     strips = n * out_h * ceil_div(out_w, outputs)
grid:    ceil_div(strips * (c / channels), threads)
block:   threads
*/
#include <convtune/kernel.cuh>

KERNEL(strip, config::threads, 1) {
  using config::channels, config::outputs;
  const Extents e = extents_of(args);
  UIndex id = UIndex{blockIdx.x} * config::threads + threadIdx.x;
  const Index channel = take(id, layer::c / channels) * channels;
  const Index x = take(id, ceil_div(e.out.w, outputs)) * outputs;
  const Index y = take(id, e.out.h);
  const auto item = static_cast<Index>(id);
  if (item >= e.n) return;

  const Epilogue<channels> epilogue(args, channel);
  const In* weights = packed_weights_of<In>(args) + channel;  // [row, column, channel]
  const Index left = x * layer::stride.w - layer::pad.w;
  float sums[outputs][channels] = {};
  UNROLL_BY(3)
  for (int r = 0; r < layer::filter.h; ++r) {
    const Index top = y * layer::stride.h + r * layer::dilation.h - layer::pad.h;
    const KernelArgs row = input_from(args, input_strides(e).pixel(item, 0, top, left) + channel);
    Vector<In, channels> inputs[derived::window];
    UNROLL
    for (int i = 0; i < derived::window; ++i)
      inputs[i] = load_input<channels>(row, i * layer::c, inside(top, e.in.h) && inside(left + i, e.in.w));
    UNROLL
    for (int s = 0; s < layer::filter.w; ++s) {
      const auto weight = load_global<channels>(weights + (r * layer::filter.w + s) * layer::c);
      UNROLL
      for (int o = 0; o < outputs; ++o) {
        UNROLL
        for (int j = 0; j < channels; ++j) sums[o][j] += inputs[o * layer::stride.w + s][j] * weight[j];
      }
    }
  }

  const Index first = output_strides(e).pixel(item, 0, y, x) + channel;
  UNROLL
  for (int o = 0; o < outputs; ++o) {
    if (x + o < e.out.w) store_outputs<channels>(args, first + o * layer::k, sums[o], epilogue);
  }
}
