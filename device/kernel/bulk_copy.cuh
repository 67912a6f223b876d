// Copies to shared memory by the tensor memory accelerator of sm_90. One thread starts each, having told the
// barrier to expect its bytes.
#pragma once

#include "device/kernel/barrier.cuh"

// See BoxedTensor in device/common/tensor_map.h.
struct alignas(64) TensorMap {
  unsigned char bytes[128];
};

// The type of a kernel's parameter that is one.
#ifdef __CUDACC__
#define MAP_ARGUMENT const __grid_constant__ TensorMap
#else
#define MAP_ARGUMENT const TensorMap&
#endif

// It may come before the wait for earlier kernels.
INLINE void prefetch_map([[maybe_unused]] const TensorMap& map) {
#ifdef __CUDACC__
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
#endif
}

// Both addresses and the size are multiples of 16 bytes.
INLINE void copy_bulk(void* shared, const void* global, u32 bytes, PhaseBarrier& barrier) {
#ifdef __CUDACC__
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               :
               : "r"(shared_address(shared)), "l"(global), "r"(bytes), "r"(shared_address(&barrier))
               : "memory");
#else
  convtune_thread->hopper->copy_bulk(shared, global, bytes, &barrier);
#endif
}

// The box lands at a multiple of 128 bytes. Its corner may be outside the tensor, but is a multiple of 16
// bytes along the first axis. The zeros count among the bytes.
INLINE void copy_box(void* shared, const TensorMap& map, const int (&corner)[5], PhaseBarrier& barrier) {
#ifdef __CUDACC__
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4, %5, %6, %7}], [%2];"
      :
      : "r"(shared_address(shared)), "l"(&map), "r"(shared_address(&barrier)), "r"(corner[0]), "r"(corner[1]),
        "r"(corner[2]), "r"(corner[3]), "r"(corner[4])
      : "memory");
#else
  convtune_thread->hopper->copy_box(shared, &map, corner, &barrier);
#endif
}
