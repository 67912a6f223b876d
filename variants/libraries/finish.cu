// The epilogue after cuDNN's bare convolution, in place, as a flat pass.
// A sum that is not finite may have overflowed its 16 bits, or have met an Inf beside its taps. Its vector is
// put off until the thread's others are stored, and the sum is then computed again from the input.
#include "variants/common/sum_of_terms.cuh"
#include "variants/elementwise/flat_pass.cuh"
#include "variants/libraries/finish_geometry.cuh"

using convtune::FinishGeometry;

constexpr FinishGeometry geometry = FROM_HOST(FinishGeometry);

INLINE float sum_again(const KernelArgs& args, const Extents& e, UIndex offset) {
  const OutputElement element = output_element(e, offset);
  const Index channel = element.channel, group = channel / layer::k_per_group;
  constexpr Index a_step = geometry.a_step, b_step = geometry.b_step, tap_step = geometry.tap_step;
  const Index first_weight = layer::transposed
                                 ? group * layer::c_per_group * a_step + channel % layer::k_per_group * b_step
                                 : channel * a_step;
  return sum_of_terms(args, e.in, input_strides(e), element, [&](int c, Triple<int> tap) {
    return first_weight + c * (layer::transposed ? a_step : b_step) +
           ((Index{tap.d} * layer::filter.h + tap.h) * layer::filter.w + tap.w) * tap_step;
  });
}

struct BareSums {
  template <int N>
  static INLINE Vector<Out, N> load(const KernelArgs& args, Index offset, bool valid) {
    return load_global<N>(output_of(args) + offset, valid);
  }

  template <int N>
  static INLINE bool are_sound(const Vector<Out, N>& sums) {
    float zero = 0;
    UNROLL
    for (int i = 0; i < N; ++i) zero = fmaf(sums[i], 0.0f, zero);
    return zero == 0;
  }

  static INLINE void mend(const KernelArgs& args, const Extents& e, Index offset) {
    const Index channel = ChannelWalk(e, offset).channel();
    const auto stored = load<1>(args, offset, true);
    const float sum = are_sound(stored) ? stored[0] : sum_again(args, e, offset);
    store_outputs<1>(args, offset, &sum, Epilogue<1>(args, channel));
  }
};

KERNEL(finish, threads, geometry.blocks_per_sm) { flat_pass<BareSums>(args); }
