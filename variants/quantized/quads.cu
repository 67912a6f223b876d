// quantized.quads: a depthwise conv of 8-bit integers in nhwc, on tensor cores.
// A word of four channels is one fragment register, so nothing is transposed. A row of the product is a pair
// of adjacent output pixels x 4 channels, and each quad of input pixels meets a band that keeps them apart.
// Block: `channels` channels of `rows` x `columns` outputs, over several items if the rows are short. In
// shared
//        memory each word of channels has a plane of its own.
// Warp:  one such plane. It slides down the rows, and puts each row of outputs in place of a spent input.
// Should win on 7x7 and larger filters, unless the layer is small.
#include "device/kernel/tensor_core.cuh"
#include "device/kernel/warp.cuh"
#include "variants/common/quantized.cuh"
#include "variants/common/transfer.cuh"
#include "variants/common/weights.cuh"
#include "variants/depthwise/common/place.cuh"
#include "variants/quantized/geometry.cuh"

using convtune::quantized::WordPlanes;

constexpr WordPlanes planes = FROM_HOST(WordPlanes);
constexpr int words = config::channels / 4, threads = words * warp_size, pieces = words / planes.piece;
constexpr int row_pitch = planes.items * width.inputs(), item_pairs = width.outputs / 2;
// A fragment is two quads. They are numbered on through the rows.
constexpr int filter_quads = height.filter * planes.quads, input_quads = height.inputs() * planes.quads;
constexpr int fragments = ceil_div(input_quads, 2);
constexpr int packed_row = 4 * planes.quads + 1;

using Block = PlaceOfMany<planes.items, config::channels>;
using Piece = Vector<u32, planes.piece>;

// [word, row, a zero and the taps, channel in the word]
PACKING_KERNEL(quantized_quads_pack) {
  pack_weights<Weight>(
      args, round_up(layer::k, config::channels) * height.filter * packed_row, [&](UIndex i) {
        const int channel = take(i, 4), tap = take(i, packed_row) - 1, row = take(i, height.filter);
        return source_weight(args, 4 * i + channel, 0, 0, row, tap);
      });
}

// Of the block's input or output, whose rows have so many columns.
template <int columns, class Has, class Offset>
INLINE auto piece_places(const Block& block, Index item_stride, Has has, Offset offset) {
  return [=](int i, int /*plane*/, int row) {
    const auto [item, column, piece] = unflatten<planes.items, columns, pieces>(i);
    const int word = piece * planes.piece;
    return PiecePlace{
        word * planes.pitch + row * row_pitch + item * width.inputs() + column,
        item * item_stride + offset(row, column) + 4 * word,
        static_cast<bool>(block.has_item(item) & block.has_channel(4 * word) & has(row, column))};
  };
}

INLINE void stage(const KernelArgs& args, const Block& block, u32 padding) {
  const auto place_at = piece_places<width.inputs()>(
      block, block.from.n,
      [=](int row, int column) {
        return block.d.has_input(0) & block.h.is_inside(row) & block.w.is_inside(column);
      },
      [=](int row, int column) { return block.input_offset(0, row, column); });
  const In* const first = input_of(args) + block.input;
  Transfer<threads, 1, height.inputs(), row_pitch * pieces, 48 / planes.piece>::through_registers(
      [&](const TransferItem& item) {
        const auto at = item.address(place_at);
        Piece piece;
        UNROLL
        for (u32& word : piece.words) word = padding;
        if (item.exists & at.in_tensor)
          piece =
              load_global<planes.piece>(reinterpret_cast<const u32*>(first + at.own.global + at.step.global));
        return piece;
      },
      [&](const TransferItem& item, const Piece& piece) {
        u32* const to = item.address(place_at).in_shared(shared_memory<u32>());
        UNROLL
        for (int i = 0; i < planes.piece; ++i) to[i * planes.pitch] = piece.words[i];
      });
}

INLINE void flush(const KernelArgs& args, const Block& block) {
  const auto place_at = piece_places<width.outputs>(
      block, block.to.n,
      [=](int row, int column) { return block.h.is_stored(row) & block.w.is_stored(column); },
      [=](int row, int column) { return block.output_offset(0, row, column); });
  Out* const first = output_of(args) + block.output;
  Transfer<threads, 1, height.outputs, planes.items * width.outputs * pieces, 8>::through_registers(
      [&](const TransferItem& item) {
        const u32* const from = item.address(place_at).in_shared(shared_memory<u32>());
        Piece piece{};
        UNROLL
        for (int i = 0; i < planes.piece && item.exists; ++i) piece.words[i] = from[i * planes.pitch];
        return piece;
      },
      [&](const TransferItem& item, const Piece& piece) {
        const auto at = item.address(place_at);
        store_global_if(at.in_tensor, reinterpret_cast<u32*>(first + at.own.global + at.step.global), piece);
      });
}

class WarpPlane {
 public:
  // `word` counts through the layer's channels.
  INLINE WarpPlane(const KernelArgs& args, Index word)
      : epilogue_(args, smaller(4 * word, layer::k - 4) + lane_index() % 2 * 2) {
    // A lane's word links input pixel lane % 4 of a quad to output pixel lane / 16, in channel lane / 4 % 4.
    const int lane = lane_index();
    const u32* const own =
        packed_weights_of<u32>(args) + word * height.filter * packed_row + 1 + lane % 4 - lane / 16;
    UNROLL
    for (int i = 0; i < filter_quads; ++i)
      bands_[i] = load_global<1>(own + i / planes.quads * packed_row + i % planes.quads * 4).words[0];
  }

  INLINE void run(u32* plane, u32 padding) {
    UNROLL
    for (u32& band : bands_) band &= 0xffu << lane_index() / 4 % 4 * 8;
    u32* starts[2];  // of the lane's two pairs
    bool exist[2];
    UNROLL
    for (int half = 0; half < 2; ++half) {
      const u32 wanted = lane_index() / 4 + 8 * half, pair = smaller(wanted, planes.items * item_pairs - 1);
      starts[half] = plane + pair / item_pairs * width.inputs() + pair % item_pairs * 2;
      exist[half] = wanted == pair;
    }
    int start_values[4]{};  // take x_zero out
    if constexpr (has_quantizer<QuantKey::x_zero>) {
      const u32 zeros[]{padding, padding, padding, padding};
      UNROLL
      for (int quad = 0; quad < filter_quads; quad += 2) multiply(start_values, zeros, quad);
    }
    int sums[height.outputs][4];
    UNROLL
    for (int i = 0; i < height.outputs * 4; ++i) sums[i / 4][i % 4] = -start_values[i % 2];

    // A load cannot pass a store of outputs, so it is made early.
    constexpr int ahead = 2;
    u32 inputs[fragments][4];
    UNROLL
    for (int next = 0; next < fragments + ahead; ++next) {
      if (next < fragments) load(inputs[next], starts, next);
      const int fragment = next - ahead, last_row = (2 * fragment + 1) / planes.quads;
      UNROLL
      for (int back = height.filter; back >= 0; --back) {
        const int row = last_row - back, quad = 2 * fragment - row * planes.quads;
        if (fragment < 0 || !inside(row, height.outputs) || quad >= filter_quads) continue;
        if (!is_void(2 * fragment) || !is_void(2 * fragment + 1)) multiply(sums[row], inputs[fragment], quad);
        if (quad + 2 >= filter_quads) finish(sums[row], starts, exist, row);
      }
    }
  }

 private:
  static INLINE constexpr bool is_void(int quad) {
    return !has_quantizer<QuantKey::x_zero> && height.never_inside(quad / planes.quads);
  }

  static INLINE void load(u32 (&fragment)[4], u32* const (&starts)[2], int number) {
    UNROLL
    for (int i = 0; i < 4; ++i) {
      const int quad = smaller(2 * number + i / 2, input_quads - 1);
      fragment[i] =
          starts[i % 2][quad / planes.quads * row_pitch + quad % planes.quads * 4 + lane_index() % 4];
    }
  }

  // The fragment starts at this quad of the filter, which may be -1.
  INLINE void multiply(int (&sums)[4], const u32 (&fragment)[4], int quad) const {
    const u32 matrix[]{quad >= 0 ? bands_[quad] : 0, quad + 1 < filter_quads ? bands_[quad + 1] : 0};
    mma_of_bytes<In, Weight>(sums, fragment, matrix);
  }

  INLINE void finish(const int (&sums)[4], u32* const (&starts)[2], const bool (&exist)[2], int row) const {
    __syncwarp();  // all have read this row
    UNROLL
    for (int half = 0; half < 2; ++half) {
      store_shared_if(exist[half],
                      reinterpret_cast<Out*>(starts[half] + row * row_pitch) + lane_index() % 4 * 2,
                      epilogue_.finish(sums + 2 * half));
    }
  }

  const QuantizedEpilogue<2> epilogue_;
  u32 bands_[filter_quads];
};

KERNEL(quantized_quads, threads, planes.blocks_per_sm) {
  const Tensors tensors = Tensors(args).with_batch_as_rows();
  UIndex job = blockIdx.x;
  const Index channel = take(job, ceil_div(layer::k, config::channels)) * config::channels;
  const Dims number = take_tile(job, tensors.size);
  const Block block(tensors, job * planes.items, channel, number);
  const int warp = warp_index();
  wait_for_earlier_kernels();

  const u32 padding = InputQuantizer(args).padding<4>().words[0];
  WarpPlane own(args, channel / 4 + warp);
  stage(args, block, padding);
  __syncthreads();
  own.run(shared_memory<u32>() + warp * planes.pitch, padding);
  __syncthreads();
  flush(args, block);
}
