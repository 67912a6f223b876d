// wgrad.toeplitz: in one channel, 16 columns of the input times 8 of the gradient, summed over 16 strips,
// have the taps of a filter row on their diagonals. Block: some channels, planes and rows of the filter, over
// one range of the stages. Warp: one or two channels. It walks down the rows, and keeps the last few
// gradients in registers.
#include "variants/wgrad/depthwise/toeplitz_stages.cuh"

constexpr int tap_planes = config::tap_planes, tap_rows = config::tap_rows;
constexpr int panel_taps = tap_planes * tap_rows * layer::filter.w;
constexpr bool gives_bias = split_sums.biases.columns > 0 && split_sums.channels.columns == 0;

constexpr int stage_elements = config::channels * tiling.channel_pitch * octet;
struct Stages {
  SharedRing<In, round_up(stage_elements, 64), tiling.stages, 128> landed;
  SharedRing<In, transposes ? stage_elements : octet, 2> transposed;
};
union Shared {
  Stages stages;
  float diagonals[block_warps][octet][panel_taps];
};

// The cold path. A gradient that does not exist is a zero, which makes NaN of an Inf that no term meets.
// This adds the real terms of a panel's tap alone.
INLINE float sum_real_terms(const KernelArgs& args, const Walk& walk, const Panel& panel, Index channel,
                            const Triple<int>& tap) {
  const auto [items, in, out] = walk.sizes;
  const auto element = [&](const In* tensor, const Dims& size, Index item, const Dims& at) {
    const Strides by = dense_strides<layer::layout, layer::c, 1>(walk.sizes.n, size);
    return load_global<1>(tensor +
                          (item * by.n + channel * by.channel + at.d * by.d + at.h * by.h + at.w * by.w))[0];
  };
  float sum = 0;
  NO_UNROLL
  for (Index stage = panel.first; stage < panel.end && sum == sum; ++stage) {
    const Corner corner(walk, stage);
    NO_UNROLL
    for (int line = 0; line < tiling.items * tiling.planes * config::rows; ++line) {
      const auto [item, plane, row] = unflatten<tiling.items, tiling.planes, config::rows>(line);
      Dims point{corner.point.d + plane, corner.point.h + row, corner.point.w}, at = panel.input_at(point);
      point.h -= tap.h, at.d += tap.d * layer::dilation.d, at.w += tap.w * layer::dilation.w;
      if (corner.item + item >= items || point.d >= out.d || !inside(point.h, out.h) || !inside(at.d, in.d) ||
          !inside(at.h, in.h))
        continue;
      float of_line = 0;
      NO_UNROLL
      for (; point.w < smaller(corner.point.w + tile_columns, out.w); ++point.w, at.w += layer::stride.w) {
        if (!inside(at.w, in.w)) continue;
        of_line += element(input_of(args), in, corner.item + item, at) *
                   element(gradient_of(args), out, corner.item + item, point);
      }
      sum += of_line;
    }
  }
  return sum;
}

class ChannelSums {
 public:
  // Each takes this lane's place in a row of the channel.
  INLINE void load_gradients(const In* gradients) {
    UNROLL
    for (int run = 0; run < config::runs; ++run) {
      UNROLL
      for (int r = tap_rows - 1; r > 0; --r)
        window_[run][r][0] = window_[run][r - 1][0], window_[run][r][1] = window_[run][r - 1][1];
      load_matrices<2, true>(window_[run][0],
                             gradients + run * tiling.across * tiling.gradient.octet_pitch * octet);
    }
  }

  INLINE void multiply(const In* inputs) {
    UNROLL
    for (int run = 0; run < config::runs; ++run) {
      UNROLL
      for (int i = 0; i < tap_planes * tiling.products; ++i) {
        const int plane = i / tiling.products, product = i % tiling.products;
        u32 columns[4];
        load_matrices<4, true>(
            columns, inputs + tiling.input.place(0, plane * layer::dilation.d,
                                                 run * tiling.across * layer::stride.w + 2 * product) *
                                  octet);
        UNROLL
        for (int r = tap_rows - 1; r >= 0; --r) mma<In>(sums_[plane][r][product], columns, window_[run][r]);
      }
    }
  }

  INLINE void add_to_bias(const u32* ones) {
    UNROLL
    for (int run = 0; run < config::runs; ++run) mma<In>(bias_, ones, window_[run][0]);
  }
  INLINE float bias() const { return sum_across_lanes<4>(bias_[0] + bias_[1]); }

  INLINE void store_diagonals(float (&diagonals)[octet][panel_taps]) const {
    UNROLL
    for (int i = 0; i < 4 * tiling.products; ++i) {
      const int column = lane_index() % 4 * 2 + i % 2;
      const u32 reach = i / 2 * octet + lane_index() / 4 - tiling.skew - column * layer::stride.w;
      const bool is_tap = reach % layer::dilation.w == 0 && reach / layer::dilation.w < layer::filter.w;
      float* const first = diagonals[column] + (is_tap ? reach / layer::dilation.w : 0);
      UNROLL
      for (int row = 0; row < tap_planes * tap_rows; ++row)
        store_shared_if(is_tap, first + row * layer::filter.w,
                        Vector<float, 1>::from(&sums_[row / tap_rows][row % tap_rows][i / 4][i % 4]));
    }
  }

 private:
  u32 window_[config::runs][tap_rows][2] = {};  // the latest row first
  float sums_[tap_planes][tap_rows][tiling.products][4] = {};
  float bias_[4] = {};
};

INLINE void store_taps(const KernelArgs& args, const Walk& walk, const Panel& panel, Index channel,
                       const float (&diagonals)[octet][panel_taps]) {
  NO_UNROLL
  for (int number = lane_index(); number < panel_taps; number += warp_size) {
    const Triple<int> tap = unflatten<tap_planes, tap_rows, layer::filter.w>(number);
    const int plane = panel.first_plane + tap.d, row = panel.first_row + tap.h * tiling.row_step;
    if (channel >= layer::c || plane >= layer::filter.d || row >= layer::filter.h) continue;
    float sum = 0;
    UNROLL
    for (const auto& column : diagonals) sum += column[number];
    if (sum != sum) sum = sum_real_terms(args, walk, panel, channel, tap);
    store_part(true, args, panel.split,
               channel * layer::taps + (plane * layer::filter.h + row) * layer::filter.w + tap.w, sum);
  }
}

KERNEL(wgrad_toeplitz, block_threads, config::blocks) {
  Shared& shared = shared_as<Shared, tiling.shared_bytes>();
  const Walk walk(args);
  const Panel panel(walk, blockIdx.x);
  const int warp = warp_index(), lane = lane_index();
  const int own_channels = warp * config::warp_channels * tiling.channel_pitch;
  const Triple<int> left = tiling.strip(lane % 8 + lane / 16 * 8), right = tiling.strip(lane % 16);
  const int inputs = kept(own_channels + tiling.input.place(left.d, left.h * layer::stride.d,
                                                            left.w * layer::stride.w + lane / 8 % 2));
  const int gradients = kept(own_channels + tiling.gradient.place(right.d, right.h, right.w));
  const bool owns_bias = gives_bias && panel.first_plane == 0 && panel.first_row == 0;
  const Copier<tiling.input, layer::stride.h> of_input(input_of(args), walk.sizes.n, walk.sizes.in,
                                                       panel.first_channel);
  const Copier<tiling.gradient, 1> of_gradient(gradient_of(args), walk.sizes.n, walk.sizes.out,
                                               panel.first_channel);
  const Transposer transposer(warp);
  const u32 one = pack<In>(1.0f, 1.0f), ones[4] = {kept(one), kept(one), kept(one), kept(one)};
  ChannelSums sums[config::warp_channels];

  const auto load = [&](In* stage, Index number) {
    const Corner corner(walk, number);
    Dims first = panel.input_at(corner.point);
    first.w -= tiling.skew;
    of_input.start(stage, corner.item, first, number >= panel.first);
    of_gradient.start(stage, corner.item, corner.point, true);
  };
  const auto multiply = [&](const In* stage, Index number) {
    const bool is_own = number >= panel.first;
    const Index first_row = panel.input_at(Corner(walk, number).point).h;
    UNROLL
    for (int row = 0; row < config::rows; ++row) {
      const auto at = [&](int c, int place) {
        return stage + place * octet + (c * tiling.channel_pitch + row * tiling.row_pitch) * octet;
      };
      UNROLL
      for (int c = 0; c < config::warp_channels; ++c) sums[c].load_gradients(at(c, gradients));
      if (tap_rows == 1 || (is_own && inside(first_row + row * layer::stride.h, walk.sizes.in.h))) {
        UNROLL
        for (int c = 0; c < config::warp_channels; ++c) sums[c].multiply(at(c, inputs));
      }
      if (owns_bias && is_own) {
        UNROLL
        for (ChannelSums& of_channel : sums) of_channel.add_to_bias(ones);
      }
    }
  };

  // A turn loads one stage, transposes an earlier one, and multiplies the one before that.
  constexpr int ahead = tiling.stages - 1, behind = ahead + (transposes ? 1 : 0);
  wait_for_earlier_kernels();
  int slot = 0;
  NO_UNROLL
  for (Index next = panel.start; next < panel.end + behind; ++next) {
    if (next >= panel.start + ahead) {
      wait_copies<ahead - 1>();
      __syncthreads();
    }
    if (next < panel.end) load(shared.stages.landed.buffer(slot), next);
    commit_copies();
    slot = slot == ahead ? 0 : slot + 1;
    const In* const landed = shared.stages.landed.buffer(slot);
    if constexpr (transposes) {
      if (next >= panel.start + ahead && next < panel.end + ahead)
        transposer.move(shared.stages.transposed[next], landed);
    }
    if (next >= panel.start + behind)
      multiply(transposes ? shared.stages.transposed[next + 1] : landed, next - behind);
  }
  wait_copies<0>();
  __syncthreads();

  UNROLL
  for (int c = 0; c < config::warp_channels; ++c) {
    const Index channel = panel.first_channel + warp * config::warp_channels + c;
    sums[c].store_diagonals(shared.diagonals[warp]);
    if constexpr (gives_bias) {
      const float bias = sums[c].bias();
      store_global_if(owns_bias && lane == 0 && channel < layer::c, bias_parts(args, panel.split) + channel,
                      Vector<float, 1>::from(&bias));
    }
    __syncwarp();
    store_taps(args, walk, panel, channel, shared.diagonals[warp]);
    __syncwarp();
  }
}
