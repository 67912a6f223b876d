#include "variants/wgmma/design/tile_shape.h"

#include <algorithm>
#include <numeric>

#include "variants/common/terms.h"

namespace convtune::wgmma {
namespace {

using geometry::even_size;

constexpr int64_t largest_patch_bytes = 72 << 10, largest_raw_bytes = 40 << 10;
constexpr double copied_bytes_per_cycle = 48, stored_bytes_per_cycle = 32;

// With `shared`, terms that are whole points apart read one patch.
TileAxis tile_axis(const FormAxis& axis, int64_t tile, bool shared, bool has_planes = false) {
  const int64_t residues =
      shared ? std::min(axis.terms, axis.step / std::gcd(axis.step, axis.spacing)) : axis.terms;
  const int64_t pieces = shared && has_planes ? 1 : residues;
  return {.tile = tile,
          .patch = tile + (ceil_div(axis.terms, residues) - 1) * residues * axis.spacing / axis.step,
          .pieces = pieces,
          .planes = residues / pieces,
          .taps = ceil_div(axis.terms, pieces),
          .is_ragged = axis.has_uneven_phases() || axis.terms % pieces != 0,
          .merged_phases = axis.merged_phases,
          .shift = axis.shift};
}

class Search {
 public:
  Search(const Target& target, const Form& form, const Block& block)
      : target_(target), form_(form), block_(block) {}

  // `reloaded` is how many of the last axes load a patch for each tap, and so have no halo to waste.
  void try_widths(int reloaded) {
    reloaded_ = reloaded;
    const int64_t points = block_.tile_points(), unit = block_.unit_points(), units = block_.tile_units();
    if (form_.load_kind == copy_slabs) return try_rows(width_axis(points), 1, 8, unit);
    const int64_t halo = width_axis(1).patch - 1, row = form_.axes.w.points;
    std::vector<int64_t> widths;
    for (const int64_t most : {points, points / 2 - halo, points / 3 - halo, points / 4 - halo, unit,
                               unit / 2 - halo, int64_t{32}, int64_t{16}, int64_t{8}}) {
      // Multiples of eight keep the vectors of planar tensors aligned.
      for (const int64_t multiple : {1, 8}) {
        const int64_t width = most < 1 ? 0 : std::min(row, round_up(even_size(row, most), multiple));
        if (width < 1 || width > points || std::ranges::count(widths, width) > 0) continue;
        widths.push_back(width);
        try_adjacent_runs(width_axis(width));
      }
    }
    // One run from each row wastes no point on the halo. Units lie below each other, or side by side.
    const TileAxis narrow = width_axis(8), wide = width_axis(8 * units);
    try_rows(narrow, points / 8, narrow.patch, unit / 8 * narrow.patch);
    if (units > 1) try_rows(wide, unit / 8, wide.patch, 8);
  }

  const std::optional<TileShape>& best() const { return best_; }

 private:
  TileAxis width_axis(int64_t tile) const { return tile_axis(form_.axes.w, tile, reloaded_ == 0, true); }

  void try_adjacent_runs(TileAxis w) {
    const int64_t unit = block_.unit_points();
    if (form_.planar_output && w.tile % 2 == 0) w.patch = round_up(w.patch, 2);
    try_rows(w, (block_.tile_points() - w.tile) / w.patch + 1, 8, unit);
    // Each unit starts a row of its own.
    const int64_t unit_rows = w.tile <= unit ? (unit - w.tile) / w.patch + 1 : 0;
    if (block_.tile_units() > 1 && unit_rows > 0)
      try_rows(w, unit_rows * block_.tile_units(), 8, unit_rows * w.patch);
  }

  // Shares the rows out among the height, the depth and the items.
  void try_rows(const TileAxis& w, int64_t rows, int64_t run_pitch, int64_t unit_pitch) {
    for (int64_t most = rows; most > 0;) {
      const int64_t height = even_size(form_.axes.h.points, most);
      const int64_t depth = form_.stacks_planes ? 1 : even_size(form_.axes.d.points, rows / height);
      consider(
          {.joined_axes = form_.joined_axes,
           .window_is_depth = form_.window_is_depth,
           .planar_output = form_.planar_output,
           .items = even_size(form_.most_tile_items, rows / height / depth),
           .axes = {tile_axis(form_.axes.d, depth, false), tile_axis(form_.axes.h, height, reloaded_ < 2), w},
           .run_pitch = run_pitch,
           .unit_pitch = unit_pitch});
      most = form_.most_tile_items * form_.axes.d.points == 1 ? 0 : height * 2 / 3;
    }
  }

  int64_t longest(int axis) const {
    return BoxedTensor::longest_box / (form_.window_is_item ? 1 : form_.axes[axis].step);
  }
  bool fit_outer_axes(const Tiling& t) const {
    return t.axes.h.patch <= longest(1) && t.axes.d.patch <= longest(0) &&
           t.items <= BoxedTensor::longest_box;
  }

  // Both return whether a tensor map can have such a box. A single row may take several.
  bool fit_boxes(Tiling& t, Loads& loads, int64_t rows) const {
    loads.box_width = t.axes.w.patch;
    if (rows == 1 && t.run_pitch == 8 && t.axes.w.patch > longest(2)) {
      loads.box_width = round_up(even_size(t.axes.w.patch, longest(2) / 8 * 8), 8);
      t.axes.w.patch = round_up(t.axes.w.patch, loads.box_width);
    }
    return loads.box_width <= longest(2) && fit_outer_axes(t);
  }

  bool fit_raw_boxes(const Tiling& t, TileShape& shape, int64_t rows) const {
    // Eight rows of an odd number of vectors lie in different banks.
    const int64_t most = BoxedTensor::longest_box / form_.load_width - 1;
    const int64_t vectors = even_size(shape.loads.row_vectors, most) | (form_.element_bytes == 2 ? 1 : 0);
    shape.loads.box_width = vectors * form_.load_width;
    shape.raw_bytes = rows * round_up(shape.loads.row_vectors, vectors) * form_.load_width *
                      std::min(block_.chunk, slice_bytes);
    return shape.raw_bytes <= largest_raw_bytes && fit_outer_axes(t);
  }

  int64_t row_vectors(const TileAxis& w) const {
    const FormAxis& row = form_.axes.w;
    const int64_t width = form_.load_width, pad = target_.problem.w().pad;
    const bool starts_alike =
        !target_.problem.is_transposed() && w.pieces == 1 &&
        (w.tile * row.step % width == 0 || (target_.sizing == Sizing::fixed && w.tile >= row.points));
    const int64_t lead = starts_alike ? round_up(pad, width) - pad : width - 1;
    return ceil_div(lead + (w.patch - 1) * row.step + w.planes, width);
  }

  double loading_cycles(const TileShape& shape, int64_t rows) const {
    const TileAxis& w = shape.tiling.axes.w;
    if (form_.load_kind == copy_slabs) return static_cast<double>(shape.patch_bytes) / copied_bytes_per_cycle;
    const bool by_rows = shape.loads.row_vectors > 0;
    const int64_t row_pixels = by_rows ? shape.loads.row_vectors * form_.load_width : w.planes * w.patch;
    const auto bytes = static_cast<double>(rows * row_pixels * block_.chunk);
    if (form_.is_copied()) return bytes / copied_bytes_per_cycle;
    const int instructions =
        traits_of(target_.problem.in_act().kind).instructions + (form_.keeps_zeros ? 0 : 2);
    const double activation = instructions / static_cast<double>(form_.element_bytes);
    if (!form_.is_gathered())
      return 200 +
             std::max(bytes / copied_bytes_per_cycle, bytes * (0.1 + activation / 12) / (block_.loaders - 1));
    // Each round trip brings what the loaders' registers hold.
    const double in_flight =
        32.0 * block_.loaders * (block_.loaders > 3 ? 160 : 224) / (form_.load_width == 1 ? 2 : 1);
    return 1500 * std::max(1.0, bytes / in_flight + 0.3) + bytes * activation / 12 / block_.loaders;
  }

  int64_t store_width(const Tiling& t, int64_t rows) const {
    constexpr int64_t most_staged = 8;
    const bool is_staged = form_.planar_output || block_.column_rows;
    const int64_t most = is_staged ? std::min(form_.store_width, most_staged) : form_.store_width;
    if (!form_.planar_output) {
      if (block_.column_rows) return most;
      // A quad's vectors must lie in one plane, since each has weights of its own.
      if (form_.stacks_planes) return widest_dividing(target_.problem.k_per_group() / 4, most);
      return block_.splits > 1 ? std::min<int64_t>(most, 4) : widest_dividing(block_.columns / 4, most);
    }
    const TileAxis& w = t.axes.w;
    const bool starts_rows = rows == 1 || t.run_pitch == w.patch || t.unit_pitch == w.patch;
    const int64_t pitches = starts_rows ? 8 : std::gcd(w.patch, t.unit_pitch);
    return widest_dividing(w.merged_phases > 1 ? most : std::gcd(w.tile, pitches),
                           std::min<int64_t>(most, 4));
  }

  void consider(Tiling t) {
    const auto& [d, h, w] = t.axes;
    const int64_t line_rows = t.items * d.patch, rows = h.patch * line_rows;
    TileShape shape{
        .loads = {.kind = form_.load_kind, .width = form_.load_width, .keeps_zeros = form_.keeps_zeros}};
    // The kernel tells the two kinds of tile apart by their run pitch.
    if (t.run_pitch == w.patch ? t.unit_pitch < 8 : t.run_pitch != 8) return;
    if ((form_.load_kind == copy_pixels || form_.is_rewritten()) && !fit_boxes(t, shape.loads, rows)) return;
    if (form_.load_kind == turn_rows || form_.load_kind == gather_pairs)
      shape.loads.row_vectors = row_vectors(w);
    if (form_.load_kind == turn_rows && !fit_raw_boxes(t, shape, rows)) return;
    // Points that are dropped still read their operands, which must not be another slot's.
    const int64_t reach = (block_.tile_units() - 1) * t.unit_pitch +
                          (block_.unit_points() / 8 - 1) * t.run_pitch + 8 +
                          (h.patch - h.tile) * line_rows * w.patch + width_axis(1).patch - 1;
    t.plane_pixels = round_up(std::max(rows * w.patch, reach), 8);
    if (form_.load_kind == copy_slabs)
      t.plane_pixels = block_.tile_units() * round_up(block_.unit_points(), 64);
    shape.patch_bytes = round_up(w.planes * t.plane_pixels * block_.chunk, 1024);
    if (shape.patch_bytes > largest_patch_bytes) return;

    shape.tiling = t;
    shape.boxes = ceil_div(form_.items, t.items);
    shape.patches = shape.taps = 1;
    for (int a = 0; a < 3; ++a) {
      const FormAxis& axis = form_.axes[a];
      const double terms = static_cast<double>(axis.all_terms) / static_cast<double>(axis.tile_phases);
      shape.boxes *= ceil_div(axis.points, t.axes[a].tile);
      shape.taps *= terms;
      shape.patches *= std::min(terms, static_cast<double>(t.axes[a].pieces));
    }
    shape.patch_cycles = loading_cycles(shape, rows);
    shape.store_width = store_width(t, rows);
    shape.store_cycles = storing_cycles(shape);

    const auto chunks = static_cast<double>(ceil_div(form_.depth * form_.element_bytes, block_.chunk));
    const double products = chunks * shape.taps * block_.tap_cycles();
    const double traffic = chunks * shape.patches * shape.patch_cycles + shape.store_cycles;
    const double cycles = static_cast<double>(shape.boxes) * (overlapped({products, traffic}) + traffic / 16);
    if (best_ && cycles >= best_cycles_) return;
    best_ = shape;
    best_cycles_ = cycles;
  }

  double storing_cycles(const TileShape& shape) const {
    const TileAxis& w = shape.tiling.axes.w;
    const auto bytes = static_cast<double>(size_of(target_.problem.output().type));
    const auto run = static_cast<double>(form_.planar_output
                                             ? (form_.axes.w.tile_phases > 1 ? 8 : w.tile * w.merged_phases)
                                             : std::min(block_.tile_columns(), form_.columns));
    const auto outputs =
        static_cast<double>(block_.tile_points() * std::min(block_.tile_columns(), form_.columns));
    return outputs * (bytes * std::clamp(64 / (run * bytes), 1.0, 4.0) / stored_bytes_per_cycle +
                      0.04 / static_cast<double>(shape.store_width));
  }

  const Target& target_;
  const Form& form_;
  const Block& block_;
  int reloaded_ = 0;
  std::optional<TileShape> best_;
  double best_cycles_ = 0;
};

}  // namespace

std::optional<TileShape> best_tile_shape(const Target& target, const Form& form, const Block& block) {
  Search search(target, form, block);
  search.try_widths(0);
  if (form.stacks_planes) return search.best();
  if (form.axes.w.terms > 1) search.try_widths(1);
  if (form.axes.h.terms > 1) search.try_widths(2);
  return search.best();
}

}  // namespace convtune::wgmma
