// The blocks of one launch each search a part of the input, and all learn the largest value.
//
// A counter would have to start at 0, which takes a launch. So what a block tells the others is marked with
// arbitrary bits instead, and no launch leaves its marks behind.
#pragma once

#include "runtime/packing/fp8_args.h"
#include "runtime/packing/fp8_scales.cuh"

namespace convtune {

class Parts {
 public:
  INLINE explicit Parts(Fp8InputPart* memory) : parts_(memory) {}

  // search(part) gives a thread's largest. All blocks usually run at once, but nothing promises that. So a
  // block that has waited long searches the missing parts itself.
  template <class Search>
  INLINE float largest(Search search) const {
    int part = static_cast<int>(blockIdx.x);
    float found = 0;
    NO_UNROLL
    for (int looks = 0; part != none; ++looks) {
      if (looks == 0 || looks > most_looks) tell(part, largest_in_block(search(part)));
      part = missing(found);
    }
    leave();
    return largest_in_block(found);
  }

 private:
  static constexpr u64 mark = 0xffc93a5e7fb1;
  static constexpr int none = -1, most_looks = 64;

  // Each half comes with a mark of its own, so no fence need order them.
  INLINE void tell(int part, float largest) const {
    if (threadIdx.x == 0) {
      parts_[part].high = mark << 16 | __float_as_uint(largest) >> 16;
      parts_[part].low = mark << 16 | (__float_as_uint(largest) & 0xffff);
    }
    __syncthreads();
  }

  // Each block starts elsewhere, so that few choose the same.
  INLINE int missing(float& found) const {
    const u32 start = blockIdx.x * 97 % gridDim.x;
    float farthest = 0;
    NO_UNROLL
    for (u32 i = threadIdx.x; i < gridDim.x; i += pack_threads) {
      const u64 high = parts_[wrapped(start + i)].high, low = parts_[wrapped(start + i)].low;
      if (high >> 16 == mark && low >> 16 == mark) {
        found = fmaxf(found, __uint_as_float(static_cast<u32>(high << 16 | (low & 0xffff))));
      } else {
        farthest = static_cast<float>(i + 1);
      }
    }
    farthest = largest_in_block(farthest);
    return farthest == 0 ? none : static_cast<int>(wrapped(start + static_cast<u32>(farthest) - 1));
  }

  // The last block at least finds that all have left.
  INLINE void leave() const {
    if (threadIdx.x == 0) {
      __threadfence();
      parts_[blockIdx.x].has_left = mark;
      __threadfence();
    }
    __syncthreads();
    bool one_stays = false;
    NO_UNROLL
    for (u32 i = threadIdx.x; i < gridDim.x; i += pack_threads) one_stays |= parts_[i].has_left != mark;
    if (__syncthreads_or(one_stays) != 0) return;
    NO_UNROLL
    for (u32 i = threadIdx.x; i < gridDim.x; i += pack_threads) {
      parts_[i].high = 0;
      parts_[i].low = 0;
      parts_[i].has_left = 0;
    }
  }

  static INLINE u32 wrapped(u32 part) { return part < gridDim.x ? part : part - gridDim.x; }

  volatile Fp8InputPart* const parts_;
};

}  // namespace convtune
