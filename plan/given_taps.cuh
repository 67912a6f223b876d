// The weights of a layer that upsamples are sums of the caller's.
#pragma once

#include "device/kernel/portable.cuh"
#include "ops/geometry.h"

// Calls visit(number) for each tap of the caller's filter that is a term of one tap of the deconv.
template <class Visit>
INLINE void for_each_given_tap(convtune::GivenTaps d, convtune::GivenTaps h, convtune::GivenTaps w,
                               Visit visit) {
  NO_UNROLL
  for (int z = d.first; z < d.end; ++z) {
    NO_UNROLL
    for (int y = h.first; y < h.end; ++y) {
      NO_UNROLL
      for (int x = w.first; x < w.end; ++x) visit(static_cast<int>((z * h.count + y) * w.count + x));
    }
  }
}
