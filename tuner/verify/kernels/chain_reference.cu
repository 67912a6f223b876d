// The kernels that work out one stage of a chain, with the uncertainty of each value.
// Thread: one element after another.
#include "tuner/verify/kernels/reference_sums.cuh"

DEFINE_KERNEL(verifier_stage_inputs, ChainStageArgs, verifier_threads, 1) {
  const ReferenceArgs& stage = args.stage;
  const Geometry& g = stage.geometry;
  const i64 pixels = g.in[0] * g.in[1] * g.in[2];
  FOR_EACH_ELEMENT(number, g.n * pixels * g.c) {
    const i64 item = number / pixels / g.c,
              channel = (g.layout == Layout::nchw ? number / pixels : number) % g.c;
    const Uncertain given =
        stage.input != nullptr ? Uncertain{element(stage.input, stage.in_type, number)} : args.inputs[number];
    if (args.residuals != nullptr) args.residuals[number] = given;
    const auto steps = [&](double value) { return after_steps(stage, value, number, item, channel); };
    args.inputs[number] = stage.steps_before == 0 ? given : after_steps_before(given, stage.in_type, steps);
  }
}

// Before the stage's other steps, in place. Thread: one pixel after another.
DEFINE_KERNEL(verifier_stage_norms, ChainStageArgs, verifier_threads, 1) {
  const Geometry& g = args.stage.geometry;
  FOR_EACH_ELEMENT(pixel, g.n * g.in[0] * g.in[1] * g.in[2])
  normalize(args.stage.in_norm, args.stage.epsilon, args.inputs + pixel * g.c, g.c);
}

DEFINE_KERNEL(verifier_stage_outputs, ChainStageArgs, verifier_threads, 1) {
  const ReferenceArgs& stage = args.stage;
  FOR_EACH_ELEMENT(job, stage.count) {
    const naive::Position at = naive::output_position(stage.geometry, stage.first + job);
    TermSums sums;
    CarriedError carried;
    naive::for_each_term(stage.geometry, at, [&](i64 number, i64 channel, i64 tap) {
      const double weight = stage.weights == nullptr
                                ? 1
                                : weight_of(stage, at.channel, channel, tap, args.upsamples, args.shuffles);
      sums.add(args.inputs[number].value * weight);
      carried.add(args.inputs[number], weight);
    });
    const i64 channel = args.shuffles ? naive::unshuffled_channel(stage.geometry, at) : at.channel;
    ExactEpilogue epilogue(sums);
    NO_UNROLL
    for (int s = stage.steps_before; s < stage.step_count; ++s) {
      const ReferenceStep& own = stage.steps[s];
      if (own.step.key == StepKey::residual && args.residuals != nullptr) {
        add_uncertain_residual(own.step, args.residuals[stage.first + job], epilogue, carried);
      } else {
        epilogue.apply(own.step, operand_of(own, stage.first + job, channel));
      }
    }
    const Uncertain output = expect_of_stage(stage.rules, sums, epilogue, carried, args.has_random_signs);
    if (stage.expected != nullptr) {
      stage.expected[job] = expectation_of(output);
    } else {
      args.outputs[job] = output;
    }
  }
}
