// What becomes of a job's sums: the next stage's input, or the chain's output.
#pragma once

#include "device/kernel/predicated.cuh"
#include "variants/chain/tiled/products.cuh"
#include "variants/common/input.cuh"

// In the stage's buffer; with `raw`, in its planes without the steps before the op.
template <int s>
INLINE In* place_in_buffer(Point pixel, u32 channel, bool raw = false) {
  constexpr StageDesign d = design.stages[s];
  const int plane = channel / per_chunk + (raw && d.keeps_raw ? d.chunks : 0);
  return shared_memory<In>(d.buffer_start + plane * d.plane_bytes) +
         (pixel.y * d.pitch + pixel.x) * per_chunk + channel % per_chunk;
}

// From there, in elements, to a point of a later product. Added last, it becomes part of the instruction.
template <int s, int head>
INLINE constexpr int distance_in_buffer(int row) {
  constexpr int pitch = design.stages[s].pitch;
  const Point distance = JobPoints<head>::distance(row);
  return (distance.y * pitch + distance.x) * per_chunk;
}

// For `residual=input`: N adjacent channels of the stage's input at a point's own place.
template <int s, int N, int head>
INLINE Vector<In, N> own_input(const JobPoints<head>& points, int row, u32 channel) {
  constexpr StageDesign d = design.stages[s];
  if constexpr (adds_own_input<s>) {
    constexpr bool fills_buffer = d.column_groups * d.column_tiles * 8 == d.chunks * per_chunk;
    const Point pixel{points.first.y - d.h.origin, points.first.x - d.w.origin};
    return load_shared<N>(
        place_in_buffer<s>(pixel, fills_buffer || channel < d.chunks * per_chunk ? channel : 0, true) +
        distance_in_buffer<s, head>(row));
  } else {
    return {};
  }
}

// Takes the sums of two adjacent channels to what the next stage multiplies, rounded as between two layers.
template <int s>
class Handover {
 public:
  Handover() = default;
  INLINE Handover(const Tile& tile, int channel)
      : channel_(channel), epilogue_(epilogue_of<s, 2>(tile, channel)), prologue_([&]<StepKey key>() {
          const float* const values = vector_of<key>(tile.args_of<s + 1>()) + channel;
          const float pair[]{load_global<1>(values, exists(0))[0], load_global<1>(values + 1, exists(1))[0]};
          return Vector<float, 2>::from(pair);
        }) {}

  template <int head>
  INLINE Vector<In, 2> output(const float* sums, const JobPoints<head>& points, int row) const {
    return finished_pair(epilogue_, 0, sums, own_input<s, 2>(points, row, channel_));
  }

  // A channel that only fills a chunk meets weights of zero, so it must not be Inf or NaN.
  INLINE Vector<In, 2> next_input(Vector<In, 2> values) const {
    if constexpr (!StageLayer<s + 1>::plain_input) {
      const float taken[]{prologue_.apply(0, values[0]), prologue_.apply(1, values[1])};
      values = Vector<In, 2>::from(taken);
    }
    if constexpr (StageLayer<s>::k % 8 != 0 && sizeof(In) == 2) {
      values.words[0] &= (exists(0) ? 0xffffu : 0) | (exists(1) ? 0xffff0000u : 0);
    } else if constexpr (StageLayer<s>::k % 8 != 0) {
      values.words[0] = exists(0) ? values.words[0] : 0, values.words[1] = exists(1) ? values.words[1] : 0;
    }
    return values;
  }

 private:
  INLINE bool exists(int i) const { return channel_ + i < StageLayer<s>::k; }

  int channel_;
  Epilogue<2, StageLayer<s>> epilogue_;
  Prologue<2, StageLayer<s + 1>> prologue_;
};

// Only within the image: see clear_padding().
template <int s, int head>
INLINE void store_for_next_stage(const Tile& tile, const Job<head>& job, const Sums<s>& sums) {
  constexpr StageDesign d = design.stages[s], next = design.stages[s + 1];
  constexpr bool fills_buffer = d.column_groups * d.column_tiles * 8 == next.chunks * per_chunk;
  const Dims size = sizes_of<StageLayer<s>>(tile.args).out;
  const Point first = tile.first_point<s>();
  const u32 first_channel = column_of<s>(job.column_group, 0);
  const JobPoints<head> halves[]{job.own_points(0), job.own_points(1)};
  // All loads come first, since none could pass a store. A branch would keep points from overlapping too.
  Handover<s> handovers[d.column_tiles];
  Vector<In, 2> outputs[d.column_tiles][2 * d.rows];
  UNROLL
  for (int column_tile = 0; column_tile < d.column_tiles; ++column_tile) {
    handovers[column_tile] = Handover<s>(tile, first_channel + 8 * column_tile);
    UNROLL
    for (int i = 0; i < 2 * d.rows; ++i) {
      outputs[column_tile][i] =
          handovers[column_tile].output(sums.of[i / 2][column_tile] + i % 2 * 2, halves[i % 2], i / 2);
    }
  }
  UNROLL
  for (int i = 0; i < 2 * d.rows; ++i) {
    const JobPoints<head>& points = halves[i % 2];
    const Point at = points.at(i / 2);
    const bool is_stored =
        points.is_own(i / 2) & inside(first.y + at.y, size.h) & inside(first.x + at.x, size.w);
    UNROLL
    for (int column_tile = 0; column_tile < d.column_tiles; ++column_tile) {
      constexpr int plane = next.plane_bytes / sizeof(In);
      In* const place = place_in_buffer<s + 1>(points.first, first_channel) +
                        (distance_in_buffer<s + 1, head>(i / 2) + column_tile * 8 / per_chunk * plane);
      const bool has_place =
          is_stored && (fills_buffer || first_channel + 8 * column_tile < next.chunks * per_chunk);
      store_shared_if(has_place, place, handovers[column_tile].next_input(outputs[column_tile][i]));
      if constexpr (next.keeps_raw)
        store_shared_if(has_place, place + next.chunks * plane, outputs[column_tile][i]);
    }
  }
}

// Puts zeros where the input of stage s lies beyond the image.
template <int s>
INLINE void clear_padding(const Tile& tile) {
  constexpr StageDesign d = design.stages[s];
  const Dims size = sizes_of<StageLayer<s>>(tile.args).in;
  const Point first = tile.first_point<s - 1>();
  if (first.y >= 0 && first.x >= 0 && first.y + d.input_rows <= size.h && first.x + d.pitch <= size.w) return;
  NO_UNROLL
  for (u32 pixel = threadIdx.x; pixel < d.input_rows * d.pitch; pixel += config::threads) {
    const int y = pixel / d.pitch, x = pixel % d.pitch;
    if (inside(first.y + y, size.h) && inside(first.x + x, size.w)) continue;
    UNROLL_BY(8)
    for (int chunk = 0; chunk < d.chunks; ++chunk)
      store_shared(place_in_buffer<s>({y, x}, chunk * per_chunk), Vector<In, per_chunk>{});
  }
}

template <int s, int N>
INLINE auto last_residuals(const KernelArgs& args, Index offset, bool exists, const Vector<In, N>& input) {
  using L = StageLayer<s>;
  // The residual's address is null where it is the stage's own input.
  auto residuals = load_residuals_by<N, L>(args, offset, [&](const auto* address) {
    const bool is_own = adds_own_input<s> && address == residual_at<StepKey::residual, L>(args, offset);
    return load_global_if<N>(exists && !is_own, address);
  });
  if constexpr (adds_own_input<s> && L::has_last_steps) {
    residuals.residual = input;
  } else if constexpr (adds_own_input<s>) {
    residuals = input;
  }
  return residuals;
}

template <int s, int head>
INLINE void store_chain_outputs(const Tile& tile, const Job<head>& job, const Sums<s>& sums) {
  using L = StageLayer<s>;
  constexpr StageDesign d = design.stages[s];
  constexpr int width =
      L::k % 2 == 0 && L::out_layout == Layout::nhwc && !L::spec.shuffles ? 2 * d.interleaved_tiles : 1;
  const KernelArgs args = tile.args_of<s>();
  const Sizes sizes = sizes_of<L>(args);
  const Strides strides = output_strides<L>(sizes);
  const Point first = tile.first_point<s>();
  UNROLL
  for (int own = 0; own < 2 * sums.column_tiles; own += width) {
    const Column<s> column(column_of<s>(job.column_group, own / 2) + own % 2);
    const auto epilogue = epilogue_of<s, width>(
        tile, written_channel<L>(column.channel, column.phase_h - d.h.shift, column.phase_w - d.w.shift));
    UNROLL
    for (int i = 0; i < 2 * sums.rows; ++i) {
      const JobPoints<head> points = job.own_points(i % 2);
      const Point distance = points.distance(i / 2);
      const int y = d.h.output_at(first.y + points.first.y, column.phase_h), down = distance.y * d.h.phases;
      const int x = d.w.output_at(first.x + points.first.x, column.phase_w), across = distance.x * d.w.phases;
      const bool exists = points.is_own(i / 2) & column.exists & inside(y + down, sizes.out.h) &
                          inside(x + across, sizes.out.w);
      const Index offset = strides.pixel(tile.item, 0, y, x) + column.channel * strides.channel;
      const Index further = strides.pixel(0, 0, down, across);
      float adjacent[width];
      UNROLL
      for (int j = 0; j < width; ++j) adjacent[j] = sums.of[i / 2][(own + j) / 2][i % 2 * 2 + (own + j) % 2];
      const auto residuals = last_residuals<s, width>(args, offset + further, exists,
                                                      own_input<s, width>(points, i / 2, column.channel));
      store_global_if(exists, output_of<L>(args) + offset + further,
                      finished<width>(adjacent, residuals, epilogue));
    }
  }
}

// `head` is the stage whose job it is. Those after it, up to s, have taken their inputs in registers.
template <int s, int head>
INLINE void pass_on(const Tile& tile, const Job<head>& job, const Sums<s>& sums) {
  if constexpr (s == last_stage) {
    store_chain_outputs(tile, job, sums);
  } else if constexpr (!design.stages[s + 1].in_registers) {
    store_for_next_stage(tile, job, sums);
  } else {
    u32 inputs[Sums<s>::rows][2 * Sums<s>::column_tiles];
    UNROLL
    for (int column_tile = 0; column_tile < sums.column_tiles; ++column_tile) {
      const Handover<s> handover(tile, column_of<s>(0, column_tile));
      UNROLL
      for (int i = 0; i < 2 * sums.rows; ++i) {
        const auto output =
            handover.output(sums.of[i / 2][column_tile] + i % 2 * 2, job.own_points(i % 2), i / 2);
        inputs[i / 2][2 * column_tile + i % 2] = handover.next_input(output).words[0];
      }
    }
    pass_on(tile, job, sums_from_registers<s + 1>(tile, inputs));
  }
}
