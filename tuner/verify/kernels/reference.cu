// The kernels that work out what each output should be. Shapes are arguments, so one compilation serves all
// layers of a type. With every type in it, it would hold up a first sweep for seconds.
#include "tuner/verify/kernels/moments.cuh"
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
  : layer::by_tiles    ? expect_sums_by_tiles(args)
                       : expect_sums(args);
}
