// The last pass of a float layer with an 8-bit output. Its input is that output in f32, without gaps.
// Thread: four adjacent outputs.
#include "variants/common/element_order.cuh"
#include "variants/common/quantized.cuh"

constexpr int threads = 256;

KERNEL(quantize_output, threads, 4) {
  const Extents e = extents_of(args);
  const Index outputs = e.n * e.out.volume() * layer::k;
  const Index first = (Index{threads} * blockIdx.x + threadIdx.x) * 4;
  const float* const real = static_cast<const float*>(args.input) + first;
  wait_for_earlier_kernels();
  const OutputQuantizer quantize(args);
  if (!layer::has_views && first + 4 <= outputs) {
    const auto loaded = load_global<4>(real);
    const float values[]{loaded[0], loaded[1], loaded[2], loaded[3]};
    return store_global(output_of(args) + first, quantize(values));
  }
  for (int i = 0; i < 4 && first + i < outputs; ++i) {
    const float value[]{load_global<1>(real + i)[0]};
    store_global(output_of(args) + offset_in(offset_of_output(e, first + i)), quantize(value));
  }
}
