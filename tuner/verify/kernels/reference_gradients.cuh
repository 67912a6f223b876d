// What the outputs of a wgrad should be.
#pragma once

#include "tuner/verify/kernels/reference_sums.cuh"

struct GradientSums {
  double sum, absolute, squares;
  bool infinity_meets_padding;
};

// Joins the sums of the threads that lie `spacing` apart, and lets the first of them write what is expected.
INLINE void expect_joined(const BoundRules& rules, const TermSums& own, bool infinity_meets_padding,
                          u32 spacing, Expectation* expected) {
  __shared__ GradientSums of_threads[verifier_threads];
  __syncthreads();
  of_threads[threadIdx.x] = {own.sum, own.absolute, own.squares, infinity_meets_padding};
  __syncthreads();
  if (threadIdx.x >= spacing || expected == nullptr) return;
  TermSums all;
  for (u32 i = threadIdx.x; i < verifier_threads; i += spacing) {
    all.sum += of_threads[i].sum, all.absolute += of_threads[i].absolute,
        all.squares += of_threads[i].squares;
    infinity_meets_padding |= of_threads[i].infinity_meets_padding;
  }
  *expected = expect_gradient(rules, all, infinity_meets_padding);
}

// Block: some outputs after others. Thread: one of them, over a share of the rows.
INLINE void expect_weight_gradients(const ReferenceArgs& args) {
  constexpr int at_once = verifier_threads / gradient_slices;
  for (i64 first = i64{blockIdx.x} * at_once; first < args.count; first += i64{gridDim.x} * at_once) {
    const i64 job = first + threadIdx.x % at_once;
    TermSums sums;
    bool infinity_meets_padding = false;
    const auto add = [&](i64 input, i64 gradient) {
      const double factor = to_float(static_cast<const In*>(args.weights)[gradient]);
      if (input >= 0) return sums.add(factor * to_float(static_cast<const In*>(args.input)[input]));
      infinity_meets_padding |= !is_finite(factor);
    };
    if (job < args.count) {
      naive::for_each_gradient_term(args.geometry, naive::weight_at(args.geometry, args.first + job),
                                    threadIdx.x / at_once, gradient_slices, add);
    }
    expect_joined(args.rules, sums, infinity_meets_padding, at_once,
                  job < args.count ? args.expected + job : nullptr);
  }
}

// Block: one channel after another.
DEFINE_KERNEL(verifier_bias_gradient, BiasGradientArgs, verifier_threads, 1) {
  BoundRules rules = args.rules;
  rules.terms = static_cast<double>(args.n * args.pixels);
  rules.tf32_products = false;
  for (i64 channel = blockIdx.x; layer::is_wgrad && channel < args.channels; channel += gridDim.x) {
    TermSums sums;
    for (i64 i = threadIdx.x; i < args.n * args.pixels; i += verifier_threads) {
      const naive::Position at{i / args.pixels, channel, i % args.pixels};
      sums.add(to_float(static_cast<const In*>(
          args.summed)[naive::offset_of(at, args.layout, args.n, args.channels, 1, args.pixels)]));
    }
    expect_joined(rules, sums, false, 1, args.expected + channel);
  }
}
