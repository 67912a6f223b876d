// The scale and the shift of one item and channel, before the steps that modulate them.
#pragma once

#include "device/kernel/memory.cuh"
#include "runtime/packing/pack_batch_args.h"

namespace convtune {

struct ItemConstants {
  float scale, shift;

  INLINE ItemConstants(const ModulationArgs& args, i64 item, u32 channel) {
    const i64 place = item * args.item_stride + channel;
    scale = args.scale != nullptr ? load_global<1>(args.scale + place)[0] : 1;
    shift = args.shift != nullptr ? load_global<1>(args.shift + place)[0] : 0;
    if (args.moments == nullptr) return;
    const float* const mean = args.moments + item * args.groups + channel / args.group_channels;
    scale /= sqrtf(load_global<1>(mean + args.items * args.groups)[0] + args.epsilon);
    shift = fmaf(-load_global<1>(mean)[0], scale, shift);
  }

  INLINE void store(const ModulationArgs& args, i64 number) const {
    store_global(args.new_scale + number, Vector<float, 1>::from(&scale));
    store_global(args.new_shift + number, Vector<float, 1>::from(&shift));
  }
};

}  // namespace convtune
