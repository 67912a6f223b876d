// depthwise.slide: direct depthwise convolution in nhwc, plain or transposed.
// Thread: `channels` adjacent channels of `planes` x `rows` x `columns` outputs. It slides down the rows with
//         its weights in registers, and loads `prefetch` input rows ahead.
// Warp:   adjacent channels first, so that loads and stores coalesce.
// Block:  `threads` independent threads; no shared memory and no barriers.
// Should win on 3x3 filters, strides and dilations, where memory is the limit.
// Should lose on larger 16-bit filters, where its multiplications are.
#include "variants/depthwise/register_tile/unstaged.cuh"

KERNEL(depthwise_slide, config::threads, 1) {
  const UIndex id = UIndex{blockIdx.x} * config::threads + threadIdx.x;
  compute_across_channels(args, Tensors(args).with_batch_as_rows(), id);
}
