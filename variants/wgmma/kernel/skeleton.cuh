// The persistent block that all four kernels are. One warp streams the weights, others bring the patches,
// and one to three warpgroups multiply them and finish the outputs. A kernel supplies only how a patch
// arrives.
#pragma once

#include "variants/wgmma/kernel/stage_operands.cuh"
#include "variants/wgmma/kernel/weights.cuh"

// The block has one panel, so a warpgroup fetches its constants once, and its warps then need no barrier.
constexpr bool keeps_constants = sizeof(In) == 1 && pipeline.resident_weights && pipeline.staged_passes == 0;

class Multiplier {
 public:
  INLINE explicit Multiplier(int warpgroup) : warpgroup_(warpgroup) {}

  INLINE void run(const KernelArgs& args, const Tiles& tiles) {
    tiles.for_each([&](const Tile& tile, u32 earlier_tiles) {
      if (config::sharing == take_turns && earlier_tiles % config::warpgroups != static_cast<u32>(warpgroup_))
        return skip(tile);
      const Outputs outputs(args, tiles, tile, warpgroup_);
      const bool fetches =
          !keeps_constants || earlier_tiles < (config::sharing == take_turns ? config::warpgroups : 1);
      if (fetches) outputs.fetch_operands();
      if constexpr (layer::has_residuals && !has_short_sums) outputs.prefetch_residuals();
      wait_to_start(earlier_tiles);
      Sums::Values values{};
      if constexpr (stacks_planes) {
        multiply_stacked<planes_per_weights>(tile, values);
      } else if constexpr (has_short_sums) {
        multiply_in_runs(tile, outputs, values);
      } else {
        multiply(tile, values);
      }
      if (fetches) outputs.wait_for_operands();
      finish(outputs, values, fetches);
    });
    if constexpr (pipeline.skips_planes && pipeline.lead > 0) let_next_start_if(weight_turn_ < pipeline.lead);
  }

 private:
  // Warpgroups that are out of step finish their outputs under each other's products.
  INLINE void wait_to_start(u32 earlier_tiles) const {
    if constexpr (config::sharing == take_turns) {
      shared().may_start[warpgroup_].wait((earlier_tiles / config::warpgroups + (warpgroup_ == 0 ? 1 : 0)) %
                                          2);
    } else if constexpr (pipeline.lead > 0) {
      if (warpgroup_ > 0) shared().may_start[warpgroup_].wait(0);
    }
  }
  INLINE void let_next_start_if(bool condition) const {
    shared().may_start[(warpgroup_ + 1) % config::warpgroups].arrive_if(condition & (lane_index() == 0));
  }

  INLINE void skip(const Tile& tile) {
    for_each_patch(tile, [&](const Patch& patch) {
      ++patch_turn_;
      weight_turn_ += patch.h.taps() / along<1>.stage_taps * (patch.w.taps() / along<2>.stage_taps);
    });
  }

  // One stage stays in flight while the next is issued, so its slots are released a stage late.
  INLINE void multiply(const Tile& tile, Sums::Values& values) {
    Shared& memory = shared();
    const u32 first_turn = weight_turn_;
    sums_.clear();
    for_each_patch(tile, [&](const Patch& patch) {
      memory.patch_ring.wait_until_full(patch_turn_);
      patch.for_each_stage([&](int row, int tap) {
        memory.weight_ring.wait_until_full(weight_turn_);
        issue_stage<MetColumns{}>(weight_turn_, row, tap);
        if constexpr (pipeline.lead > 0) let_next_start_if(weight_turn_ + 1 == pipeline.lead);
        wait_products<1>();
        release_last_stage_if(weight_turn_ != first_turn, row == 0 && tap == 0);
        ++weight_turn_;
      });
      ++patch_turn_;
    });
    if constexpr (config::sharing == take_turns) let_next_start_if(true);
    wait_products<0>();
    release_last_stage_if(weight_turn_ != first_turn, true);
    sums_.read(values);
  }

  // Each run of short sums is added up while the tensor cores work on the next, or else serve another
  // warpgroup. In that case the assembler gives all products the same registers; if they shared their names
  // too, it would take their sums for one. A stage ends with nothing in flight: around a loop, the assembler
  // would wait for each product. So that little lies between two stages, each waits for the next one's
  // weights during its last run.
  INLINE void multiply_in_runs(const Tile& tile, const Outputs& outputs, Sums::Values& values) {
    // If all blocks asked for their residuals at once, all would wait for the memory.
    constexpr int stages =
        patches_per_tile / config::splits * patch_taps / (along<1>.stage_taps * along<2>.stage_taps);
    const u32 prefetching_turn = weight_turn_ + blockIdx.x % larger(3 * stages / 4, 1);
    Shared& memory = shared();
    for_each_patch(tile, [&](const Patch& patch) {
      memory.patch_ring.wait_until_full(patch_turn_);
      memory.weight_ring.wait_until_full(weight_turn_);
      patch.for_each_stage([&](int row, int tap) {
        if (layer::has_residuals && weight_turn_ == prefetching_turn) outputs.prefetch_residuals();
        const StageOperands operands(warpgroup_, patch_turn_, weight_turn_, row, tap);
        issue_run<0, 0>(operands);
        for_each_constant<1, stage_runs * products + 1>([&]<int next>() {
          constexpr bool is_last = next == stage_runs * products,
                         overlaps = pipeline.overlaps_runs && !is_last;
          if constexpr (overlaps) issue_run<next / products, next % products>(operands);
          if constexpr (is_last && patch_taps > along<1>.stage_taps * along<2>.stage_taps)
            memory.weight_ring.wait_until_full(weight_turn_ + (patch.is_last_stage(row, tap) ? 0 : 1));
          wait_products<overlaps ? 1 : 0>();
          if constexpr (is_last) memory.weight_ring.release_if(true, weight_turn_);
          sums_.add_to<(next - 1) % products>(values);
          if constexpr (!overlaps && !is_last) issue_run<next / products, next % products>(operands);
        });
        if constexpr (pipeline.lead > 0) let_next_start_if(weight_turn_ + 1 == pipeline.lead);
        ++weight_turn_;
      });
      memory.patch_ring.release_if(true, patch_turn_++);
    });
    if constexpr (config::sharing == take_turns) let_next_start_if(true);
  }

  template <int run, int product>
  INLINE void issue_run(const StageOperands& operands) {
    constexpr int first = run * stage_steps / stage_runs, end = (run + 1) * stage_steps / stage_runs;
    begin_products();
    sums_.start<product>(operands.rows(first, product), operands.columns(first));
    UNROLL
    for (int step = first + 1; step < end; ++step)
      sums_.add<product>(operands.rows(step, product), operands.columns(step));
    commit_products();
  }

  // Each plane adds to other columns than the last, some of them the same, and so must wait for it.
  template <int planes>
  INLINE void multiply_stacked(const Tile& tile, Sums::Values& values) {
    Shared& memory = shared();
    NO_UNROLL
    for (u32 chunk = 0; chunk < chunks; ++chunk) {
      for_each_constant<0, planes>([&]<int plane>() {
        constexpr MetColumns met = met_by(plane);
        sums_.write<met.first, met.count>(values);
        u32 stage = chunk * (pipeline.weight_slots / chunks);
        memory.patch_ring.wait_until_full(patch_turn_);
        Patch(tile.panel, tile.point, plane).for_each_stage([&](int row, int tap) {
          if constexpr (plane == 0) memory.weight_ring.wait_until_full(stage);
          issue_stage<met>(stage++, row, tap);
          if constexpr (pipeline.lead > 0) let_next_start_if(++weight_turn_ == pipeline.lead);
        });
        if constexpr (config::sharing == take_turns && plane == planes - 1)
          let_next_start_if(chunk == chunks - 1);
        wait_products<0>();
        memory.patch_ring.release_if(true, patch_turn_++);
        sums_.read<met.first, met.count>(values);
      });
    }
  }

  INLINE void release_last_stage_if(bool exists, bool with_patch) const {
    shared().weight_ring.release_if(exists, weight_turn_ - 1);
    shared().patch_ring.release_if(exists & with_patch, patch_turn_ - 1);
  }

  // Straight code: at a branch between two products, the assembler makes the second wait for the first.
  template <MetColumns met>
  INLINE void issue_stage(u32 turn, int first_row, int first_tap) {
    const StageOperands operands(warpgroup_, patch_turn_, turn, first_row, first_tap, met.first_row);
    begin_products();
    UNROLL
    for (int step = 0; step < stage_steps; ++step) {
      for_each_constant<0, products>([&]<int product>() {
        sums_.add<product, met.count>(operands.rows(step, product), operands.columns(step));
      });
    }
    commit_products();
  }

  INLINE void finish(const Outputs& outputs, const Sums::Values& values, bool has_fetched) const {
    if constexpr (config::splits > 1) {
      StagedStores(outputs, warpgroup_).store_with_cluster(values);
    } else if constexpr (pipeline.staged_passes > 0) {
      StagedStores(outputs, warpgroup_).store_alone(values);
    } else {
      if (has_fetched) sync_warpgroup(warpgroup_);
      store_directly(outputs, values);
    }
  }

  const int warpgroup_;
  u32 patch_turn_ = 0, weight_turn_ = 0;
  Sums sums_;
};

// The loading warps call load_patches(tiles, the warp's number among them). Each patch has so many arrivals.
template <int arrivals, class LoadPatches>
INLINE void run_block(const KernelArgs& args, LoadPatches load_patches,
                      const TensorMap* weight_matrix = nullptr) {
  const int warp = warp_index();
  if (is_elected()) {
    constexpr int readers = 4 * (config::sharing == take_turns ? 1 : config::warpgroups);
    shared().weight_ring.init(warp, 1, readers);
    shared().patch_ring.init(block_warps - 1 - warp, arrivals, readers);
    if constexpr (pipeline.raw_slots > 0) shared().raw_ring.init(warp, 1, arrivals);
    if (warp < config::warpgroups) shared().may_start[warp].init(4);
  }
  const Tiles tiles(sizes_of(args));
  publish_barriers();
  wait_for_earlier_kernels();

  if (warp < multiplier_warps) {
    if constexpr (pipeline.multiplier_registers > 0) set_registers<pipeline.multiplier_registers, true>();
    if constexpr (has_moments) clear_totals(args, tiles.sizes.n);
    Multiplier(warp / 4).run(args, tiles);
  } else {
    if constexpr (pipeline.loader_registers > 0) set_registers<pipeline.loader_registers, false>();
    if (warp == multiplier_warps) {
      if (is_elected()) load_weights(args, weight_matrix, tiles);
    } else if (warp <= multiplier_warps + config::loaders) {
      load_patches(tiles, warp - multiplier_warps - 1);
    }
  }
}
