// chain.depthwise: a depthwise stage with a pointwise one before it, a pointwise one or a norm after it, or
// both. Block: one tile, and one slice of the depthwise channels. It expands the tile's input with its halo
// on tensor cores, filters that by FMA, and projects the result, with a barrier between the stages. Where an
// image is too small to fill the card, the slices of a tile are a cluster, which adds up their shares of the
// projection. It is for inverted residual blocks and separable layers, whose wide tensors then never leave
// the SM.
#include "variants/chain/depthwise/norm.cuh"
#include "variants/chain/depthwise/patches.cuh"
#include "variants/chain/depthwise/pointwise.cuh"
#include "variants/chain/depthwise/staging.cuh"

template <int groups_left>
INLINE void wait_for_stage() {
  wait_copies<groups_left>();
  __syncthreads();
}

template <bool with_expansion = expands, bool with_projection = projects, bool with_norm = norms>
INLINE void run_stages(const Block& block, float* moments) {
  wait_for_earlier_kernels();
  start_copies(block);
  let_next_kernel_start();  // 4% in a row of like blocks
  if constexpr (with_expansion) {
    clear_padding(block);
    wait_for_stage<with_projection ? 2 : 1>();
    expand(block);
  }
  wait_for_stage<with_projection ? 1 : 0>();
  run_depthwise(block);
  if constexpr (with_projection) {
    wait_for_stage<0>();
    project_and_store(block);
  } else if constexpr (with_norm) {
    norm_and_store(block);
  } else if constexpr (has_moments) {
    __syncthreads();
    store_totals_of_tile(block, moments);
  }
}

KERNEL_OF(chain_depthwise, config::threads, config::blocks, KERNEL_ARGUMENT(KernelArgs) args,
          KERNEL_ARGUMENT(Operands) operands, float* moments) {
  if (has_arguments(args, operands)) run_stages(Block(args, operands), moments);
}

KERNEL_OF(chain_depthwise_moments, convtune::chain::moments_threads, 1, KERNEL_ARGUMENT(KernelArgs) args,
          float* moments) {
  if constexpr (has_moments && tiles > 1) join_tiles(args, moments);
}

template <bool of_expansion>
INLINE void pack_pointwise(const KernelArgs& args) {
  constexpr Pointwise of = pointwise<of_expansion>;
  constexpr int count = design.slices * of.slice_bytes() / sizeof(In);
  pack_weights<In>(args, count, [&](UIndex number) {
    constexpr Pointwise p = pointwise<of_expansion>;
    const int in_word = take(number, 2), half = take(number, 2), tile = take(number, 2),
              word = take(number, 4);
    const int column = take(number, 8), step = take(number, p.steps()), group = take(number, p.groups);
    const int output = group * group_columns + column / 2 * 4 + tile * 2 + column % 2;
    const int input = (2 * step + half) * per_chunk + 2 * word + in_word, first = number * slice;
    return source_weight<StageLayer<of_expansion ? 0 : last_stage>>(
        args, output + (of_expansion ? first : 0), input + (of_expansion ? 0 : first), 0, 0, 0);
  });
}

template <bool with_expansion = expands, bool with_projection = projects>
INLINE void pack_stage(const KernelArgs& args, int stage) {
  if constexpr (with_expansion) {
    if (stage == 0) pack_pointwise<true>(args);
  }
  if constexpr (with_projection) {
    if (stage == last_stage) pack_pointwise<false>(args);
  }
  if (stage != depthwise_stage) return;
  constexpr int count = design.slices * design.slice_bytes() / sizeof(In);
  pack_weights<In>(args, count, [&](UIndex number) {
    constexpr Triple<int> filter = Depthwise::filter;
    const int channel = take(number, slice), x = take(number, filter.w), y = take(number, filter.h);
    return source_weight<Depthwise>(args, number * slice + channel, 0, 0, y, x);
  });
}

KERNEL_OF(chain_depthwise_pack, packing_threads, 1, KERNEL_ARGUMENT(KernelArgs) args, i64 stage_number) {
  pack_stage(args, static_cast<int>(stage_number) - 1);
}
