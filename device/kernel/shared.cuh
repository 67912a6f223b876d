// A block's shared memory as a struct of typed arrays.
#pragma once

#include "device/kernel/portable.cuh"

// As a [[no_unique_address]] member, one of no elements takes no room. Keep it from the end of a struct that
// is itself a member: NVRTC 13.0 then generates code for a larger struct than its sizeof says.
template <class T, int count, int alignment = 16>
struct SharedArray {
  alignas(alignment) T elements[count];
  INLINE T* data() { return elements; }
  INLINE const T* data() const { return elements; }
};
template <class T, int alignment>
struct SharedArray<T, 0, alignment> {
  INLINE T* data() const { return nullptr; }
};

// The buffers of a pipeline, which take turns.
template <class T, int count, int buffers, int alignment = 16>
struct SharedRing {
  SharedArray<T, count, alignment> slots[buffers];

  INLINE T* operator[](u32 turn) { return slots[turn % buffers].data(); }
  // For a loop that wraps the number itself. Counting bytes in 32 bits spares it some instructions.
  INLINE T* buffer(int number) {
    return reinterpret_cast<T*>(reinterpret_cast<char*>(slots) + number * int{sizeof(slots[0])});
  }
};

// `launch_bytes` is what the description asks of the launch.
template <class Layout, int launch_bytes>
INLINE Layout& shared_as() {
  static_assert(sizeof(Layout) <= launch_bytes, "the launch has too little shared memory");
  return *shared_memory<Layout>();
}
