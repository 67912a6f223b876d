// How the family sees a layer, whatever the config: as which product, with which loads and stores.
#pragma once

#include "variants/common/costs.h"
#include "variants/variant.h"
#include "variants/wgmma/design/geometry.cuh"

namespace convtune::wgmma {

// Whether a deconv's phases have equally many taps, and so can be columns without a zero weight.
bool can_merge(const Axis& axis);
// Whether adjacent planes of a conv's output can be columns, of which each input plane meets some.
bool can_stack_planes(const Problem& problem);
// Whether its windows lie apart and inside the input, and have too few adjacent channels for a product.
bool is_patch_embedding(const Problem& problem);

struct FormAxis {
  int64_t points = 1;
  int64_t terms = 1;      // the most of one point
  int64_t all_terms = 1;  // over the phases that have tiles of their own
  int64_t step = 1;       // between the inputs of two points
  int64_t spacing = 1;    // between the inputs of two terms
  int64_t tile_phases = 1, merged_phases = 1, shift = 0;

  bool has_uneven_phases() const { return all_terms != terms * tile_phases; }
};

struct Form {
  Form(const Target& target, int merged_axes);

  int64_t joined_axes = 0;
  bool window_is_depth = false;
  bool window_is_item = false;  // each item is one patch of an embedding, at every size that is served
  bool planar_output = false;
  bool stacks_planes = false;

  int64_t items = 1, most_tile_items = 1;
  Triple<FormAxis> axes;
  int64_t depth = 0, columns = 0;  // of a group
  int64_t element_bytes = 0;

  int load_kind = gather_pixels;
  bool keeps_zeros = false;
  int64_t load_width = 1;
  int64_t store_width = 1;  // the most that the output allows

  bool is_copied() const { return load_kind == copy_pixels || load_kind == copy_slabs; }
  bool is_rewritten() const { return load_kind == rewrite_pixels; }
  bool is_gathered() const { return load_kind == gather_pixels || load_kind == gather_pairs; }
  int64_t product(int64_t FormAxis::*field) const { return axes.d.*field * axes.h.*field * axes.w.*field; }
  int64_t points() const { return items * product(&FormAxis::points); }
};

}  // namespace convtune::wgmma
