// wgrad.patches: matrix products with the pixels as their depth.
// Block: a panel of weights, over every so many tiles of points. All its taps read one patch of the input.
// Warp: of one bundle, some rows (taps and input channels) by some columns (output channels).
#include "device/kernel/shared.cuh"
#include "variants/wgrad/fragments.cuh"
#include "variants/wgrad/patch_loads.cuh"

constexpr int input_pitch = tiling.input.pitch * cell_channels,
              gradient_pitch = tiling.gradient.pitch * cell_channels;
constexpr int filter_rows = along<1>.box, row_tiles = tiling.row_tiles, column_tiles = config::columns;
constexpr int row_cells = along<0>.box * along<2>.box * tiling.input.cells;
constexpr bool gives_bias = split_sums.biases.columns > 0 && split_sums.channels.columns == 0;
constexpr bool has_whole_strips =
    tiling.strip == 1 || (!layer::size_generic && layer::spec.out.h % tiling.strip == 0);

struct Stage {
  SharedArray<In, tiling.input.pixels * input_pitch> patch;
  SharedArray<In, tiling.gradient.pixels * gradient_pitch> gradients;
};
union Shared {
  Stage stages[tiling.stages];
  alignas(16) float exchange[tiling.point_warps > 1 ? block_threads* column_tiles * 4 : 1];
};

// How many pixels of the patch a tap lies beyond the first.
template <int axis>
INLINE constexpr int tap_offset(int tap) {
  constexpr int stride = layer::stride[axis], dilation = layer::dilation[axis];
  return tap * dilation % stride * along<axis>.length + tap * dilation / stride;
}

INLINE constexpr int patch_pixel(int item, int z, int y, int x) {
  return ((item * along<0>.patch() + z) * along<1>.patch() + y) * along<2>.patch() + x;
}

class Multiplier {
 public:
  INLINE Multiplier(const Panel& panel, UIndex warp) : panel_(panel) {
    first_column_ = take(warp, config::column_warps) * column_tiles * cell_channels;
    first_cell_ = take(warp, config::row_warps) * row_tiles * 2;
    bundle_ = take(warp, config::bundles);
    point_warp_ = tiling.point_warps == 1 ? 0 : warp;
    UNROLL
    for (int i = 0; i < row_tiles * Fragments::addresses; ++i) {
      const int number = first_cell_ + i / Fragments::addresses * 2 + Fragments::own_cell(i % 2);
      const Triple<int> cell = cell_at(smaller(number, row_cells - 1));
      row_offsets_[i] = patch_pixel(0, tap_offset<0>(cell.d), 0, tap_offset<2>(cell.h)) * input_pitch +
                        (bundle_ * tiling.input.cells + cell.w) * cell_channels;
    }
  }

  INLINE void multiply(const Stage& stage, const Sizes& sizes, const Tile& tile) {
    const int rows = has_whole_strips ? tiling.strip : smaller(sizes.out.h - tile.point.h, tiling.strip);
    const In* const columns =
        stage.gradients.data() + bundle_ * tiling.gradient.cells * cell_channels + first_column_;
    NO_UNROLL
    for (int step = point_warp_; step < tiling.steps; step += tiling.point_warps) {
      const int own_corner = pixel_of(sizes, tile, step) * input_pitch;
      UNROLL_BY(tiling.strip > 1 ? 1 : 4)
      for (int point = 0; point < step_points; point += Fragments::points) {
        Gradients gradients;
        UNROLL
        for (int y = 0; y < tiling.strip; ++y)
          Fragments::load_columns<column_tiles>(
              gradients[y], columns + ((y * tiling.steps + step) * step_points + point) * gradient_pitch,
              gradient_pitch);
        const In* const corner = stage.patch.data() + Fragments::corner_of(own_corner, point);
        UNROLL
        for (int patch_row = 0; patch_row < along<1>.patch(); ++patch_row)
          multiply_row(corner, patch_row, rows, gradients);
        if (gives_bias && owns_bias()) add_to_biases(gradients);
      }
    }
  }

  INLINE void finish(const KernelArgs& args, float* exchange) {
    UNROLL
    for (int r = 0; r < filter_rows; ++r) {
      UNROLL
      for (int i = 0; i < row_tiles; ++i) {
        join_point_warps(sums_[r][i], exchange);
        UNROLL
        for (int half = 0; half < 2; ++half)
          store_row(args, r, first_cell_ + 2 * i + half, sums_[r][i], half);
      }
    }
    if constexpr (gives_bias) {
      join_point_warps(biases_, exchange);
      UNROLL
      for (int j = 0; j < 2 * column_tiles; ++j) {
        const Index out_channel = out_channel_of(column_of(j));
        store_global_if(owns_bias() && point_warp_ == 0 && lane_index() < 4 && out_channel >= 0,
                        bias_parts(args, panel_.split) + out_channel,
                        Vector<float, 1>::from(&biases_[j / 2][j % 2]));
      }
    }
  }

 private:
  using Sums = float[column_tiles][4];
  using Gradients = u32[tiling.strip][column_tiles * 2];

  // The tap in depth, the tap in the row, and the cell.
  static INLINE Triple<int> cell_at(u32 number) {
    return unflatten<along<0>.box, along<2>.box, tiling.input.cells>(number);
  }

  // A point that does not exist reads the input of one that does. Its own might hold an Inf that no term of
  // the sum meets, and its gradient of 0 would make NaN of that.
  static INLINE int pixel_of(const Sizes& sizes, const Tile& tile, int step) {
    const Point point(smaller(step * step_points + Fragments::own_point(), strip_points - 1));
    const auto within = [](int own, int tile_extent, Index left) {
      return tile_extent == 1 ? 0 : static_cast<int>(smaller(Index{own}, left - 1));
    };
    return patch_pixel(within(point.item, tiling.items, sizes.n - tile.item),
                       within(point.at.d, along<0>.tile, sizes.out.d - tile.point.d),
                       within(point.at.h, strips, sizes.out.h - tile.point.h),
                       within(point.at.w, along<2>.tile, sizes.out.w - tile.point.w));
  }

  // A row of the patch is loaded once for all the rows of the filter that meet it.
  INLINE void multiply_row(const In* corner, int patch_row, int rows, const Gradients& gradients) {
    bool is_met = false;
    UNROLL
    for (int r = 0; r < filter_rows; ++r) is_met |= inside(patch_row - tap_offset<1>(r), tiling.strip);
    if (!is_met) return;
    u32 inputs[row_tiles][4];
    UNROLL
    for (int i = 0; i < row_tiles; ++i)
      Fragments::load_rows(inputs[i], corner + patch_pixel(0, 0, patch_row, 0) * input_pitch,
                           row_offsets_ + i * Fragments::addresses);
    UNROLL
    for (int r = 0; r < filter_rows; ++r) {
      const int y = patch_row - tap_offset<1>(r);
      if (!inside(y, tiling.strip) || y >= rows) continue;
      UNROLL
      for (int i = 0; i < row_tiles * column_tiles; ++i)
        Fragments::add_product(sums_[r][i / column_tiles][i % column_tiles], inputs[i / column_tiles],
                               gradients[y] + i % column_tiles * 2);
    }
  }

  INLINE bool owns_bias() const {
    return first_cell_ == 0 && panel_.first_channel == 0 &&
           (panel_.first_tap.d | panel_.first_tap.h | panel_.first_tap.w) == 0;
  }

  INLINE void add_to_biases(const Gradients& gradients) {
    const u32 word = Fragments::ones(), ones[4] = {word, word, word, word};
    UNROLL
    for (int i = 0; i < tiling.strip * column_tiles; ++i)
      Fragments::add_product(biases_[i % column_tiles], ones,
                             gradients[i / column_tiles] + i % column_tiles * 2);
  }

  // Into the first of them.
  INLINE void join_point_warps(Sums& sums, float* exchange) const {
    if constexpr (tiling.point_warps > 1) {
      const auto place = [&](int j, int warps_on) {
        return exchange +
               (j * block_threads + threadIdx.x + warps_on * (block_threads / tiling.point_warps)) * 4;
      };
      __syncthreads();
      UNROLL
      for (int j = 0; j < column_tiles; ++j) store_shared(place(j, 0), Vector<float, 4>::from(sums[j]));
      __syncthreads();
      if (point_warp_ > 0) return;
      NO_UNROLL
      for (int other = 1; other < tiling.point_warps; ++other) {
        UNROLL
        for (int j = 0; j < column_tiles; ++j) {
          const Vector<float, 4> theirs = load_shared<4>(place(j, other));
          UNROLL
          for (int i = 0; i < 4; ++i) sums[j][i] += theirs[i];
        }
      }
    }
  }

  // In the bundle.
  INLINE Index column_of(int own) const {
    return panel_.first_column + first_column_ + own / 2 * cell_channels + lane_index() % 4 * 2 + own % 2;
  }
  // Negative if the layer lacks it.
  INLINE Index out_channel_of(Index column) const {
    const Index out_channel = (panel_.first_bundle + bundle_) * tiling.gradient.bundle_channels + column;
    return column < tiling.gradient.bundle_channels && out_channel < layer::k ? out_channel : -1;
  }

  // The sums of channels from two groups of a bundle are dropped.
  INLINE void store_row(const KernelArgs& args, int filter_row, int cell_number, const Sums& sums,
                        int half) const {
    constexpr Index group_channels = tiling.input.bundle_channels / tiling.bundle_groups;
    const Triple<int> cell = cell_at(cell_number);
    const Triple<int> tap{panel_.first_tap.d + cell.d, panel_.first_tap.h + filter_row,
                          panel_.first_tap.w + cell.h};
    const UIndex channel = panel_.first_channel + cell.w * cell_channels + lane_index() / 4;
    const bool exists = (point_warp_ == 0) & (cell_number < row_cells) & (tap.d < filter.d) &
                        (tap.h < filter.h) & (tap.w < filter.w);
    const Index in_filter =
        ((tap.d * filter.h + tap.h) * filter.w + tap.w) * group_channels + channel % group_channels;
    UNROLL
    for (int j = 0; j < 2 * column_tiles; ++j) {
      const Index out_channel = out_channel_of(column_of(j));
      const bool is_in_group =
          channel / group_channels == static_cast<UIndex>(column_of(j)) / layer::k_per_group;
      store_part(exists & is_in_group & (out_channel >= 0), args, panel_.split,
                 out_channel * layer::taps * layer::c_per_group + in_filter, sums[j / 2][2 * half + j % 2]);
    }
  }

  const Panel& panel_;
  int first_column_, first_cell_, bundle_, point_warp_;
  int row_offsets_[row_tiles * Fragments::addresses];
  Sums sums_[filter_rows][row_tiles] = {};
  Sums biases_ = {};
};

KERNEL(wgrad_patches, block_threads, larger(config::blocks, 1)) {
  Shared& shared = shared_as<Shared, tiling.shared_bytes>();
  const Sizes sizes = sizes_of(args);
  const Panel panel(blockIdx.x);
  const UIndex tiles = Tile::count(sizes);
  Multiplier multiplier(panel, warp_index());
  wait_for_earlier_kernels();
  // The first turns only load. One loop for both keeps one copy of the loads in the code.
  constexpr int ahead = tiling.stages - 1;
  NO_UNROLL
  for (UIndex turn = 0, next = panel.split; next < tiles + ahead * split_sums.splits;
       ++turn, next += split_sums.splits) {
    wait_copies<ahead - 1>();
    __syncthreads();
    if (next < tiles) {
      const Tile tile(sizes, next);
      Stage& stage = shared.stages[turn % tiling.stages];
      load_patch(stage.patch.data(), args, sizes, panel, tile);
      load_gradients(stage.gradients.data(), args, sizes, panel, tile);
    }
    commit_copies();
    if (turn >= ahead)
      multiplier.multiply(shared.stages[(turn - ahead) % tiling.stages], sizes,
                          Tile(sizes, next - ahead * split_sums.splits));
  }
  wait_copies<0>();
  multiplier.finish(args, shared.exchange);
}
