// depthwise.toeplitz: depthwise convolution on tensor cores, in nchw or, for the largest filters, in nhwc.
// A filter row is a banded (Toeplitz) matrix that turns a run of an input row into 8 outputs.
// Warp:  16 strips of `rows` x `columns` outputs, so one loaded input row serves up to `rows` filter rows.
// Block: one channel. Its `warps_down` x 16 strips are shared among `items` of the batch, and it is
//        `warps_across` warps wide. In 3D it streams through `planes` planes, with `stages` in flight.
// Should win on filters from 5x5 up, and on long 1D filters.
// Should lose on 3x3 filters, where most of each band is zero.
#include "device/kernel/tensor_core.cuh"
#include "variants/depthwise/common/finish.cuh"
#include "variants/depthwise/toeplitz/bands.cuh"

constexpr int rows = config::rows, octets = config::columns / 8;
constexpr int octet_blocks = 8 * width.stride / block_size;  // from one octet's band to the next
constexpr int row_advance = height.input(1, 0);
// The blocks that a warp reads.
constexpr int first_block = geometry.first_block;
constexpr int end_block = smaller(geometry.end_block, (octets - 1) * octet_blocks + band_blocks);

class WarpTile {
 public:
  INLINE WarpTile(const KernelArgs& args, const Block& block)
      : args_(args), block_(block), bands_(args, block.channel), finisher_(args, block.channel) {
    const u32 warp = threadIdx.x / warp_size;
    first_strip_ = warp / config::warps_across * 16;
    first_column_ = warp % config::warps_across * config::columns;
    const u32 strip = smaller(first_strip_ + lane_index() % 16, config::items * strips - 1);
    input_offset_ = strip / strips * geometry.item_pitch + strip % strips * geometry.strip_pitch +
                    first_column_ * width.stride + lane_index() / 16 * block_size;
  }

  // sums_[z] is the output plane that meets the current input plane through tap z.
  INLINE void next_plane() {
    UNROLL
    for (int z = depth.filter - 1; z >= 0; --z) {
      UNROLL
      for (int i = 0; i < rows * octets * 4; ++i) sums_[z][i] = z > 0 ? sums_[z - 1][i] : 0.0f;
    }
  }

  INLINE void multiply(const In* plane) {
    const In* own = plane + input_offset_;
    if constexpr (geometry.bands_in_registers) {
      unrolled<height.input(rows - 1, height.filter - 1) + 1>([&]<int row>() {
        if constexpr (strips > 1 || height.reads(row))
          multiply_row(own + row / strip_rows * geometry.strip_pitch + row % strip_rows * row_size, row);
      });
    } else {
      UNROLL_BY(2)
      for (int strip = 0; strip <= geometry.input_strips - strips; ++strip) {
        UNROLL
        for (int i = 0; i < strip_rows; ++i)
          multiply_row(own + strip * geometry.strip_pitch + i * row_size, strip * strip_rows + i);
      }
    }
  }

  // Of the plane that has met every tap.
  INLINE void stage_output(int plane) const {
    UNROLL
    for (int i = 0; i < rows * octets * 2; ++i) {
      const int row = i / 2 / octets, column = first_column_ + i / 2 % octets * 8 + lane_index() % 4 * 2;
      const int strip = first_strip_ + lane_index() / 4 + i % 2 * 8;
      store_shared(
          shared().planes.outputs[plane] + strip * geometry.output_pitch + row * width.outputs + column,
          finisher_.finish<2>(sums_[depth.filter - 1] + 2 * i, residual(plane, strip, row, column)));
    }
  }

  // Of the same plane. An input that is not finite spoils a whole row of the product, so one column can tell.
  INLINE void watch_output(Witness& witness) const {
    unrolled<rows * octets>([&]<int i>() {
      const float* const sums = sums_[depth.filter - 1] + 4 * i;
      if constexpr (height.is_witness(i / octets, rows)) witness.watch(sums[0], sums[2]);
    });
  }

 private:
  using Fragments = u32[2 * (end_block - first_block)];

  INLINE void multiply_row(const In* row_data, int row) {
    Fragments data;
    UNROLL
    for (int block = 0; block + 1 < end_block - first_block; block += 2)
      load_matrices<4>(data + 2 * block, row_data + block * block_size);
    if constexpr (constexpr int last = end_block - first_block - 1; last % 2 == 0)
      load_matrices<2>(data + 2 * last, row_data + last * block_size);

    UNROLL
    for (int output = 0; output < rows; ++output) {
      const int tap_h = row - output * row_advance;
      if (geometry.bands_in_registers && !inside(tap_h, height.filter)) continue;
      UNROLL
      for (int z = depth.filter - 1; z >= 0; --z) {
        Band band;
        bands_.get(band, z, tap_h);
        unrolled<octets>([&]<int octet>() {
          multiply_band<octet * octet_blocks>(sums_[z] + (output * octets + octet) * 4, data, band);
        });
      }
    }
  }

  // Takes the band's blocks two at a time, if possible in the pairs that ldmatrix put in adjacent registers.
  template <int band_start>
  static INLINE void multiply_band(float* sums, const Fragments& data, const Band& band) {
    constexpr int first = larger(band_start, first_block), end = smaller(band_start + band_blocks, end_block);
    constexpr int single = (end - first) % 2 != 1 ? -1 : (first - first_block) % 2 == 1 ? first : end - 1;
    UNROLL
    for (int block = single == first ? first + 1 : first; block + 1 < end; block += 2)
      mma<In>(sums, data + 2 * (block - first_block), band + block - band_start);
    if constexpr (single >= 0)
      mma_half_depth<In>(sums, data + 2 * (single - first_block), band + single - band_start);
  }

  INLINE Residuals<2> residual(int plane, u32 strip, int row, int column) const {
    const int item = strip / strips, tile_row = strip % strips * rows + row;
    const bool has_row = block_.has_item(item) && block_.d.is_stored(plane) && block_.h.is_stored(tile_row);
    const OutOffset offset =
        block_.output + block_.output_offset(plane, tile_row, column) + item * block_.to.n;
    if constexpr (geometry.store_vector > 1)
      return load_residual<2>(args_, offset, has_row && block_.w.is_stored(column));
    const decltype(Residuals<1>{}[0]) values[] = {
        load_residual<1>(args_, offset, has_row && block_.w.is_stored(column))[0],
        load_residual<1>(args_, offset + block_.to.w, has_row && block_.w.is_stored(column + 1))[0]};
    return Residuals<2>::from(values);
  }

  const KernelArgs& args_;
  const Block& block_;
  const Bands bands_;
  const Finisher<1> finisher_;
  int first_strip_, first_column_, input_offset_;
  float sums_[depth.filter][rows * octets * 4] = {};  // [row][octet][fragment]
};

INLINE void repair_block(const KernelArgs& args) {
  const Tensors tensors(args);
  const ColdThread self;
  const Block block = place_block(tensors, self.block);
  block.repair<threads, 1>(args, tensors, self.thread, 0,
                           [&](int, Triple<int> tap) { return packed_index(block.channel, tap); });
}

KERNEL(depthwise_toeplitz, threads, geometry.blocks_per_sm) {
  constexpr int head_start = streams ? config::stages - 1 : 1;
  const Block block = place_block(Tensors(args), blockIdx.x);
  wait_for_earlier_kernels();
  WarpTile tile(args, block);
  UNROLL
  for (int plane = 0; plane < head_start; ++plane) start_loading(args, block, plane);

  Witness witness;
  NO_UNROLL
  for (int plane = 0; plane < depth.inputs(); ++plane) {
    const int complete = plane - (depth.filter - 1);
    wait_copies<head_start - 1>();
    __syncthreads();
    if constexpr (streams) start_loading(args, block, plane + head_start);
    if (complete > 0) flush(args, block, complete - 1);
    tile.next_plane();
    tile.multiply(shared().planes.inputs[plane]);
    if constexpr (!streams) __syncthreads();  // a single plane's output takes the place of its input
    if (complete >= 0) {
      tile.watch_output(witness);
      tile.stage_output(complete);
    }
  }
  const bool alarmed = __syncthreads_or(witness.is_alarmed());
  flush(args, block, depth.outputs - 1);
  if (!alarmed) return;
  __syncthreads();
  repair_block(args);
}
