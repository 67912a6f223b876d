// wgrad.patches: matrix products with the pixels as their depth.
// Block: a panel of weights, over every so many tiles of points. All its taps read one patch of the input.
// Warp: of one bundle, some rows (taps and input channels) by some columns (output channels).
#include "variants/wgrad/patch_loads.cuh"
#include "variants/wgrad/patch_stores.cuh"

using InputLoader = Loader<InputRegion>;
using GradientLoader = Loader<GradientRegion>;

union Shared {
  struct {
    InputLoader::Shared input;
    GradientLoader::Shared gradient;
  } tiles;
  Exchange exchange;
};

KERNEL_OF(wgrad_patches, block_threads, config::blocks, KERNEL_ARGUMENT(KernelArgs) args,
          Out* bias_gradient) {
  Shared& shared = shared_as<Shared, tiling.shared_bytes>();
  const Sizes sizes = sizes_of(args);
  const Panel panel(blockIdx.x);
  const int warp = warp_index(), split = panel.rank + panel.part;
  const Share share(warp);
  const InputLoader input(shared.tiles.input, sizes, panel);
  const GradientLoader gradient(shared.tiles.gradient, sizes, panel);
  Multiplier multiplier(panel, share);
  const Index turns = (tile_count(sizes) + splits - 1 - split) / splits;
  const auto tile_of = [&](Index turn) { return tile_at(sizes, split + turn * splits); };
  wait_for_earlier_kernels();
  // The first turns only load. One loop for both keeps one copy of the loads in the code.
  constexpr int ahead = tiling.stages - 1, lead = larger(InputLoader::lead, GradientLoader::lead);
  NO_UNROLL
  for (Index turn = -ahead - lead; turn < turns; ++turn) {
    wait_copies<ahead - 1>();
    __syncthreads();
    if (const Index next = turn + ahead + InputLoader::lead; inside(next, turns))
      input.start_copies(args, tile_of(next), next);
    if (const Index next = turn + ahead + GradientLoader::lead; inside(next, turns))
      gradient.start_copies(args, tile_of(next), next);
    commit_copies();
    // Half of a scheduler's warps unpack while the others multiply.
    NO_UNROLL
    for (int phase = 0; phase <= lead; ++phase) {
      if (lead > 0 && phase == warp / 4 % 2) {
        if (!inside(turn + 1, turns)) continue;
        input.unpack(tile_of(turn + 1), turn + 1);
        gradient.unpack(tile_of(turn + 1), turn + 1);
      } else if (turn >= 0) {
        multiplier.multiply(input.operands(turn), gradient.operands(turn), sizes, tile_of(turn));
      }
    }
  }
  wait_copies<0>();
  Storer(args, bias_gradient, panel, share).finish(multiplier.sums, shared.exchange);
}
