// The verifier's kernels. Shapes are arguments, so one compilation serves all layers of a type. With every
// type in it, it would hold up a first sweep for seconds.
#include "constants.h"
#include "device/kernel/number_types.cuh"
#include "device/kernel/warp.cuh"
#include "plan/window.cuh"
#include "tuner/verify/kernel_arguments.h"

using namespace convtune;

// NOLINTBEGIN(bugprone-macro-parentheses): `i` is a name to declare
#define FOR_EACH_ELEMENT(i, count)                                            \
  for (i64 i = i64{blockIdx.x} * verifier_threads + threadIdx.x; i < (count); \
       i += i64{gridDim.x} * verifier_threads)
// NOLINTEND(bugprone-macro-parentheses)

INLINE float element(const void* data, DType type, i64 i) {
  if (type == DType::f16) return to_float(static_cast<const Half*>(data)[i]);
  if (type == DType::bf16) return to_float(static_cast<const BFloat*>(data)[i]);
  return static_cast<const float*>(data)[i];
}

// SplitMix64 at position i.
INLINE u32 random_bits(u64 seed, u64 i) {
  u64 z = (i + (seed << 48)) * 0x9e3779b97f4a7c15ULL;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ULL;
  z = (z ^ z >> 27) * 0x94d049bb133111ebULL;
  return z >> 32;
}

INLINE float draw(const Values& values, u32 bits, i64 channel) {
  const float uniform = static_cast<int>(bits) * 0x1p-31f;
  switch (values.draw) {
    case Draw::levels: return 2.0f * (bits % values.levels) / (values.levels - 1) - 1;
    case Draw::uniform: return uniform;
    case Draw::nonzero: return uniform / 2 + (uniform < 0 ? -0.5f : 0.5f);
    case Draw::parameters: return channel % 3 == 0 ? 1 : channel % 3 == 1 ? -0.75f : 0.125f;
  }
  return 0;
}

// Chooses half of the channels in a sequence without period, so that every lane of a vector meets both.
INLINE bool has_even_parity(u64 number) {
  for (int shift = 32; shift > 0; shift /= 2) number ^= number >> shift;
  return number % 2 == 0;
}

INLINE float value_at(const FillArgs& args, i64 offset) {
  int low = 0;
  for (int high = args.plant_count; low < high;) {
    const int middle = (low + high) / 2;
    if (args.plants[middle].offset < offset) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  if (low < args.plant_count && args.plants[low].offset == offset) return args.plants[low].value;

  const Values& values = args.values;
  const bool by_channel = values.boost == Boost::channels || values.draw == Draw::parameters;
  const i64 channel = by_channel ? args.first_channel + args.channel_of(offset) : 0;
  const u32 bits = random_bits(args.seed, offset);
  const bool boosted = values.boost == Boost::channels ? has_even_parity(channel)
                                                       : values.boost == Boost::elements && bits >> 31 != 0;
  return draw(values, bits, channel) * (boosted ? values.boosted_magnitude : values.magnitude);
}

DEFINE_KERNEL(verifier_fill, FillArgs, verifier_threads, 1) {
  FOR_EACH_ELEMENT(i, args.count) {
    const float value = value_at(args, args.shared(args.fold(i)));
    const i64 at = args.place(i);
    if (args.dtype == DType::f16) static_cast<Half*>(args.data)[at] = from_float<Half>(value);
    if (args.dtype == DType::bf16) static_cast<BFloat*>(args.data)[at] = from_float<BFloat>(value);
    if (size_of(args.dtype) == 4) static_cast<float*>(args.data)[at] = value;
  }
  auto* const bytes = static_cast<unsigned char*>(args.data);
  FOR_EACH_ELEMENT(i, guard_bytes) bytes[-1 - i] = bytes[args.span * size_of(args.dtype) + i] = poison_byte;
}

using In = Select<layer::dtype == static_cast<int>(DType::f16), Half,
                  Select<layer::dtype == static_cast<int>(DType::bf16), BFloat, float>>;

INLINE double operand_of(const ReferenceStep& step, i64 number, i64 channel) {
  return step.operand == nullptr
             ? 0
             : element(step.operand, step.type, step.by_channel ? channel : step.place(number));
}

// Of outputs of one pixel and group, which share each input. Only one alone may read a view.
template <int count>
INLINE void sum_terms(const ReferenceArgs& args, const naive::Position& at, const i64* channels,
                      TermSums* sums) {
  const Geometry& g = args.geometry;
  const i64 c_per_group = g.c / g.groups, k_per_group = g.k / g.groups,
            first_input = at.channel / k_per_group * c_per_group;
  const bool transposed = g.op == Op::deconv, has_weights = count > 1 || args.weights != nullptr;
  const i64 channel_step = transposed ? 1 : g.k, tap_step = g.k * c_per_group;
  i64 first_weights[count];
  UNROLL
  for (int i = 0; i < count; ++i)
    first_weights[i] = transposed ? channels[i] % k_per_group * g.c + first_input : channels[i];

  TermSums terms[count];
  naive::for_each_term(g, at, [&](i64 offset, i64 channel, i64 tap) {
    double input =
        to_float(static_cast<const In*>(args.input)[count > 1 ? offset : args.input_place(offset)]);
    if constexpr (!layer::plain_input) {
      NO_UNROLL
      for (int s = 0; s < args.steps_before; ++s)
        input = apply_exactly(
            args.steps[s].step, input,
            operand_of(args.steps[s], offset, has_weights ? first_input + channel : at.channel));
    }
    const i64 weight = tap * tap_step + channel * channel_step;
    UNROLL
    for (int i = 0; i < count; ++i)
      terms[i].add(has_weights
                       ? input * to_float(static_cast<const In*>(args.weights)[first_weights[i] + weight])
                       : input);
  });
  UNROLL
  for (int i = 0; i < count; ++i) sums[i] = terms[i];
}

DEFINE_KERNEL(verifier_reference, ReferenceArgs, verifier_threads, 1) {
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
    for (int i = 0; i < count; ++i, at.channel += spacing) {
      const i64 number = naive::offset_of(at, g.out_layout, g.n, g.k, g.groups, pixels);
      ExactEpilogue epilogue(sums[i]);
      NO_UNROLL
      for (int s = args.steps_before; s < args.step_count; ++s)
        epilogue.apply(args.steps[s].step, operand_of(args.steps[s], number, at.channel));
      args.expected[number - args.first] = expect_output(args.rules, sums[i], epilogue);
    }
  }
}

DEFINE_KERNEL(verifier_checksum, ChecksumArgs, verifier_threads, 1) {
  u64 sum = 0;
  FOR_EACH_ELEMENT(i, args.count) sum += args.words[i] * (2 * static_cast<u64>(i) + 1);
  for (int distance = warp_size / 2; distance > 0; distance /= 2) sum += shuffle_xor(sum, distance);
  if (lane_index() == 0) atomicAdd(args.total, sum);
}

DEFINE_KERNEL(verifier_compare, CompareArgs, verifier_threads, 1) {
  u64 wrong = 0, nans = 0, first = verdict_none;
  FOR_EACH_ELEMENT(i, args.count) {
    const float actual = element(args.output, args.dtype, args.place(args.first + i));
    if (is_acceptable(actual, args.expected[args.fold(i)], args.numerics, args.dtype)) continue;
    if (wrong++ == 0) first = args.first + i;
    if (actual != actual) ++nans;
  }
  if (wrong > 0) {
    atomicAdd(&args.verdict->wrong_outputs, wrong);
    atomicAdd(&args.verdict->wrong_nans, nans);
    atomicMin(&args.verdict->first_wrong, first);
  }
  FOR_EACH_ELEMENT(i, args.guard_count * guard_bytes) {
    const u64 guard = i / guard_bytes;
    if (args.guards[guard][i % guard_bytes] != poison_byte)
      atomicMin(&args.verdict->first_broken_guard, guard);
  }
}

DEFINE_KERNEL(verifier_check_gaps, GapArgs, verifier_threads, 1) {
  const Placement& axes = args.by_stride;
  FOR_EACH_ELEMENT(offset, args.span) {
    bool intact = true;
    for (int b = 0; b < args.element_bytes; ++b)
      intact &= args.output[offset * args.element_bytes + b] == args.poison;
    if (intact) continue;
    i64 rest = offset;
    for (int a = axes.rank - 1; a >= 0; --a)
      rest -= smaller(rest / axes.strides[a], axes.extents[a] - 1) * axes.strides[a];
    if (rest != 0) atomicMin(&args.verdict->first_written_gap, static_cast<u64>(offset));
  }
}
