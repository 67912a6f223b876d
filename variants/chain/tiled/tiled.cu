// chain.tiled: every stage of a chain for one tile of its output, with nothing between them in global memory.
// Block: one tile. Each stage computes all that the next one reads, so neighbouring blocks repeat the halo.
// Warp: one job of a stage after another, on tensor cores. A pointwise stage continues the job before it in
// registers; any other reads shared memory, after a barrier. Weights come through the L1 cache.
// It is for thin layers, whose time apart is that of writing and reading their tensors, or of their launches.
#include "variants/chain/tiled/repair.cuh"
#include "variants/chain/tiled/results.cuh"
#include "variants/chain/tiled/staging.cuh"

constexpr int next_with_buffer(int s) {
  constexpr ChainDesign chain = design;
  do {
    ++s;
  } while (s <= last_stage && chain.stages[s].in_registers);
  return s;
}

template <int s = 0>
INLINE void run_stages(const Tile& tile) {
  constexpr StageDesign d = design.stages[s];
  if constexpr (!d.in_registers) {
    __syncthreads();
    constexpr int next = next_with_buffer(s);
    if constexpr (next <= last_stage) clear_padding<next>(tile);
    NO_UNROLL
    for (int number = warp_index(); number < d.jobs(); number += config::threads / warp_size) {
      const Job<s> job(number);
      Sums<s> sums = sums_from_shared(tile, job);
      if constexpr (d.needs_watching) repair(tile.args, job, sums);
      pass_on(tile, job, sums);
    }
  }
  if constexpr (s < last_stage) run_stages<s + 1>(tile);
}

KERNEL_OF(chain_tiled, config::threads, config::blocks, KERNEL_ARGUMENT(KernelArgs) args,
          KERNEL_ARGUMENT(Operands) operands) {
  const Tile tile = Tile::numbered(args, operands, blockIdx.x, {config::tile_h, config::tile_w});
  wait_for_earlier_kernels();
  stage_tile(tile);
  run_stages(tile);
}

KERNEL_OF(chain_tiled_pack, packing_threads, 1, KERNEL_ARGUMENT(KernelArgs) args, i64 stage_number) {
  pack_stage(args, static_cast<int>(stage_number) - 1);
}
