// Brings the tile's input, with its halo, to the first stage's buffer.
#pragma once

#include "device/kernel/predicated.cuh"
#include "variants/chain/tiled/warm_cache.cuh"
#include "variants/common/input.cuh"

// One chunk of the first stage's buffer. If the stage is folded, `at` is the first pixel of its window.
struct InputChunk {
  using L = StageLayer<0>;
  static constexpr u32 pixels = design.stages[0].input_rows * design.stages[0].pitch;
  static constexpr u32 count = pixels * design.stages[0].chunks;
  // The values that are adjacent in global memory too.
  static constexpr int width = L::layout == Layout::nhwc ? smaller(L::c & -L::c, per_chunk) : 1;
  static constexpr int bytes = width * sizeof(In);

  Index item;
  Point at;
  int chunk;
  In *place, *raw_place;

  // Adjacent threads read what is adjacent in global memory.
  INLINE InputChunk(const Tile& tile, u32 number) : item(tile.item) {
    constexpr StageDesign d = design.stages[0];
    const Point first = tile.first_point<-1>();
    const int pixel = L::layout == Layout::nhwc ? number / d.chunks : number % pixels;
    chunk = L::layout == Layout::nhwc ? number % d.chunks : number / pixels;
    at = {first.y + pixel / d.pitch, first.x + pixel % d.pitch * (d.is_folded ? d.w.step : 1)};
    place = shared_memory<In>(d.buffer_start + chunk * d.plane_bytes) + pixel * per_chunk;
    raw_place = place + (d.keeps_raw ? d.chunks * d.plane_bytes / sizeof(In) : 0);
  }

  // Calls load(the offset of its pixel, and from there of its i-th value, whether the input has that), and
  // returns the result. Added last, a constant becomes part of the instruction.
  template <class Load>
  INLINE auto at_value(const KernelArgs& args, int i, Load load) const {
    constexpr StageDesign d = design.stages[0];
    const Sizes sizes = sizes_of<L>(args);
    const Strides strides = input_strides<L>(sizes);
    const u32 number = (d.chunks == 1 ? 0 : chunk * per_chunk) + i;
    const int position = d.is_folded ? number / L::c : 0, channel = number - position * L::c;
    const int x = at.x + position * d.w.spacing;
    const bool valid =
        (position < d.w.taps) & (channel < L::c) & inside(at.y, sizes.in.h) & inside(x, sizes.in.w);
    return load(strides.pixel(item, 0, at.y, at.x),
                strides.pixel(0, 0, 0, position * d.w.spacing) + channel * strides.channel, valid);
  }

  INLINE void start_copies(const KernelArgs& args) const {
    UNROLL
    for (int i = 0; i < per_chunk; i += width) {
      at_value(args, i, [&](Index pixel, Index further, bool valid) {
        copy_async<larger(bytes, 4)>(raw_place + i, input_of<L>(args) + pixel + further, valid);
      });
    }
  }

  // Through registers, for an input that cannot be copied.
  template <bool raw>
  INLINE Vector<In, per_chunk> gathered(const KernelArgs& args) const {
    Vector<In, per_chunk> whole{};
    UNROLL
    for (int i = 0; i < per_chunk / width; ++i) {
      const auto piece = at_value(args, i * width, [&](Index pixel, Index further, bool valid) {
        return raw ? load_global_if<width>(valid, input_of<L>(args) + pixel + further)
                   : load_input<width, L>(args, valid ? pixel + further : 0, valid);
      });
      UNROLL
      for (int word = 0; word < piece.word_count; ++word)
        whole.words[i * bytes / 4 + word] |=
            bytes == 2 ? (piece.words[0] & 0xffff) << i % 2 * 16 : piece.words[word];
    }
    return whole;
  }
};

// A thread has several loads in flight before it stores the first.
INLINE void gather_tile(const Tile& tile) {
  constexpr u32 rounds = ceil_div(InputChunk::count, config::threads),
                batch = ceil_div(rounds, ceil_div(rounds, 6));
  const KernelArgs args = tile.args_of<0>();
  NO_UNROLL
  for (u32 first = threadIdx.x; first < InputChunk::count; first += batch * config::threads) {
    const auto chunk = [&](u32 i) {
      return InputChunk(tile, smaller(first + i * config::threads, InputChunk::count - 1));
    };
    Vector<In, per_chunk> values[batch];
    UNROLL
    for (u32 i = 0; i < batch; ++i) values[i] = chunk(i).gathered<InputChunk::L::plain_input>(args);
    UNROLL
    for (u32 i = 0; i < batch; ++i) {
      const bool exists = first + i * config::threads < InputChunk::count;
      store_shared_if(exists, chunk(i).place, values[i]);
      if constexpr (design.stages[0].keeps_raw)
        store_shared_if(exists, chunk(i).raw_place, chunk(i).gathered<true>(args));
    }
  }
}

template <class Visit>
INLINE void for_own_chunks(const Tile& tile, Visit visit) {
  UNROLL_BY(2)
  for (u32 number = threadIdx.x; number < InputChunk::count; number += config::threads)
    visit(InputChunk(tile, number));
}

// Each thread takes them on the chunks that it has copied.
INLINE void take_steps_before(const Tile& tile) {
  using L = InputChunk::L;
  const KernelArgs args = tile.args_of<0>();
  for_own_chunks(tile, [&](const InputChunk& chunk) {
    chunk.at_value(args, 0, [&](Index pixel, Index further, bool valid) {
      const Prologue<per_chunk, L> prologue([&]<StepKey key>() {
        return load_by_channel<key, per_chunk, L>(args, valid ? pixel + further : 0, valid);
      });
      const auto raw = load_shared<per_chunk>(chunk.raw_place);
      float values[per_chunk];
      UNROLL
      for (int i = 0; i < per_chunk; ++i) values[i] = prologue.apply(i, raw[i]);
      store_shared(chunk.place, valid ? Vector<In, per_chunk>::from(values) : raw);
    });
  });
}

INLINE void stage_tile(const Tile& tile) {
  constexpr int first_wave = design.first_wave;
  if constexpr (design.copies_input)
    for_own_chunks(tile, [&](const InputChunk& chunk) { chunk.start_copies(tile.args); });
  // The blocks that start later find the cache filled.
  if (blockIdx.x < first_wave) warm_cache(tile.args, tile.operands);
  commit_copies();
  if constexpr (!design.copies_input) gather_tile(tile);
  wait_copies<0>();
  if constexpr (design.copies_input && !InputChunk::L::plain_input) take_steps_before(tile);
}
