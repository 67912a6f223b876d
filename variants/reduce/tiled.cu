// reduce.tiled: input rows stream through shared memory, so that global memory is read in whole vectors.
// Block:  `rows` x `columns` outputs of `channels` channels. `stages` input rows are in flight at a time.
// Thread: `outputs` pairs of a column and a channel, walking down the rows. It keeps a sum for each
//         output row that the current input row reaches, and stores a row as soon as it is complete.
// Should win on 16-bit types and on larger filters with few channels, where a thread per output uses little
// of each load. Should lose on small layers, and where taps are a power of two and collide in the banks.
#include "device/kernel/shared.cuh"
#include "variants/common/epilogue.cuh"
#include "variants/common/input.cuh"
#include "variants/reduce/tile.cuh"

constexpr TiledGeometry geometry = FROM_HOST(TiledGeometry);
constexpr Tile row_tiles = geometry.rows, column_tiles = geometry.columns;
constexpr int threads = geometry.threads, unroll_w = geometry.unroll_w;

// A stage holds the window of one input row, with `pitch` elements a pixel, and is filled in `piece`s.
// With all channels of a dense input in the block the window is contiguous, and keeps its place within a
// 128-byte line: copies that straddle lines are much slower.
constexpr int piece = geometry.piece, pitch = geometry.pitch, stage_elements = geometry.stage_elements;
constexpr bool contiguous = geometry.contiguous;
constexpr int alignment = geometry.alignment;
constexpr Index pixel_elements = layer::k * layer::taps;
constexpr int taps = layer::taps;

// One step adds one input row of one slice.
constexpr int steps = geometry.steps;
// The output rows that an input row reaches, and how many are complete at a time.
constexpr int live_rows = geometry.live_rows;
constexpr int finished_rows = layer::transposed ? Height::stride : 1;

struct Block {
  Index item, z, row_tile, column_tile, first_channel;

  INLINE explicit Block(const Extents& e) {
    UIndex number = blockIdx.x;
    first_channel = take(number, ceil_div(layer::k, config::channels)) * config::channels;
    column_tile = take(number, column_tiles.count<UIndex>(e.out.w));
    row_tile = take(number, row_tiles.count<UIndex>(e.out.h));
    z = take(number, e.out.d);
    item = number;
  }
};

// The input row of a step.
struct Source {
  int row, tap_d;
  InOffset start;  // of the window, which may begin in the padding
  int lead;        // elements in the stage before the window
  bool exists;

  INLINE Source(const Extents& e, const Block& block, u32 step) : row(step / Depth::terms) {
    const Terms<Depth> slices(block.z);
    const int slice = step % Depth::terms;
    const Index y = row_tiles.first_input(block.row_tile) + row;
    tap_d = slices.tap(slice);
    start = input_strides(e).pixel(block.item, slices.input(slice), y,
                                   column_tiles.first_input(block.column_tile)) +
            block.first_channel * taps;
    lead = pixel_elements % alignment == 0 ? 0 : static_cast<UIndex>(offset_in(start)) % alignment;
    exists = step < steps && slices.exists(slice, e.in.d) && inside(y, e.in.h);
  }
};

INLINE In* stage_at(int stage) {
  using Stages = SharedArray<In, smaller(config::stages, steps) * stage_elements>;
  return shared_as<Stages, geometry.shared_bytes>().data() + stage * stage_elements;
}

// Copies the part of a block's window that lies in the image.
class Copier {
 public:
  INLINE Copier(const Extents& e, const Block& block) {
    const Index first_x = column_tiles.first_input(block.column_tile);
    const int begin = smaller(larger(-first_x, 0), column_tiles.window) * pitch;
    const int end = larger(smaller(e.in.w - first_x, column_tiles.window), 0) * pitch;
    first_slot_ = kept(threadIdx.x * piece);
    past_begin_ = kept(first_slot_ + piece - 1 - begin);
    length_ = kept(begin < end ? end - begin + piece - 1 : 0);
    used_ = smaller(layer::k - block.first_channel, config::channels) * taps;
  }

  INLINE void start(const KernelArgs& args, const Extents& e, const Source& source, int stage) const {
    if (source.exists) {
      const InOffset start = source.start - source.lead + (contiguous ? first_slot_ : 0);
      const KernelArgs row = input_from(args, start);
      const Index remaining = e.n * e.in.volume() * pixel_elements - offset_in(start);
      const bool whole_pieces = pixel_elements % piece == 0 || (remaining + offset_in(start)) % piece == 0;
      In* const to = stage_at(stage) + first_slot_;
      UNROLL_BY(8)
      for (int slot = 0; slot < stage_elements; slot += threads * piece) {
        const u32 pixel = static_cast<u32>(first_slot_ + slot) / pitch,
                  within = first_slot_ + slot - pixel * pitch;
        if (!inside(past_begin_ - source.lead + slot, length_) || (!contiguous && within >= used_)) continue;
        const InOffset from = contiguous ? InOffset(slot) : pixel * input_strides(e).w + within;
        if (whole_pieces || slot + piece <= remaining) {
          stage_input<piece>(to + slot, row, from);
        } else {  // the tensor ends within this piece
          NO_UNROLL
          for (int i = 0; slot + i < remaining; ++i)
            store_shared(to + slot + i, load_input<1>(row, from + i));
        }
      }
    }
    commit_copies();
  }

 private:
  // A piece is wanted if its last element lies less than `length_` past the image's beginning.
  int first_slot_, past_begin_, length_;
  u32 used_;  // elements of a pixel
};

// One column of one channel.
struct Strand {
  Epilogue<1> epilogue;
  OutOffset output;            // its offset in row 0
  int slot;                    // of its first term in the window
  int first_term, term_count;  // those that exist
  bool active;
  float sums[live_rows] = {};

  Strand() = default;

  // Runs of adjacent columns come first where the output has them adjacent.
  INLINE Strand(const KernelArgs& args, const Extents& e, const Block& block, UIndex number) {
    const int in_run = take(number, geometry.column_run), own_channel = take(number, config::channels);
    const int column = static_cast<int>(number) * geometry.column_run + in_run;
    const Index x = column_tiles.first_output(block.column_tile) + column;
    const Index channel = block.first_channel + own_channel;
    const OutStrides out = output_strides(e);
    active = column < config::columns && inside(x, e.out.w) && channel < layer::k;
    const Terms<Width> terms(active ? x : 0);
    find_terms(terms, e.in.w);

    epilogue = Epilogue<1>(args, channel);
    output = out.pixel(block.item, block.z, 0, x) + channel * out.channel;
    slot = kept((terms.first_input - column_tiles.first_input(block.column_tile)) * pitch +
                own_channel * taps + terms.first_tap);
  }

  // The terms that lie within both the filter and the image are consecutive.
  INLINE void find_terms(const Terms<Width>& terms, Index extent) {
    constexpr int step = layer::transposed ? -Width::input_step : Width::input_step;
    const Index position = layer::transposed ? extent - 1 - terms.first_input : terms.first_input;
    first_term = kept(smaller(ceil_div(larger(-position, 0), step), +Width::terms));
    const Index end = smaller(ceil_div(larger(extent - position, 0), step),
                              ceil_div(larger(Width::filter - terms.first_tap, 0), +Width::tap_step));
    term_count = kept(active ? larger(end - first_term, 0) : 0);
  }

  INLINE void add(const In* window, const Source& source) {
    UNROLL
    for (int i = 0; i < live_rows; ++i) {
      // How far down the filter the input row lies, for the i-th live row.
      const int reach = layer::transposed ? i
                                          : (live_rows - 1 - i) * Height::stride +
                                                static_cast<u32>(source.row) % Height::stride;
      if (reach % Height::dilation != 0 || reach >= Height::span) continue;
      const In* const first = window + slot + tap_offset(source.tap_d, reach / Height::dilation, 0);
      UNROLL_BY(unroll_w)
      for (int term = 0; term < Width::terms; ++term) {
        if (inside(term - first_term, term_count))
          sums[i] += to_float(first[term * (Width::input_step * pitch + Width::tap_step)]);
      }
    }
  }

  // Stores the oldest live rows, the first of which is row `first` of the tile, and moves on.
  INLINE void finish_rows(const KernelArgs& args, const Extents& e, const Block& block, int first) {
    UNROLL
    for (int i = 0; i < finished_rows; ++i) {
      const Index y = row_tiles.first_output(block.row_tile) + first + i;
      if (active && first >= 0 && inside(y, e.out.h))
        store_outputs<1>(args, output + y * output_strides(e).h, &sums[i], epilogue);
    }
    UNROLL
    for (int i = 0; i < live_rows; ++i)
      sums[i] = i + finished_rows < live_rows ? sums[i + finished_rows] : 0.0f;
  }
};

KERNEL(reduce_tiled, threads, 1) {
  const Extents e = extents_of(args);
  const Block block(e);
  const Copier copier(e, block);
  wait_for_earlier_kernels();
  NO_UNROLL
  for (int step = 0; step < config::stages - 1; ++step) copier.start(args, e, Source(e, block, step), step);

  Strand strands[config::outputs];
  UNROLL
  for (int i = 0; i < config::outputs; ++i) strands[i] = Strand(args, e, block, threadIdx.x + i * threads);

  int stage = 0, free_stage = config::stages - 1;
  NO_UNROLL
  for (u32 step = 0; step < steps; ++step) {
    wait_copies<config::stages - 2>();
    __syncthreads();  // this step's row is there, and the stage of the last step is free
    copier.start(args, e, Source(e, block, step + config::stages - 1), free_stage);

    const Source source(e, block, step);
    if (source.exists) {
      UNROLL
      for (int i = 0; i < config::outputs; ++i) strands[i].add(stage_at(stage) + source.lead, source);
    }
    free_stage = stage;
    stage = stage + 1 == config::stages ? 0 : stage + 1;

    constexpr int steps_per_finish = Depth::terms * (layer::transposed ? 1 : Height::stride);
    if ((step + 1) % steps_per_finish != 0 && step + 1 != steps) continue;
    const int first = layer::transposed ? (source.row - row_tiles.halo) * Height::stride
                                        : static_cast<int>(step / steps_per_finish) - (live_rows - 1);
    UNROLL
    for (int i = 0; i < config::outputs; ++i) strands[i].finish_rows(args, e, block, first);
  }
}
