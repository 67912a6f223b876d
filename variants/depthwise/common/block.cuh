// What the blocks of the kernels on tensor cores share: their place, and their cold path.
#pragma once

#include "variants/common/repair.cuh"
#include "variants/depthwise/common/place.cuh"

// The same tile in up to `items` items and `channels` channels. Arguments count from the first of each.
template <int items, int channels>
struct BlockOf : Place {
  Index items_left;

  INLINE BlockOf(const Tensors& tensors, Index item, Index channel, Dims tile)
      : Place(tensors, item, channel, tile), items_left(tensors.size.n - item) {}

  INLINE bool has_item(int item) const { return item < items && item < items_left; }
  INLINE bool has_channel(int in_block) const {
    return layer::k % channels == 0 || channel + in_block < layer::k;
  }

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
      const Index item = tensors.size.n - items_left + rest;
      repairer.repair({item, output_at(plane, row, column), channel + first_channel + own},
                      [&](int /*channel*/, Triple<int> tap) { return weight_index(own, tap); });
    }
  }
};
