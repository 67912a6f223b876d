// The columns of a group's product: its output channels, times the output phases of a transposed layer that
// are merged into one product. They are numbered in the order in which their outputs lie in memory.
#pragma once

#include "variants/common/epilogue.cuh"

template <bool planar_output, int phases_d, int phases_h, int phases_w>
struct ColumnOf {
  static constexpr Index count = layer::k_per_group * phases_d * phases_h * phases_w;

  bool exists;
  Index channel;  // over all groups
  Triple<int> phase;

  INLINE ColumnOf(Index group, UIndex number) : exists(number < count) {
    if constexpr (!planar_output) channel = take(number, layer::k_per_group);
    phase.w = take(number, phases_w);
    phase.h = take(number, phases_h);
    phase.d = take(number, phases_d);
    if constexpr (planar_output) channel = number;
    channel = exists ? channel + group * layer::k_per_group : layer::k;
  }

  // The inverse of the constructor.
  static INLINE UIndex number_of(Index channel_in_group, Triple<int> phase) {
    const int phase_number = (phase.d * phases_h + phase.h) * phases_w + phase.w;
    return planar_output ? channel_in_group * (phases_d * phases_h * phases_w) + phase_number
                         : phase_number * layer::k_per_group + channel_in_group;
  }

  // In the epilogue's vectors. `others` has the phases of the axes that are not merged.
  INLINE Index place_in_vector(Triple<int> others) const {
    if constexpr (!layer::spec.shuffles) return channel;
    constexpr Triple<int> stride = layer::stride;
    return ((channel * stride.d + others.d + phase.d) * stride.h + others.h + phase.h) * stride.w + others.w +
           phase.w;
  }

  // From the first channel and phase of its pixel.
  template <class Offset>
  INLINE Offset offset(const StridesOf<Offset>& output) const {
    return channel * output.channel + output.pixel(0, phase.d, phase.h, phase.w);
  }
};

// The epilogue's constants for a block's columns, in shared memory. Read from global memory only when the
// sums are ready, they would add a cache miss to the end of every block.
template <class Column, int columns>
struct ColumnConstants {
  float vectors[most_vectors][columns];

  template <int threads>
  INLINE void start_copy(const KernelArgs& args, Index group, Index first_column, int thread = threadIdx.x,
                         Triple<int> phase = {}) {
    NO_UNROLL
    for (int i = thread; i < columns; i += threads) {
      const Column column(group, first_column + i);
      Epilogue<1>::for_each_vector([&]<StepKey key>() {
        copy_async<4>(vectors[vector_number<key>] + i,
                      vector_of<key>(args) + (is_one_value<key> ? 0 : column.place_in_vector(phase)),
                      column.exists);
      });
    }
  }

  template <int N>
  INLINE Epilogue<N> epilogue(int first) const {
    Epilogue<N> result;
    Epilogue<N>::for_each_vector([&]<StepKey key>() {
      result.vectors[vector_number<key>] = load_shared<N>(vectors[vector_number<key>] + first);
    });
    return result;
  }
};
