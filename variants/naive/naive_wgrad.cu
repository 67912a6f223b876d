// naive: a wgrad, as its definition reads.
// Thread: one weight over every so many rows of the gradient, summed in double precision.
#include "variants/naive/geometry.cuh"
#include "variants/wgrad/sums.cuh"

KERNEL(naive_wgrad, config::threads, 1) {
  convtune::Geometry geometry = geometry_of(extents_of(args));
  geometry.out_layout = Layout::nhwc;  // the order of the parts
  constexpr i64 weights = i64{layer::k} * layer::taps * layer::c_per_group;
  const i64 job = i64{blockIdx.x} * config::threads + threadIdx.x;
  wait_for_earlier_kernels();
  if (job >= weights * split_sums.splits) return;
  double sum = 0;
  naive::for_each_gradient_term(geometry, naive::weight_at(geometry, job % weights), job / weights,
                                split_sums.splits, [&](i64 input, i64 gradient) {
                                  if (input >= 0)
                                    sum += double{load_global<1>(input_of(args) + input)[0]} *
                                           load_global<1>(gradient_of(args) + gradient)[0];
                                });
  store_part(true, args, job / weights, job % weights, static_cast<float>(sum));
}
