// The work of wgrad.toeplitz: a block's panel of weights, its stages, and how they reach shared memory.
#pragma once

#include "device/kernel/shared.cuh"
#include "device/kernel/tensor_core.cuh"
#include "device/kernel/warp.cuh"
#include "variants/wgrad/depthwise/toeplitz_tiling.cuh"
#include "variants/wgrad/sums.cuh"

constexpr ToeplitzTiling tiling = FROM_HOST(ToeplitzTiling);
constexpr int multiplying_warps = config::channels / config::warp_channels;
constexpr int moving_threads = config::movers * warp_size;
constexpr int tile_columns = config::runs * tiling.across * octet;
constexpr bool transposes = layer::layout == Layout::nhwc;
constexpr int cells = ceil_div(config::channels, octet);  // of 16 bytes, in a pixel

struct Walk {
  Sizes sizes;
  Index tile_stages;

  INLINE explicit Walk(const KernelArgs& args) : sizes(sizes_of(args)) {
    tile_stages = ceil_div(walked_rows<Index>(sizes.in.h, sizes.out.h, layer::pad.h, config::tap_rows,
                                              tiling.row_panels == 1 && layer::stride.h == 1),
                           config::rows);
  }
  INLINE Index stages() const {
    return ceil_div(sizes.n, tiling.items) * ceil_div(sizes.out.d, tiling.planes) *
           ceil_div(sizes.out.w, tile_columns) * tile_stages;
  }
};

// The first gradient of a stage.
struct Corner {
  Index item;
  Dims point;

  INLINE Corner(const Walk& walk, UIndex stage) {
    point.h = take(stage, walk.tile_stages) * config::rows;
    point.w = take(stage, ceil_div(walk.sizes.out.w, tile_columns)) * tile_columns;
    point.d = take(stage, ceil_div(walk.sizes.out.d, tiling.planes)) * tiling.planes;
    item = stage * tiling.items;
  }
};

struct Panel {
  Index first_channel;
  int first_plane, first_row;  // of the filter
  int split;
  // Its own stages. It starts earlier, for the gradients that its first inputs meet.
  Index start, first, end;

  INLINE Panel(const Walk& walk, UIndex block) {
    first_channel = take(block, ceil_div(layer::c, config::channels)) * config::channels;
    const int rows = take(block, tiling.row_panels);
    first_row = rows / tiling.row_step * tiling.row_step * config::tap_rows + rows % tiling.row_step;
    first_plane = take(block, ceil_div(layer::filter.d, config::tap_planes)) * config::tap_planes;
    split = static_cast<int>(block);
    const Index share = ceil_div(walk.stages(), split_sums.splits);
    first = split * share;
    end = smaller(first + share, walk.stages());
    start = first - smaller(first % walk.tile_stages, ceil_div(config::tap_rows - 1, config::rows));
  }

  // What its first tap reads for a point.
  INLINE Dims input_at(const Dims& point) const {
    return {point.d * layer::stride.d + first_plane * layer::dilation.d - layer::pad.d,
            point.h * layer::stride.h + first_row - layer::pad.h, point.w * layer::stride.w - layer::pad.w};
  }
};

// In nhwc, pixels land in the order of a channel's places. The cells of each 128 bytes are permuted, so that
// those which the Transposer reads at once lie in different banks.
INLINE int landing_cell(u32 place, u32 column, u32 cell) {
  const u32 turn = place % 4, mask = cells == 1 ? 2 * turn : cells == 2 ? turn + (turn & 2) : turn;
  return static_cast<int>(((place * octet + column) * cells + cell) ^ mask);
}

// Copies the input or the gradient of a stage. A thread keeps its pieces of a row, and takes them in every
// row, or, if rows are short, in every row of its team.
template <StagedRow staged, int row_stride>
class Copier {
 public:
  INLINE Copier(const In* tensor, Index items, const Dims& size, Index first_channel)
      : items_(items), size_(size), strides_(dense_strides<layer::layout, layer::c, 1>(items, size)) {
    tensor_ = tensor + first_channel * strides_.channel;
    UNROLL
    for (int pass = 0; pass < passes; ++pass) {
      const u32 id = threadIdx.x + pass * moving_threads, team = teams == 1 ? 0 : id / length;
      const Triple<int> piece = transposes ? unflatten<lines, column_pieces, channel_pieces>(id % length)
                                           : unflatten<channel_pieces, lines, column_pieces>(id % length);
      const u32 line = transposes ? piece.d : piece.h, channel = transposes ? piece.w * vector : piece.d;
      const int column = transposes ? piece.h : piece.w * vector;
      const int item = line / staged.planes, plane = line % staged.planes;
      const int place = staged.place(item, plane, column / octet) + team * tiling.row_pitch;
      const int in_stage =
          transposes ? landing_cell(place, column % octet, channel / octet) * octet + channel % octet
                     : (channel * tiling.channel_pitch + place) * octet + column % octet;
      const bool has_channel = layer::c % config::channels == 0 || first_channel + channel < layer::c;
      pieces_[pass] = {kept(in_stage * int{sizeof(In)}),
                       kept(offset_of(item, {plane, static_cast<int>(team) * row_stride, column}) +
                            static_cast<int>(channel) * strides_.channel),
                       kept<u32>((has_channel ? column : no_column) << 16 | plane << 8 | team << 4 | item)};
    }
  }

  // With zeros outside the tensor, and everywhere unless `is_wanted`.
  INLINE void start(In* stage, Index first_item, const Dims& first, bool is_wanted) const {
    const Index corner = offset_of(first_item, first);
    UNROLL
    for (int pass = 0; pass < passes; ++pass) {
      if ((pass + 1) * moving_threads > teams * length &&
          threadIdx.x + pass * moving_threads >= teams * length)
        break;
      const auto [stage_bytes, offset, position] = pieces_[pass];
      const int item = tiling.items == 1 ? 0 : position % 16, team = teams == 1 ? 0 : position / 16 % 16;
      const int plane = staged.planes == 1 ? 0 : position / 256 % 256, column = position >> 16;
      const bool exists = is_wanted & (layer::c % config::channels == 0 || column != no_column) &
                          (tiling.items == 1 || first_item + item < items_) &
                          inside(first.d + plane, size_.d) & inside(first.w + column, size_.w);
      const In* const from = tensor_ + (corner + offset);
      In* const to = reinterpret_cast<In*>(reinterpret_cast<char*>(stage) + stage_bytes);
      UNROLL
      for (int row = 0; row < config::rows; row += teams) {
        if (row + teams > config::rows && row + team >= config::rows) break;
        copy(to + row * tiling.row_pitch * octet * (transposes ? config::channels : 1),
             from + row * row_stride * strides_.h,
             exists & inside(first.h + (team + row) * row_stride, size_.h));
      }
    }
  }

 private:
  static constexpr int vector = staged.vector, lines = tiling.items * staged.planes, no_column = 0x7fff;
  static constexpr int channel_pieces = config::channels / (transposes ? vector : 1);
  static constexpr int column_pieces = ceil_div(staged.columns, transposes ? 1 : vector);
  static constexpr int length = lines * column_pieces * channel_pieces,
                       passes = ceil_div(length, moving_threads);
  static constexpr int teams = smaller(larger(moving_threads / length, 1), config::rows);
  static_assert(staged.planes <= 256 && staged.columns <= no_column);

  struct Piece {
    int stage_bytes;
    Index offset;
    u32 position;
  };

  static INLINE void copy(In* to, const In* from, bool exists) {
    if constexpr (vector > 1) {
      copy_async<vector * sizeof(In)>(to, from, exists);
    } else {
      store_shared(to, load_global_if<1>(exists, from));
    }
  }

  INLINE Index offset_of(Index item, const Dims& at) const {
    return item * strides_.n + at.d * strides_.d + at.h * strides_.h + at.w * strides_.w;
  }

  const In* tensor_;
  Index items_;
  Dims size_;
  Strides strides_;
  Piece pieces_[passes];
};

// From pixels to channels. A warp takes four octets of one cell, and each lane gets one channel of one octet.
class Transposer {
 public:
  INLINE explicit Transposer(u32 warp) : first_(warp / cells * 4) {
    const u32 lane = lane_index(), cell = warp % cells;
    from_ = kept(landing_cell(first_ + lane % 8 / 2, lane / 8 * 2 + lane % 2, cell));
    to_ = kept((cell * octet + lane / 4) * tiling.channel_pitch + first_ + lane % 4);
  }

  INLINE void move(In* channels, const In* pixels) const {
    constexpr int places = config::rows * tiling.row_pitch, step = larger(config::movers / cells, 1) * 4;
    constexpr int whole = places / step, batch = 4;
    pixels += from_ * octet, channels += to_ * octet;
    const auto load = [&](int i) {
      Vector<In, octet> values;
      load_matrices<4, true>(values.words, pixels + i * step * octet * config::channels);
      return values;
    };
    UNROLL
    for (int done = 0; done < whole; done += batch) {
      Vector<In, octet> values[batch];
      UNROLL
      for (int i = done; i < smaller(done + batch, whole); ++i) values[i - done] = load(i);
      UNROLL
      for (int i = done; i < smaller(done + batch, whole); ++i)
        store_shared(channels + i * step * octet, values[i - done]);
    }
    if (first_ < places % step) store_shared(channels + whole * step * octet, load(whole));
  }

 private:
  int first_, from_, to_;
};

constexpr int stage_elements = config::channels * tiling.channel_pitch * octet;
struct Stages {
  SharedRing<In, round_up(stage_elements, 64), tiling.stages, 128> landed;
  SharedRing<In, transposes ? stage_elements : octet, 2> transposed;
};

// A turn loads one stage, transposes an earlier one, and multiplies the one before that.
constexpr int ahead = tiling.stages - 1, behind = ahead + (transposes ? 1 : 0);

class Mover {
 public:
  INLINE Mover(const KernelArgs& args, const Walk& walk, const Panel& panel, int warp)
      : walk_(walk),
        panel_(panel),
        input_(input_of(args), walk.sizes.n, walk.sizes.in, panel.first_channel),
        gradient_(gradient_of(args), walk.sizes.n, walk.sizes.out, panel.first_channel),
        transposer_(warp) {}

  INLINE void load(Stages& stages, Index number) {
    if (number < panel_.end) {
      const Corner corner(walk_, number);
      Dims first = panel_.input_at(corner.point);
      first.w -= tiling.skew;
      input_.start(stages.landed.buffer(slot_), corner.item, first, number >= panel_.first);
      gradient_.start(stages.landed.buffer(slot_), corner.item, corner.point, true);
    }
    commit_copies();
    slot_ = slot_ == ahead ? 0 : slot_ + 1;
  }

  // The oldest stage, which lies where the next one will land.
  INLINE void transpose(Stages& stages, Index number) const {
    if (transposes && number < panel_.end)
      transposer_.move(stages.transposed[number], stages.landed.buffer(slot_));
  }

 private:
  const Walk& walk_;
  const Panel& panel_;
  Copier<tiling.input, layer::stride.h> input_;
  Copier<tiling.gradient, 1> gradient_;
  Transposer transposer_;
  int slot_ = 0;
};
