// strip.cu as Kernel Tuner takes a kernel: with a pointer for each array. compare_kernel_tuner.py compiles it
// beside the sources that `convtune compile --output` keeps.
#include "variants/user/include/convtune/kernel.cuh"

#undef KERNEL
#define KERNEL(name, threads, blocks_per_sm) INLINE void name(const KernelArgs& args)
#include "user.strip/strip.cu"

using half = Half;

extern "C" __global__ void __launch_bounds__(block_size_x, 1)
    adapted(half* output, const half* input, const half* weights, const float* bias) {
  strip({.input = input, .weights = weights, .bias = bias, .output = output});
}
