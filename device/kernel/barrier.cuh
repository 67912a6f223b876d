// The ways of sm_90 for some threads to wait for others: within a warpgroup, by phases, and across a cluster.
#pragma once

#include "device/kernel/memory.cuh"
#ifndef __CUDACC__
#include "device/host/hopper_hooks.h"
#endif

constexpr int warpgroup_size = 128;

INLINE u32 shared_address(const void* shared) {
#ifdef __CUDACC__
  return __cvta_generic_to_shared(shared);
#else
  return static_cast<const unsigned char*>(shared) - convtune_thread->shared_memory +
         convtune::host::first_shared_address;
#endif
}

// True in one lane of a converged warp. Unlike a test of the lane, it lets the compiler use uniform
// registers.
INLINE bool is_elected() {
#ifdef __CUDACC__
  u32 elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected;
#else
  return convtune_thread->lane == 0;
#endif
}

INLINE void sync_warpgroup(int warpgroup) {
#ifdef __CUDACC__
  asm volatile("bar.sync %0, %1;" ::"r"(warpgroup + 1), "n"(warpgroup_size) : "memory");
#else
  convtune_thread->hopper->sync_threads(warpgroup + 1, warpgroup_size);
#endif
}

// An mbarrier, in dynamic shared memory. A phase ends when all have arrived and the bytes that they announced
// have landed. Phases are told apart only by their parity, so nobody may wait two ahead.
class PhaseBarrier {
 public:
  // Then publish_barriers().
  INLINE void init(u32 arrivals) {
#ifdef __CUDACC__
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals)
                 : "memory");
#else
    convtune_thread->hopper->init_barrier(this, arrivals);
#endif
  }

  // Without a branch, which would part a warp between its products.
  INLINE void arrive_if(bool condition) {
#ifdef __CUDACC__
    asm volatile("{.reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0];}"
                 :
                 : "r"(shared_address(this)), "r"(u32{condition})
                 : "memory");
#else
    if (condition) convtune_thread->hopper->arrive(this, 0);
#endif
  }

  INLINE void arrive_expecting(u32 bytes) {
#ifdef __CUDACC__
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
                 "r"(bytes)
                 : "memory");
#else
    convtune_thread->hopper->arrive(this, bytes);
#endif
  }

  // For the end of a phase. The first has parity 0, and one of parity 1 counts as ended before it.
  INLINE void wait(u32 parity) {
#ifdef __CUDACC__
    asm volatile("{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again;}"
                 :
                 : "r"(shared_address(this)), "r"(parity)
                 : "memory");
#else
    convtune_thread->hopper->wait_barrier(this, parity);
#endif
  }

 private:
  [[maybe_unused]] u64 state_;
};

// For all threads of the block. Then they and bulk copies may use the barriers that any of them initialised.
INLINE void publish_barriers() {
#ifdef __CUDACC__
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
#endif
  __syncthreads();
}

// For all threads of the cluster that have not ended.
INLINE void sync_cluster() {
#ifdef __CUDACC__
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#else
  convtune_thread->hopper->sync_cluster();
#endif
}

// Likewise, but it publishes only what they wrote to their own shared memory, and so waits for no other
// write.
INLINE void share_with_cluster() {
#ifdef __CUDACC__
  asm volatile(
      "fence.release.sync_restrict::shared::cta.cluster; barrier.cluster.arrive.relaxed; "
      "barrier.cluster.wait;" ::
          : "memory");
#else
  convtune_thread->hopper->sync_cluster();
#endif
}

// Keeps the block from ending while others read its shared memory. It orders no write, so it waits for none.
INLINE void leave_cluster() {
#ifdef __CUDACC__
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
#else
  convtune_thread->hopper->sync_cluster();
#endif
}

// From the same place in the shared memory of a block of the cluster, which must not have ended.
template <int N, class T>
INLINE Vector<T, N> load_shared_of_block(u32 rank, const T* address) {
#ifdef __CUDACC__
  return load_shared<N>(static_cast<const T*>(__cluster_map_shared_rank(address, rank)));
#else
  return load_shared<N>(static_cast<const T*>(convtune_thread->hopper->in_block(address, rank)));
#endif
}
