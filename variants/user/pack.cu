// Packs the weights of a user's kernel that has no packing kernel of its own.
#include "variants/common/weights.cuh"

// [filter depth, filter height, filter width, channel in group, k]
PACKING_KERNEL(user_pack) {
  pack_weights<In>(args, layer::taps * layer::c_per_group * layer::k, [&](UIndex i) {
    const Index k = take(i, layer::k), channel = take(i, layer::c_per_group);
    const int s = take(i, layer::filter.w), r = take(i, layer::filter.h);
    return source_weight(args, k, channel, i, r, s);
  });
}
