// What each output of a convolution, a reduce op or an elementwise layer should be.
#pragma once

#include "constants.h"
#include "plan/window.cuh"
#include "tuner/verify/kernels/elements.cuh"

using In = Select<layer::dtype == static_cast<int>(DType::f16), Half,
                  Select<layer::dtype == static_cast<int>(DType::bf16), BFloat, float>>;

INLINE double operand_of(const ReferenceStep& step, i64 number, i64 channel) {
  return step.operand == nullptr
             ? 0
             : element(step.operand, step.type, step.by_channel ? channel : step.place(number));
}

INLINE double quantizer_of(const ReferenceArgs& args, QuantKey key, i64 channel = 0) {
  const auto& [values, by_channel] = args.quantizers[static_cast<int>(key)];
  return values == nullptr ? neutral_value(key) : values[by_channel ? channel : 0];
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
INLINE void expect_one(const ReferenceArgs& args, const naive::Position& at, TermSums sums) {
  const Geometry& g = args.geometry;
  const i64 number = naive::offset_of(at, g.out_layout, g.n, g.k, g.groups, g.out[0] * g.out[1] * g.out[2]);
  if (!inside(number - args.first, args.count)) return;
  const i64 channel = layer::shuffles ? naive::unshuffled_channel(g, at) : at.channel;
  // However far the terms of integers cancel, that costs no precision.
  if (layer::is_quantized && is_integer(stored_as(args.rules.arithmetic))) sums.absolute = fabs(sums.sum);
  ExactEpilogue epilogue(sums);
  if constexpr (layer::is_quantized) {
    epilogue.apply({StepKey::scale},
                   quantizer_of(args, QuantKey::x_scale) * quantizer_of(args, QuantKey::w_scale, channel));
  }
  NO_UNROLL
  for (int s = args.steps_before; s < args.step_count; ++s)
    epilogue.apply(args.steps[s].step, operand_of(args.steps[s], number, channel));
  Expectation expected = expect_output(args.rules, sums, epilogue);
  if (layer::is_quantized && args.out_type == DType::i32) expected = {sums.sum, 0, 0};
  if (layer::is_quantized && is_8_bit(args.out_type)) {
    expected = expect_quantized(expected, args.out_type, quantizer_of(args, QuantKey::y_scale),
                                quantizer_of(args, QuantKey::y_zero));
  }
  args.expected[number - args.first] = expected;
}

// The stages of a chain share one kernel, so they give the last two.
INLINE double weight_of(const ReferenceArgs& args, i64 out_channel, i64 channel_in_group, i64 tap,
                        bool upsamples = layer::upsamples, bool shuffles = layer::shuffles) {
  const Geometry& g = args.geometry;
  const i64 c_per_group = g.c / g.groups, k_per_group = g.k / g.groups, tap_step = g.k * c_per_group;
  i64 first = channel_in_group * g.k + out_channel;
  if (upsamples) return summed_weight(args, first, tap_step, tap);
  if (shuffles) return shuffled_weight(args, first, tap_step, tap);
  if (g.op == Op::deconv)
    first = out_channel % k_per_group * g.c + out_channel / k_per_group * c_per_group + channel_in_group;
  const i64 at = first + tap * tap_step;
  if constexpr (!layer::is_quantized) return to_float(static_cast<const In*>(args.weights)[at]);
  return element(args.weights, args.weight_type, at) - quantizer_of(args, QuantKey::w_zero, out_channel);
}

INLINE double input_of(const ReferenceArgs& args, i64 number, i64 item, i64 channel) {
  const i64 at = args.input_place(number);
  if constexpr (!layer::is_quantized)
    return after_steps(args, to_float(static_cast<const In*>(args.input)[at]), number, item, channel);
  const double stored = element(args.input, args.in_type, at);
  const DType factor = stored_as(args.rules.arithmetic);
  const double zero = quantizer_of(args, QuantKey::x_zero);
  if (factor == args.in_type) return after_steps(args, stored - zero, number, item, channel);
  const auto quotient = static_cast<float>(stored / quantizer_of(args, QuantKey::x_scale));
  return quantize_exactly(factor, quotient, zero) - zero;
}

// Thread: one output after another.
INLINE void expect_sums(const ReferenceArgs& args) {
  const Geometry& g = args.geometry;
  FOR_EACH_ELEMENT(job, args.count) {
    const naive::Position at = naive::output_position(g, args.first + job);
    const i64 first_input = at.channel / (g.k / g.groups) * (g.c / g.groups);
    TermSums sums;
    naive::for_each_term(g, at, [&](i64 number, i64 channel, i64 tap) {
      sums.add(args.weights == nullptr ? input_of(args, number, at.item, at.channel)
                                       : input_of(args, number, at.item, first_input + channel) *
                                             weight_of(args, at.channel, channel, tap));
    });
    expect_one(args, at, sums);
  }
}

// Pixels of one phase, which all meet the same taps, by channels of one group.
struct OutputTile {
  const Geometry& g;
  ReferenceTiling tiling;
  i64 group, first_channel, first_point, phase[3];

  INLINE OutputTile(const Geometry& geometry, i64 number) : g(geometry), tiling(geometry) {
    first_channel = number % tiling.channel_tiles * reference_tile_channels, number /= tiling.channel_tiles;
    first_point = number % tiling.point_tiles * reference_tile_pixels, number /= tiling.point_tiles;
    for (int a = 0; a < 3; ++a) phase[a] = number % tiling.phases[a], number /= tiling.phases[a];
    group = number;
  }

  // Returns the item of its pixel with this number, or -1 if that lies beyond the output.
  INLINE i64 locate(int number, i64 (&output)[3]) const {
    i64 rest = first_point + number;
    bool exists = true;
    for (int a = 2; a >= 0; --a) {
      output[a] = rest % tiling.points[a] * tiling.phases[a] + phase[a], rest /= tiling.points[a];
      exists &= output[a] < g.out[a];
    }
    return exists && rest < g.n ? rest : -1;
  }

  INLINE bool meets(const i64 (&tap)[3]) const {
    for (int a = 0; a < 3 && g.op == Op::deconv; ++a) {
      if ((phase[a] + g.pad[a] - tap[a] * g.dilation[a]) % g.stride[a] != 0) return false;
    }
    return true;
  }
};

// Block: one tile after another. Its threads share the inputs and weights, which cost more than the terms.
INLINE void expect_sums_by_tiles(const ReferenceArgs& args) {
  constexpr int pixels = reference_tile_pixels, channels = reference_tile_channels, depth = 16, side = 4;
  constexpr int across = channels / side, loaders = verifier_threads / pixels;
  static_assert(pixels / side * across == verifier_threads);
  __shared__ double inputs[depth][pixels + 1], weights[depth][channels];
  const Geometry& g = args.geometry;
  const i64 c_per_group = g.c / g.groups, k_per_group = g.k / g.groups;
  const int thread = static_cast<int>(threadIdx.x), row = thread / across * side, column = thread % across;

  for (i64 job = blockIdx.x; job < ReferenceTiling(g).tiles; job += gridDim.x) {
    const OutputTile tile(g, job);
    const i64 first_input = tile.group * c_per_group, first_output = tile.group * k_per_group;
    i64 output[3];
    const i64 item = tile.locate(thread / loaders, output);
    TermSums sums[side][side];
    NO_UNROLL
    for (i64 number = 0; number < g.filter[0] * g.filter[1] * g.filter[2]; ++number) {
      const i64 tap[3]{number / g.filter[2] / g.filter[1], number / g.filter[2] % g.filter[1],
                       number % g.filter[2]};
      if (!tile.meets(tap)) continue;
      i64 pixel = item < 0 ? -1 : 0;
      for (int a = 0; a < 3 && pixel >= 0; ++a) {
        const i64 source = naive::source_coordinate(g, a, output[a], tap[a]);
        pixel = source < 0 ? -1 : pixel * g.in[a] + source;
      }
      NO_UNROLL
      for (i64 first = 0; first < c_per_group; first += depth) {
        const int count = static_cast<int>(smaller<i64>(depth, c_per_group - first));
        __syncthreads();
        NO_UNROLL
        for (int i = thread % loaders; i < count; i += loaders) {
          const naive::Position at{item, first_input + first + i, pixel};
          const i64 source = naive::offset_of(at, g.layout, g.n, g.c, g.groups, g.in[0] * g.in[1] * g.in[2]);
          inputs[i][thread / loaders] = pixel < 0 ? 0 : input_of(args, source, item, at.channel);
        }
        const i64 own = tile.first_channel + thread % channels;
        for (int i = thread / channels; i < count; i += verifier_threads / channels) {
          weights[i][thread % channels] =
              own < k_per_group ? weight_of(args, first_output + own, first + i, number) : 0;
        }
        __syncthreads();
        NO_UNROLL
        for (int i = 0; i < count; ++i) {
          UNROLL
          for (int o = 0; o < side * side; ++o)
            sums[o / side][o % side].add(inputs[i][row + o / side] * weights[i][column + o % side * across]);
        }
      }
    }
    // A copy, so that the sums stay in registers though the loop below is not unrolled.
    TermSums results[side * side];
    UNROLL
    for (int o = 0; o < side * side; ++o) results[o] = sums[o / side][o % side];
    NO_UNROLL
    for (int o = 0; o < side * side; ++o) {
      const i64 channel = tile.first_channel + column + o % side * across;
      const i64 of_item = channel < k_per_group ? tile.locate(row + o / side, output) : -1;
      if (of_item < 0) continue;
      const i64 pixel = (output[0] * g.out[1] + output[1]) * g.out[2] + output[2];
      expect_one(args, {of_item, first_output + channel, pixel}, results[o]);
    }
  }
}
