// The depthwise stage. A thread's job is a patch of outputs of two channels, by FMA.
#pragma once

#include "device/kernel/predicated.cuh"
#include "variants/chain/depthwise/moments.cuh"

constexpr int patch_outputs = config::rows * config::columns;

// Each input is loaded and widened once.
INLINE void add_taps(float (&sums)[patch_outputs][2], Point corner, int channel) {
  constexpr DepthwiseChain d = design;
  const In* const inputs =
      pixel_in(d.hidden, corner.y * d.h.step * d.input_columns + corner.x * d.w.step) + channel;
  const In* const weights = shared_memory<In>(d.shared_weights_start) + channel;
  UNROLL
  for (int y = 0; y < d.h.inputs_under(config::rows); ++y) {
    UNROLL
    for (int row = 0; row < config::rows; ++row) {
      const int distance = y - row * d.h.step;
      if (distance % d.h.spacing != 0 || !inside(distance, d.h.span())) continue;
      UNROLL
      for (int tap = 0; tap < d.w.taps; ++tap) {
        const auto weight = load_shared<2>(weights + (distance / d.h.spacing * d.w.taps + tap) * slice);
        UNROLL
        for (int column = 0; column < config::columns; ++column) {
          const int pixel = y * d.input_columns + column * d.w.step + tap * d.w.spacing;
          const auto input = load_shared<2>(inputs + pixel * (d.hidden.pitch / sizeof(In)));
          float* const own = sums[row * config::columns + column];
          own[0] = fmaf(input[0], weight[0], own[0]), own[1] = fmaf(input[1], weight[1], own[1]);
        }
      }
    }
  }
}

INLINE void hand_on(const Block& block, const float (&sums)[patch_outputs][2], Point corner, int channel) {
  constexpr Region region = design.filtered;
  const auto epilogue = shared_epilogue<depthwise_stage, 2>(channel);
  In* const first = pixel_in(region, corner.y * config::tile_w + corner.x) + channel;
  UNROLL
  for (int i = 0; i < patch_outputs; ++i) {
    auto values = finished_pair(epilogue, 0, sums[i]);
    // A channel that only fills the slice meets weights of zero, so it must not be Inf or NaN.
    values.words[0] = block.has_channel(channel) ? values.words[0] : 0;
    const int pixel = i / config::columns * config::tile_w + i % config::columns;
    store_shared(first + pixel * (region.pitch / sizeof(In)), values);
  }
}

template <class L = Depthwise>
INLINE void store_patch(const Block& block, const float (&sums)[patch_outputs][2], Point corner, int channel,
                        int patch) {
  constexpr bool has_whole_rows = L::spec.out.h % config::tile_h == 0,
                 has_whole_columns = L::spec.out.w % config::tile_w == 0;
  const KernelArgs args = block.args_of<depthwise_stage>();
  const Sizes sizes = sizes_of<L>(args);
  const Strides strides = output_strides<L>(sizes);
  const auto epilogue = shared_epilogue<depthwise_stage, 2>(channel);
  const Point at{block.first.y + corner.y, block.first.x + corner.x};
  const Index first = strides.pixel(block.item, 0, at.y, at.x) + block.first_channel() + channel;
  PatchMoments<patch_outputs> moments;
  UNROLL
  for (int i = 0; i < patch_outputs; ++i) {
    const int y = i / config::columns, x = i % config::columns;
    const bool exists = block.has_channel(channel) && (has_whole_rows || at.y + y < sizes.out.h) &&
                        (has_whole_columns || at.x + x < sizes.out.w);
    const Index offset = first + strides.pixel(0, 0, y, x);
    const auto values = finished_pair(epilogue, 0, sums[i], load_residual<2, L>(args, offset, exists));
    store_global_if(exists, output_of<L>(args) + first + strides.pixel(0, 0, y, x), values);
    if constexpr (has_moments) moments.take(i, exists, values);
  }
  if constexpr (has_moments) moments.leave_totals(patch, channel);
}

template <bool is_last = depthwise_stage == last_stage>
INLINE void run_depthwise(const Block& block) {
  constexpr u32 pairs = slice / 2, across = config::tile_w / config::columns;
  NO_UNROLL
  for (u32 number = threadIdx.x; number < patches * pairs; number += config::threads) {
    const int patch = number / pairs, channel = number % pairs * 2;
    const Point corner{static_cast<int>(patch / across * config::rows),
                       static_cast<int>(patch % across * config::columns)};
    float sums[patch_outputs][2] = {};
    add_taps(sums, corner, channel);
    if constexpr (is_last) {
      store_patch(block, sums, corner, channel, patch);
    } else {
      hand_on(block, sums, corner, channel);
    }
  }
}
