// The moments of a chain whose last stage runs as a layer: norm_stats's sums over that layer's output, and
// this kernel in place of its second.
#include "device/kernel/warp.cuh"
#include "variants/norm/norm_stats.cu"

// So many adjacent lanes share one item and group.
constexpr int joiners = config::joiners;

KERNEL(chain_join_moments, convtune::norm_joining_threads, 1) {
  const Extents e = extents_of(args);
  const Index parts = layer::c_per_group / strand_channels * splits_of(e), places = e.n * layer::groups;
  const Index number = (blockIdx.x * convtune::norm_joining_threads + threadIdx.x) / joiners;
  const Index place = smaller(number, places - 1);
  wait_for_earlier_kernels();

  const float origin = first_of_group(args, input_strides(e), place / layer::groups, place % layer::groups);
  Sums sums{};
  UNROLL_BY(4)
  for (Index part = threadIdx.x % joiners; part < parts; part += joiners)
    sums += __builtin_bit_cast(Sums, load_global<4>(words_of_sums(args, i64{place} * parts + part)));
  UNROLL
  for (int distance = joiners / 2; distance > 0; distance /= 2)
    sums += {shuffle_xor(sums.plain, distance), shuffle_xor(sums.squared, distance)};
  if (threadIdx.x % joiners > 0 || number >= places) return;

  const double count = static_cast<double>(e.in.volume()) * layer::c_per_group, moved = sums.plain / count;
  const double spread = sums.squared / count - moved * moved;
  const auto mean = static_cast<float>(origin + moved),
             variance = static_cast<float>(spread < 0 ? 0 : spread);
  store_global(output_of(args) + place, Vector<float, 1>::from(&mean));
  store_global(output_of(args) + places + place, Vector<float, 1>::from(&variance));
}
