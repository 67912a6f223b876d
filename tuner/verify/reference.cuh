// The kernel that works out what each output should be.
#pragma once

#include "constants.h"
#include "plan/window.cuh"
#include "tuner/verify/elements.cuh"

using In = Select<layer::dtype == static_cast<int>(DType::f16), Half,
                  Select<layer::dtype == static_cast<int>(DType::bf16), BFloat, float>>;

INLINE double operand_of(const ReferenceStep& step, i64 number, i64 channel) {
  return step.operand == nullptr
             ? 0
             : element(step.operand, step.type, step.by_channel ? channel : step.place(number));
}

// `first` is where the caller's first tap lies.
INLINE double summed_weight(const ReferenceArgs& args, i64 first, i64 tap_step, i64 tap) {
  const Geometry& g = args.geometry;
  const int width = static_cast<int>(g.filter[2]), height = static_cast<int>(g.filter[1]),
            number = static_cast<int>(tap);
  const GivenTaps d(number / width / height, g.filter[0], g.stride[0]),
      h(number / width % height, height, g.stride[1]), w(number % width, width, g.stride[2]);
  double sum = 0;
  for (i64 z = d.first; z < d.end; ++z) {
    for (i64 y = h.first; y < h.end; ++y) {
      for (i64 x = w.first; x < w.end; ++x)
        sum += to_float(
            static_cast<const In*>(args.weights)[first + ((z * h.count + y) * w.count + x) * tap_step]);
    }
  }
  return sum;
}

// `first` is where the first tap would lie without the shuffle.
INLINE double shuffled_weight(const ReferenceArgs& args, i64 first, i64 tap_step, i64 tap) {
  const Geometry& g = args.geometry;
  ShuffledTap given;
  given.add_axis(tap / g.filter[2] / g.filter[1], g.filter[0], g.stride[0]);
  given.add_axis(tap / g.filter[2] % g.filter[1], g.filter[1], g.stride[1]);
  given.add_axis(tap % g.filter[2], g.filter[2], g.stride[2]);
  const i64 phases = g.stride[0] * g.stride[1] * g.stride[2];
  return to_float(
      static_cast<const In*>(args.weights)[(first + given.tap * tap_step) * phases + given.phase]);
}

INLINE double after_steps(const ReferenceArgs& args, double input, i64 number, i64 item, i64 channel) {
  NO_UNROLL
  for (int s = 0; s < args.steps_before && !layer::plain_input; ++s) {
    const ReferenceStep& own = args.steps[s];
    input = apply_exactly(own.step, input,
                          operand_of(own, number, (own.step.by_item ? item * args.geometry.c : 0) + channel));
  }
  return input;
}

// Does nothing for an output that is not asked for.
INLINE void expect_one(const ReferenceArgs& args, const naive::Position& at, const TermSums& sums) {
  const Geometry& g = args.geometry;
  const i64 number = naive::offset_of(at, g.out_layout, g.n, g.k, g.groups, g.out[0] * g.out[1] * g.out[2]);
  if (!inside(number - args.first, args.count)) return;
  const i64 channel = layer::shuffles ? naive::unshuffled_channel(g, at) : at.channel;
  ExactEpilogue epilogue(sums);
  NO_UNROLL
  for (int s = args.steps_before; s < args.step_count; ++s)
    epilogue.apply(args.steps[s].step, operand_of(args.steps[s], number, channel));
  args.expected[number - args.first] = expect_output(args.rules, sums, epilogue);
}

// Of outputs of one pixel and group, which share each input. Only one alone may read a view.
template <int count>
INLINE void sum_terms(const ReferenceArgs& args, const naive::Position& at, const i64* channels,
                      TermSums* sums) {
  const Geometry& g = args.geometry;
  const i64 c_per_group = g.c / g.groups, k_per_group = g.k / g.groups,
            first_input = at.channel / k_per_group * c_per_group;
  const bool transposed = g.op == Op::deconv && !layer::upsamples && !layer::shuffles,
             has_weights = count > 1 || args.weights != nullptr;
  const i64 channel_step = transposed ? 1 : g.k, tap_step = g.k * c_per_group;
  i64 first_weights[count];
  UNROLL
  for (int i = 0; i < count; ++i)
    first_weights[i] = transposed ? channels[i] % k_per_group * g.c + first_input : channels[i];

  TermSums terms[count];
  naive::for_each_term(g, at, [&](i64 offset, i64 channel, i64 tap) {
    const double input = after_steps(
        args, to_float(static_cast<const In*>(args.input)[count > 1 ? offset : args.input_place(offset)]),
        offset, at.item, has_weights ? first_input + channel : at.channel);
    UNROLL
    for (int i = 0; i < count; ++i) {
      const i64 first = first_weights[i] + channel * channel_step;
      if constexpr (layer::upsamples) {
        terms[i].add(input * summed_weight(args, first, tap_step, tap));
      } else if constexpr (layer::shuffles) {
        terms[i].add(input * shuffled_weight(args, first, tap_step, tap));
      } else {
        terms[i].add(has_weights
                         ? input * to_float(static_cast<const In*>(args.weights)[first + tap * tap_step])
                         : input);
      }
    }
  });
  UNROLL
  for (int i = 0; i < count; ++i) sums[i] = terms[i];
}

INLINE void expect_sums(const ReferenceArgs& args) {
  const Geometry& g = args.geometry;
  const i64 k_per_group = g.k / g.groups, pixels = g.out[0] * g.out[1] * g.out[2];
  // Adjacent threads take adjacent channels, and each one's further ones lie `spacing` apart.
  const i64 spacing = ceil_div(k_per_group, outputs_together);
  FOR_EACH_ELEMENT(job, args.shares_inputs ? args.count / k_per_group * spacing : args.count) {
    naive::Position at;
    i64 channels[outputs_together];
    TermSums sums[outputs_together];
    int count = 1;
    if (args.shares_inputs) {
      const i64 in_group = job % spacing, group = job / spacing % g.groups, pixel = job / spacing / g.groups;
      at = {pixel / pixels, group * k_per_group + in_group, pixel % pixels};
      count = static_cast<int>(ceil_div(k_per_group - in_group, spacing));
      UNROLL
      for (int i = 0; i < outputs_together; ++i) channels[i] = at.channel + smaller(i, count - 1) * spacing;
      sum_terms<outputs_together>(args, at, channels, sums);
    } else {
      at = naive::output_position(g, args.first + job);
      sum_terms<1>(args, at, &at.channel, sums);
    }
    NO_UNROLL
    for (int i = 0; i < count; ++i, at.channel += spacing) expect_one(args, at, sums[i]);
  }
}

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
  layer::is_norm       ? expect_statistics(args)
  : layer::has_in_norm ? expect_channel_norms(args)
                       : expect_sums(args);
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
