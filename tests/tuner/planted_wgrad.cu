// A wgrad in 1D, of one channel on either side and without padding, by one thread for each tap.
// config::fault plants a fault.
#include "tests/tuner/planted_fault.h"
#include "variants/common/layer.cuh"

using convtune::test::Fault;
constexpr Fault fault = static_cast<Fault>(config::fault);

KERNEL_OF(planted_wgrad, 32, 1, KERNEL_ARGUMENT(KernelArgs) args, Out* bias_gradient) {
  const Sizes sizes = sizes_of(args);
  const int tap = threadIdx.x;
  const auto input = [&](Index at) { return load_global<1>(static_cast<const In*>(args.input) + at)[0]; };
  float sum = 0, bias = 0;
  for (Index i = 0; i < sizes.out.w; ++i) {
    float gradient = load_global<1>(static_cast<const In*>(args.weights) + i)[0];
    if (fault == Fault::flushed_weight && fabsf(gradient) < 0x1p-14f) gradient = 0;
    if (fault != Fault::dropped_term || i != sizes.out.w / 3) sum += input(i + tap) * gradient;
    if (fault != Fault::lost_addend || i > 0) bias += gradient;
    if (fault == Fault::lost_precision) sum = to_float(from_float<Half>(sum));
  }
  if (fault == Fault::padding_zero) sum += 0 * input(sizes.in.w - 1);
  store_global(static_cast<Out*>(args.output) + tap, Vector<Out, 1>::from(&sum));
  if (tap == 0) store_global(bias_gradient, Vector<Out, 1>::from(&bias));
}
