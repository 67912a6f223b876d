// Finds the scale at which an input of any layout fits e4m3, for a tuned quantiser.
#pragma once

#include "device/kernel/overlap.cuh"
#include "plan/any_type.cuh"
#include "runtime/packing/fp8_bounds.cuh"
#include "runtime/packing/fp8_parts.cuh"

namespace convtune {

// Of the thread's inputs, after their steps. It keeps to one place in the lines of a sheet, so that only the
// extremes need take the steps.
template <class T, int N>
INLINE float largest_input(const Fp8InputArgs& args, i64 part) {
  const i64 threads = i64{gridDim.x} * pack_threads, sheets = args.elements / args.sheet_elements;
  const i64 places = args.is_planar ? 1 : args.channels / N, lines = args.sheet_elements / N / places;
  const i64 shares = smaller(lines, larger(threads / (sheets * places), warp_size / places + 1));
  float largest = 0;
  NO_UNROLL
  for (i64 job = part * pack_threads + threadIdx.x; job < sheets * shares * places; job += threads) {
    const i64 sheet = job / (shares * places), own = job % (shares * places) * N;
    const i64 channel = args.is_planar ? sheet % args.constants : sheet * args.channels + own % args.channels;
    float gains[N], shifts[N];
    UNROLL
    for (int i = 0; i < N; ++i) {
      gains[i] = values_or<1>(args.gains, channel + (args.is_planar ? 0 : i), 1)[0];
      shifts[i] = values_or<1>(args.shifts, channel + (args.is_planar ? 0 : i), 0)[0];
    }
    const Extremes<N> seen(static_cast<const T*>(args.input) + sheet * args.sheet_elements, own,
                           shares * places * N, args.sheet_elements);
    largest = fmaxf(largest, seen.after_steps(gains, shifts, args.envelope));
  }
  return largest;
}

INLINE float largest_in_part(const Fp8InputArgs& args, int part) {
  return with_type(args.type, [&]<class T>(T) {
    constexpr int width = 16 / sizeof(T);
    return args.sheet_elements % width == 0 ? largest_input<T, width>(args, part)
                                            : largest_input<T, 1>(args, part);
  });
}

}  // namespace convtune

// Block: one part of the input.
DEFINE_KERNEL(pack_fp8_scale, convtune::Fp8InputArgs, convtune::pack_threads, convtune::input_parts_per_sm) {
  using namespace convtune;
  NormBound::prefetch(args);
  wait_for_earlier_kernels();
  let_next_kernel_start();
  float largest = NormBound(args).largest();
  if (largest == 0)
    largest = Parts(args.of_parts).largest([&](int part) { return largest_in_part(args, part); });
  store_scale(args.scale, scale_for(largest));
}
