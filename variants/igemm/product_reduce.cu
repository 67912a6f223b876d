// igemm.product_reduce: a matrix product and the reduce op in one kernel, for few output channels.
// Taps become columns, which fills the tensor cores: [taps * k, c] x [c, pixels], then a sum over the taps.
// Warp:  keeps its columns' weights in registers, and streams runs of `pixels` inputs from global memory.
//        Its products go to shared memory while the next run, even of the next box, is on its way.
// Block: walks over boxes of the output. After a box's products, its threads sum outputs in memory order.
//        If it rolls, its boxes follow one another, and threads carry unfinished sums in place of a halo.
// Should win when taps * k is below about 100 and there are many input channels.
// Should lose with few input channels, where the products outweigh the inputs.
#include "variants/igemm/columns.cuh"
#include "variants/igemm/pixel_fragments.cuh"

constexpr ProductLayout layout = FROM_HOST(ProductLayout);
constexpr int threads = config::warps * warp_size;
constexpr int pixel_warps = config::warps / config::column_warps, pixel_tiles = config::pixels / 8;
constexpr int product_columns = layer::taps * layer::k_per_group;  // channel fastest
constexpr int column_tiles = ceil_div(product_columns, 16 * config::column_warps);
constexpr int warp_fragments = steps * column_tiles;

constexpr Triple<int> tile = layout.tile, patch = layout.patch, carried = layout.carried;
constexpr int lead = layout.lead, pitch = layout.pitch, positions = patch.volume();
constexpr int runs = ceil_div(positions, config::pixels);

using Constants = ColumnConstants<Column, round_up(group_columns, 4)>;
using Sums = WarpSums<column_tiles, pixel_tiles>;

struct Shared {
  Constants constants;
  float products[product_columns * pitch];
};

INLINE Dims count_boxes(const Extents& e) {
  return {grid.d.tiles(e.out.d + carried.d * grid.d.phases, tile.d),
          grid.h.tiles(e.out.h + carried.h * grid.h.phases, tile.h), grid.w.tiles(e.out.w, tile.w)};
}

struct Box {
  Index item;
  Dims first;  // grid point. Its outputs start earlier by those carried

  INLINE Box(const Extents& e, UIndex number) {
    if constexpr (carried.d > 0) first.d = take(number, count_boxes(e).d) * tile.d;
    if constexpr (carried.h > 0) first.h = take(number, count_boxes(e).h) * tile.h;
    first.w = take(number, count_boxes(e).w) * tile.w;
    if constexpr (carried.h == 0) first.h = take(number, count_boxes(e).h) * tile.h;
    if constexpr (carried.d == 0) first.d = take(number, count_boxes(e).d) * tile.d;
    item = number;
  }

  // The offset of an input of the patch; negative in the padding.
  INLINE InOffset source(const Extents& e, Index group, UIndex position) const {
    const bool in_patch = position < positions;
    const Index x = grid.w.first_input(first.w) - lead + take(position, patch.w);
    const Index y = grid.h.first_input(first.h) + take(position, patch.h);
    const Index z = grid.d.first_input(first.d) + (patch.d > 1 ? position : 0);
    const InStrides strides = input_strides(e);
    const bool exists = in_patch && item < e.n && inside(z, e.in.d) && inside(y, e.in.h) && inside(x, e.in.w);
    return exists ? strides.pixel(item, z, y, x) + group * strides.group : -1;
  }
};

// The boxes of a block. It stores nothing before `first_own`.
struct Share {
  Index first, first_own, end, step;

  INLINE Share(const Extents& e, UIndex block) {
    const UIndex boxes = e.n * count_boxes(e).volume(), blocks = gridDim.x / layer::groups;
    block /= layer::groups;
    first = first_own = block, end = boxes, step = blocks;
    if constexpr (config::rolls) {
      const auto start_of = [&](UIndex number) {
        return boxes / blocks * number + smaller(number, boxes % blocks);
      };
      first_own = start_of(block), end = start_of(block + 1), step = 1;
      const Index in_line = first_own % (carried.d > 0 ? count_boxes(e).d : count_boxes(e).h);
      first = first_own - smaller(in_line, layout.warming_boxes());
    }
  }
};

// Walks through the runs of inputs that one warp multiplies, from box to box.
class Runs {
 public:
  INLINE Runs(const Extents& e, Index first_box, int first_run)
      : number_(first_box), box_(e, first_box), first_run_(first_run), run_(first_run) {}

  // Box::source() of the lane's pixel in the next run.
  INLINE InOffset advance(const Extents& e, Index group, Index box_step) {
    const InOffset source = box_.source(e, group, run_ * config::pixels + lane_index() % config::pixels);
    run_ += pixel_warps;
    if (run_ >= runs) {
      run_ = first_run_;
      number_ += box_step;
      box_ = Box(e, number_);
    }
    return source;
  }

 private:
  Index number_;
  Box box_;
  int first_run_, run_;
};

// Keeps a further run in flight from memory, at no cost in registers.
INLINE void prefetch_pixel(const KernelArgs& args, Index source) {
  constexpr int piece = 64 / sizeof(In), lanes = warp_size / config::pixels;
  UNROLL
  for (int first = 0; first < layer::c_per_group; first += lanes * piece) {
    const int channel = first + lane_index() / config::pixels * piece;
    if (source >= 0 && channel < layer::c_per_group) prefetch_to_l2(input_of(args) + source + channel);
  }
}

INLINE void store_products(float* products, int first_column, int run, const Sums& sums) {
  const int lane_column = first_column + lane_quad();
  float* const first = products + lane_column * pitch + run * config::pixels + lane_in_quad() * load_pixels;
  UNROLL
  for (int i = 0; i < 2 * column_tiles; ++i) {
    const int column = column_of_sum<1>(i, 0);
    if (lane_column + column >= product_columns) continue;
    UNROLL
    for (int slot = 0; slot < 2 * pixel_tiles; ++slot)
      first[column * pitch + pixel_of_slot(slot / 2, slot % 2 * 4)] = sums.at(i, slot / 2, slot % 2);
  }
}

// `products` is at the output's channel, and its point's window starts `z` planes and `y` rows from there.
INLINE float add_taps(float sum, const float* products, int z, int y, int phase_d, int phase_h, int phase_w) {
  constexpr Triple<int> filter = layer::filter;
  UNROLL
  for (int i = 0; i < grid.d.taps * grid.h.taps * grid.w.taps; ++i) {
    const int w = i % grid.w.taps, h = i / grid.w.taps % grid.h.taps, d = i / grid.w.taps / grid.h.taps;
    const int tap_d = grid.d.tap_at(phase_d, d), tap_h = grid.h.tap_at(phase_h, h);
    const int tap_w = grid.w.tap_at(phase_w, w);
    const int column = ((tap_d * filter.h + tap_h) * filter.w + tap_w) * layer::k_per_group;
    const int plane = z + d * grid.d.spacing, row = y + h * grid.h.spacing;
    const int position = (plane * patch.h + row) * patch.w + w * grid.w.spacing;
    if (inside(plane, patch.d) && inside(row, patch.h) && inside(tap_d, filter.d) &&
        inside(tap_h, filter.h) && inside(tap_w, filter.w))
      sum += products[column * pitch + position];
  }
  return sum;
}

// An item is one element of an output row, in each of the rows that a strip or a stack of points gives.
constexpr int strip = layout.strip, strips = tile.h / strip, stack = carried.d > 0 ? tile.d : 1;
constexpr int items = layer::k_per_group * grid.w.phases * tile.w * strips * (tile.d / stack);
constexpr int item_rounds = ceil_div(items, threads), item_phases = grid.d.phases * grid.h.phases;

using Unfinished = float[config::rolls ? item_rounds : 1][larger(carried.d + carried.h, 1)][item_phases];

INLINE void reduce_box(const KernelArgs& args, const Extents& e, const Box& box, bool is_own, Index group,
                       const Constants& constants, const float* products, Unfinished& unfinished,
                       Witness& witness) {
  const OutStrides strides = output_strides(e);
  UNROLL_BY(config::rolls ? item_rounds : 1)
  for (int round = 0; round < item_rounds; ++round) {
    UIndex rest = threadIdx.x + round * threads;
    if (rest >= items) break;
    int channel = planar_output ? 0 : take(rest, layer::k_per_group);
    const int phase_w = take(rest, grid.w.phases), x = take(rest, tile.w);
    const int y = take(rest, strips) * strip, z = take(rest, tile.d / stack);
    if constexpr (planar_output) channel = rest;

    const float* const window = products + channel * pitch +
                                (z * grid.d.step * patch.h + y * grid.h.step) * patch.w + x * grid.w.step +
                                lead;
    const auto epilogue = constants.epilogue<1>(planar_output ? channel * merged_phases.volume() : channel);
    const Index out_x = grid.w.output_at(box.first.w + x, phase_w);
    UNROLL
    for (int i = 0; i < (strip * stack + carried.d + carried.h) * item_phases; ++i) {
      const int point = i / item_phases, phase = i % item_phases;
      const int phase_h = phase % grid.h.phases, phase_d = phase / grid.h.phases;
      const int plane = carried.d > 0 ? point - carried.d : 0, row = carried.d > 0 ? 0 : point - carried.h;
      const float sum = add_taps(point < carried.d + carried.h ? unfinished[round][point][phase] : 0.0f,
                                 window, plane * grid.d.step, row * grid.h.step, phase_d, phase_h, phase_w);
      if (point >= strip * stack) {
        unfinished[round][point - strip * stack][phase] = sum;
        continue;
      }
      const Index out_y = grid.h.output_at(box.first.h + y + row, phase_h);
      const Index out_z = grid.d.output_at(box.first.d + z + plane, phase_d);
      const OutOffset offset =
          strides.pixel(box.item, out_z, out_y, out_x) + group * strides.group + channel * strides.channel;
      const bool exists = inside(out_z, e.out.d) && inside(out_y, e.out.h) && inside(out_x, e.out.w);
      store_outputs_if<1>(is_own && exists, args, offset, &sum, epilogue);
      if constexpr (three_products) witness.watch(sum, 1.0f);
    }
  }
}

INLINE void repair_box(const KernelArgs& args, const Extents& e, const Box& box, Index group, u32 thread) {
  constexpr Triple<int> size{tile.d * grid.d.phases, tile.h * grid.h.phases, tile.w * grid.w.phases};
  const Repairer repairer(args, e);
  NO_UNROLL
  for (UIndex i = thread; i < size.volume() * layer::k_per_group; i += threads) {
    UIndex rest = i;
    const Index in_group = take(rest, layer::k_per_group), x = take(rest, size.w), y = take(rest, size.h);
    const Dims at{grid.d.output_at(box.first.d - carried.d, rest),
                  grid.h.output_at(box.first.h - carried.h, y), grid.w.output_at(box.first.w, x)};
    repairer.repair({box.item, at, group * layer::k_per_group + in_group}, [&](int channel, Triple<int> tap) {
      const u32 column =
          ((tap.d * layer::filter.h + tap.h) * layer::filter.w + tap.w) * layer::k_per_group + in_group;
      const u32 warp = group * config::column_warps + column / (16 * column_tiles);
      const u32 depth = depth_of_channel(channel);
      return packed_index<1, column_tiles>((warp * steps + depth / step_channels) * column_tiles,
                                           column % (16 * column_tiles), depth % step_channels);
    });
  }
}

KERNEL(igemm_product_reduce, threads, config::blocks_per_sm) {
  const Extents e = extents_of(args);
  const Index group = blockIdx.x % layer::groups;
  const Share share(e, blockIdx.x);
  UIndex warp = warp_index();
  const int column_warp = take(warp, config::column_warps), first_run = take(warp, pixel_warps);

  PixelLoader<pixel_tiles> loads;
  Runs upcoming(e, share.first, first_run);
  InOffset source = upcoming.advance(e, group, share.step);
  const auto start_loads = [&] {
    loads.start(args, input_strides(e).channel, [&](int i) {
      const InOffset offset = map_offsets(source, [&](Index own) { return shuffle(own, i); });
      return PixelSource{offset, offset_in(offset) >= 0};
    });
    source = upcoming.advance(e, group, share.step);
    if constexpr (config::prefetch) prefetch_pixel(args, offset_in(source));
  };
  wait_for_earlier_kernels();
  start_loads();

  WeightFragment weights[warp_fragments];
  const u32* const packed = packed_weights_of<u32>(args) + (group * config::column_warps + column_warp) *
                                                               warp_fragments * (fragment_bytes / 4);
  UNROLL
  for (int i = 0; i < warp_fragments; ++i)
    weights[i] = load_global<4>(packed + 4 * (i * warp_size + lane_index()));

  auto& [constants, products] = shared_as<Shared, layout.shared_bytes>();
  constants.start_copy<threads>(args, group, 0);
  commit_copies();

  Witness witness;
  bool alarmed = false;
  Unfinished unfinished = {};
  NO_UNROLL
  for (Index number = share.first; number < share.end; number += share.step) {
    NO_UNROLL
    for (int run = first_run; run < runs; run += pixel_warps) {
      const auto inputs = loads.fragments();
      Sums sums;
      UNROLL
      for (int i = 0; i < warp_fragments; ++i)
        sums.add(i % column_tiles, weights[i], inputs.of_step[i / column_tiles]);
      start_loads();
      store_products(products, column_warp * column_tiles * 16, run, sums);
    }
    wait_copies<0>();
    __syncthreads();
    reduce_box(args, e, Box(e, number), !config::rolls || number >= share.first_own, group, constants,
               products, unfinished, witness);
    if constexpr (three_products) {
      alarmed = __syncthreads_or(witness.is_alarmed());
    } else {
      __syncthreads();
    }
  }

  if constexpr (three_products) {
    if (!alarmed) return;
    const ColdThread self;
    const Share own(e, self.block);
    NO_UNROLL
    for (Index number = own.first_own; number < own.end; number += own.step)
      repair_box(args, e, Box(e, number), self.block % layer::groups, self.thread);
  }
}

// Order: group, column warp, step, column tile.
PACKING_KERNEL(igemm_product_reduce_pack) {
  pack_fragments(
      args, layer::groups * config::column_warps * warp_fragments, [&](UIndex number, FragmentPlace place) {
        const int column_tile = take(number, column_tiles), step = take(number, steps);
        const int first_tile = take(number, config::column_warps) * column_tiles;
        UIndex column = 16 * first_tile + column_of_sum<1>(place.sum(column_tile, column_tiles), place.quad);
        const Index channel = number * layer::k_per_group + take(column, layer::k_per_group);
        const int tap_w = take(column, layer::filter.w), tap_h = take(column, layer::filter.h);
        return source_weight(args, channel, channel_of_weight(step, place), column, tap_h, tap_w);
      });
}
