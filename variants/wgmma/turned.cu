// For nchw. A tap moves a patch by one pixel, which no operand with adjacent pixels allows. So the tensor
// memory accelerator brings aligned rows of each channel, and two or six warps turn them into rows of
// channels. They apply the activation before the op on the way, if it keeps the padding zero.
#include "device/kernel/tensor_core.cuh"
#include "variants/wgmma/kernel/skeleton.cuh"

constexpr int turning_warps = config::loaders - 1;
constexpr int cell_depth = 16 / sizeof(In);

// The raw rows of some channels of a patch lie as [box][row][channel][pixel].
constexpr int slice_cells = smaller(row_bytes, slice_bytes) / 16, slice_depth = slice_cells * cell_depth;
constexpr int box_vectors = loads.box_width / cell_depth, boxes = ceil_div(loads.row_vectors, box_vectors);
constexpr int box_elements = patch_rows * slice_depth * loads.box_width;

// Calls visit(tile, patch, the first cell of a slice of it, the slice's turn).
template <class Visit>
INLINE void for_each_slice(const Tiles& tiles, Visit visit) {
  u32 turn = 0;
  tiles.for_each([&](const Tile& tile, u32 /*earlier_tiles*/) {
    for_each_patch(tile, [&](const Patch& patch) {
      NO_UNROLL
      for (int cell = 0; cell < row_bytes / 16; cell += slice_cells) visit(tile, patch, cell, turn++);
    });
  });
}

// How many pixels before the patch its raw rows start.
INLINE u32 lead_of(const Patch& patch) { return patch.w.first_input() & (cell_depth - 1); }

INLINE void copy_slices(const TensorMap& input, const Tiles& tiles) {
  for_each_slice(tiles, [&](const Tile& tile, const Patch& patch, int cell, u32 turn) {
    PhaseBarrier& full = shared().raw_ring.wait_until_empty(turn);
    full.arrive_expecting(boxes * box_elements * sizeof(In));
    const int channel = tile.panel.group * layer::c_per_group + patch.first_depth + cell * cell_depth;
    const int item = tile.item, z = patch.d.first_input(), y = patch.h.first_input();
    UNROLL
    for (int box = 0; box < boxes; ++box) {
      const int x = patch.w.first_input() - lead_of(patch) + box * loads.box_width;
      copy_box(raw_slot(turn) + box * box_elements, input, {x, channel, z, item, y}, full);
    }
  });
}

INLINE float parameter_at(const KernelArgs& args, const Tile& tile, Index at_depth) {
  if constexpr (!has_vector<StepKey::in_act>) return 0.0f;
  const Index channel = tile.panel.group * layer::c_per_group + at_depth;
  return load_global<1>(vector_of<StepKey::in_act>(args) + channel, at_depth < depth)[0];
}

// Of 16-bit values: eight pixels of each cell at a time, which one instruction reads and one writes
// transposed.
class MatrixTurner {
 public:
  INLINE MatrixTurner(const KernelArgs& args, const Tile& tile, Index first_depth) {
    UNROLL
    for (int i = 0; i < slice_cells; ++i)
      parameters_[i] = parameter_at(args, tile, first_depth + 8 * i + lane_index() / 4);
  }

  INLINE void turn(const In* raw, char* slot, int first_cell, u32 lead, int warp) const {
    constexpr int jobs = patch_rows * loads.row_vectors, rounds = ceil_div(jobs, turning_warps);
    constexpr int batch = ceil_div(rounds, ceil_div(rounds, layer::plain_input ? 6 : 2));
    const u32 lane = lane_index() % slice_depth;
    NO_UNROLL
    for (u32 first = warp; first < jobs; first += batch * turning_warps) {
      // The last job is repeated in place of those beyond it.
      const auto job = [&](int i) {
        return unflatten<1, patch_rows, loads.row_vectors>(smaller(first + i * turning_warps, jobs - 1u));
      };
      u32 words[batch][slice_cells];
      UNROLL
      for (int i = 0; i < batch; ++i) {
        const u32 row = job(i).h, vector = job(i).w, box = boxes == 1 ? 0 : vector / box_vectors;
        load_matrices<slice_cells>(words[i], raw + box * box_elements +
                                                 (row * slice_depth + lane) * loads.box_width +
                                                 (vector - box * box_vectors) * 8);
      }
      UNROLL
      for (int i = 0; i < batch; ++i) {
        if constexpr (!layer::plain_input) activate_pairs(words[i]);
        const u32 from_corner = job(i).w * 8 + lane % 8 - lead;
        const u32 plane = from_corner % point_step<2>, x = from_corner / point_step<2>;
        char* const cell = cell_in(slot, plane, job(i).h * patch_width + x, first_cell + lane / 8);
        store_operand_transposed<slice_cells>(
            x < patch_width && plane < along<2>.planes ? cell : shared().spare_cell, words[i]);
      }
    }
  }

 private:
  INLINE void activate_pairs(u32* words) const {
    UNROLL
    for (int i = 0; i < slice_cells; ++i) {
      const Vector<In, 4 / sizeof(In)> pair{{words[i]}};
      const float values[]{take_step<StepKey::in_act, In>(pair[0], parameters_[i]),
                           take_step<StepKey::in_act, In>(pair[4 / sizeof(In) - 1], parameters_[i])};
      words[i] = pair.from(values).words[0];
    }
  }

  float parameters_[slice_cells];
};

// Of 32-bit values: a pixel to a lane.
class WordTurner {
 public:
  INLINE WordTurner(const KernelArgs& args, const Tile& tile, Index first_depth) {
    UNROLL
    for (int i = 0; i < slice_depth; ++i) parameters_[i] = parameter_at(args, tile, first_depth + i);
  }

  INLINE void turn(const In* raw, char* slot, int first_cell, u32 lead, int warp) const {
    NO_UNROLL
    for (u32 job = warp * warp_size + lane_index(); job < along<2>.planes * patch_rows * patch_width;
         job += turning_warps * warp_size) {
      const auto [plane, row, x] = unflatten<along<2>.planes, patch_rows, patch_width>(job);
      const u32 in_row = lead + plane + x * point_step<2>, box = boxes == 1 ? 0 : in_row / loads.box_width;
      const In* const pixel =
          raw + box * box_elements + row * slice_depth * loads.box_width + in_row % loads.box_width;
      float values[slice_depth];
      UNROLL
      for (int i = 0; i < slice_depth; ++i)
        values[i] = take_step<StepKey::in_act, In>(to_float(pixel[i * loads.box_width]), parameters_[i]);
      UNROLL
      for (int cell = 0; cell < slice_cells; ++cell) {
        store_operand(cell_in(slot, plane, row * patch_width + x, first_cell + cell),
                      Vector<In, cell_depth>::from(values + cell * cell_depth));
      }
    }
  }

 private:
  float parameters_[slice_depth];
};

INLINE void turn_slices(const KernelArgs& args, const Tiles& tiles, int warp) {
  Shared& memory = shared();
  for_each_slice(tiles, [&](const Tile& tile, const Patch& patch, int cell, u32 turn) {
    const u32 patch_turn = turn / (row_bytes / 16 / slice_cells);
    const Select<sizeof(In) == 2, MatrixTurner, WordTurner> turner(args, tile,
                                                                   patch.first_depth + cell * cell_depth);
    if (cell == 0) memory.patch_ring.wait_until_empty(patch_turn);
    memory.raw_ring.wait_until_full(turn);
    turner.turn(raw_slot(turn), memory.patches[patch_turn], cell, lead_of(patch), warp);
    __syncwarp();
    memory.raw_ring.release_if(true, turn);
    if (cell + slice_cells == row_bytes / 16) publish_patch(patch_turn);
  });
}

KERNEL_OF(wgmma_turned, block_threads, 1, KERNEL_ARGUMENT(KernelArgs) args, MAP_ARGUMENT input) {
  if (threadIdx.x == block_threads - 1) prefetch_map(input);
  run_block<turning_warps>(args, [&](const Tiles& tiles, int warp) {
    if (warp > 0) {
      turn_slices(args, tiles, warp - 1);
    } else if (is_elected()) {
      copy_slices(input, tiles);
    }
  });
}
