// The weight gradient of dense layers on sm_90. The depth of a product is some points, its columns are the
// gradient's channels, and its rows are the input's channels at each tap. Those rows come from registers, so
// all taps read one patch, whatever the stride, the layout and the shape of the tile.
// Block:     a panel of the weights, over every so many tiles. The blocks of a cluster have the same panel.
// Warpgroup: some of the panel's rows. In the last one, a thread copies, and three warps sum the gradient.
#include "variants/wgrad/wgmma/bias_terms.cuh"
#include "variants/wgrad/wgmma/pixel_stages.cuh"
#include "variants/wgrad/wgmma/planar_stages.cuh"
#include "variants/wgrad/wgmma/results.cuh"

using Stages = Select<is_planar, PlanarStages<>, PixelStages<>>;

// Issues the products of what one load brought. In a strip, that meets an earlier line at each further tap.
template <int load>
INLINE void issue(const Fragment (&fragments)[config::products], const Turn& turn, Sums& sums) {
  for_each_constant<0, config::products * tiling.strip>([&]<int product>() {
    constexpr int step = load - product % tiling.strip * line_steps;
    if constexpr (inside(step, tiling.steps))
      sums.add_fragment<product>(fragments[product / tiling.strip], Stages::gradient_at(turn, step));
  });
}

// A batch is loaded under the products of the last one, so a stage is released a batch late. Straight code:
// at a branch between two products, the assembler makes the second wait for the first.
INLINE void multiply_tile(const Stages& stages, const Tile& tile, const Turn& turn, bool is_first, Sums& sums,
                          InputSums& input_sums) {
  // With an even number of batches, two sets of registers take turns.
  constexpr int loads = tiling.loads(), batches = smaller(2 * ceil_div(loads, 2 * tiling.batch), loads);
  for_each_constant<0, batches>([&]<int batch>() {
    constexpr int first = batch * loads / batches, count = (batch + 1) * loads / batches - first;
    Fragment fragments[count][config::products];
    for_each_constant<0, count>([&]<int i>() { stages.template load<first + i>(tile, turn, fragments[i]); });
    UNROLL
    for (int i = 0; i < count * config::products; ++i)
      settle(fragments[i / config::products][i % config::products]);
    begin_products();
    for_each_constant<0, count>([&]<int i>() { issue<first + i>(fragments[i], turn, sums); });
    commit_products();
    if constexpr (fused_bias == BiasFrom::input) {
      UNROLL
      for (int i = 0; i < count; ++i) input_sums.add(fragments[i]);
    }
    wait_products<(batches % 2 == 0 || batch + 1 < batches ? 1 : 0)>();
    if constexpr (batch == 0) release_if(!is_first, (turn.slot == 0 ? tiling.stages : turn.slot) - 1);
  });
}

INLINE void multiply(const KernelArgs& args, const Panel& panel, int warp) {
  const int warp_row = warp / 4 * config::products * product_rows + warp % 4 * 16;
  const Stages stages(panel, warp_row);
  Sums sums;
  InputSums input_sums;
  sums.clear();
  bool is_first = true;
  for_each_tile(args, panel, [&](const Tile& tile, const Turn& turn) {
    shared().full[turn.slot].wait(turn.parity);
    multiply_tile(stages, tile, turn, is_first, sums, input_sums);
    is_first = false;
  });
  wait_products<0>();
  Sums::Values values;
  sums.read(values);
  const int first_row = warp_row + lane_index() / 4;
  if constexpr (fused_bias == BiasFrom::input) input_sums.store(first_row);
  __syncthreads();
  if constexpr (stores_directly) return store_directly(args, panel, values, first_row);
  lay_out(values, first_row);
  sync_blocks();
  add_and_store_weights(args, panel);
}

INLINE void copy_tiles(const KernelArgs& args, const TensorMap& input, const TensorMap& gradient,
                       const Panel& panel) {
  constexpr u32 landing_bytes = tiling.landing_bytes();
  for_each_tile(args, panel, [&](const Tile& tile, const Turn& turn) {
    shared().empty[turn.slot].wait(turn.parity ^ 1);
    PhaseBarrier& full = shared().full[turn.slot];
    full.arrive_expecting(landing_bytes);
    Stages::copy(input, gradient, panel, tile, shared().stages + turn.offset(), full);
  });
}

INLINE void sum_gradient(const KernelArgs& args, const Panel& panel, int thread) {
  GradientSums<Stages> sums(panel, thread);
  for_each_tile(args, panel, [&](const Tile& /*tile*/, const Turn& turn) {
    shared().full[turn.slot].wait(turn.parity);
    sums.add(turn);
    __syncwarp();
    release_if(true, turn.slot);
  });
  sums.store();
}

KERNEL_OF(wgrad_wgmma, block_threads, 1, KERNEL_ARGUMENT(KernelArgs) args, MAP_ARGUMENT input,
          MAP_ARGUMENT gradient, Out* bias_gradient) {
  const int warp = warp_index();
  const Panel panel;
  const bool sums_gradient = fused_bias == BiasFrom::gradient && panel.gives_bias();
  if (threadIdx.x == block_threads - 1) prefetch_map(gradient), prefetch_map(input);
  if (threadIdx.x < 4) shared().zeros[threadIdx.x] = 0;
  if (warp < tiling.stages && is_elected()) {
    shared().full[warp].init(1);
    shared().empty[warp].init(multiplier_warps + (sums_gradient ? bias_warps : 0));
  }
  Stages::prepare();
  publish_barriers();
  wait_for_earlier_kernels();

  if (warp < multiplier_warps) {
    if constexpr (tiling.multiplier_registers > 0) set_registers<tiling.multiplier_registers, true>();
    multiply(args, panel, warp);
  } else {
    if constexpr (tiling.loader_registers > 0) set_registers<tiling.loader_registers, false>();
    const int thread = threadIdx.x - multiplier_threads;
    if (warp == multiplier_warps + bias_warps) {
      if (is_elected()) copy_tiles(args, input, gradient, panel);
      __syncwarp();
    } else if (sums_gradient) {
      sum_gradient(args, panel, thread);
    }
    __syncthreads();
    if (panel.gives_bias()) add_bias_terms(panel, thread);
    if constexpr (!stores_directly) sync_blocks();
    if (panel.gives_bias()) add_and_store_bias(args, bias_gradient, panel, thread);
  }
  if constexpr (config::cluster > 1) leave_cluster();
}
