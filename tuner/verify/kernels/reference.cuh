// The kernels that work out what each output should be.
#pragma once

#include "tuner/verify/kernels/reference_gradients.cuh"

// Thread: one pixel after another.
INLINE void expect_channel_norms(const ReferenceArgs& args) {
  const Geometry& g = args.geometry;
  const i64 pixels = g.in[0] * g.in[1] * g.in[2];
  FOR_EACH_ELEMENT(job, g.n * pixels) {
    const i64 item = job / pixels, pixel = job % pixels;
    const auto number_of = [&](i64 channel) {
      return naive::offset_of({item, channel, pixel}, g.layout, g.n, g.c, 1, pixels);
    };
    const auto input = [&](i64 channel) -> double {
      return to_float(static_cast<const In*>(args.input)[args.input_place(number_of(channel))]);
    };
    const ExactChannelNorm norm(args.in_norm, args.epsilon, g.c, input);
    NO_UNROLL
    for (i64 channel = 0; channel < g.c; ++channel) {
      TermSums sums;
      sums.add(after_steps(args, norm(input(channel)), number_of(channel), item, channel));
      expect_one(args, {item, channel, pixel}, sums);
    }
  }
}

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

// Block: one item and group after another.
INLINE void expect_statistics(const ReferenceArgs& args) {
  const Geometry& g = args.geometry;
  const i64 channels = g.c / g.groups, pixels = g.in[0] * g.in[1] * g.in[2];
  for (i64 job = blockIdx.x; job < g.n * g.groups; job += gridDim.x) {
    const i64 item = job / g.groups, first_channel = job % g.groups * channels;
    const auto [mean, variance] = moments_of(first_channel, channels, pixels, [&](i64 channel, i64 pixel) {
      const i64 number = naive::offset_of({item, channel, pixel}, g.layout, g.n, g.c, g.groups, pixels);
      return to_float(static_cast<const In*>(args.input)[args.input_place(number)]);
    });
    const double deviation = sqrt(variance + args.epsilon);
    for (i64 channel = first_channel + threadIdx.x; channel < first_channel + channels;
         channel += verifier_threads) {
      double gain = 1, bias = 0;
      for (int s = 0; s < args.step_count; ++s)
        (args.steps[s].step.key == StepKey::scale ? gain : bias) = operand_of(args.steps[s], 0, channel);
      const NormExpectations expected = expect_norm_stats(args.rules, mean, deviation, gain, bias);
      const i64 of_scale = item * g.c + channel - args.first, of_shift = of_scale + g.n * g.c;
      if (inside(of_scale, args.count)) args.expected[of_scale] = expected.scale;
      if (inside(of_shift, args.count)) args.expected[of_shift] = expected.shift;
    }
  }
}

DEFINE_KERNEL(verifier_reference, ReferenceArgs, verifier_threads, 1) {
  layer::is_wgrad      ? expect_weight_gradients(args)
  : layer::is_norm     ? expect_statistics(args)
  : layer::has_in_norm ? expect_channel_norms(args)
                       : expect_sums(args);
}

DEFINE_KERNEL(verifier_reference_by_tiles, ReferenceArgs, verifier_threads, 1) {
  if constexpr (!layer::is_norm && !layer::has_in_norm && !layer::is_wgrad) expect_sums_by_tiles(args);
}

// Block: one item and group after another.
DEFINE_KERNEL(verifier_moments, MomentsArgs, verifier_threads, 1) {
  const Geometry& g = args.geometry;
  const i64 channels = g.k / args.groups, pixels = g.out[0] * g.out[1] * g.out[2];
  for (i64 job = blockIdx.x; layer::has_moments && job < g.n * args.groups; job += gridDim.x) {
    const auto [mean, variance] =
        moments_of(job % args.groups * channels, channels, pixels, [&](i64 channel, i64 pixel) {
          const i64 number =
              naive::offset_of({job / args.groups, channel, pixel}, g.out_layout, g.n, g.k, g.groups, pixels);
          return element(args.output, args.dtype, args.place(number));
        });
    if (threadIdx.x > 0) continue;
    const MomentExpectations expected =
        expect_moments(mean, variance, static_cast<double>(pixels * channels));
    args.expected[job] = expected.mean, args.expected[g.n * args.groups + job] = expected.variance;
  }
}
