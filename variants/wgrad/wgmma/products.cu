// The weight gradient of dense layers on sm_90. The depth of a product is some points, its columns are the
// gradient's channels, and its rows are the input's channels at each tap. Those rows come from registers, so
// all taps read one patch, whatever the stride, the layout and the shape of the tile.
// Block:     a panel of the weights, over every so many tiles. The blocks of a cluster have the same panel.
// Warpgroup: some of the panel's rows. In the last one, a thread copies, and three warps sum the gradient.
#include "variants/wgrad/wgmma/pixel_stages.cuh"
#include "variants/wgrad/wgmma/planar_stages.cuh"
#include "variants/wgrad/wgmma/results.cuh"

using Stages = Select<is_planar, PlanarStages<>, PixelStages<>>;

// The sums of the rows that a thread multiplies, for bias_from=input.
class InputSums {
 public:
  INLINE void add(const Fragment (&fragments)[config::products]) {
    UNROLL
    for (int i = 0; i < 4 * config::products; ++i) {
      const Vector<In, 4 / element_bytes> word{{fragments[i / 4].words[i % 4]}};
      sums_[i / 4 * 2 + i % 2] += element_bytes == 2 ? word[0] + word[1] : word[0];
    }
  }

  INLINE void store(int first_row) const {
    UNROLL
    for (int own = 0; own < 2 * config::products; ++own) {
      const int number = first_row + own / 2 * product_rows + own % 2 * 8;
      const float sum = sum_across_lanes<4>(sums_[own]);
      const Row row = Row::at<is_planar>(number);
      if (number < panel_rows && lane_index() % 4 == 0) shared().bias[row.tap][row.channel] = sum;
    }
  }

 private:
  float sums_[2 * config::products] = {};
};

// A batch is loaded under the products of the last one. Straight code: at a branch between two products, the
// assembler makes the second wait for the first.
INLINE void multiply_tile(const Stages& stages, const Tile& tile, const Turn& turn, Sums& sums,
                          InputSums& input_sums) {
  for_each_constant<0, ceil_div(tiling.steps, tiling.batch)>([&]<int batch>() {
    constexpr int first = batch * tiling.batch, count = smaller(tiling.batch, tiling.steps - first);
    Fragment fragments[count][config::products];
    for_each_constant<0, count>([&]<int i>() { stages.template load<first + i>(tile, turn, fragments[i]); });
    UNROLL
    for (int i = 0; i < count * config::products; ++i)
      settle(fragments[i / config::products][i % config::products]);
    begin_products();
    for_each_constant<0, count * config::products>([&]<int n>() {
      constexpr int i = n / config::products, product = n % config::products;
      sums.add_fragment<product>(fragments[i][product], Stages::gradient_at(turn, first + i));
    });
    commit_products();
    if constexpr (fused_bias == BiasFrom::input) {
      UNROLL
      for (int i = 0; i < count; ++i) input_sums.add(fragments[i]);
    }
    wait_products < first + count<tiling.steps ? 1 : 0>();
  });
}

INLINE void multiply(const KernelArgs& args, const Panel& panel, int warp) {
  const int warp_row = warp / 4 * config::products * product_rows + warp % 4 * 16;
  const Stages stages(panel, warp_row);
  Sums sums;
  InputSums input_sums;
  sums.clear();
  for_each_tile(args, panel, [&](const Tile& tile, const Turn& turn) {
    shared().full[turn.slot].wait(turn.parity);
    multiply_tile(stages, tile, turn, sums, input_sums);
    release(turn);
  });
  Sums::Values values;
  sums.read(values);
  if constexpr (fused_bias == BiasFrom::input) input_sums.store(warp_row + lane_index() / 4);
  __syncthreads();
  lay_out(values, warp_row + lane_index() / 4);
  sync_blocks();
  add_and_store_weights(args, panel);
}

INLINE void copy_tiles(const KernelArgs& args, const TensorMap& input, const TensorMap& gradient,
                       const Panel& panel) {
  for_each_tile(args, panel, [&](const Tile& tile, const Turn& turn) {
    shared().empty[turn.slot].wait(turn.parity ^ 1);
    PhaseBarrier& full = shared().full[turn.slot];
    full.arrive_expecting(tiling.patch.count * tiling.patch.landing_bytes +
                          tiling.gradient.count * tiling.gradient.landing_bytes);
    Stages::copy(input, gradient, panel, tile, shared().stages + turn.offset(), full);
  });
}

INLINE void sum_gradient(const KernelArgs& args, const Panel& panel, int thread) {
  Stages::GradientSums sums(thread);
  for_each_tile(args, panel, [&](const Tile& /*tile*/, const Turn& turn) {
    shared().full[turn.slot].wait(turn.parity);
    sums.add(turn);
    __syncwarp();
    release(turn);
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
    sync_blocks();
    if (panel.gives_bias()) add_and_store_bias(args, bias_gradient, panel, thread);
  }
  if constexpr (config::cluster > 1) leave_cluster();
}
