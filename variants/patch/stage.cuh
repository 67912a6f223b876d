// A copy of the block's outputs in shared memory, from which they leave in long runs. A store that covers
// only part of a 32-byte sector costs the L2 cache several times a whole one.
#pragma once

#include "variants/common/epilogue.cuh"
#include "variants/patch/shared.cuh"

// The outputs of a tile.
constexpr Triple<int> box{tile.d * window.d.phases, tile.h* window.h.phases, tile.w* window.w.phases};
constexpr int box_channels = larger(columns.box_channels, 1);

// Whether an element of the box exists. With sizes that tiles divide, the compiler drops the test.
INLINE bool is_output(const Shape& shape, const Corner& corner, const Triple<int>& at) {
  const auto fits = [](Index position, Index extent, int box_extent, int shift) {
    return (!layer::size_generic && shift == 0 && extent % box_extent == 0) || inside(position, extent);
  };
  return fits(corner.d + at.d, shape.out.d, box.d, window.d.shift) &
         fits(corner.h + at.h, shape.out.h, box.h, window.h.shift) &
         fits(corner.w + at.w, shape.out.w, box.w, window.w.shift);
}

// One tile's box of the output.
struct OutputBox {
  const Shape& shape;
  Corner corner;
  int first_channel;

  static constexpr int pixel_step = planar_output ? 1 : box_channels;
  static INLINE Out* stage() { return shared().stage.data(); }

  INLINE Strides strides() const { return own_strides(shape.output); }
  INLINE Index first() const { return corner.offset(strides()) + first_channel * strides().channel; }

  // A box that holds part of a bundle may overhang it.
  INLINE bool has_channel(int in_box) const {
    if constexpr (box_channels % bundle_outputs == 0 || bundle_outputs % box_channels == 0) return true;
    return first_channel % bundle_outputs + in_box < bundle_outputs;
  }
};

// For an output whose rows start on multiples of stores.flush_width. Channels or strips are padded apart,
// against bank conflicts.
struct AlignedStage : OutputBox {
  static INLINE int channel_step() {
    return planar_output ? box.d * box.h * box.w + stores.stage_padding : 1;
  }

  // `strip` is the number of the element's strip in its row.
  INLINE Out* element(const Triple<int>& at, int strip, int channel) const {
    const int row = at.d * box.h + at.h;
    const int padding = planar_output ? 0 : (row * strips_per_row + strip) * stores.stage_padding;
    return stage() +
           ((row * box.w + at.w) * pixel_step + padding + (channel - first_channel) * channel_step());
  }

  // All threads of the block take part.
  INLINE void flush(const KernelArgs& args) const {
    const auto place_at = [&](int i, int plane, int row) {
      return planar_output ? place_in_planes(i * width, row) : place_in_row(i * width, plane, row);
    };
    Pieces::for_each([&](const TransferItem& item) {
      const auto at = item.address(place_at);
      const auto piece = load_shared<width>(at.in_shared(stage()));
      if (at.in_tensor) store_global(output_of(args) + (first() + at.own.global) + at.step.global, piece);
    });
  }

 private:
  static constexpr int width = larger(stores.flush_width, 1);
  using Pieces = Select<planar_output, Transfer<threads, 1, box_channels, box.d * box.h * box.w / width, 16>,
                        Transfer<threads, box.d, box.h, box.w * box_channels / width, 16>>;

  INLINE PiecePlace<Index> place_in_planes(u32 pixel, int channel) const {
    const Triple<int> at = unflatten<box.d, box.h, box.w>(pixel);
    return {channel * channel_step() + static_cast<int>(pixel),
            strides().pixel(0, at.d, at.h, at.w) + channel * strides().channel,
            static_cast<bool>(is_output(shape, corner, at) & has_channel(channel))};
  }

  // With all the layer's channels a row is one run of memory, so a piece may span pixels.
  INLINE PiecePlace<Index> place_in_row(u32 element, int d, int h) const {
    constexpr int strip_elements = config::strip * window.w.phases * box_channels;
    constexpr int row_pitch = strips_per_row * (strip_elements + stores.stage_padding);
    const int x = element / box_channels, channel = element % box_channels;
    const int in_row = element + element / strip_elements * stores.stage_padding;
    return {(d * box.h + h) * row_pitch + in_row, strides().pixel(0, d, h, x) + channel,
            static_cast<bool>(is_output(shape, corner, {d, h, x}) & has_channel(channel))};
  }
};

// For rows that start anywhere. Every element lies as far from a multiple of 16 bytes as it will in the
// output, so all but the two end sectors of a run move in aligned pieces. A run is a row, or all the rows of
// a box that spans the output's width. It takes only elements that exist.
struct RaggedStage : OutputBox {
  INLINE int channel_step() const {
    return planar_output ? pitch_from(box.d * plane_pitch(), strides().channel) : 1;
  }

  INLINE Out* element(const Triple<int>& at, int /*strip*/, int channel) const {
    return stage() + (start_of(channel - first_channel, at.d, at.h) + at.w * pixel_step);
  }

  // All threads of the block take part.
  INLINE void flush(const KernelArgs& args) const {
    const int first_row = grid.joined_runs ? larger(-corner.h, 0) : 0;
    const int last_row = grid.joined_runs ? smaller(shape.out.h - corner.h, box.h) - 1 : 0;
    const int begin = first_row * row_pitch() + larger(-corner.w, 0) * pixel_step;
    const int end = last_row * row_pitch() + smaller(shape.out.w - corner.w, box.w) * pixel_step;

    constexpr int pieces = (grid.joined_runs ? box.h : 1) * box.w * pixel_step / sector * 2;
    Transfer<threads, 1, runs, larger(pieces, 2), 4>::for_each([&](const TransferItem& item) {
      const Run run = run_at(item.row);
      const int start = run.sector_of(begin) + (item.i / 2 + 1) * sector;
      if (run.exists & (start + sector <= end)) run.copy<piece>(args, start + item.i % 2 * piece);
    });
    Transfer<threads, 1, runs, 2 * sector, 8>::for_each([&](const TransferItem& item) {
      const Run run = run_at(item.row);
      const int position = run.sector_of(item.i < sector ? begin : end) + item.i % sector;
      if (run.exists & inside(position - begin, end - begin)) run.copy<1>(args, position);
    });
  }

 private:
  static constexpr int piece = 16 / sizeof(Out), sector = 2 * piece;
  static constexpr int run_channels = planar_output ? box_channels : 1,
                       run_rows = grid.joined_runs ? 1 : box.h;
  static constexpr int runs = run_channels * box.d * run_rows;

  struct Run {
    int shared;
    Index global;
    bool exists;

    INLINE int sector_of(int position) const { return position - ((global + position) & (sector - 1)); }

    template <int width>
    INLINE void copy(const KernelArgs& args, int position) const {
      store_global(output_of(args) + (global + position), load_shared<width>(stage() + (shared + position)));
    }
  };

  static INLINE int pitch_from(int least, Index stride) { return least + ((stride - least) & (piece - 1)); }
  INLINE int row_pitch() const {
    return grid.joined_runs ? shape.out.w * pixel_step : pitch_from(box.w * pixel_step, strides().h);
  }
  INLINE int plane_pitch() const { return pitch_from(box.h * row_pitch(), strides().d); }

  INLINE int start_of(int channel, int d, int h) const {
    return (first() & (piece - 1)) + channel * channel_step() + d * plane_pitch() + h * row_pitch();
  }

  INLINE Run run_at(int number) const {
    const auto [channel, d, h] = unflatten<run_channels, box.d, run_rows>(number);
    const bool has_row = grid.joined_runs || inside(corner.h + h, shape.out.h);
    return {start_of(channel, d, h), first() + strides().pixel(0, d, h, 0) + channel * strides().channel,
            static_cast<bool>(has_row & inside(corner.d + d, shape.out.d) & has_channel(channel))};
  }
};

using Stage = Select<config::staged == ragged_stage, RaggedStage, AlignedStage>;
