// From sums to the output: directly, or by way of a copy of the block's output box in shared memory.
#pragma once

#include "variants/common/epilogue.cuh"
#include "variants/patch/product.cuh"
#include "variants/patch/transfer.cuh"

// The outputs of a tile.
constexpr Triple<int> box{tile.d * window::phases.d, tile.h* window::phases.h, tile.w* window::phases.w};
constexpr int box_channels = derived::box_channels;

// Whether an element of the box exists. With sizes that tiles divide, the compiler drops the test.
INLINE bool is_output(const Shape& shape, const Corner& corner, const Triple<int>& at) {
  const auto fits = [](Index position, Index extent, int box_extent, int shift) {
    return (!layer::size_generic && shift == 0 && extent % box_extent == 0) || inside(position, extent);
  };
  return fits(corner.d + at.d, shape.out.d, box.d, window::shift.d) &
         fits(corner.h + at.h, shape.out.h, box.h, window::shift.h) &
         fits(corner.w + at.w, shape.out.w, box.w, window::shift.w);
}

// The box in shared memory, in the output's layout. Channels or strips are padded apart, against bank
// conflicts.
class Stage {
 public:
  INLINE explicit Stage(int first_slice) : first_channel_(column_at(first_slice, 0).channel) {}

  static constexpr int pixel_step = planar_output ? 1 : box_channels;
  static constexpr int channel_step = planar_output ? box.d * box.h * box.w + derived::stage_padding : 1;

  // `strip` is the number of the element's strip in its row.
  INLINE Out* element(const Triple<int>& at, int strip, int channel) const {
    const int row = at.d * box.h + at.h;
    const int padding = planar_output ? 0 : (row * strips_per_row + strip) * derived::stage_padding;
    return data() + ((row * box.w + at.w) * pixel_step + padding + (channel - first_channel_) * channel_step);
  }

  // All threads of the block take part.
  INLINE void flush(const KernelArgs& args, const Shape& shape, const Corner& corner) const {
    const Index first = corner.offset(shape.output) + first_channel_ * shape.output.channel;
    const auto place_at = [&](int i, int plane, int row) {
      return planar_output ? place_in_planes(shape, corner, i * width, row)
                           : place_in_row(shape, corner, i * width, plane, row);
    };
    Select<planar_output, Transfer<1, box_channels, box.d * box.h * box.w / width, 16>,
           Transfer<box.d, box.h, box.w * box_channels / width, 16>>::for_each([&](const Item& item) {
      const Address at = item.address(place_at);
      const auto piece = load_shared<width>(at.in_shared(data()));
      if (at.in_tensor) store_global(output_of(args) + (first + at.own.global) + at.step.global, piece);
    });
  }

 private:
  static constexpr int width = derived::flush_width;

  static INLINE Out* data() { return shared_memory<Out>(derived::stage_offset); }

  INLINE Place place_in_planes(const Shape& shape, const Corner& corner, u32 pixel, int channel) const {
    const Triple<int> at = unflatten<box.d, box.h, box.w>(pixel);
    return {channel * channel_step + static_cast<int>(pixel),
            shape.output.pixel(0, at.d, at.h, at.w) + channel * shape.output.channel,
            static_cast<bool>(is_output(shape, corner, at) & has_channel(channel))};
  }

  // With all the layer's channels a row is one run of memory, so a piece may span pixels.
  INLINE Place place_in_row(const Shape& shape, const Corner& corner, u32 element, int d, int h) const {
    constexpr int strip_elements = config::strip * window::phases.w * box_channels;
    constexpr int row_pitch = strips_per_row * (strip_elements + derived::stage_padding);
    const int x = element / box_channels, channel = element % box_channels;
    const int in_row = element + element / strip_elements * derived::stage_padding;
    return {(d * box.h + h) * row_pitch + in_row, shape.output.pixel(0, d, h, x) + channel,
            static_cast<bool>(is_output(shape, corner, {d, h, x}) & has_channel(channel))};
  }

  // A box that holds part of a bundle may overhang it.
  INLINE bool has_channel(int in_box) const {
    if constexpr (box_channels % bundle_outputs == 0 || bundle_outputs % box_channels == 0) return true;
    return first_channel_ % bundle_outputs + in_box < bundle_outputs;
  }

  int first_channel_;
};

// Finishes a warp's sums and stores them, derived::store_points x derived::store_columns at a time.
class Finisher {
 public:
  INLINE Finisher(const KernelArgs& args, int slice) : slice_(slice) {
    UNROLL
    for (int i = 0; i < 2 * products; i += epilogue_run) {
      const Index channel = anchor(i).channel + channels_on(i);
      epilogues_[i / epilogue_run] =
          Epilogue<epilogue_run>(args, channel, bundle_outputs % epilogue_run == 0);
    }
  }

  INLINE void store(const KernelArgs& args, const Shape& shape, const Corner& corner, const Stage& stage,
                    int job, const Sums& sums) const {
    UNROLL
    for (int half = 0; half < 2; ++half) {
      const int number = job * strips_per_job + 8 * half + lane_index() / 4;
      if (strips_per_tile % strips_per_job != 0 && number >= strips_per_tile) continue;
      const Triple<int> strip = unflatten<tile.d, tile.h, strips_per_row>(number);
      UNROLL
      for (int i = 0; i < 2 * products; i += columns) {
        const Column from = anchor(i);
        const Triple<int> at{strip.d * window::phases.d + from.phase.d,
                             strip.h * window::phases.h + from.phase.h,
                             strip.w * config::strip * window::phases.w + from.phase.w};
        const Index first = corner.offset(shape.output) + shape.output.pixel(0, at.d, at.h, at.w) +
                            from.channel * shape.output.channel;
        const bool exists = column(i).exists;
        UNROLL
        for (int point = 0; point < config::strip; point += points) {
          const int x = point * window::phases.w;
          const Index step = x * shape.output.w + channels_on(i) * shape.output.channel;
          const bool valid = exists & is_output(shape, corner, {at.d, at.h, at.w + x});
          const Piece piece = finish(sums, half, point, i, load_residual<width>(args, first + step, valid));
          if constexpr (config::staged) {
            const int staged_step = x * Stage::pixel_step + channels_on(i) * Stage::channel_step;
            if (exists) store_shared(stage.element(at, strip.w, from.channel) + staged_step, piece);
          } else {
            if (valid) store_global(output_of(args) + first + step, piece);
          }
        }
      }
    }
  }

 private:
  static constexpr int points = derived::store_points, columns = derived::store_columns;
  static constexpr int width = points * columns;
  static constexpr int epilogue_run = phase_count == 1 ? derived::column_run : 1;
  using Piece = Vector<Out, width>;

  INLINE Column column(int i) const { return column_at(slice_, column_position(lane_index() % 4, i)); }

  // Column i lies a constant number of channels on from its anchor. Without phases all share one anchor, and
  // so one address register.
  INLINE Column anchor(int i) const { return column(phase_count == 1 ? 0 : i); }
  static INLINE int channels_on(int i) { return phase_count == 1 ? column_position(0, i) : 0; }

  INLINE Piece finish(const Sums& sums, int half, int first_point, int first_column,
                      const Piece& residual) const {
    float values[width];
    UNROLL
    for (int i = 0; i < width; ++i) {
      const int column = first_column + i % columns;
      const float sum = sums[first_point + i / columns][column / 2][2 * half + column % 2];
      values[i] = epilogues_[column / epilogue_run].apply(column % epilogue_run, sum, residual[i]);
    }
    return Piece::from(values);
  }

  int slice_;
  Epilogue<epilogue_run> epilogues_[2 * products / epilogue_run];
};
