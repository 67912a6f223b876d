// depthwise.staged: direct depthwise convolution through shared memory, in either layout.
// Thread: a register tile, as in depthwise.slide and depthwise.row, read from and written to shared memory.
// Block:  `steps` runs of whole rows or whole images, through a ring of `stages` buffers that cp.async fills.
//         A run is one range of memory, so it moves in 16-byte pieces whatever the width and channel count.
//         Outputs in the other layout are no such range, and go straight to global memory.
//         The buffers hold a view as if it were dense, and its pieces are as wide as its gaps allow.
// Should win on short or odd rows in nchw, and on few or odd channels in nhwc.
// Should lose where the other direct kernels already move whole vectors.
#include "device/kernel/shared.cuh"
#include "variants/common/element_order.cuh"
#include "variants/depthwise/register_tile/tile.cuh"

constexpr bool planar = layer::layout == Layout::nchw;
constexpr Runs runs = FROM_HOST(Runs);
constexpr Bands bands = runs.bands;
constexpr int in_piece = runs.in_piece, out_piece = runs.out_piece;

// The bands of one step. Its buffers start at the beginning of the piece in which each range does.
struct Run {
  int first, end;

  INLINE explicit Run(int step)
      : first((blockIdx.x * config::steps + step) * runs.bands_per_step),
        end(smaller(first + runs.bands_per_step, runs.band_count)) {}

  INLINE bool is_empty() const { return first >= runs.band_count; }
  INLINE int input_origin() const { return bands.input_begin(first) & -in_piece; }
  INLINE int output_origin() const { return bands.output_begin(first) & -out_piece; }
};

struct Shared {
  SharedRing<In, runs.input_capacity, config::stages> inputs;
  [[no_unique_address]] SharedArray<Out, runs.output_capacity> outputs;
};
INLINE Shared& shared() { return shared_as<Shared, runs.shared_bytes>(); }

struct StagedMemory {
  const In* input;  // at the tile
  Out* output;
  bool stores;
  Place place;

  template <int N>
  INLINE Vector<In, N> load(InOffset offset, bool valid) const {
    return load_shared_if<N>(valid, input + offset_in(offset));
  }
  template <int N>
  INLINE void store(Index offset, const Vector<Out, N>& values, bool valid) const {
    if constexpr (changes_layout) {
      store_global_if(valid && stores, output + offset, values);
    } else {
      store_shared_if(valid && stores, output + offset, values);
    }
  }
};

INLINE void start_loading(const KernelArgs& args, int step) {
  constexpr int elements = layer_spec.n * layer::c * layer_spec.in.volume();
  constexpr int in_whole_pieces = elements & -in_piece;
  const Extents e = extents_of(args);
  const Run run(step);
  // No block's first run is empty, but the compiler must see that every path waits.
  if (step == 0 || (step < config::steps && !run.is_empty())) {
    const int origin = run.input_origin(), end = bands.input_end(run.end - 1);
    In* buffer = shared().inputs[step];
    if (step == 0) wait_for_earlier_kernels();
    UNROLL
    for (int pass = 0; pass < ceil_div(runs.input_capacity, config::threads * in_piece); ++pass) {
      const int i = (pass * config::threads + threadIdx.x) * in_piece;
      if (origin + i < smaller(end, in_whole_pieces))
        stage_input<in_piece>(buffer + i, args, offset_of_input(e, origin + i));
    }
    const int straggler = in_whole_pieces + threadIdx.x;
    if (in_whole_pieces < elements && straggler < end)
      stage_input<1>(buffer + straggler - origin, args, offset_of_input(e, straggler));
  }
  commit_copies();
}

// The tensors as the buffers hold them.
INLINE Tensors without_gaps(Tensors tensors) {
  const Strides in = dense_strides<layer::layout, layer::c, 1>(tensors.size.n, tensors.size.in);
  const Strides out = dense_strides<layer::out_layout, layer::k, 1>(tensors.size.n, tensors.size.out);
  tensors.from = {in.n, in.d, in.h, in.w, in.channel, in.group};
  if constexpr (!changes_layout) tensors.to = {out.n, out.d, out.h, out.w, out.channel, out.group};
  return tensors;
}

INLINE Place place_of(const Tensors& tensors, UIndex band, UIndex id) {
  Index channel = planar ? 0 : take(id, layer::k / channels) * channels;
  Dims tile{};
  if constexpr (layer::rank > 1) tile.w = take(id, width.tiles(tensors.size.out.w));
  if constexpr (layer::rank > 2) tile.h = take(id, height.tiles(tensors.size.out.h));
  Index& slowest_tile = layer::rank == 3 ? tile.d : layer::rank == 2 ? tile.h : tile.w;
  slowest_tile = take(band, bands.per_image()) * bands.axis.output_step + id;
  if constexpr (planar) channel = take(band, layer::k);
  return Place(tensors, band, channel, tile);
}

INLINE void compute(const KernelArgs& args, const Run& run, int step) {
  const u32 tiles = (run.end - run.first) * runs.tiles_per_band;
  NO_UNROLL
  for (int pass = 0; pass < ceil_div(runs.bands_per_step * runs.tiles_per_band, config::threads); ++pass) {
    // A spare thread repeats the last tile and stores nothing, which keeps branches out of the way.
    const u32 own = pass * config::threads + threadIdx.x, id = smaller(own, tiles - 1);
    const u32 band = run.first + id / runs.tiles_per_band, in_band = id % runs.tiles_per_band;
    const Place staged = place_of(without_gaps(Tensors(args)), band, in_band);
    const Index input = offset_in(staged.input), output = offset_in(staged.output);
    const StagedMemory memory{
        shared().inputs[step] + (input - run.input_origin()),
        changes_layout ? output_of(args) + output : shared().outputs.data() + (output - run.output_origin()),
        own < tiles, staged};
    const RegisterTile tile(args, memory, place_of(Tensors(args), band, in_band));
    if (pass == 0) {  // only now, so that the weights travel while the inputs do
      wait_copies<config::stages - 1>();
      __syncthreads();
    }
    tile.compute();
  }
}

INLINE void flush(const KernelArgs& args, const Run& run) {
  const auto output_at = [&](int at) {
    return output_of(args) + offset_in(offset_of_output(extents_of(args), at));
  };
  const int origin = run.output_origin(), begin = bands.output_begin(run.first),
            end = bands.output_begin(run.end);
  const int whole_begin = smaller((begin + out_piece - 1) & -out_piece, end);
  const int whole_end = larger(end & -out_piece, whole_begin);
  UNROLL
  for (int pass = 0; pass < ceil_div(runs.output_capacity, config::threads * out_piece); ++pass) {
    const int at = whole_begin + (pass * config::threads + threadIdx.x) * out_piece;
    if (at < whole_end)
      store_global(output_at(at), load_shared<out_piece>(shared().outputs.data() + at - origin));
  }
  // The pieces at both ends are shared with neighbouring runs.
  const int lane = threadIdx.x, at = lane < out_piece ? begin + lane : whole_end + lane - out_piece;
  if (at < (lane < out_piece ? whole_begin : end))
    store_global(output_at(at), load_shared<1>(shared().outputs.data() + at - origin));
}

KERNEL(depthwise_staged, config::threads, 1) {
  UNROLL
  for (int step = 0; step < config::stages - 1; ++step) start_loading(args, step);
  NO_UNROLL
  for (int step = 0; step < config::steps; ++step) {
    const Run run(step);
    if (step > 0 && run.is_empty()) break;
    start_loading(args, step + config::stages - 1);
    compute(args, run, step);
    __syncthreads();
    if constexpr (!changes_layout) flush(args, run);
  }
}
