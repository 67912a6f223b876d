// norm_stats without scale or bias, and a layer's moments: of one group in nhwc, by one thread.
// config::fault plants a fault.
#include "tests/tuner/planted_fault.h"
#include "variants/common/epilogue.cuh"
#include "variants/common/input.cuh"

using convtune::test::Fault;
constexpr Fault fault = static_cast<Fault>(config::fault);

struct Moments {
  double mean, variance;
};

template <class T>
INLINE Moments moments_of(const T* values, Index count) {
  Select<fault == Fault::lost_precision, float, double> sum = 0, squares = 0;
  for (Index i = fault == Fault::dropped_term ? 1 : 0; i < count; ++i) {
    const decltype(sum) value = load_global<1>(values + i)[0];
    sum += value, squares += value * value;
  }
  const double mean = double{sum} / count, variance = double{squares} / count - mean * mean;
  return {mean, fault == Fault::lost_nan ? fmax(variance, 0.0) : variance};
}

KERNEL_OF(planted_moments, 1, 1, KERNEL_ARGUMENT(KernelArgs) args, float* moments) {
  const auto [mean, variance] = moments_of(output_of(args), extents_of(args).out.volume() * layer::k);
  moments[0] = static_cast<float>(mean), moments[1] = static_cast<float>(variance);
}

KERNEL(planted_norm, 1, 1) {
  const auto [mean, variance] = moments_of(input_of(args), extents_of(args).in.volume() * layer::c);
  const double scale = 1 / sqrt(variance + 1e-5f);
  float* const output = static_cast<float*>(args.output);
  for (Index channel = 0; channel < layer::c; ++channel) {
    output[channel] = static_cast<float>(scale);
    output[layer::c + channel] = static_cast<float>(-mean * scale);
  }
}
