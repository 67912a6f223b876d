// The columns of the product: output channels, and for a deconv their phases.
//
// A bundle is one group, or several small ones with block-diagonal weights. A slice is the config::columns
// columns of a bundle that one warp computes. A block has config::column_warps adjacent slices.
#pragma once

#include "variants/patch/tile.cuh"

constexpr Columns columns = FROM_HOST(Columns);
constexpr Stores stores = FROM_HOST(Stores);
constexpr int bundle_inputs = columns.bundle_inputs, bundle_outputs = columns.bundle_outputs;
constexpr int phase_count = columns.phases, bundle_columns = bundle_outputs * phase_count;
constexpr int bundle_count = layer::groups / columns.bundle_groups;
constexpr int slices_per_bundle = columns.slices_per_bundle;
constexpr int column_run = columns.phase_products ? 2 * phase_count : larger(stores.columns, 2);

// Products side by side in a slice, of 8 columns each.
constexpr int products = config::columns / 8;
constexpr bool planar_output = layer::out_layout == Layout::nchw;

INLINE constexpr int bundle_of(u32 slice) { return bundle_count == 1 ? 0 : slice / slices_per_bundle; }

struct Column {
  int channel;  // over all groups
  Triple<int> phase;
  bool exists;
};

// Columns are in the order of the output's memory.
INLINE constexpr Column column_at(u32 slice, u32 position) {
  const u32 number = slice % slices_per_bundle * config::columns + position;
  const u32 phase = phase_count == 1 ? 0 : planar_output ? number % phase_count : number / bundle_outputs;
  const u32 channel = planar_output ? number / phase_count : number - phase * bundle_outputs;
  return {bundle_of(slice) * bundle_outputs + static_cast<int>(channel),
          unflatten<window.d.phases, window.h.phases, window.w.phases>(phase),
          bundle_columns % config::columns == 0 || number < bundle_columns};
}

// The position in its slice of a lane's i-th column. The hardware gives a lane two columns of each product;
// permuting the weights makes runs of column_run of them adjacent, for wide stores.
INLINE constexpr int column_position(int lane_in_quad, int i) {
  return i / column_run * 4 * column_run + lane_in_quad * column_run + i % column_run;
}

// Which of a lane's sums holds its i-th column: column `slot % 2` of product `slot / 2`. With
// columns.phase_products a run is all the phases of two channels, and each product gets one phase.
INLINE constexpr int slot_of(int i) {
  if (!columns.phase_products) return i;
  return i - i % (2 * phase_count) + i % phase_count * 2 + i / phase_count % 2;
}

INLINE constexpr int column_in_slot(int slot) {
  if (!columns.phase_products) return slot;
  return slot - slot % (2 * phase_count) + slot % 2 * phase_count + slot / 2 % phase_count;
}
