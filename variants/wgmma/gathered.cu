// Patches arrive through the registers of three or seven warps. That is the slowest way, but it takes any
// steps before the op, any alignment, and windows as depth.
#include "variants/common/input.cuh"
#include "variants/wgmma/kernel/skeleton.cuh"

constexpr int loading_threads = config::loaders * warp_size;
constexpr int cell_depth = 16 / sizeof(In), row_cells = row_bytes / 16;
using Cell = Vector<In, cell_depth>;
using Loaded = Vector<In, loads.width>;

// The input under a patch.
class Source {
 public:
  INLINE Source(const KernelArgs& args, const Tiles& tiles, const Tile& tile, const Patch& patch)
      : args_(args),
        sizes_(tiles.sizes),
        strides_(input_strides(extents_of(args))),
        tile_(tile),
        corner_{patch.d.first_input(), patch.h.first_input(), patch.w.first_input()},
        first_depth_(patch.first_depth) {}

  struct Pixel {
    InOffset offset;
    bool exists;
  };

  INLINE Index first_x() const { return corner_.w; }

  INLINE Pixel pixel(u32 row, Index x) const {
    const Place place(row, 0);
    const Index item = tile_.item + place.item;
    const Index z = corner_.d + place.at.d * point_step<0>, y = corner_.h + place.at.h * point_step<1>;
    // Points beyond the output may have only part of their window in the input.
    constexpr Triple<int> window = tiling.window_is_depth ? layer::filter : Triple<int>{1, 1, 1};
    const bool exists = (row < patch_rows) & (item < sizes_.n) & inside(z, sizes_.in.d - (window.d - 1)) &
                        inside(y, sizes_.in.h - (window.h - 1)) & inside(x, sizes_.in.w - (window.w - 1));
    return {strides_.pixel(item, z, y, x) + tile_.panel.group * strides_.group, exists};
  }

  INLINE Loaded load(const Pixel& pixel, u32 in_chunk) const {
    const Term term(first_depth_ + in_chunk);
    const InOffset offset = pixel.offset + term.channel * strides_.channel +
                            strides_.pixel(0, term.tap.d, term.tap.h, term.tap.w);
    return load_input<loads.width>(
        args_, offset, pixel.exists & (depth % chunk_depth == 0 || first_depth_ + in_chunk < depth));
  }

 private:
  const KernelArgs& args_;
  const Sizes sizes_;
  const InStrides strides_;
  const Tile& tile_;
  const Dims corner_;
  const Index first_depth_;
};

// A thread's job of one cell, from vectors along the depth.
class PixelJob {
 public:
  static constexpr int load_count = cell_depth / loads.width, positions = patch_rows * patch_width;
  static constexpr int count = along<2>.planes * positions * row_cells;

  INLINE void load(const Source& source, u32 number) {
    // Adjacent lanes read adjacent memory.
    constexpr bool cells_first = layer::layout == Layout::nhwc || tiling.window_is_depth;
    const Triple<int> at = cells_first ? unflatten<along<2>.planes, positions, row_cells>(number)
                                       : unflatten<along<2>.planes, row_cells, positions>(number);
    plane_ = at.d, position_ = cells_first ? at.h : at.w, cell_ = cells_first ? at.w : at.h;
    auto pixel = source.pixel(position_ / patch_width, source.first_x() + plane_ * Axis<2>::input_step +
                                                           position_ % patch_width * point_step<2>);
    pixel.exists &= number < count;
    UNROLL
    for (int i = 0; i < load_count; ++i)
      loaded_[i] = source.load(pixel, cell_ * cell_depth + i * loads.width);
  }

  INLINE void store(char* slot) const {
    Cell values;
    UNROLL
    for (int i = 0; i < 4; ++i) {
      if constexpr (Loaded::bytes == 2) {
        values.words[i] = __byte_perm(loaded_[2 * i].words[0], loaded_[2 * i + 1].words[0], 0x5410);
      } else {
        values.words[i] = loaded_[i / Loaded::word_count].words[i % Loaded::word_count];
      }
    }
    store_operand(cell_in(slot, plane_, position_, cell_), values);
  }

 private:
  u32 plane_, position_, cell_;
  Loaded loaded_[load_count];
};

// A thread's job of one cell for two pixels of 16-bit planes. Wider loads would touch too many cache lines at
// once.
class PairJob {
 public:
  static constexpr int load_count = cell_depth, pairs = patch_rows * larger(loads.row_vectors, 1),
                       count = pairs * row_cells;

  INLINE void load(const Source& source, u32 number) {
    // Lanes alternate between two cells, so that eight of them write to different banks.
    const Triple<int> at = unflatten<row_cells / 2, pairs, 2>(number);
    const Triple<int> pair = unflatten<1, patch_rows, larger(loads.row_vectors, 1)>(at.h);
    cell_ = 2 * at.d + at.w, row_ = pair.h, first_ = 2 * pair.w - (source.first_x() & 1);
    auto pixel = source.pixel(row_, source.first_x() + first_);
    pixel.exists &= number < count;
    UNROLL
    for (int i = 0; i < load_count; ++i) loaded_[i] = source.load(pixel, cell_ * cell_depth + i).words[0];
  }

  INLINE void store(char* slot) const {
    UNROLL
    for (int i = 0; i < 2; ++i) {
      Cell values;
      UNROLL
      for (int word = 0; word < load_count / 2; ++word)
        values.words[word] = __byte_perm(loaded_[2 * word], loaded_[2 * word + 1], i == 0 ? 0x5410 : 0x7632);
      const u32 from_corner = first_ + i, plane = from_corner % point_step<2>,
                x = from_corner / point_step<2>;
      if (x < patch_width && plane < along<2>.planes)
        store_operand(cell_in(slot, plane, row_ * patch_width + x, cell_), values);
    }
  }

 private:
  u32 row_, cell_;
  int first_;  // from the patch's corner
  u32 loaded_[load_count];
};

using Job = Select<loads.kind == gather_pairs, PairJob, PixelJob>;

// All that hides the memory's latency is how many loads a thread has in flight.
INLINE void gather(const Source& source, u32 thread, u32 turn) {
  constexpr int rounds = ceil_div(Job::count, loading_threads);
  constexpr int job_registers = Job::load_count * Loaded::word_count * (layer::has_add ? 2 : 1) + 2;
  constexpr int most_jobs = smaller(larger(loads.registers / job_registers, 1), 12);
  constexpr int batch = ceil_div(rounds, ceil_div(rounds, most_jobs));
  NO_UNROLL
  for (int first = 0; first < rounds; first += batch) {
    Job jobs[batch];
    UNROLL
    for (int i = 0; i < batch; ++i) jobs[i].load(source, (first + i) * loading_threads + thread);
    if (first == 0) shared().patch_ring.wait_until_empty(turn);
    UNROLL
    for (int i = 0; i < batch; ++i) {
      if ((first + i) * loading_threads + thread < Job::count) jobs[i].store(shared().patches[turn]);
    }
  }
  publish_patch(turn);
}

KERNEL(wgmma_gathered, block_threads, 1) {
  run_block<config::loaders>(args, [&](const Tiles& tiles, int warp) {
    u32 turn = 0;
    tiles.for_each([&](const Tile& tile, u32 /*earlier_tiles*/) {
      for_each_patch(tile, [&](const Patch& patch) {
        gather(Source(args, tiles, tile, patch), warp * warp_size + lane_index(), turn++);
      });
    });
  });
}
