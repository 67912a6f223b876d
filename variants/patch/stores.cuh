// From a warp's sums to the output, directly or by way of the stage.
#pragma once

#include "variants/patch/product.cuh"
#include "variants/patch/stage.cuh"

// Finishes a warp's sums and stores them, stores.points x stores.columns at a time.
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

  INLINE void store(const KernelArgs& args, const Stage& stage, int job, const Sums& sums) const {
    const Shape& shape = stage.shape;
    const Corner& corner = stage.corner;
    UNROLL
    for (int half = 0; half < 2; ++half) {
      const int number = job * strips_per_job + 8 * half + lane_index() / 4;
      if (strips_per_tile % strips_per_job != 0 && number >= strips_per_tile) continue;
      const Triple<int> strip = unflatten<tile.d, tile.h, strips_per_row>(number);
      UNROLL
      for (int i = 0; i < 2 * products; i += stores.columns) {
        const Column from = anchor(i);
        const Triple<int> at{strip.d * window.d.phases + from.phase.d,
                             strip.h * window.h.phases + from.phase.h,
                             strip.w * config::strip * window.w.phases + from.phase.w};
        const OutOffset first = corner.offset(shape.output) + shape.output.pixel(0, at.d, at.h, at.w) +
                                from.channel * shape.output.channel;
        const bool exists = column(i).exists;
        UNROLL
        for (int point = 0; point < config::strip; point += stores.points) {
          const int x = point * window.w.phases;
          const OutOffset step = x * shape.output.w + channels_on(i) * shape.output.channel;
          const bool valid = exists & is_output(shape, corner, {at.d, at.h, at.w + x});
          const Piece piece = finish(sums, half, point, i, load_residual<width>(args, first + step, valid));
          if constexpr (config::staged != unstaged) {
            const int staged_step = x * Stage::pixel_step + channels_on(i) * stage.channel_step();
            if (config::staged == ragged_stage ? valid : exists)
              store_shared(stage.element(at, strip.w, from.channel) + staged_step, piece);
          } else {
            if (valid) store_global(output_of(args) + offset_in(first) + offset_in(step), piece);
          }
        }
      }
    }
  }

 private:
  static constexpr int width = stores.points * stores.columns;
  static constexpr int epilogue_run = phase_count == 1 ? column_run : 1;
  using Piece = Vector<Out, width>;

  INLINE Column column(int i) const { return column_at(slice_, column_position(lane_index() % 4, i)); }

  // Column i lies a constant number of channels on from its anchor. Without phases all share one anchor, and
  // so one address register.
  INLINE Column anchor(int i) const { return column(phase_count == 1 ? 0 : i); }
  static INLINE int channels_on(int i) { return phase_count == 1 ? column_position(0, i) : 0; }

  INLINE Piece finish(const Sums& sums, int half, int first_point, int first_column,
                      const Residuals<width>& residual) const {
    float values[width];
    UNROLL
    for (int i = 0; i < width; ++i) {
      const int column = first_column + i % stores.columns;
      const float sum =
          sums[first_point + i / stores.columns][slot_of(column) / 2][2 * half + slot_of(column) % 2];
      values[i] = epilogues_[column / epilogue_run].apply(column % epilogue_run, sum, residual[i]);
    }
    return Piece::from(values);
  }

  int slice_;
  Epilogue<epilogue_run> epilogues_[2 * products / epilogue_run];
};
