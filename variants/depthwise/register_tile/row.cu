// depthwise.row: direct depthwise convolution in nchw, plain or transposed.
// Thread: `planes` x `rows` x `columns` outputs of one channel; in 1D its rows are items of the batch. It
//         loads the widest vectors that divide its columns and the row, and gets its halo through L1.
// Warp:   along the row first, so that loads and stores coalesce.
// Block:  `threads` independent threads; no shared memory and no barriers.
// Should win on small filters over rows that are a multiple of 16 bytes.
// Should lose on short or odd rows, where a warp's accesses scatter.
#include "variants/depthwise/register_tile/unstaged.cuh"

KERNEL(depthwise_row, config::threads, 1) {
  const Tensors tensors = Tensors(args).with_batch_as_rows();
  UIndex id = UIndex{blockIdx.x} * config::threads + threadIdx.x;
  if constexpr (changes_layout) return compute_across_channels(args, tensors, id);
  Dims tile;
  Index channel;
  tile.w = take(id, width.tiles(tensors.size.out.w));
  if constexpr (layer::rank == 1) channel = take(id, layer::k);
  tile.h = take(id, height.tiles(tensors.size.out.h));
  tile.d = take(id, depth.tiles(tensors.size.out.d));
  if constexpr (layer::rank > 1) channel = take(id, layer::k);
  if (id >= tensors.size.n) return;
  compute_tile(args, Place(tensors, id, channel, tile));
}
