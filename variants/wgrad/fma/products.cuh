// A thread's sums, and the products that it adds to them from a tile in shared memory.
#pragma once

#include "variants/wgrad/fma/work.cuh"

constexpr bool sums_gradient = tiling.bias_parts > 0 && !sums_input;

// From one point to the next in the patch.
constexpr Triple<int> patch_stride{layer::stride.d / tiling.input.axes[depth_axis].spacing,
                                   layer::stride.h / tiling.input.axes[height_axis].spacing,
                                   layer::stride.w / tiling.input.axes[width_axis].spacing};

// Where one step and one thread's taps span a whole axis, the products with its padding are left out.
template <int axis, bool is_whole_step>
INLINE constexpr bool is_padding(int in_window) {
  constexpr int pad = layer::pad[axis], spacing = tiling.input.axes[depth_axis + axis].spacing;
  constexpr i64 size = layer::spec.in[axis];
  constexpr bool spans = tiling.spans_axis[axis];
  return is_whole_step && spans && !inside(in_window * spacing - pad, size);
}

// `length` adjacent pixels of one run of channels. The compiler drops the loads that no tap needs.
template <Box box, int length, bool is_whole_step>
struct RowWindow {
  static constexpr int run = box.channel_run(), width = box.is_planar() && !is_whole_step ? 1 : box.use_width;
  static constexpr int pixels = width / run, lead = box.lead % pixels;

  Vector<float, width> vectors[ceil_div(lead + length, pixels)];

  INLINE explicit RowWindow(const float* row) {
    UNROLL
    for (int i = 0; i * pixels < lead + length; ++i)
      vectors[i] = load_shared<width>(row + (box.lead - lead + i * pixels) * box.axes[width_axis].pitch);
  }
  INLINE float at(int x, int channel) const {
    return vectors[(lead + x) / pixels][(lead + x) % pixels + channel];
  }
};

struct ThreadSums {
  float weights[config::filters][tiling.taps.h][tiling.taps.w][config::channels] = {};
  float biases[config::filters] = {};

  // A point outside the tensor takes no part: its gradient of 0 would make NaN of an Inf that no term meets.
  INLINE void add_tile(const float* patch, const float* gradients, const Role& first, const Sizes& sizes,
                       const Tile& tile, bool with_biases) {
    constexpr FmaTiling of = tiling;
    patch += offset_in_box<of.input>(
        0, first.group, first.channel,
        {first.tap.d * layer::dilation.d, first.tap.h * layer::dilation.h, first.tap.w * layer::dilation.w});
    gradients += offset_in_box<of.gradient>(0, first.group, first.filter, {});
    NO_UNROLL
    for (int number = first.slice; number < of.tile_steps(); number += of.threads.slice) {
      const auto [item, point] = of.step_at(number);
      const auto patch_at = [&](int item, Triple<int> at) {
        return patch + offset_in_box<tiling.input>(
                           item, 0, 0, {at.d * patch_stride.d, at.h * patch_stride.h, at.w * patch_stride.w});
      };
      const Index rows = left<tile_points.h, layer::spec.out.h>(sizes.out.h, tile.point.h + point.h),
                  columns = left<tile_points.w, layer::spec.out.w>(sizes.out.w, tile.point.w + point.w);
      if (rows <= 0 || columns <= 0 ||
          left<tile_points.d, layer::spec.out.d>(sizes.out.d, tile.point.d + point.d) <= 0 ||
          left<of.items, layer::spec.n>(sizes.n, tile.item + item) <= 0)
        continue;
      if (has_whole_steps || (rows >= of.points.h && columns >= of.points.w)) {
        add_step<of.points.h, of.points.w, true>(
            patch_at(item, point), gradients + offset_in_box<of.gradient>(item, 0, 0, point), with_biases);
      } else if constexpr (!has_whole_steps) {
        NO_UNROLL
        for (Triple<int> at = point; at.h < point.h + smaller(rows, of.points.h); ++at.h) {
          NO_UNROLL
          for (at.w = point.w; at.w < point.w + smaller(columns, of.points.w); ++at.w)
            add_step<1, 1, false>(patch_at(item, at), gradients + offset_in_box<of.gradient>(item, 0, 0, at),
                                  with_biases);
        }
      }
    }
  }

 private:
  static constexpr bool has_whole_steps = !layer::size_generic && layer::spec.out.h % tiling.points.h == 0 &&
                                          layer::spec.out.w % tiling.points.w == 0;

  // The points from `position` on, or a constant that is enough where all tiles are whole.
  template <int tile, i64 fixed_size>
  static INLINE Index left(Index size, Index position) {
    return tile == 1 || (!layer::size_generic && fixed_size % tile == 0) ? tile : size - position;
  }

  // Each input is loaded once for all the points and taps that meet it.
  template <int rows, int columns, bool is_whole_step>
  INLINE void add_step(const float* patch, const float* gradient, bool with_biases) {
    float gradients[rows][columns][config::filters];
    load_gradients<is_whole_step>(gradients, gradient);
    constexpr int height = (rows - 1) * patch_stride.h + (tiling.taps.h - 1) * layer::dilation.h + 1;
    constexpr int length = (columns - 1) * patch_stride.w + (tiling.taps.w - 1) * layer::dilation.w + 1;
    using Window = RowWindow<tiling.input, length, is_whole_step>;
    UNROLL
    for (int row = 0; row < height; ++row) {
      if (is_padding<1, is_whole_step>(row)) continue;
      UNROLL
      for (int channel = 0; channel < config::channels; channel += Window::run) {
        const Window window(patch + offset_in_box<tiling.input>(0, 0, own_channel(channel), {0, row, 0}));
        UNROLL
        for (int r = 0; r < tiling.taps.h; ++r) {
          const int from_tap = row - r * layer::dilation.h;
          if (from_tap % patch_stride.h == 0 && inside(from_tap / patch_stride.h, rows))
            add_row<is_whole_step>(window, gradients[from_tap / patch_stride.h], r, channel);
        }
      }
    }
    if (sums_gradient && with_biases) {
      UNROLL
      for (int point = 0; point < rows * columns; ++point) {
        UNROLL
        for (int f = 0; f < config::filters; ++f) biases[f] += gradients[point / columns][point % columns][f];
      }
    }
  }

  template <bool is_whole_step, int rows, int columns>
  static INLINE void load_gradients(float (&gradients)[rows][columns][config::filters], const float* first) {
    using Window = RowWindow<tiling.gradient, columns, is_whole_step>;
    UNROLL
    for (int y = 0; y < rows; ++y) {
      UNROLL
      for (int f = 0; f < config::filters; f += Window::run) {
        const Window window(first + offset_in_box<tiling.gradient>(0, 0, own_filter(f), {0, y, 0}));
        UNROLL
        for (int i = 0; i < columns * Window::run; ++i)
          gradients[y][i / Window::run][f + i % Window::run] = window.at(i / Window::run, i % Window::run);
      }
    }
  }

  template <bool is_whole_step, class Window, int columns>
  INLINE void add_row(const Window& window, const float (&gradients)[columns][config::filters], int r,
                      int channel) {
    UNROLL
    for (int x = 0; x < columns; ++x) {
      UNROLL
      for (int s = 0; s < tiling.taps.w; ++s) {
        const int column = x * patch_stride.w + s * layer::dilation.w;
        if (is_padding<2, is_whole_step>(column)) continue;
        UNROLL
        for (int i = 0; i < Window::run; ++i) {
          const float input = window.at(column, i);
          UNROLL
          for (int f = 0; f < config::filters; ++f) {
            float& sum = weights[f][r][s][channel + i];
            sum = fmaf(input, gradients[x][f], sum);
          }
        }
      }
    }
  }
};
