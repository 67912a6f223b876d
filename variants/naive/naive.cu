// naive: every Problem but a norm and a wgrad, as its definition reads.
// Thread: one output after another, summed in double precision, with 64-bit indices.
// It wins only where nothing else applies.
#include "variants/common/element_order.cuh"
#include "variants/common/epilogue.cuh"
#include "variants/common/input.cuh"
#include "variants/common/weights.cuh"
#include "variants/naive/geometry.cuh"

constexpr bool has_weights = layer::op == Op::conv || layer::op == Op::deconv;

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
      if constexpr (has_weights) {
        term *= load_global<1>(packed_weights_of<In>(args) + (tap * layer::c_per_group + channel) * layer::k +
                               at.channel)[0];
      }
      sum += term;
    });
    const float rounded = static_cast<float>(sum);
    const i64 channel = layer::spec.shuffles ? naive::unshuffled_channel(geometry, at) : at.channel;
    store_outputs<1>(args, offset_of_output(e, number), &rounded, Epilogue<1>(args, channel));
  }
}

// [tap, channel in group, k]
PACKING_KERNEL(naive_pack) {
  if constexpr (has_weights) {
    pack_weights<In>(args, layer::taps * layer::c_per_group * layer::k, [&](UIndex i) {
      const Index k = take(i, layer::k), channel = take(i, layer::c_per_group);
      const int s = take(i, layer::filter.w), r = take(i, layer::filter.h);
      return source_weight(args, k, channel, i, r, s);
    });
  }
}
