// How a tile's Region of a tensor reaches shared memory. Its lines are copied as they lie, several tiles
// ahead. Unless the products can read them like that, they are then unpacked into pixels of whole cells.
#pragma once

#include "device/kernel/shared.cuh"
#include "variants/wgrad/patch_tiles.cuh"

// A Position in a tile as bit fields, each with a carry bit, so that two additions compare all its
// coordinates.
template <int items, int depth, int height, int width>
class Bounds {
 public:
  static constexpr u32 nowhere = items;

  // One beyond the spans is never held.
  static INLINE u32 pack(const Position& p) { return clamped(p.item, p.at.d, p.at.h, p.at.w); }

  Bounds() = default;
  INLINE Bounds(const Position& corner, Index n, const Dims& size)
      : from_(carries - clamped(-corner.item, -corner.at.d, -corner.at.h, -corner.at.w)),
        beyond_(carries -
                clamped(n - corner.item, size.d - corner.at.d, size.h - corner.at.h, size.w - corner.at.w)) {}

  INLINE bool hold(u32 packed) const { return ((~(packed + from_) | (packed + beyond_)) & carries) == 0; }

 private:
  static constexpr int field_bits(int span) { return span == 0 ? 1 : 1 + field_bits(span / 2); }
  static constexpr int d_shift = field_bits(items), h_shift = d_shift + field_bits(depth),
                       w_shift = h_shift + field_bits(height);
  static constexpr u32 carries = 1u << (d_shift - 1) | 1u << (h_shift - 1) | 1u << (w_shift - 1) |
                                 (width == 0 ? 0 : 1u << (w_shift + field_bits(width) - 1));

  static INLINE u32 clamped(Index item, Index z, Index y, Index x) {
    const auto clamp = [](Index value, Index most) -> u32 { return smaller(larger(value, Index{0}), most); };
    return clamp(item, items) + (clamp(z, depth) << d_shift) + (clamp(y, height) << h_shift) +
           (clamp(x, width) << w_shift);
  }

  u32 from_, beyond_;
};

template <class Region>
class Loader {
  static constexpr Side side = Region::side;
  static constexpr Lines lines = side.lines;
  static constexpr bool is_planar = layer::layout == Layout::nchw;
  static constexpr int width = lines.width, run = side.cells * cell_channels;
  static constexpr Index pixel_pitch = is_planar ? 1 : Region::channels;
  static constexpr bool has_all_channels =
      side.bundle_channels % run == 0 && Region::channels % (config::bundles * side.bundle_channels) == 0;
  using TileBounds = Bounds<tiling.items, side.span.d, side.span.h, lines.are_rows ? 0 : side.span.w>;

  // What all tiles have in common: where a line lies from the corner on.
  struct alignas(line_indices * sizeof(Index)) Entry {
    Index offset;
    u32 position;
  };
  // Of one tile.
  struct alignas(16) Corner {
    Index offset, x;
    TileBounds bounds;
  };

 public:
  // Lines that are unpacked come a turn sooner.
  static constexpr int lead = side.is_unpacked() ? 1 : 0;

  struct Shared {
    [[no_unique_address]] SharedArray<In, 2 * side.unpacked_elements()> unpacked;
    SharedRing<In, lines.count * lines.pitch, tiling.buffers> copied;
    SharedArray<Corner, planned_tiles> corners;
    SharedArray<Entry, lines.count> entries;
  };

  // Then the block must synchronise.
  INLINE Loader(Shared& shared, const Sizes& sizes, const Panel& panel)
      : shared_(shared),
        sizes_(sizes),
        panel_(panel),
        strides_(dense_strides<layer::layout, Region::channels, 1>(sizes.n, Region::size(sizes))) {
    NO_UNROLL
    for (u32 line = threadIdx.x; line < lines.count; line += block_threads)
      shared.entries.data()[line] = entry_of(line);
  }

  INLINE void plan(const Position& tile, u32 turn) const {
    const Position corner = Region::corner(panel_, tile);
    shared_.corners.data()[turn % planned_tiles] = {corner.offset(strides_), corner.at.w,
                                                    TileBounds(corner, sizes_.n, Region::size(sizes_))};
  }

  INLINE void start_copies(const KernelArgs& args, u32 turn) const {
    constexpr int across = smaller(lines.copies, block_threads), at_once = block_threads / across;
    constexpr bool are_all_inside = Region::is_always_inside && (!is_planar || has_all_channels);
    if (threadIdx.x >= at_once * across) return;
    const Corner corner = shared_.corners.data()[turn % planned_tiles];
    const u32 first_line = threadIdx.x / across;
    UNROLL
    for (int first = 0; first < lines.copies; first += across) {
      const int element = (first + threadIdx.x % across) * width;
      if (lines.copies > across && element >= lines.copies * width) return;
      const Index in_line = source_of(corner, element), offset = corner.offset + in_line;
      const bool is_wanted = is_in_line(corner, in_line);
      const In* const from = kept(Region::tensor(args) + offset);
      In* const to = shared_.copied[turn] + first_line * lines.pitch + element;
      for_entries<at_once>(first_line, [&](int lines_on, const Entry& entry) {
        const bool exists = is_wanted & (are_all_inside || corner.bounds.hold(entry.position));
        if constexpr (lines.are_aligned) {
          copy_async<width * sizeof(In)>(to + lines_on * lines.pitch, from + entry.offset, exists);
        } else {
          copy_around(to + lines_on * lines.pitch, Region::tensor(args), offset + entry.offset, exists);
        }
      });
    }
  }

  INLINE void unpack(u32 turn) const {
    if constexpr (side.is_unpacked()) {
      constexpr int pieces = side.cells / side.cells_at_once, piece = side.cells_at_once * cell_channels;
      constexpr int works = config::bundles * pieces * side.pixels, passes = ceil_div(works, block_threads);
      // No load may pass a store, so those of a batch come first.
      constexpr int batch = ceil_div(passes, ceil_div(passes, larger(128 / int{piece * sizeof(In)}, 1)));
      const Corner corner = shared_.corners.data()[turn % planned_tiles];
      NO_UNROLL
      for (int first = 0; first < passes; first += batch) {
        const auto work_of = [&](int i) -> u32 { return (first + i) * block_threads + threadIdx.x; };
        Vector<In, piece> cells[batch] = {};
        UNROLL
        for (int i = 0; i < batch; ++i) {
          const Triple<int> own = unflatten<config::bundles, pieces, side.pixels>(work_of(i));
          if (const Pixel pixel = Region::pixel_at(own.w); work_of(i) < works && pixel.exists)
            gather(cells[i].words, shared_.copied[turn], corner, pixel, own.w, own.d, own.h * piece);
        }
        UNROLL
        for (int i = 0; i < batch; ++i) {
          const Triple<int> own = unflatten<config::bundles, pieces, side.pixels>(work_of(i));
          if (work_of(i) < works)
            store_shared(unpacked(turn) + own.w * side.pitch * cell_channels + own.d * run + own.h * piece,
                         cells[i]);
        }
      }
    }
  }

  INLINE const In* operands(u32 turn) const {
    return side.is_unpacked() ? unpacked(turn) : shared_.copied[turn];
  }

 private:
  // Where it can prove that there is only one turn, ptxas 13.0 gets the parity of that wrong.
  INLINE In* unpacked(u32 turn) const {
    return shared_.unpacked.data() + (tiling.buffers > 1 ? turn % 2 : 0) * side.unpacked_elements();
  }

  // In the tensor, of an element of one of the block's bundles.
  INLINE Index channel_of(int bundle, int element) const {
    return (panel_.first_bundle + bundle) * side.bundle_channels + Region::first_channel(panel_) + element;
  }
  INLINE bool has_channel(int bundle, int element) const {
    return Region::first_channel(panel_) + element < side.bundle_channels &&
           (Region::channels % (config::bundles * side.bundle_channels) == 0 || Region::folds ||
            channel_of(bundle, element) < Region::channels);
  }

  INLINE Entry entry_of(u32 line) const {
    if constexpr (lines.are_rows) {
      const Position row = Region::row_at(line / lines.of_row);
      const int own = line % lines.of_row;
      const bool is_plain = !is_planar || Region::folds;
      const Index channel = is_plain ? own : channel_of(own / run, own % run);
      return {row.offset(strides_) + channel * strides_.channel,
              is_plain || has_channel(own / run, own % run) ? TileBounds::pack(row) : TileBounds::nowhere};
    } else {
      const Pixel pixel = Region::pixel_at(line);
      Position position = Region::row_at(pixel.row);
      position.at.w = pixel.x;
      return {position.offset(strides_), pixel.exists ? TileBounds::pack(position) : TileBounds::nowhere};
    }
  }

  // A constant lets the assembler load adjacent elements together.
  static INLINE int aligned_shift(const Corner& corner) {
    return lines.shift >= 0 ? lines.shift : corner.x * pixel_pitch & (width - 1);
  }

  // Where a line's copy begins, from the line's start on. Without alignment, copy_around() rounds that down.
  INLINE Index source_of(const Corner& corner, int element) const {
    if constexpr (lines.are_rows) return element - (lines.are_aligned ? aligned_shift(corner) : 0);
    return side.is_unpacked() ? channel_of(0, element) : channel_of(element / run, element % run);
  }
  INLINE bool is_in_line(const Corner& corner, Index in_line) const {
    if constexpr (!lines.are_aligned) return true;
    if constexpr (lines.are_rows)
      return inside(corner.x * pixel_pitch + in_line, Region::size(sizes_).w * pixel_pitch);
    // Channels of the next bundle do no harm: their sums are dropped.
    return in_line < Region::channels;
  }

  // The entries of a batch are read first, since no load of shared memory may pass a copy.
  template <int at_once, class Body>
  INLINE void for_entries(u32 first_line, Body body) const {
    constexpr int passes = ceil_div(lines.count, at_once), batch = ceil_div(passes, ceil_div(passes, 6));
    const auto is_left = [&](int pass) {
      return (passes <= 4 * batch && (pass + 1) * at_once <= lines.count) ||
             first_line + pass * at_once < lines.count;
    };
    UNROLL_BY(passes <= 4 * batch ? 4 : 1)
    for (int first = 0; first < passes; first += batch) {
      Entry entries[batch] = {};
      UNROLL
      for (int i = 0; i < batch; ++i) {
        if (is_left(first + i)) entries[i] = shared_.entries.data()[first_line + (first + i) * at_once];
      }
      UNROLL
      for (int i = 0; i < batch; ++i) {
        if (is_left(first + i)) body((first + i) * at_once, entries[i]);
      }
    }
  }

  // The vector that holds an element. The tensor may end within it.
  INLINE void copy_around(In* to, const In* tensor, Index offset, bool exists) const {
    const Index end = sizes_.n * strides_.n;
    offset &= -width;
    if (end % width != 0 && exists && offset == (end & -width)) {
      NO_UNROLL
      for (int i = 0; i < end % width; ++i) store_shared(to + i, load_global<1>(tensor + offset + i));
    } else {
      copy_async<width * sizeof(In)>(to, tensor + offset, exists & inside(offset, end));
    }
  }

  // Some cells of a pixel, from the element `first` of a bundle on. Lines that are not aligned begin anywhere
  // in their first copy, and have their neighbours' elements in place of the padding.
  INLINE void gather(u32* words, const In* copied, const Corner& corner, const Pixel& pixel, int number,
                     int bundle, int first) const {
    const Index start = corner.offset + Region::row_at(pixel.row).offset(strides_);
    const auto shift = [&](Index line_on) -> int {
      return lines.are_aligned ? aligned_shift(corner) : (start + line_on) & (width - 1);
    };
    const In* const row = copied + pixel.row * lines.of_row * lines.pitch + pixel.x * pixel_pitch;
    UNROLL
    for (int i = 0; i < side.cells_at_once * cell_channels; ++i) {
      const UIndex folded = Region::first_channel(panel_) + first + i;
      const int tap = Region::folds ? folded / Region::channels : 0, reach = tap * layer::dilation.w;
      const int channel = folded - tap * Region::channels;
      const In* from = nullptr;
      if constexpr (Region::folds) {
        from = is_planar ? row + channel * lines.pitch + reach + shift(channel * strides_.channel)
                         : row + channel + reach * pixel_pitch + shift(0);
      } else if constexpr (is_planar) {
        // Eight planes on, a line has the same shift.
        from = row + (bundle * run + first + i) * lines.pitch +
               shift(channel_of(bundle, i % cell_channels) * strides_.channel);
      } else if constexpr (lines.are_rows) {
        from = row + channel_of(bundle, first + i) + shift(0);
      } else {
        from = copied + number * lines.pitch + bundle * side.bundle_channels + first + i +
               shift(pixel.x * pixel_pitch + channel_of(0, 0));
      }
      const bool is_inside = lines.are_aligned || inside(corner.x + pixel.x + reach, Region::size(sizes_).w);
      if (is_inside && ((is_planar && !Region::folds) || has_channel(bundle, first + i)))
        words[i * sizeof(In) / 4] |= load_shared<1>(from).words[0] << i * sizeof(In) % 4 * 8;
    }
  }

  Shared& shared_;
  const Sizes& sizes_;
  const Panel& panel_;
  Strides strides_;
};
