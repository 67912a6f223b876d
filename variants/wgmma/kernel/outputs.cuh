// Where a warpgroup's sums belong, and the steps that make outputs of them.
#pragma once

#include "device/kernel/predicated.cuh"
#include "variants/common/quantized.cuh"
#include "variants/wgmma/kernel/moments.cuh"

INLINE u32 thread_in_warpgroup() { return threadIdx.x % warpgroup_size; }
// Of the first of its two rows in a product.
INLINE u32 own_row() { return thread_in_warpgroup() / warp_size * 16 + lane_index() / 4; }

// Floats are multiplied by weights of their own type.
using PackedWeight = Select<sums_integers, Weight, In>;
constexpr bool has_short_sums = is_same<In, E4M3>;
using Sums = WarpgroupSums<Select<pipeline.column_rows, PackedWeight, In>, product_width, products,
                           Select<pipeline.column_rows, In, PackedWeight>>;

constexpr int store_width = pipeline.store_width;
// That spares each output a product, which could also overflow where the output does not.
constexpr bool joins_scales = has_quantizer<QuantKey::x_scale> && layer::has<StepKey::scale>;

// One vector.
struct Output {
  OutOffset offset;
  bool exists;
  Residuals<store_width> residual;
};

// One warpgroup's part of a tile.
class Outputs {
 public:
  INLINE Outputs(const KernelArgs& args, const Tiles& tiles, const Tile& tile, int warpgroup)
      : args_(args),
        sizes_(tiles.sizes),
        strides_(output_strides(extents_of(args))),
        tile_(tile),
        warpgroup_(warpgroup),
        first_unit_(config::sharing == share_weights ? warpgroup * own_units : 0),
        first_column_(tile.panel.first_column +
                      (config::sharing == share_patches ? warpgroup * config::columns : 0)),
        input_scale_(quantizer<QuantKey::x_scale>(args)),
        quantize_(args) {}

  // Before the products, so that the epilogue waits for no memory.
  INLINE void fetch_operands() const {
    sync_warpgroup(warpgroup_);  // all have finished the last tile
    constants().template start_copy<warpgroup_size>(args_, tile_.panel.group, first_column_,
                                                    thread_in_warpgroup(), tile_.panel.phase);
    commit_copies();
  }

  INLINE void prefetch_residuals() const {
    constexpr int per_request = 64 / sizeof(Out);
    constexpr int point_step = tiling.planar_output ? per_request : 1, column_step = per_request / point_step;
    constexpr int points = ceil_div(unit_points, point_step),
                  columns = ceil_div(config::columns, column_step);
    [[maybe_unused]] constexpr int together =
        has_short_sums ? 4 : 1;  // which leave the tensor cores idle meanwhile
    UNROLL_BY(together)
    for (u32 i = thread_in_warpgroup(); i < own_units * points * columns; i += warpgroup_size) {
      const Triple<int> at = unflatten<own_units, points, columns>(i);
      const Output output = locate(at.d, at.h * point_step, at.w * column_step);
      for_each_step_after([&]<StepKey key>() {
        if constexpr (declaration_of(key).operand == Like::output) {
          if (output.exists) prefetch_to_l2(residual_at<key>(args_, output.offset));
        }
      });
    }
  }

  // store() may follow this and a barrier.
  INLINE void wait_for_operands() const {
    wait_copies<0>();
    if constexpr (joins_scales) {
      UNROLL
      for (int first = 0; first < config::columns; first += warpgroup_size) {
        if (const int own = first + thread_in_warpgroup(); own < config::columns)
          constants().vectors[vector_number<StepKey::scale>][own] *= input_scale_;
      }
    }
  }

  // Of a point in one of the warpgroup's units, and one of its columns.
  INLINE Output locate(u32 unit, u32 point, u32 own_column, bool wanted = true) const {
    const u32 start = (first_unit_ + unit) * tiling.unit_pitch;
    constexpr bool one_run_a_row = tiling.run_pitch == patch_width;
    const u32 row = patch_rows == 1 ? 0
                    : one_run_a_row ? start / patch_width + point / 8
                                    : (start + point) / patch_width;
    const Place place(row, start + point / 8 * tiling.run_pitch + point % 8 - row * patch_width);
    const Column column(tile_.panel.group, first_column_ + own_column);
    const Index item = tile_.item + place.item;
    const Dims at{tile_.panel.first_output_of<0>(tile_.point.d + place.at.d) + column.phase.d,
                  tile_.panel.first_output_of<1>(tile_.point.h + place.at.h) + column.phase.h,
                  tile_.panel.first_output_of<2>(tile_.point.w + place.at.w) + column.phase.w};
    constexpr int tile_rows = along<1>.tile * tiling.items * along<0>.tile;
    // Beyond the pitch, a unit's points are the next one's.
    const bool in_tile =
        (one_run_a_row || point < tiling.unit_pitch) & (row < tile_rows) & (place.at.w < along<2>.tile);
    const bool in_output = (item < sizes_.n) & inside(at.d, sizes_.out.d) & inside(at.h, sizes_.out.h) &
                           inside(at.w, sizes_.out.w);
    return {strides_.pixel(item, at.d, at.h, at.w) + column.channel * strides_.channel,
            bool(wanted & in_tile & in_output & column.exists),
            {}};
  }

  INLINE Output with_residual(Output output) const {
    output.residual = load_residuals_by<store_width>(args_, output.offset, [&](const Out* address) {
      return load_global_if<store_width>(output.exists, address);
    });
    return output;
  }

  INLINE Vector<Out, store_width> store(const Output& output, u32 own_column, const float* sums) const {
    // A planar vector has one channel, but those of its merged phases differ before a shuffle.
    constexpr bool differ = !tiling.planar_output || (layer::spec.shuffles && along<2>.merged_phases > 1);
    constexpr int channels = differ ? store_width : 1;
    const auto epilogue = constants().template epilogue<channels>(own_column);
    float real[store_width];
    UNROLL
    for (int i = 0; i < store_width; ++i) real[i] = joins_scales ? sums[i] : sums[i] * input_scale_;
    const auto values = quantize_.finish(real, epilogue, output.residual);
    store_global_if(output.exists, output_of(args_) + offset_in(output.offset), values);
    return values;
  }

  template <int runs, int spacing>
  INLINE void add_moments(LaneTotals<runs, spacing> totals, u32 own_column) const {
    totals.add_to_totals(args_, tile_.item, [&](u32 run) {
      return Column(tile_.panel.group, first_column_ + own_column + run * spacing * moments_width).channel;
    });
  }

 private:
  INLINE ColumnConstants<Column, config::columns>& constants() const {
    return shared().constants[warpgroup_];
  }

  const KernelArgs& args_;
  const Sizes sizes_;
  const OutStrides strides_;
  const Tile& tile_;
  const int warpgroup_;
  const u32 first_unit_;
  const Index first_column_;
  const float input_scale_;
  const OutputQuantizer quantize_;
};
