// Weights are packed as the image of their stages in shared memory, so that each arrives by one plain copy:
// [panel][patch][stage][tap][column][depth], swizzled. A plain matrix needs no packing: a tensor map makes
// that image.
#pragma once

#include "variants/common/weights.cuh"
#include "variants/wgmma/kernel/direct_stores.cuh"
#include "variants/wgmma/kernel/staged_stores.cuh"

constexpr int patch_taps = along<1>.taps * along<2>.taps;
constexpr int tap_weights = tap_bytes / sizeof(In), weight_patches = patches_per_tile / planes_per_weights;

// A patch embedding's channel and tap at a depth, which runs as the input lies.
struct Term {
  Index channel;
  Triple<int> tap{};

  INLINE explicit Term(UIndex at_depth) : channel(at_depth) {
    if constexpr (!tiling.window_is_depth) return;
    if constexpr (layer::layout == Layout::nhwc) channel = take(at_depth, layer::c_per_group);
    tap.w = take(at_depth, layer::filter.w);
    tap.h = take(at_depth, layer::filter.h);
    tap.d = take(at_depth, layer::filter.d);
    if constexpr (layer::layout == Layout::nchw) channel = at_depth;
  }
};

INLINE int column_in_row(UIndex row) {
  constexpr ColumnOrder order = pipeline.columns;
  const int i = take(row, order.inner), m = take(row, order.middle), o = take(row, order.outer);
  return row * order.period() + (m * order.outer + o) * order.inner + i;
}

// Which weight a packed element is. One beyond the layer's is zero.
struct WeightPlace {
  Index out_channel, channel;
  Triple<int> tap;

  INLINE explicit WeightPlace(UIndex number) {
    constexpr u32 period = 1024 / sizeof(In);
    number += swizzled<row_bytes>(number % period * sizeof(In)) / sizeof(In) - number % period;
    const Index in_chunk = take(number, chunk_depth);
    const int row = take(number, stacks_planes ? layer::k_per_group : config::columns);
    const int planes_back = stacks_planes ? take(number, layer::filter.d) : layer::filter.d - 1;
    const int warpgroup = take(number, tile_columns / config::columns);
    const int tap_w = take(number, along<2>.taps), tap_h = take(number, along<1>.taps);
    const UIndex patch_number = take(number, weight_patches) * planes_per_weights;
    const Panel panel(number);
    const Patch patch(panel, {}, patch_number);
    const Column column(panel.group, panel.first_column + warpgroup * config::columns + column_in_row(row));
    const Term term(patch.first_depth + in_chunk);
    out_channel = patch.first_depth + in_chunk < depth ? column.channel : layer::k;
    channel = term.channel;
    tap = {term.tap.d + patch.d.filter_tap(0) + column.phase.d + layer::filter.d - 1 - planes_back,
           term.tap.h + patch.h.filter_tap(tap_h) + column.phase.h,
           term.tap.w + patch.w.filter_tap(tap_w) + column.phase.w};
  }
};

INLINE float as_operand(float weight) {
  return layer::arithmetic == Arithmetic::tf32 ? __uint_as_float(to_tf32(weight)) : weight;
}

// No gather can stand in for this, so a model runs it in every call. A thread takes 16 bytes, which share a
// tap.
INLINE void pack_sums(const KernelArgs& args, UIndex count) {
  constexpr int width = 16 / sizeof(In);
  NO_UNROLL
  for (UIndex first = (blockIdx.x * packing_threads + threadIdx.x) * width; first < count;
       first += gridDim.x * packing_threads * width) {
    const WeightPlace at(first);
    float values[width] = {};
    if (is_weight(at.out_channel, at.channel, at.tap)) {
      const auto sums = summed_weights<width>(args, at.out_channel, at.channel, at.tap);
      UNROLL
      for (int i = 0; i < width; ++i) values[i] = at.channel + i < depth ? as_operand(sums[i]) : 0.0f;
    }
    store_global(static_cast<In*>(args.output) + first, Vector<In, width>::from(values));
  }
}

PACKING_KERNEL(wgmma_pack) {
  constexpr UIndex count = UIndex{panels} * weight_patches * patch_taps * tap_weights;
  if constexpr (pipeline.weights_are_matrix) {
    pack_weights<In>(args, layer::k * layer::c, [&](UIndex number) {
      return source_weight(args, number / layer::c, number % layer::c, 0, 0, 0);
    });
  } else if constexpr (layer::spec.upsamples) {
    pack_sums(args, count);
  } else {
    pack_weights<PackedWeight>(args, count, [&](UIndex number) {
      const auto [out_channel, channel, tap] = WeightPlace(number);
      return as_operand(source_weight(args, out_channel, channel, tap.d, tap.h, tap.w));
    });
  }
}

INLINE void copy_from_matrix(const TensorMap& matrix, const Tile& tile, const Patch& patch, char* slot,
                             PhaseBarrier& full) {
  UNROLL
  for (int first = 0; first < tile_columns; first += config::columns) {
    const int channel = patch.first_depth,
              period = (tile.panel.first_column + first) / pipeline.columns.period();
    copy_box(slot + first * row_bytes, matrix, {channel, 0, 0, 0, period}, full);
  }
}

// For one thread. `matrix` is null if the weights are packed.
INLINE void load_weights(const KernelArgs& args, const TensorMap* matrix, const Tiles& tiles) {
  u32 turn = 0;
  tiles.for_each([&](const Tile& tile, u32 earlier_tiles) {
    if (pipeline.resident_weights && earlier_tiles > 0) return;
    for_each_patch(tile, [&](const Patch& patch) {
      if (patch.number % planes_per_weights != 0) return;
      const UIndex first_tap =
          (UIndex{tile.panel.number} * weight_patches + patch.number / planes_per_weights) * patch_taps;
      patch.for_each_stage([&](int row, int tap) {
        PhaseBarrier& full = shared().weight_ring.wait_until_empty(turn);
        full.arrive_expecting(stage_bytes);
        if constexpr (pipeline.weights_are_matrix)
          return copy_from_matrix(*matrix, tile, patch, shared().weights[turn++], full);
        copy_bulk(shared().weights[turn++],
                  packed_weights_of<In>(args) + (first_tap + row * along<2>.taps + tap) * tap_weights,
                  stage_bytes, full);
      });
    });
  });
}
