// igemm.tiled: conv, and deconv by output phase, as an implicit matrix product on tensor cores.
// Warp:  `pixels` x `columns` sums, over its slice of each chunk of channels.
// Block: a box of pixels and a range of columns. Inputs (with their halo, once for all taps) and weights
//        stream through shared memory, `stages` slabs of taps deep.
// Grid:  tiles x column blocks x phases x groups x `splits` of the channels, which a second kernel adds up.
// Should win on layers with many channels. Slices and splits keep the card busy when there are few pixels.
// Should lose on thin layers, where a block has too little work to hide its start and its end.
#include "variants/igemm/tile_input.cuh"
#include "variants/igemm/tile_output.cuh"
#include "variants/igemm/tile_repair.cuh"

constexpr int slab_bytes = slab_fragments * fragment_bytes;
constexpr int slabs_ahead = config::stages - 1;

struct Tables {
  Constants constants;
  OutputPlaces outputs;
  InputPlaces inputs;
};

struct Rings {
  SharedRing<char, slab_bytes, smaller(config::stages, slabs)> weights;
  SharedRing<char, tile_items * layout.item_pitch, layout.patch_ring> patches;
};

struct Shared {
  Tables tables;
  union alignas(128) {
    Rings rings;
    SharedArray<float, staged_output ? config::slices * Staging::slice_pitch : 0>
        sums;  // once the rings are done
  };
};

INLINE Shared& shared() { return shared_as<Shared, layout.shared_bytes>(); }
INLINE char* slab_at(unsigned slab) { return shared().rings.weights[slab]; }
INLINE char* patch_at(unsigned chunk) { return shared().rings.patches[chunk]; }

struct StepFragments {
  PixelFragment pixels[pixel_tiles];
  WeightFragment weights[column_tiles];

  INLINE void add_to(Sums& sums, int tap) const {
    UNROLL
    for (int i = 0; i < column_tiles; ++i) {
      if (column_tile_has_tap(i, tap)) sums.add(i, weights[i], pixels);
    }
  }
};

class StepReader {
 public:
  INLINE explicit StepReader(const WarpPlace& warp)
      : patch_(warp), first_fragment_(warp.slice * slab_steps * step_fragments + warp.first_column / 16) {}

  INLINE StepFragments load(unsigned slab, int step) const {
    StepFragments fragments;
    const char* const view =
        patch_at(slab / chunk_slabs) + PatchReader::tap_bytes(slab % chunk_slabs * slab_taps);
    patch_.load(fragments.pixels, view + PatchReader::tap_bytes(step / config::depth), step % config::depth);
    UNROLL
    for (int i = 0; i < column_tiles; ++i)
      fragments.weights[i] = load_weights(slab_at(slab), first_fragment_ + step * step_fragments + i);
    return fragments;
  }

 private:
  PatchReader patch_;
  int first_fragment_;
};

class Pipeline {
 public:
  INLINE Pipeline(const KernelArgs& args, const Tile& tile, Tables& tables)
      : tile_(tile),
        weights_(kept(packed_weights_of<char>(args) + i64{tile.number} * slabs * slab_bytes)),
        loader_(args, tile, tables.inputs) {
    copy_range_async<threads, slab_bytes>(slab_at(0), weights_);
    tables.inputs.fill(tile);
    __syncthreads();
    if constexpr (async_patch) {
      loader_.start_copy(patch_at(0), 0, 0, 1);
    } else {
      loader_.fetch(0);
    }
    commit_copies();
    NO_UNROLL
    for (int slab = 1; slab < slabs_ahead; ++slab) {
      start_copies(slab, 0, 1);
      commit_copies();
    }
  }

  // Fragments are loaded a step ahead, even across slabs, and a later slab's copies are spread over the
  // first steps, so that the tensor cores always have work.
  INLINE Sums run(const WarpPlace& warp) {
    constexpr int copying_steps = ceil_div(slab_steps, 2);
    const StepReader reader(warp);
    Sums sums;
    wait_for_slab(0);
    StepFragments next = reader.load(0, 0);
    NO_UNROLL
    for (unsigned slab = 0; slab < slabs; ++slab) {
      UNROLL
      for (int step = 0; step < slab_steps; ++step) {
        const StepFragments current = next;
        if (step + 1 < slab_steps) next = reader.load(slab, step + 1);
        if (step < copying_steps) start_copies(slab + slabs_ahead, step, copying_steps);
        if (step + 1 == slab_steps && slabs > 1) {
          commit_copies();
          wait_for_slab(slab + 1);
          next = reader.load(slab + 1, 0);  // unused after the last slab
        }
        const int tap = slab % chunk_slabs * slab_taps + step / config::depth;
        if (tile_.has_tap(tap)) current.add_to(sums, tap);
      }
    }
    return sums;
  }

 private:
  INLINE void start_copies(unsigned slab, int part, int parts) const {
    if (slab >= slabs) return;
    copy_range_async<threads, slab_bytes>(slab_at(slab), weights_ + i64{slab} * slab_bytes, part, parts);
    if constexpr (async_patch) {
      const int chunk = slab / chunk_slabs;
      if (slab % chunk_slabs == 0) loader_.start_copy(patch_at(chunk), chunk, part, parts);
    }
  }

  // Afterwards the previous slab's buffer is free, too.
  INLINE void wait_for_slab(unsigned slab) {
    if constexpr (!async_patch) {
      const int chunk = slab / chunk_slabs;
      if (slab % chunk_slabs == 0 && chunk < chunks) {
        loader_.deposit(patch_at(chunk));
        if (chunk + 1 < chunks) loader_.fetch(chunk + 1);
      }
    }
    wait_copies<slabs_ahead - 1>();
    __syncthreads();
  }

  const Tile& tile_;
  const char* weights_;
  PatchLoader loader_;
};

KERNEL(igemm_tiled, threads, layout.blocks_per_sm) {
  const Tile tile(args, blockIdx.x);
  Tables& tables = shared().tables;
  // Filling the tables before the wait would cost the main loop its uniform registers.
  wait_for_earlier_kernels();
  if constexpr (config::splits == 1)
    tables.constants.start_copy<threads>(args, tile.group, tile.first_column);
  Pipeline pipeline(args, tile, tables);
  tables.outputs.fill(tile);

  const WarpPlace warp(warp_index());
  const Sums sums = pipeline.run(warp);

  // The sums of splits are watched as they are added up.
  constexpr bool repairs = needs_repair && config::splits == 1;
  Witness witness;
  if constexpr (repairs) sums.show_to(witness);
  bool alarmed = witness.is_alarmed();
  if constexpr (staged_output) {
    float* const staging = shared().sums.data();
    __syncthreads();
    stage_sums(staging, warp, sums);
    if constexpr (repairs) {
      alarmed = __syncthreads_or(alarmed);
    } else {
      __syncthreads();
    }
    store_from_staging(args, tile, tables.constants, tables.outputs, staging);
  } else {
    store_from_registers(args, tile, warp, tables.constants, tables.outputs, sums);
    if constexpr (repairs) alarmed = any_in_warp(alarmed);
  }

  if constexpr (repairs) {
    if (!alarmed) return;
    staged_output ? __syncthreads() : __syncwarp();
    repair_warp_tile(args);
  }
}

// Adds the splits' images in a fixed order, and applies the epilogue.
KERNEL(igemm_tiled_sum_splits, sum_threads, 1) {
  constexpr int width = layout.sum_width;
  const Extents e = extents_of(args);
  const Index offset = (blockIdx.x * sum_threads + threadIdx.x) * width;
  if (offset >= output_elements(e)) return;
  wait_for_earlier_kernels();
  const OutputElement element = output_element(e, offset);
  const Epilogue<planar_output ? 1 : width> epilogue(args, element.channel);
  float sums[width] = {};
  UNROLL
  for (int split = 0; split < config::splits; ++split) {
    const auto part = load_global<width>(static_cast<const float*>(args.workspace) +
                                         i64{split} * output_elements(e) + offset);
    UNROLL
    for (int i = 0; i < width; ++i) sums[i] += part[i];
  }
  store_outputs<width>(args, layer::has_views ? element.offset(output_strides(e)) : offset, sums, epilogue);

  if constexpr (needs_repair) {
    Witness witness;
    UNROLL
    for (int i = 0; i < width; i += 2) witness.watch(sums[i], sums[(i + 1) % width]);
    if (!witness.is_alarmed()) return;
    NO_UNROLL
    for (int i = 0; i < width; ++i) repair_element(args, e, output_element(e, offset + i));
  }
}

// Order: panel, chunk, slab, slice, tap, step, column tile. So a slab is one contiguous copy.
PACKING_KERNEL(igemm_tiled_pack) {
  pack_fragments(args, Panel::count * slabs * slab_fragments, [&](UIndex number, FragmentPlace place) {
    const int column_tile = take(number, column_tiles), column_warp = take(number, config::column_warps);
    const int step = take(number, config::depth), tap = take(number, slab_taps);
    const int slice = take(number, config::slices), slab = take(number, chunk_slabs);
    const Index chunk = take(number, chunks);
    const Panel panel(number);

    const Column column(panel.group,
                        panel.first_column + column_warp * config::columns +
                            column_of_sum<lane_run>(place.sum(column_tile, column_tiles), place.quad));
    const Index channel = (panel.split * chunks + chunk) * chunk_channels +
                          (slice * config::depth + step) * step_channels +
                          (4 * place.depth_half + place.lane_in_quad) * per_word + place.in_word;
    const Triple<int> position = window_position(slab * slab_taps + tap);
    return source_weight(args, column.channel, channel,
                         axes.d.of_phase(panel.phase.d).tap_at(panel.phase.d + column.phase.d, position.d),
                         axes.h.of_phase(panel.phase.h).tap_at(panel.phase.h + column.phase.h, position.h),
                         axes.w.of_phase(panel.phase.w).tap_at(panel.phase.w + column.phase.w, position.w));
  });
}
