// naive, for a quantised layer.
// Thread: one output after another, summed in double precision, with 64-bit indices.
#include "variants/common/element_order.cuh"
#include "variants/common/quantized.cuh"
#include "variants/naive/geometry.cuh"
#include "variants/naive/weights.cuh"

KERNEL(naive_layer, config::threads, 1) {
  const Extents e = extents_of(args);
  const convtune::Geometry geometry = geometry_of(e);
  const i64 outputs = i64{e.n} * e.out.volume() * layer::k;
  wait_for_earlier_kernels();
  const InputQuantizer input(args);
  for (i64 number = i64{blockIdx.x} * config::threads + threadIdx.x; number < outputs;
       number += i64{gridDim.x} * config::threads) {
    const naive::Position at = naive::output_position(geometry, number);
    const double weight_zero = quantizer<QuantKey::w_zero>(args, at.channel);
    double sum = 0;
    naive::for_each_term(geometry, at, [&](i64 source, i64 channel, i64 tap) {
      const double x = input(load_input<1>(args, offset_of_input(e, source)))[0];
      const double w = has_weights ? packed_weight(args, at.channel, channel, tap) : 1;
      sum += (x - input.zero) * (w - weight_zero);
    });
    const auto rounded = static_cast<Sum>(sum);
    QuantizedEpilogue<1>(args, at.channel).store(args, offset_of_output(e, number), &rounded);
  }
}
