// norm_stats of one group in nhwc, without scale or bias, by one thread. config::fault plants a fault.
#include "tests/tuner/planted_fault.h"
#include "variants/common/epilogue.cuh"
#include "variants/common/input.cuh"

using convtune::test::Fault;
constexpr Fault fault = static_cast<Fault>(config::fault);

KERNEL(planted_norm, 1, 1) {
  const Index count = extents_of(args).in.volume() * layer::c;
  Select<fault == Fault::lost_precision, float, double> sum = 0, squares = 0;
  for (Index i = fault == Fault::dropped_term ? 1 : 0; i < count; ++i) {
    const decltype(sum) value = load_input<1>(args, i)[0];
    sum += value, squares += value * value;
  }
  const double mean = double{sum} / count, variance = double{squares} / count - mean * mean;
  const double scale = 1 / sqrt((fault == Fault::lost_nan ? fmax(variance, 0.0) : variance) + 1e-5f);
  for (Index channel = 0; channel < layer::c; ++channel) {
    output_of(args)[channel] = static_cast<float>(scale);
    output_of(args)[layer::c + channel] = static_cast<float>(-mean * scale);
  }
}
