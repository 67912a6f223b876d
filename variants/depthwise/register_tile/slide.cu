// depthwise.slide: direct depthwise convolution in nhwc, plain or transposed.
// Thread: `channels` adjacent channels of `planes` x `rows` x `columns` outputs. It slides down the rows with
//         its weights in registers, and loads `prefetch` input rows ahead.
// Warp:   adjacent channels first, so that loads and stores coalesce.
// Block:  `threads` independent threads; no shared memory and no barriers.
// Should win on 3x3 filters, strides and dilations, where memory is the limit.
// Should lose on larger 16-bit filters, where its multiplications are.
#include "variants/depthwise/register_tile/unstaged.cuh"

KERNEL(depthwise_slide, config::threads, 1) {
  const Tensors tensors = Tensors(args).with_batch_as_rows();
  UIndex id = UIndex{blockIdx.x} * config::threads + threadIdx.x;
  if constexpr (changes_layout) return compute_with_layout_change(args, tensors, id);
  const Index channel = take(id, layer::k / channels) * channels;
  Dims tile;
  tile.w = take(id, width.tiles(tensors.size.out.w));
  tile.d = take(id, depth.tiles(tensors.size.out.d));
  tile.h = take(id, height.tiles(tensors.size.out.h));
  if (id >= tensors.size.n) return;
  compute_tile(args, Place(tensors, id, channel, tile));
}
