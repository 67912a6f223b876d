// wgrad.toeplitz: in one channel, 16 columns of the input times 8 of the gradient, summed over 16 strips,
// have the taps of a filter row on their diagonals. Block: some channels, planes and rows of the filter, over
// one range of the stages. Warp: one or two channels. It walks down the rows, and keeps the last few
// gradients in registers.
#include "variants/wgrad/depthwise/toeplitz_stages.cuh"

constexpr int tap_planes = config::tap_planes, tap_rows = config::tap_rows;
constexpr int panel_taps = tap_planes * tap_rows * layer::filter.w;
constexpr bool gives_bias = split_sums.bias_from == static_cast<int>(convtune::BiasFrom::gradient);

union Shared {
  Stages stages;
  float diagonals[multiplying_warps][octet][panel_taps];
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

  INLINE void add_to_bias() {
    constexpr u32 pair = is_same<In, Half> ? 0x3c003c00 : 0x3f803f80;
    const u32 ones[4] = {pair, pair, pair, pair};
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

class Multiplier {
 public:
  INLINE Multiplier(const Walk& walk, const Panel& panel, int warp)
      : walk_(walk), panel_(panel), warp_(warp) {
    const int lane = lane_index(), own = warp * config::warp_channels * tiling.channel_pitch;
    const Triple<int> left = tiling.strip(lane % 8 + lane / 16 * 8), right = tiling.strip(lane % 16);
    inputs_ = kept(
        own + tiling.input.place(left.d, left.h * layer::stride.d, left.w * layer::stride.w + lane / 8 % 2));
    gradients_ = kept(own + tiling.gradient.place(right.d, right.h, right.w));
  }

  INLINE void multiply(Stages& stages, Index number) {
    const In* const stage = transposes ? stages.transposed[number] : stages.landed[number - panel_.start];
    const bool is_own = number >= panel_.first;
    const Index first_row = panel_.input_at(Corner(walk_, number).point).h;
    const auto has_input = [&](int row) {
      return is_own && inside(first_row + row * layer::stride.h, walk_.sizes.in.h);
    };
    // Without branches, the loads of one row overlap the products of another.
    if (tap_rows == 1 || (has_input(0) && has_input(config::rows - 1))) {
      UNROLL
      for (int row = 0; row < config::rows; ++row) take_row(stage, row, true, true);
    } else {
      NO_UNROLL
      for (int row = 0; row < config::rows; ++row) take_row(stage, row, is_own, has_input(row));
    }
  }

  INLINE void finish(const KernelArgs& args, Out* bias_gradient, Shared& shared) const {
    UNROLL
    for (int c = 0; c < config::warp_channels; ++c) {
      const Index channel = panel_.first_channel + warp_ * config::warp_channels + c;
      sums_[c].store_diagonals(shared.diagonals[warp_]);
      if constexpr (gives_bias)
        store_bias_part(owns_bias() && lane_index() == 0 && channel < layer::c, args, bias_gradient,
                        panel_.split, channel, sums_[c].bias());
      __syncwarp();
      store_taps(args, walk_, panel_, channel, shared.diagonals[warp_]);
      __syncwarp();
    }
  }

 private:
  INLINE bool owns_bias() const { return gives_bias && panel_.first_plane == 0 && panel_.first_row == 0; }

  INLINE void take_row(const In* stage, int row, bool is_own, bool has_input) {
    UNROLL
    for (int c = 0; c < config::warp_channels; ++c) {
      const int offset = (c * tiling.channel_pitch + row * tiling.row_pitch) * octet;
      sums_[c].load_gradients(stage + gradients_ * octet + offset);
      if (has_input) sums_[c].multiply(stage + inputs_ * octet + offset);
      if (is_own && owns_bias()) sums_[c].add_to_bias();
    }
  }

  const Walk& walk_;
  const Panel& panel_;
  int warp_, inputs_, gradients_;
  ChannelSums sums_[config::warp_channels];
};

constexpr int block_threads = moving_threads + multiplying_warps * warp_size;

// As __syncthreads(), which warps may not reach at different places in the code.
INLINE void sync_roles() {
#ifdef __CUDACC__
  asm volatile("barrier.sync 0;" ::: "memory");
#else
  __syncthreads();
#endif
}

// Both kinds of warp meet once a turn, each in a loop of its own, so that neither holds the other's
// registers.
KERNEL_OF(wgrad_toeplitz, block_threads, config::blocks, KERNEL_ARGUMENT(KernelArgs) args,
          Out* bias_gradient) {
  Shared& shared = shared_as<Shared, tiling.shared_bytes>();
  const Walk walk(args);
  const Panel panel(walk, blockIdx.x);
  if (const int warp = warp_index(); warp < config::movers) {
    Mover mover(args, walk, panel, warp);
    wait_for_earlier_kernels();
    NO_UNROLL
    for (Index next = panel.start; next < panel.end + behind; ++next) {
      const bool has_landed = next >= panel.start + ahead;
      if (has_landed) {
        wait_copies<ahead - 1>();
        sync_roles();
      }
      mover.load(shared.stages, next);
      if (has_landed) mover.transpose(shared.stages, next - ahead);
    }
    sync_roles();
  } else {
    Multiplier multiplier(walk, panel, warp - config::movers);
    wait_for_earlier_kernels();
    NO_UNROLL
    for (Index next = panel.start + ahead; next < panel.end + behind; ++next) {
      sync_roles();
      if (next >= panel.start + behind) multiplier.multiply(shared.stages, next - behind);
    }
    sync_roles();
    multiplier.finish(args, bias_gradient, shared);
  }
}
