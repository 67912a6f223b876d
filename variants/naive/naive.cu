// naive: every Problem of floats but a norm and a wgrad, as its definition reads.
// Thread: one output after another, summed in double precision, with 64-bit indices.
// It wins only where nothing else applies.
#include "variants/common/element_order.cuh"
#include "variants/common/epilogue.cuh"
#include "variants/common/input.cuh"
#include "variants/naive/geometry.cuh"
#include "variants/naive/weights.cuh"

KERNEL(naive_layer, config::threads, 1) {
  const Extents e = extents_of(args);
  const convtune::Geometry geometry = geometry_of(e);
  const i64 outputs = i64{e.n} * e.out.volume() * layer::k;
  wait_for_earlier_kernels();
  for (i64 number = i64{blockIdx.x} * config::threads + threadIdx.x; number < outputs;
       number += i64{gridDim.x} * config::threads) {
    const naive::Position at = naive::output_position(geometry, number);
    double sum = 0;
    naive::for_each_term(geometry, at, [&](i64 input, i64 channel, i64 tap) {
      double term = load_input<1>(args, offset_of_input(e, input))[0];
      if constexpr (has_weights) term *= packed_weight(args, at.channel, channel, tap);
      sum += term;
    });
    const float rounded = static_cast<float>(sum);
    const i64 channel = layer::spec.shuffles ? naive::unshuffled_channel(geometry, at) : at.channel;
    store_outputs<1>(args, offset_of_output(e, number), &rounded, Epilogue<1>(args, channel));
  }
}
