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
    Position tiles[planned_tiles];
  } loop;
  Images images;
};

KERNEL_OF(wgrad_patches, block_threads, config::blocks, KERNEL_ARGUMENT(KernelArgs) args,
          Out* bias_gradient) {
  Shared& shared = shared_as<Shared, tiling.shared_bytes>();
  const Sizes sizes = sizes_of(args);
  const Panel panel(blockIdx.x);
  const int warp = warp_index();
  const Share share(warp);
  const InputLoader input(shared.loop.input, sizes, panel);
  const GradientLoader gradient(shared.loop.gradient, sizes, panel);
  Multiplier multiplier(panel, share);
  const Index turns = (tile_count(sizes) + splits - 1 - panel.split) / splits;
  // A lane works out a tile for the whole block, half a table ahead.
  const auto plan = [&](Index turn) {
    if (turn >= turns) return;
    const Position tile = tile_at(sizes, panel.split + turn * splits);
    shared.loop.tiles[turn % planned_tiles] = tile;
    input.plan(tile, turn);
    gradient.plan(tile, turn);
  };
  const bool plans_again = tile_count(sizes) > planned_tiles * splits;
  static_assert(planned_tiles == 2 * warp_size);
  if (const u32 from_last = block_threads - 1 - threadIdx.x; from_last < planned_tiles) plan(from_last);
  wait_for_earlier_kernels();

  constexpr int ahead = tiling.stages - 1, lead = larger(InputLoader::lead, GradientLoader::lead);
  const auto load = [&](Index turn) {
    if (const Index next = turn + ahead + InputLoader::lead; inside(next, turns))
      input.start_copies(args, next);
    if (const Index next = turn + ahead + GradientLoader::lead; inside(next, turns))
      gradient.start_copies(args, next);
    commit_copies();
    if (!inside(turn + 1, turns)) return;
    input.unpack(turn + 1);
    gradient.unpack(turn + 1);
  };
  // Some of a scheduler's warps load while the others multiply, unless the next turn needs those copies.
  constexpr bool staggers = block_threads > 4 * warp_size && ahead > 1;
  const int loading_phase = staggers ? warp / 4 % 2 : 0;
  // The first turns only load. One loop for both keeps one copy of the loads in the code.
  NO_UNROLL
  for (Index turn = -ahead - lead; turn < turns; ++turn) {
    wait_copies<ahead - 1>();
    __syncthreads();
    if (plans_again && turn > 0 && turn % warp_size == 0 && warp == 0) plan(turn + warp_size + lane_index());
    UNROLL_BY(staggers ? 1 : 2)
    for (int phase = 0; phase < 2; ++phase) {
      if (phase == loading_phase) {
        load(turn);
      } else if (turn >= 0) {
        multiplier.multiply(input.operands(turn), gradient.operands(turn), sizes,
                            shared.loop.tiles[turn % planned_tiles]);
      }
    }
  }
  wait_copies<0>();
  Storer(args, bias_gradient, panel, shared.images).finish(multiplier.sums, share);
}
