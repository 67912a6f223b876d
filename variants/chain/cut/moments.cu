// The moments of a chain whose last stage runs as a layer: norm_stats's sums over that layer's output, and
// this kernel in place of its second.
#include "variants/norm/norm_stats.cu"

// Block: one item and group.
KERNEL(chain_join_moments, convtune::norm_joining_threads, 1) {
  constexpr int joiners = convtune::norm_joining_threads;
  const Extents e = extents_of(args);
  const Index parts = layer::c_per_group / strand_channels * splits_of(e);
  wait_for_earlier_kernels();

  Sums* const all = shared_as<SharedArray<Sums, joiners>, joiners * sizeof(Sums)>().data();
  Sums sums{};
  for (Index part = threadIdx.x; part < parts; part += joiners)
    sums += __builtin_bit_cast(Sums, load_global<4>(words_of_sums(args, i64{blockIdx.x} * parts + part)));
  all[threadIdx.x] = sums;
  add_in_block<joiners, 1, 1>(all + threadIdx.x, threadIdx.x);
  if (threadIdx.x > 0) return;

  const float origin =
      first_of_group(args, input_strides(e), blockIdx.x / layer::groups, blockIdx.x % layer::groups);
  const double count = static_cast<double>(e.in.volume()) * layer::c_per_group, moved = all->plain / count;
  const double spread = all->squared / count - moved * moved;
  const auto mean = static_cast<float>(origin + moved),
             variance = static_cast<float>(spread < 0 ? 0 : spread);
  store_global(output_of(args) + blockIdx.x, Vector<float, 1>::from(&mean));
  store_global(output_of(args) + gridDim.x + blockIdx.x, Vector<float, 1>::from(&variance));
}
