// The epilogue of every element of a tensor, in the order of memory.
// Thread: `vectors` vectors of adjacent elements, all loaded before the first is stored. They lie a whole
//         number of pixels apart where channels come last, so they share their bias, scale and slopes.
// Warp:   adjacent vectors, whatever the channel count: a vector may straddle pixels or planes, but no gap.
// Each element is read and written by one thread, so input and output may be one buffer.
#pragma once

#include "variants/common/element_order.cuh"
#include "variants/common/quantized.cuh"
#include "variants/elementwise/geometry.cuh"

using convtune::FlatPass;

constexpr FlatPass pass = FROM_HOST(FlatPass);
constexpr int threads = pass.threads, vectors = pass.vectors, width = pass.width;

// Every layout is a series of runs, in each of which `cycle` channels take turns.
constexpr Index cycle = pass.cycle;
constexpr Index runs_per_item = layer::k / cycle;

// Follows the channel from one element to the next.
struct ChannelWalk {
  Index run_length, turn, position, run;

  INLINE ChannelWalk(const Extents& e, UIndex element) {
    run_length = e.out.volume() * (layer::out_layout == Layout::nchw ? 1 : e.n * cycle);
    turn = element % cycle;
    position = take(element, run_length);
    run = element % runs_per_item;
  }

  INLINE Index channel() const { return run * cycle + turn; }

  INLINE void advance() {
    turn = turn + 1 == cycle ? 0 : turn + 1;
    if (runs_per_item > 1 && ++position == run_length) {
      position = 0;
      run = run + 1 == runs_per_item ? 0 : run + 1;
    }
  }
};

// The constants of each element of a vector.
template <int N>
INLINE Epilogue<N> epilogue_at(const KernelArgs& args, const Extents& e, Index element) {
  ChannelWalk walk(e, element);
  if constexpr (cycle % N == 0) return Epilogue<N>(args, walk.channel());
  const bool one_channel = layer::k == 1 || (cycle == 1 && !layer::size_generic && walk.run_length % N == 0);
  Epilogue<N> all;
  UNROLL
  for (int i = 0; i < N; ++i) {
    const Epilogue<1> one(args, walk.channel());
    UNROLL
    for (int v = 0; v < most_vectors; ++v) all.vectors[v].words[i] = one.vectors[v].words[0];
    if (!one_channel) walk.advance();
  }
  return all;
}

// Finishes `count` vectors of N elements that start `step` elements apart, as far as they lie before `end`.
// Elements are numbered as in a dense tensor.
// Sums::load() gives the sums, and Sums::prepare(), if there is one, changes them once all are on their way.
// A Sums::finish() takes the place of the epilogue. If there is a Sums::mend(), it finishes each element of a
// vector that fails Sums::are_sound().
template <class Sums, int N, int count>
INLINE void finish_vectors(const KernelArgs& args, const Extents& e, Index first, Index step, Index end) {
  if (first >= end) return;
  constexpr bool mends = requires { &Sums::mend; };
  decltype(Sums::template load<N>(args, 0, true)) inputs[count];
  Residuals<N> residuals[count];
  UNROLL
  for (int v = 0; v < count; ++v) {
    inputs[v] = Sums::template load<N>(args, first + v * step, first + v * step < end);
    residuals[v] = load_residual<N>(args, offset_of_output(e, first + v * step), first + v * step < end);
  }
  if constexpr (requires { Sums::prepare(args, inputs, first, step, end); })
    Sums::prepare(args, inputs, first, step, end);
  Epilogue<N> epilogues[count];
  UNROLL
  for (int v = 0; v < count; ++v)
    epilogues[v] = v > 0 && runs_per_item == 1 ? epilogues[0] : epilogue_at<N>(args, e, first + v * step);
  const OutputQuantizer quantize(args);
  u32 unsound = 0;  // a bit for each vector
  UNROLL
  for (int v = 0; v < count; ++v) {
    if constexpr (mends) unsound |= u32{!Sums::are_sound(inputs[v])} << v;
    float values[N];
    UNROLL
    for (int i = 0; i < N; ++i) values[i] = inputs[v][i];
    Vector<Out, N> outputs;
    if constexpr (requires { Sums::finish(quantize, values); }) {
      outputs = Sums::finish(quantize, values);
    } else {
      outputs = quantize.finish(values, epilogues[v], residuals[v]);
    }
    if (first + v * step < end && (unsound >> v & 1) == 0)
      store_global(output_of(args) + offset_in(offset_of_output(e, first + v * step)), outputs);
  }
  if constexpr (mends) {
    NO_UNROLL
    for (; unsound != 0; unsound >>= 1, first += step) {
      NO_UNROLL
      for (int i = 0; i < N && (unsound & 1) != 0; ++i) Sums::mend(args, e, first + i);
    }
  }
}

template <class Sums>
INLINE void flat_pass(const KernelArgs& args) {
  const Extents e = extents_of(args);
  const Index elements = e.n * e.out.volume() * layer::k;
  const Index leftover = elements % width;

  constexpr Index spacing = pass.spacing;  // in vectors
  // A quantiser stands between two layers that go forwards. Going backwards, it finds the end of its input in
  // the L2 cache, and leaves the start of its output there.
  const UIndex block = is_8_bit(layer::out_type) ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  UIndex thread = block * threads + threadIdx.x;
  const Index place = take(thread, spacing);
  const Index first = (static_cast<Index>(thread) * vectors * spacing + place) * width;
  wait_for_earlier_kernels();
  finish_vectors<Sums, width, vectors>(args, e, first, spacing * width, elements - leftover);

  if (leftover > 0 && blockIdx.x == gridDim.x - 1)
    finish_vectors<Sums, 1, 1>(args, e, elements - leftover + threadIdx.x, 0, elements);
}
