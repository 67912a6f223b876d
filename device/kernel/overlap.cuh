// Programmatic dependent launch: from sm_90 on, a kernel that is launched with `overlaps` may start while
// earlier kernels of its stream still run. Elsewhere, and in any other launch, both calls do nothing.
#pragma once

#include "device/kernel/portable.cuh"

// Compilers move loads through the read-only cache freely, but never past a loop that may not end. The clock
// is what they know nothing of and what costs no load. On rare occasions `body` runs again.
template <class Body>
INLINE void without_loads_crossing(Body body) {
#ifdef __CUDACC__
  u32 clock;
  NO_UNROLL
  do {
    body();
    asm volatile("mov.u32 %0, %%clock;" : "=r"(clock)::"memory");
  } while (clock == 0);
#else
  body();
#endif
}

// Returns once the earlier kernels have ended and their writes are visible. A thread calls it before its
// first load or store in global memory, of any buffer; only prefetch_to_l2() may come sooner. Some thread
// must call it, or the next kernel would overtake the earlier ones.
INLINE void wait_for_earlier_kernels() {
#ifndef __CUDACC__
  convtune_thread->wait_for_earlier_kernels();
#elif __CUDA_ARCH__ >= 900
  // Read-only loads are outside the memory model, and the assembler does lift them over a bare wait.
  without_loads_crossing([] { asm volatile("griddepcontrol.wait;" ::: "memory"); });
#endif
}

// The next kernel may start once every block has called this or ended. It is a hint, and publishes no write.
// It costs a short kernel more than it gains, and the next kernel's blocks hold their room while they wait.
// Never call it before the wait: other people's kernels assume that only the one before them still runs.
INLINE void let_next_kernel_start() {
#ifndef __CUDACC__
  convtune_thread->let_next_kernel_start();
#elif __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
