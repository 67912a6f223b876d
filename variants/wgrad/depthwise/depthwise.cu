// wgrad.depthwise: small filters on the FMA units, straight from global memory.
// Block: some channels, over one range of the tiles.
// Thread: all taps of a few adjacent channels. It takes a tile of points at a time, and loads its inputs
// once.
#include "device/kernel/shared.cuh"
#include "device/kernel/warp.cuh"
#include "variants/depthwise/common/unrolled.cuh"
#include "variants/wgrad/depthwise/thread_tiling.cuh"
#include "variants/wgrad/sums.cuh"

constexpr ThreadTiling tiling = FROM_HOST(ThreadTiling);
constexpr TileAxis height = tiling.height, width = tiling.width;
constexpr bool is_nhwc = layer::layout == Layout::nhwc;
constexpr bool gives_bias = split_sums.bias_from == static_cast<int>(convtune::BiasFrom::gradient);
constexpr int taps = layer::taps, channel_sums = taps + (gives_bias ? 1 : 0);
constexpr int block_channels = config::channel_lanes * tiling.channels;

using Sums = float[tiling.channels][channel_sums];
using Exchange = float[tiling.channels * channel_sums][config::threads + 1];

// `count` columns, `step` apart, as they were loaded. In nchw the first lies `skew` past an aligned vector.
template <int count, int step, int vector, int skew>
class Row {
 public:
  // `start` is that of the tensor's row.
  INLINE void load(bool exists, const In* start, Index pitch, Index first, Index extent) {
    const In* const aligned = start + (first - skew) * pitch;
    unrolled<piece_count>([&]<int piece>() {
      constexpr int from = larger(skew - piece * vector, 0),
                    to = smaller(skew + count - piece * vector, vector);
      constexpr int size = covering(from, to), lead = from / size * size;
      constexpr int column = piece * vector * step + lead;
      const auto loaded = load_global_if<size * tiling.channels>(
          exists & inside(first - skew + column, extent), aligned + column * pitch);
      UNROLL
      for (int i = 0; i < loaded.word_count; ++i)
        pieces_[piece].words[lead * sizeof(In) / 4 + i] = loaded.words[i];
    });
  }

  INLINE float operator()(int column, int channel) const {
    return pieces_[(skew + column) / vector][(skew + column) % vector + channel];
  }

 private:
  static constexpr int piece_count = ceil_div(skew + count, vector);

  // The narrowest aligned load of whole words that has these columns of a vector.
  static constexpr int covering(int from, int to) {
    int size = smaller(vector, int{4 / sizeof(In)});
    while (from / size != (to - 1) / size) size *= 2;
    return size;
  }

  Vector<In, vector * tiling.channels> pieces_[piece_count];
};

using Gradients = Row<width.points, width.spacing, tiling.gradient_vector, 0>;
using Inputs =
    Row<width.inputs, layer::dilation.w, tiling.input_vector, floor_mod(-layer::pad.w, tiling.input_vector)>;

struct Tile {
  Index item;
  Dims point;

  static INLINE Index count(const Sizes& sizes) {
    return sizes.n * sizes.out.d * height.tiles(sizes.out.h) * width.tiles(sizes.out.w);
  }
  INLINE Tile(const Sizes& sizes, UIndex number) {
    point.w = width.first_point<UIndex>(take(number, width.tiles(sizes.out.w)));
    point.h = height.first_point<UIndex>(take(number, height.tiles(sizes.out.h)));
    point.d = take(number, sizes.out.d);
    item = number;
  }

  INLINE bool has_row(const Sizes& sizes, int y) const { return has<height>(point.h, y, sizes.out.h); }
  INLINE bool has_column(const Sizes& sizes, int x) const { return has<width>(point.w, x, sizes.out.w); }

 private:
  template <TileAxis axis>
  static INLINE bool has(Index first, int number, Index extent) {
    const bool is_whole = !layer::size_generic && extent % (axis.points * axis.spacing) == 0;
    return is_whole || first + number * axis.spacing < extent;
  }
};

// A point that does not exist is left out, since its 0 would make NaN of an Inf that no term meets.
INLINE void multiply(Sums& sums, int tap_plane, const Inputs (&inputs)[height.inputs],
                     const Gradients (&gradients)[height.points], const Sizes& sizes, const Tile& tile) {
  UNROLL
  for (int y = 0; y < height.points; ++y) {
    UNROLL
    for (int x = 0; x < width.points; ++x) {
      const bool exists = tile.has_row(sizes, y) & tile.has_column(sizes, x);
      unrolled<layer::filter.h * layer::filter.w * tiling.channels>([&]<int i>() {
        constexpr Triple<int> at = unflatten<tiling.channels, layer::filter.h, layer::filter.w>(i);
        float& sum = sums[at.d][(tap_plane * layer::filter.h + at.h) * layer::filter.w + at.w];
        const float input = inputs[y * height.advance + at.h](x * width.advance + at.w, at.d);
        const float gradient = gradients[y](x, at.d);
        const float added = fmaf(input, gradient, sum);
        sum = exists ? added : sum;
      });
    }
  }
}

INLINE void add_tile(Sums& sums, const KernelArgs& args, const Sizes& sizes, const Tile& tile,
                     Index channel) {
  const Strides in = dense_strides<layer::layout, layer::c, 1>(sizes.n, sizes.in);
  const Strides out = dense_strides<layer::layout, layer::k, 1>(sizes.n, sizes.out);
  const Dims first{tile.point.d * layer::stride.d - layer::pad.d,
                   tile.point.h * layer::stride.h - layer::pad.h,
                   tile.point.w * layer::stride.w - layer::pad.w};
  const In* const input = input_of(args) + (tile.item * in.n + channel / layer::k_per_group * in.channel +
                                            first.d * in.d + first.h * in.h);
  const In* const gradient = gradient_of(args) + (tile.item * out.n + channel * out.channel +
                                                  tile.point.d * out.d + tile.point.h * out.h);

  Gradients gradients[height.points];
  UNROLL
  for (int y = 0; y < height.points; ++y)
    gradients[y].load(tile.has_row(sizes, y), gradient + y * height.spacing * out.h, out.w, tile.point.w,
                      sizes.out.w);
  UNROLL
  for (int plane = 0; plane < layer::filter.d; ++plane) {
    const int z = plane * layer::dilation.d;
    Inputs inputs[height.inputs];
    UNROLL
    for (int row = 0; row < height.inputs; ++row) {
      const int y = row * layer::dilation.h;
      inputs[row].load(inside(first.d + z, sizes.in.d) & inside(first.h + y, sizes.in.h),
                       input + (z * in.d + y * in.h), in.w, first.w, sizes.in.w);
    }
    multiply(sums, plane, inputs, gradients, sizes, tile);
  }
  if constexpr (gives_bias) {
    UNROLL
    for (int i = 0; i < height.points * width.points * tiling.channels; ++i) {
      const auto [y, x, c] = unflatten<height.points, width.points, tiling.channels>(i);
      sums[c][taps] += gradients[y](x, c);
    }
  }
}

// Adjacent threads read adjacent memory.
INLINE int thread_of(int channel_lane, int point_lane) {
  return is_nhwc ? point_lane * config::channel_lanes + channel_lane
                 : channel_lane * tiling.point_lanes + point_lane;
}

// A team of lanes adds up what the point lanes have of one sum.
INLINE void store_sums(const KernelArgs& args, Out* bias_gradient, const Exchange& exchange,
                       Index first_channel, int split) {
  constexpr int count = block_channels * channel_sums;
  constexpr int team = [] {
    int lanes = warp_size;
    while (lanes > 1 && (lanes * count > config::threads || lanes > tiling.point_lanes)) lanes /= 2;
    return lanes;
  }();
  NO_UNROLL
  for (int done = 0; done < count; done += config::threads / team) {
    const int number = done + threadIdx.x / team;
    const auto [channel_lane, c, tap] =
        unflatten<config::channel_lanes, tiling.channels, channel_sums>(smaller(number, count - 1));
    float sum = 0;
    UNROLL_BY(16)
    for (int lane = 0; lane < tiling.point_lanes; lane += team) {
      const int own = lane + threadIdx.x % team;
      if (own < tiling.point_lanes) sum += exchange[c * channel_sums + tap][thread_of(channel_lane, own)];
    }
    sum = sum_across_lanes<team>(sum);
    const Index channel = first_channel + channel_lane * tiling.channels + c;
    const bool stores = number < count && channel < layer::k && threadIdx.x % team == 0;
    store_part(stores && tap < taps, args, split, channel * taps + tap, sum);
    if constexpr (gives_bias)
      store_bias_part(stores && tap == taps, args, bias_gradient, split, channel, sum);
  }
}

KERNEL_OF(wgrad_depthwise, config::threads, tiling.blocks, KERNEL_ARGUMENT(KernelArgs) args,
          Out* bias_gradient) {
  Exchange& exchange = shared_as<Exchange, tiling.shared_bytes>();
  const Sizes sizes = sizes_of(args);
  UIndex split = blockIdx.x;
  const Index first_channel = take(split, ceil_div(layer::k, block_channels)) * block_channels;
  const int channel_lane = is_nhwc ? threadIdx.x % config::channel_lanes : threadIdx.x / tiling.point_lanes;
  const int point_lane = is_nhwc ? threadIdx.x / config::channel_lanes : threadIdx.x % tiling.point_lanes;
  const Index channel = first_channel + channel_lane * tiling.channels;
  const Index share = ceil_div(Tile::count(sizes), split_sums.splits), first = split * share;
  const bool works = threadIdx.x < config::channel_lanes * tiling.point_lanes && channel < layer::k;
  const Index end = works ? smaller(first + share, Tile::count(sizes)) : 0;

  Sums sums = {};
  wait_for_earlier_kernels();
  NO_UNROLL
  for (Index tile = first + point_lane; tile < end; tile += tiling.point_lanes)
    add_tile(sums, args, sizes, Tile(sizes, tile), channel);
  UNROLL
  for (int i = 0; i < tiling.channels * channel_sums; ++i)
    exchange[i][threadIdx.x] = sums[i / channel_sums][i % channel_sums];
  __syncthreads();
  store_sums(args, bias_gradient, exchange, first_channel, static_cast<int>(split));
}
