// The verifier's kernels that fill tensors and judge them, for layers of any shape and type.
#include "device/kernel/warp.cuh"
#include "plan/window.cuh"
#include "tuner/verify/kernels/moments.cuh"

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
  return draw(values, bits, channel) * (boosted ? values.boosted_magnitude : values.magnitude) + values.mean;
}

DEFINE_KERNEL(verifier_fill, FillArgs, verifier_threads, 1) {
  FOR_EACH_ELEMENT(i, args.count) {
    const float value = value_at(args, args.shared(args.fold(i)));
    const i64 at = args.place(i);
    if (args.dtype == DType::f16) static_cast<Half*>(args.data)[at] = from_float<Half>(value);
    if (args.dtype == DType::bf16) static_cast<BFloat*>(args.data)[at] = from_float<BFloat>(value);
    if (args.dtype == DType::f32) static_cast<float*>(args.data)[at] = value;
    if (layer::is_quantized && is_8_bit(args.dtype)) {
      static_cast<unsigned char*>(args.data)[at] = args.dtype == DType::e4m3 ? pack_bytes<E4M3>({value})
                                                   : args.dtype == DType::i8 ? pack_bytes<I8>({value})
                                                                             : pack_bytes<U8>({value});
    }
  }
  auto* const bytes = static_cast<unsigned char*>(args.data);
  FOR_EACH_ELEMENT(i, guard_bytes) bytes[-1 - i] = bytes[args.span * size_of(args.dtype) + i] = poison_byte;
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
    const Element actual = element(args.output, args.dtype, args.place(args.first + i));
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

// Block: one item and group after another.
DEFINE_KERNEL(verifier_moments, MomentsArgs, verifier_threads, 1) {
  const Geometry& g = args.geometry;
  const i64 channels = g.k / args.groups, pixels = g.out[0] * g.out[1] * g.out[2];
  for (i64 job = blockIdx.x; job < g.n * args.groups; job += gridDim.x) {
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
