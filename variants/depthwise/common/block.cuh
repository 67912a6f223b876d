// What the blocks of the kernels on tensor cores share: their place, and their cold path.
#pragma once

#include "variants/common/repair.cuh"
#include "variants/depthwise/common/place.cuh"

template <int items, int channels>
struct BlockOf : PlaceOfMany<items, channels> {
  using PlaceOfMany<items, channels>::PlaceOfMany;

  // `threads` threads go over the outputs in `count` channels. weight_index(channel among those, tap) says
  // where a weight lies among the packed ones.
  template <int threads, int count, class WeightIndex>
  INLINE void repair(const KernelArgs& args, const Tensors& tensors, u32 thread, int first_channel,
                     WeightIndex weight_index) const {
    const Repairer repairer(args, tensors.size, tensors.from, tensors.to);
    NO_UNROLL
    for (UIndex i = thread; i < items * depth.outputs * height.outputs * width.outputs * count;
         i += threads) {
      UIndex rest = i;
      const int own = take(rest, count), column = take(rest, width.outputs);
      const int row = take(rest, height.outputs), plane = take(rest, depth.outputs);
      const Index item = tensors.size.n - this->items_left + rest;
      repairer.repair({item, this->output_at(plane, row, column), this->channel + first_channel + own},
                      [&](int /*channel*/, Triple<int> tap) { return weight_index(own, tap); });
    }
  }
};
