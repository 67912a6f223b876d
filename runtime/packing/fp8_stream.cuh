// All that lies between a norm's statistics and a product in e4m3, in one launch: the norm, SiLU, the scale
// and the rounding. It serves 16-bit nhwc, with or without those steps. Thread: the same channels of every so
// many pixels of one sheet. It goes backwards, between two layers that go
//         forwards, and so finds the end of its input in the L2 cache and leaves the start of its output
//         there.
#pragma once

#include "device/kernel/fast_math.cuh"
#include "device/kernel/overlap.cuh"
#include "device/kernel/predicated.cuh"
#include "runtime/packing/fp8_bounds.cuh"
#include "runtime/packing/fp8_parts.cuh"

namespace convtune {

// Within 2 ulps, and without the branches that would part one channel's loads from the next one's.
INLINE float fast_inverse_root(float x) {
  CONVTUNE_INSTRUCTION("rsqrt.approx.f32 %0, %1;", 1 / sqrtf(x), "f"(x));
}

// Of one vector's channels.
struct StreamConstants {
  Vector<float, fp8_stream_width> gains, shifts;

  INLINE StreamConstants(const Fp8StreamArgs& args, u32 sheet, u32 channel) {
    const i64 first = i64{sheet} * args.item_stride + channel;
    gains = values_or<fp8_stream_width>(args.gains, first, 1);
    shifts = values_or<fp8_stream_width>(args.shifts, first, 0);
    if (args.means == nullptr) return;
    i64 group = i64{sheet} * args.groups + channel / args.group_channels;
    u32 in_group = channel % args.group_channels;
    UNROLL
    for (int i = 0; i < fp8_stream_width; ++i) {
      const float gain =
          gains[i] * fast_inverse_root(load_global<1>(args.variances + group)[0] + args.epsilon);
      gains.words[i] = __float_as_uint(gain);
      shifts.words[i] = __float_as_uint(fmaf(-load_global<1>(args.means + group)[0], gain, shifts[i]));
      if (++in_group == args.group_channels) in_group = 0, ++group;
    }
  }
};

// One thread's vectors. They lie a row apart.
struct Strand {
  u32 sheet, channel;
  int count;
  i64 last;  // its element

  INLINE Strand(const Fp8StreamArgs& args, u32 number) {
    const bool exists = number < args.strands;
    const u32 own = number % args.row_vectors;
    sheet = exists ? number / args.row_vectors : 0;
    channel = own * fp8_stream_width % static_cast<u32>(args.channels);
    count = exists ? args.whole_rows + (own < args.last_row_vectors ? 1 : 0) : 0;
    last = sheet * args.sheet_elements + (i64{count - 1} * args.row_vectors + own) * fp8_stream_width;
  }
};

template <class T>
INLINE float largest_in_strands(const Fp8StreamArgs& args, u32 part) {
  const i64 row = i64{args.row_vectors} * fp8_stream_width;
  float largest = 0;
  NO_UNROLL
  for (u32 number = part * pack_threads + threadIdx.x; number < args.strands;
       number += gridDim.x * pack_threads) {
    const Strand strand(args, number);
    const StreamConstants constants(args, strand.sheet, strand.channel);
    const Extremes<fp8_stream_width> seen(static_cast<const T*>(args.input),
                                          strand.last - (strand.count - 1) * row, row, strand.last + 1);
    largest = fmaxf(largest, seen.after_steps(constants.gains, constants.shifts, args.envelope));
  }
  return largest;
}

constexpr int stream_batches = 4, batch_vectors = 2;
using StreamRing = Vector<u32, 4>[stream_batches][batch_vectors][pack_threads];

// SiLU takes nearly as long as the memory does, so loads must stay in flight beside it. They go to shared
// memory, since a warp would wait for all those to its registers at once.
template <class T>
class StrandQuantizer {
 public:
  INLINE StrandQuantizer(const Fp8StreamArgs& args, const Strand& strand, StreamRing& ring)
      : ring_(ring),
        row_(i64{args.row_vectors} * fp8_stream_width),
        count_(strand.count),
        input_(static_cast<const T*>(args.input) + strand.last),
        output_(static_cast<E4M3*>(args.quantized) + strand.last) {
    UNROLL
    for (int batch = 0; batch < stream_batches; ++batch) fetch(batch);
  }

  template <bool takes_silu>
  INLINE void run(const StreamConstants& constants, float scale) {
    const float factor = 1 / scale;
    NO_UNROLL
    for (int batch = 0; batch * batch_vectors < count_; ++batch) {
      wait_copies<stream_batches - 1>();
      Vector<T, fp8_stream_width> loaded[batch_vectors];
      UNROLL
      for (int v = 0; v < batch_vectors; ++v) loaded[v] = load_shared<fp8_stream_width>(slot(batch, v));
      UNROLL
      for (int v = 0; v < batch_vectors; ++v) {
        float values[fp8_stream_width];
        UNROLL
        for (int i = 0; i < fp8_stream_width; ++i) {
          const float z = fmaf(loaded[v][i], constants.gains[i], constants.shifts[i]);
          values[i] =
              z * (takes_silu ? fast_reciprocal(fmaf(fast_exp2(z * -1.44269504f), scale, scale)) : factor);
        }
        store_global_if(batch * batch_vectors + v < count_, output_,
                        Vector<E4M3, fp8_stream_width>::from(values));
        output_ -= row_;
      }
      fetch(batch + stream_batches);
    }
  }

 private:
  INLINE T* slot(u32 batch, int v) const {
    return reinterpret_cast<T*>(&ring_[batch % stream_batches][v][threadIdx.x]);
  }

  INLINE void fetch(int batch) {
    UNROLL
    for (int v = 0; v < batch_vectors; ++v) {
      if (batch * batch_vectors + v < count_) copy_async<16>(slot(batch, v), input_);
      input_ -= row_;
    }
    commit_copies();
  }

  StreamRing& ring_;
  const i64 row_;
  const int count_;
  const T* input_;
  E4M3* output_;
};

template <class T>
INLINE void stream_input(const Fp8StreamArgs& args, StreamRing& ring) {
  u32 first = blockIdx.x * pack_threads;
  Strand strand(args, first + threadIdx.x);
  NormBound::prefetch(args);
  if (strand.count > 0) prefetch_to_l2(static_cast<const T*>(args.input) + strand.last);
  float scale = 0;
  NO_UNROLL
  while (true) {
    wait_for_earlier_kernels();  // here, so that it follows what the compiler takes out of the loop
    let_next_kernel_start();
    const StreamConstants constants(args, strand.sheet, strand.channel);
    const NormBound bound(args);
    StrandQuantizer<T> quantizer(args, strand, ring);
    if (scale == 0) {
      float largest = bound.largest();
      if (largest == 0)
        largest = Parts(args.of_parts).largest([&](int part) { return largest_in_strands<T>(args, part); });
      scale = scale_for(largest);
      store_scale(args.scale, scale);
    }
    args.takes_silu ? quantizer.template run<true>(constants, scale)
                    : quantizer.template run<false>(constants, scale);
    first += gridDim.x * pack_threads;
    if (first >= args.strands) break;
    strand = Strand(args, first + threadIdx.x);
  }
}

}  // namespace convtune

DEFINE_KERNEL(pack_fp8_stream, convtune::Fp8StreamArgs, convtune::pack_threads,
              convtune::input_parts_per_sm) {
  using namespace convtune;
  alignas(16) __shared__ StreamRing ring;
  args.type == DType::bf16 ? stream_input<BFloat>(args, ring) : stream_input<Half>(args, ring);
}
