// One thread's tile of a direct depthwise convolution: planes x rows x columns x channels of f32 sums.
// In nhwc a vector holds adjacent channels of one column; in nchw, adjacent columns of one channel.
#pragma once

#include "device/kernel/predicated.cuh"
#include "variants/depthwise/common/finish.cuh"
#include "variants/depthwise/common/place.cuh"
#include "variants/depthwise/register_tile/weights.cuh"

constexpr int in_channels = ceil_div(channels, multiplier);
constexpr int input_planes = depth.inputs(), input_rows = height.inputs(), input_columns = width.inputs();

using RowValues = float[input_columns * in_channels];
using RowSums = float[width.outputs * channels];

constexpr int power_of_two_from(int count) {
  return count <= 1 ? 1 : 2 * power_of_two_from(ceil_div(count, 2));
}

// One row of a tile's inputs, as loaded: whole aligned vectors, and a narrower one for the halo on each side.
// The vector divides the tensor's width, so each lies wholly inside or outside.
struct InputRow {
  static constexpr int vector = thread_tile.load_columns;
  static constexpr int head_columns = floor_mod(-width.first_input(0), vector);
  static constexpr int body_vectors = larger(input_columns - head_columns, 0) / vector;
  static constexpr int tail_column = head_columns + body_vectors * vector;
  static constexpr int head_size = power_of_two_from(head_columns);
  static constexpr int tail_size = power_of_two_from(input_columns - tail_column);

  Vector<In, head_size> head;
  Vector<In, vector * in_channels> body[larger(body_vectors, 1)];
  Vector<In, tail_size> tail;

  template <class Memory>
  INLINE void load(const Memory& memory, int plane, int row, bool valid) {
    const Place& place = memory.place;
    const InOffset start = place.input_offset(plane, row, 0);
    const auto at = [&](int column) { return start + place.input_offset(0, 0, column); };
    if constexpr (head_columns > 0)
      head = memory.template load<head_size>(at(head_columns - head_size), valid && place.w.has_input(0));
    unrolled<body_vectors>([&]<int i>() {
      constexpr int column = head_columns + i * vector;
      body[i] = memory.template load<vector * in_channels>(at(column), valid && place.w.has_input(column));
    });
    if constexpr (tail_column < input_columns)
      tail = memory.template load<tail_size>(at(tail_column), valid && place.w.has_input(tail_column));
  }

  INLINE void convert(RowValues& values) const {
    unrolled<input_columns * in_channels>([&]<int i>() {
      constexpr int column = i / in_channels, in_body = column - head_columns;
      if constexpr (!width.reads(column)) {
      } else if constexpr (in_body < 0) {
        values[i] = head[in_body + head_size];
      } else if constexpr (column < tail_column) {
        values[i] = body[in_body / vector][in_body % vector + i % in_channels];
      } else {
        values[i] = tail[column - tail_column];
      }
    });
  }
};

// Adds one filter row, whose weights are [tap][channel], times one input row.
INLINE void accumulate_row(RowSums& sums, const RowValues& values, const float* weights) {
  unrolled<width.filter>([&]<int tap>() {
    unrolled<width.outputs * channels>([&]<int i>() {
      constexpr int input = width.input(i / channels, tap), c = i % channels;
      if constexpr (input >= 0 && !width.never_inside(input))
        sums[i] = fmaf(values[input * in_channels + c / multiplier], weights[tap * channels + c], sums[i]);
    });
  });
}

// `Memory` is where the inputs come from and the outputs go. Its `place` is the tile's there, and `place` the
// one in the tensors.
template <class Memory>
class RegisterTile {
 public:
  // Starts the loads of the weights and the epilogue's constants.
  INLINE RegisterTile(const KernelArgs& args, const Memory& memory, const Place& place)
      : args_(advanced(args, place.input, place.output)),
        memory_(memory),
        place_(place),
        finisher_(args, place.channel),
        weights_(args, place.channel, 0) {}

  INLINE void compute() const {
    TileSums sums;
    unrolled<tile_rows>([&]<int row>() { start_row(sums[row]); });
    if constexpr (thread_tile.whole_filter) {
      slide_down(sums);
    } else {
      loop_over_filter_rows(sums);
    }
  }

 private:
  static constexpr int tile_rows = height.outputs * depth.outputs;
  static constexpr int most_completed_at_once = layer::transposed ? 2 * height.stride : 1;
  using TileSums = RowSums[tile_rows];  // [row][plane]

  INLINE void start_row(RowSums& sums) const {
    unrolled<width.outputs * channels>([&]<int i>() { sums[i] = finisher_.start[i % channels]; });
  }

  // With the whole filter in registers, each input row is loaded and converted once, `prefetch` rows ahead
  // of its use, and an output row leaves as soon as it is complete.
  INLINE void slide_down(TileSums& sums) const {
    InputRow loaded[input_rows][input_planes];
    UNROLL
    for (int row = -thread_tile.prefetch; row < input_rows; ++row) {
      if (const int ahead = row + thread_tile.prefetch; ahead < input_rows) load_planes(loaded[ahead], ahead);
      if (row < 0) continue;
      RowValues values[input_planes];
      unrolled<input_planes>([&]<int plane>() { loaded[row][plane].convert(values[plane]); });
      UNROLL
      for (int tap = 0; tap < height.filter; ++tap) {
        const int output = height.output(row, tap);
        if (output >= 0 && !height.never_inside(row))
          accumulate_planes(sums + output * depth.outputs, values, weights_.row(tap));
      }
      UNROLL
      for (int i = 0; i < most_completed_at_once; ++i) {
        const int output = height.complete_outputs(row) + i;
        if (output < height.complete_outputs(row + 1)) store_planes(sums + output * depth.outputs, output);
      }
    }
  }

  INLINE void load_planes(InputRow* loaded, int row) const {
    unrolled<input_planes>([&]<int plane>() {
      loaded[plane].load(memory_, plane, row, place_.d.has_input(plane) && place_.h.has_input(row));
    });
  }

  static INLINE void accumulate_planes(RowSums* sums, const RowValues* values, const float* weights) {
    unrolled<depth.outputs * depth.filter>([&]<int i>() {
      constexpr int plane = i / depth.filter, tap = i % depth.filter, input = depth.input(plane, tap);
      if constexpr (input >= 0 && !depth.never_inside(input))
        accumulate_row(sums[plane], values[input], weights + tap * height.filter * width.filter * channels);
    });
  }

  // A filter too large for the registers passes through them a row at a time.
  INLINE void loop_over_filter_rows(TileSums& sums) const {
    NO_UNROLL
    for (u32 filter_row = 0; filter_row < depth.filter * height.filter; ++filter_row) {
      const Weights weights(args_, place_.channel, filter_row);
      unrolled<tile_rows>([&]<int i>() {
        const int plane = depth.input(i % depth.outputs, filter_row / height.filter);
        const int row = height.input(i / depth.outputs, filter_row % height.filter);
        if (layer::transposed && (plane < 0 || row < 0)) return;
        InputRow loaded;
        RowValues values;
        loaded.load(memory_, plane, row, place_.d.is_inside(plane) && place_.h.is_inside(row));
        loaded.convert(values);
        accumulate_row(sums[i], values, weights.row(0));
      });
    }
    unrolled<height.outputs>([&]<int row>() { store_planes(sums + row * depth.outputs, row); });
  }

  INLINE void store_planes(const RowSums* sums, int row) const {
    constexpr int vectors = width.outputs / thread_tile.store_columns;
    unrolled<depth.outputs * vectors>([&]<int i>() {
      constexpr int plane = i / vectors, column = i % vectors * thread_tile.store_columns;
      const bool valid =
          place_.h.has_output(row) && place_.d.has_output(plane) && place_.w.has_output(column);
      store_columns(sums[plane] + column * channels, memory_.place.output_offset(plane, row, column),
                    place_.output_offset(plane, row, column), valid);
    });
  }

  INLINE void store_columns(const float* sums, OutOffset in_memory, OutOffset in_tensors, bool valid) const {
    if constexpr (planar_output && channels > 1) {
      unrolled<channels>([&]<int c>() {
        const auto residual =
            load_residual<thread_tile.store_columns>(args_, in_tensors + c * place_.to.channel, valid);
        memory_.store(offset_in(in_memory + c * memory_.place.to.channel),
                      finisher_.template finish_channel<thread_tile.store_columns>(c, sums, residual), valid);
      });
    } else {
      const auto residual = load_residual<thread_tile.store_columns * channels>(args_, in_tensors, valid);
      memory_.store(offset_in(in_memory),
                    finisher_.template finish<thread_tile.store_columns * channels>(sums, residual), valid);
    }
  }

  const KernelArgs args_;
  const Memory memory_;
  const Place place_;
  const Finisher<channels, true> finisher_;
  const Weights weights_;  // if the whole filter fits
};
