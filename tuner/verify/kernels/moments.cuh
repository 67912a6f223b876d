// The exact mean and variance of a group of channels.
#pragma once

#include "tuner/verify/kernels/elements.cuh"

// The total of all the block's threads, in each of them.
INLINE double sum_over_block(double value) {
  __shared__ double values[verifier_threads];
  __syncthreads();
  values[threadIdx.x] = value;
  __syncthreads();
  double sum = 0;
  for (const double each : values) sum += each;
  return sum;
}

struct Moments {
  double mean, variance;
};

// Of some channels, by the whole block and in two passes. value(channel, pixel) gives an element.
template <class Value>
INLINE Moments moments_of(i64 first_channel, i64 channels, i64 pixels, Value value) {
  const auto mean_of = [&](auto term) {
    double sum = 0;
    for (i64 pixel = threadIdx.x; pixel < pixels; pixel += verifier_threads) {
      for (i64 channel = first_channel; channel < first_channel + channels; ++channel)
        sum += term(value(channel, pixel));
    }
    return sum_over_block(sum) / static_cast<double>(pixels * channels);
  };
  const double mean = mean_of([](double x) { return x; });
  return {mean, mean_of([&](double x) { return (x - mean) * (x - mean); })};
}
