// The kernels that surround timed work, and the copies that measure the floor. GPU only.
#include "bench/timer_args.h"
#include "device/kernel/memory.cuh"

using namespace convtune;

// Holds the stream until the host has queued all that follows, so that no host delay falls inside a sample.
// It gives up in time, because a profiler that serialises launches would never let the host open it.
DEFINE_KERNEL(timer_gate, GateArgs, 1, 1) {
  const i64 start = clock64();
  while (*args.open == 0 && clock64() - start < args.most_cycles) __nanosleep(200);
}

// Starts a sample, and empties L2 by reading: writing would leave dirty lines for the next kernel to pay for.
DEFINE_KERNEL(timer_flush, StreamingArgs, streaming_threads, 1) {
  u32 seen = 0;
  UNROLL_BY(4)
  for (i64 i = blockIdx.x * streaming_threads + threadIdx.x; i < args.vectors;
       i += gridDim.x * streaming_threads) {
    const auto vector = load_global<4>(args.source + 4 * i);
    seen |= vector.words[0] | vector.words[1] | vector.words[2] | vector.words[3];
  }
  if (seen != 0) *args.destination = seen;  // never, as the buffer holds zeros; it keeps the loads alive
}

template <int per_thread>
INLINE void copy_vectors(const StreamingArgs& args) {
  const i64 first = i64{blockIdx.x} * streaming_threads * per_thread + threadIdx.x;
  Vector<u32, 4> vectors[per_thread];
  UNROLL
  for (int j = 0; j < per_thread; ++j) {
    const i64 i = first + j * streaming_threads;
    vectors[j] = load_global<4>(args.source + 4 * i, i < args.vectors);
  }
  UNROLL
  for (int j = 0; j < per_thread; ++j) {
    const i64 i = first + j * streaming_threads;
    if (i < args.vectors) store_global(args.destination + 4 * i, vectors[j]);
  }
}

DEFINE_KERNEL(floor_copy_1, StreamingArgs, streaming_threads, 1) { copy_vectors<1>(args); }
DEFINE_KERNEL(floor_copy_2, StreamingArgs, streaming_threads, 1) { copy_vectors<2>(args); }
DEFINE_KERNEL(floor_copy_4, StreamingArgs, streaming_threads, 1) { copy_vectors<4>(args); }
