// From sums to the output: directly, or by way of a copy of the block's output box in shared memory.
#pragma once

#include "variants/common/epilogue.cuh"
#include "variants/patch/product.cuh"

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

  // `strip` is the number of the element's strip in its row.
  INLINE Out* element(const Triple<int>& at, int strip, int channel) const {
    const int row = at.d * box.h + at.h, pixel = row * box.w + at.w, in_box = channel - first_channel_;
    strip += row * strips_per_row;
    return data() + (planar_output ? in_box * channel_pitch + pixel
                                   : pixel * box_channels + strip * derived::stage_padding + in_box);
  }

  // All threads of the block take part.
  INLINE void flush(const KernelArgs& args, const Shape& shape, const Corner& corner) const {
    Out* output = output_of(args) + (corner.offset(shape.output) + first_channel_ * shape.output.channel);
    const auto write = [&](const Triple<int>& at, int channel, const Piece& piece) {
      if (is_output(shape, corner, at) & has_channel(channel)) {
        store_global(output + (shape.output.pixel(0, at.d, at.h, at.w) + channel * shape.output.channel),
                     piece);
      }
    };
    const auto read = [](int offset, bool exists) {
      return exists ? load_shared<width>(data() + offset) : Piece{};
    };

    if constexpr (planar_output) {
      transfer<box.d * box.h * box.w / width, box_channels, batch>(
          [&](u32 i, u32 channel, bool exists) { return read(channel * channel_pitch + i * width, exists); },
          [&](u32 i, u32 channel, const Piece& piece) {
            write(unflatten<box.d, box.h, box.w>(i * width), channel, piece);
          });
    } else {
      constexpr int row_elements = box.w * box_channels, strip_elements = row_elements / strips_per_row;
      transfer<row_elements / width, box.d * box.h, batch>(
          [&](u32 i, u32 row, bool exists) {
            const int strip = row * strips_per_row + i * width / strip_elements;
            return read(row * row_elements + i * width + strip * derived::stage_padding, exists);
          },
          [&](u32 i, u32 row, const Piece& piece) {
            const auto [unused, d, h] = unflatten<1, box.d, box.h>(row);
            if constexpr (box_channels == layer::k) {
              // The row is one run of memory, so a piece may span pixels.
              if (is_output(shape, corner, {d, h, static_cast<int>(i * width / box_channels)}))
                store_global(output + (shape.output.pixel(0, d, h, 0) + static_cast<int>(i) * width), piece);
            } else {
              write({d, h, static_cast<int>(i * width / box_channels)}, i * width % box_channels, piece);
            }
          });
    }
  }

 private:
  static constexpr int width = derived::flush_width, batch = width * sizeof(Out) > 4 ? 4 : 8;
  static constexpr int channel_pitch = box.d * box.h * box.w + derived::stage_padding;
  using Piece = Vector<Out, width>;

  static INLINE Out* data() { return shared_memory<Out>(derived::stage_offset); }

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
    for (int i = 0; i < 2 * products; ++i) epilogues_[i] = Epilogue<1>(args, column(i).channel);
  }

  INLINE void store(const KernelArgs& args, const Shape& shape, const Corner& corner, const Stage& stage,
                    int job, const Sums& sums) const {
    UNROLL
    for (int half = 0; half < 2; ++half) {
      const int number = job * strips_per_job + 8 * half + lane_index() / 4;
      if (strips_per_tile % strips_per_job != 0 && number >= strips_per_tile) continue;
      const Triple<int> strip = unflatten<tile.d, tile.h, strips_per_row>(number);
      const Triple<int> first{strip.d * window::phases.d, strip.h * window::phases.h,
                              strip.w * config::strip * window::phases.w};
      const Index strip_offset =
          corner.offset(shape.output) + shape.output.pixel(0, first.d, first.h, first.w);
      UNROLL
      for (int i = 0; i < 2 * products; i += columns) {
        const auto [channel, phase, exists] = column(i);
        const Index column_offset =
            shape.output.pixel(0, phase.d, phase.h, phase.w) + channel * shape.output.channel;
        Out* output = output_of(args) + (strip_offset + column_offset);
        UNROLL
        for (int point = 0; point < config::strip; point += points) {
          const Triple<int> at{first.d + phase.d, first.h + phase.h,
                               first.w + phase.w + point * window::phases.w};
          const bool valid = exists & is_output(shape, corner, at);
          const Index point_offset = point * window::phases.w * shape.output.w;
          const auto residual =
              load_residual<width>(args, strip_offset + column_offset + point_offset, valid);
          const Piece piece = finish(sums, half, point, i, residual);
          if constexpr (config::staged) {
            if (exists) store_shared(stage.element(at, strip.w, channel), piece);
          } else {
            if (valid) store_global(output + point_offset, piece);
          }
        }
      }
    }
  }

 private:
  static constexpr int points = derived::store_points, columns = derived::store_columns;
  static constexpr int width = points * columns;
  using Piece = Vector<Out, width>;

  INLINE Column column(int i) const { return column_at(slice_, column_position(lane_index() % 4, i)); }

  INLINE Piece finish(const Sums& sums, int half, int first_point, int first_column,
                      const Piece& residual) const {
    float values[width];
    UNROLL
    for (int i = 0; i < width; ++i) {
      const int column = first_column + i % columns;
      const float sum = sums[first_point + i / columns][column / 2][2 * half + column % 2];
      values[i] = epilogues_[column].apply(0, sum, residual[i]);
    }
    return Piece::from(values);
  }

  int slice_;
  Epilogue<1> epilogues_[2 * products];
};
