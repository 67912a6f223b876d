// For nhwc with steps before the op. Patches arrive as in copied.cu, and two or six warps then rewrite each
// in place. So an input takes its steps once for all its taps, and no load waits in a register.
#include "variants/common/input.cuh"
#include "variants/wgmma/kernel/copies.cuh"
#include "variants/wgmma/kernel/skeleton.cuh"

constexpr int rewriting_warps = config::loaders - 1;
constexpr int cell_depth = 16 / sizeof(In), row_cells = row_bytes / 16;

// A thread keeps to one cell of the pixels, so its constants stay in registers.
class Rewriter {
 public:
  INLINE Rewriter(const KernelArgs& args, const Tiles& tiles, const Tile& tile, const Patch& patch,
                  u32 thread)
      : extents_(tiles.sizes.in),
        corner_{patch.d.first_input(), patch.h.first_input(), patch.w.first_input()},
        cell_(thread % row_cells),
        first_pixel_(thread / row_cells),
        prologue_([&]<StepKey key>() {
          static_assert(!layer::step<key>.by_item || (tiling.items == 1 && tiling.joined_axes < 4));
          const Index at_depth = patch.first_depth + thread % row_cells * cell_depth;
          const Index row = layer::step<key>.by_item ? tile.item * layer::c : 0;
          return load_global<cell_depth>(
              vector_of<key>(args) + row + tile.panel.group * layer::c_per_group + at_depth,
              depth % chunk_depth == 0 || at_depth < depth);
        }) {}

  INLINE void rewrite(char* slot) const {
    constexpr int positions = patch_rows * patch_width, pixels = along<2>.planes * positions;
    constexpr int step = rewriting_warps * warp_size / row_cells, batch = 2;
    NO_UNROLL
    for (u32 first = first_pixel_; first < pixels; first += batch * step) {
      char* cells[batch];
      bool exist[batch];
      Vector<In, cell_depth> raw[batch];
      UNROLL
      for (int i = 0; i < batch; ++i) {
        const Triple<int> at = unflatten<along<2>.planes, 1, positions>(first + i * step);
        cells[i] = cell_in(slot, at.d, at.w, cell_);
        exist[i] = (first + i * step < pixels) & is_input(at.d, at.w);
        raw[i] = load_shared_if<cell_depth>(exist[i], reinterpret_cast<const In*>(cells[i]));
      }
      UNROLL
      for (int i = 0; i < batch; ++i) {
        float values[cell_depth];
        UNROLL
        for (int j = 0; j < cell_depth; ++j) values[j] = prologue_.apply(j, raw[i][j]);
        store_operand_if(exist[i], cells[i], Vector<In, cell_depth>::from(values));
      }
    }
  }

 private:
  // Otherwise it is padding, and must stay zero.
  INLINE bool is_input(u32 plane, u32 position) const {
    if constexpr (loads.keeps_zeros) return true;
    const Place place(position / patch_width, position % patch_width);
    return (layer::rank < 3 || inside(corner_.d + place.at.d * point_step<0>, extents_.d)) &
           (layer::rank < 2 || inside(corner_.h + place.at.h * point_step<1>, extents_.h)) &
           inside(corner_.w + static_cast<int>(plane) * Axis<2>::input_step + place.at.w * point_step<2>,
                  extents_.w);
  }

  const Dims extents_, corner_;
  const u32 cell_, first_pixel_;
  const Prologue<cell_depth> prologue_;
};

KERNEL_OF(wgmma_rewritten, block_threads, 1, KERNEL_ARGUMENT(KernelArgs) args, MAP_ARGUMENT input) {
  if (threadIdx.x == block_threads - 1) prefetch_map(input);
  run_block<rewriting_warps>(args, [&](const Tiles& tiles, int warp) {
    if (warp == 0 && !is_elected()) return;
    Shared& memory = shared();
    u32 turn = 0;
    const auto for_each_turn = [&](auto visit) {
      tiles.for_each([&](const Tile& tile, u32 /*earlier_tiles*/) {
        for_each_patch(tile, [&](const Patch& patch) { visit(tile, patch), ++turn; });
      });
    };
    if (warp == 0) {
      return for_each_turn([&](const Tile& tile, const Patch& patch) {
        memory.patch_ring.wait_until_empty(turn);
        copy_planes(input, tile, patch, memory.patches[turn],
                    memory.raw_ring.full[memory.raw_ring.slot(turn)]);
      });
    }
    for_each_turn([&](const Tile& tile, const Patch& patch) {
      const Rewriter rewriter(args, tiles, tile, patch, (warp - 1) * warp_size + lane_index());
      memory.raw_ring.wait_until_full(turn);
      rewriter.rewrite(memory.patches[turn]);
      publish_patch(turn);
    });
  });
}
