// The argument of pack_batch.cu's kernels. Kernels and host code share this file.
#pragma once

#include "ops/element_math.h"

namespace convtune {

constexpr int pack_threads = 256;
constexpr int pack_cell_bytes = 16, pack_tile_bytes = 32 * pack_cell_bytes;  // of a lane, and of a warp
constexpr int pack_entry_words = 4;
constexpr int most_vector_steps = 8;  // of one layer

// What a channel's f32 value v does to the layer's result y = sum * scale + bias.
enum class VectorOp : unsigned char {
  add,
  subtract,
  multiply,
  divide,
  divide_by_root,  // y / sqrt(v + number)
};

struct VectorStep {
  const void* values = nullptr;  // null: v is `number`
  float number = 0;
  VectorOp op = VectorOp::add;
  unsigned char type = 0;    // a DType
  unsigned char stride = 0;  // 0: one value for all channels
};

// What a lane loads at a time. The first two need no conversion.
enum class PackUnit : unsigned char { cell, word, element };

// That a warp takes together, so that they wait for memory together.
constexpr int pack_tiles_per_warp(PackUnit unit) { return unit == PackUnit::element ? 2 : 4; }
constexpr int pack_tiles_per_block(PackUnit unit) { return pack_tiles_per_warp(unit) * pack_threads / 32; }

// A tile is 32 packed cells whose sources lie close together. The table has an entry for each, and then the
// patterns. An entry is a base and a pattern for the source's units, and the same for the packed cells. A
// number is the base plus the pattern's offset, and a negative offset stands for zero. Layouts are periodic,
// so a few patterns serve all tiles and stay in the L1 cache.
struct PackJob {
  const void* source = nullptr;
  void* packed = nullptr;
  const int* table = nullptr;
  float* vectors = nullptr;  // scale and bias, each `channels` rounded up to 4 long
  unsigned tiles = 0;
  unsigned channels = 0;  // 0: the layer has no vector
  unsigned short first_step = 0;
  unsigned char steps = 0;
  unsigned char source_type = 0, packed_type = 0, rounding = 0;  // two DTypes and an Arithmetic
  PackUnit unit = PackUnit::element;
};

// Addresses change from call to call, so they travel as the argument, which a CUDA graph records.
template <int capacity>
struct PackBatchArgs {
  static constexpr int most_jobs = capacity, most_steps = 4 * capacity + most_vector_steps;

  unsigned first_block[capacity];  // ascending; all ones past the last job
  PackJob jobs[capacity];
  VectorStep steps[most_steps];
};

// The number of the job that a block works on.
template <class Args>
constexpr int job_of(const Args& args, unsigned block) {
  int number = 0;
  for (int step = Args::most_jobs / 2; step > 0; step /= 2) {
    if (args.first_block[number + step] <= block) number += step;
  }
  return number;
}

constexpr int most_item_steps = 2;

// A step whose vector is a tensor of the running model, with a value for each item and channel.
struct ItemStep {
  const void* values = nullptr;
  long long item_stride = 0, channel_stride = 0;
  VectorOp op = VectorOp::add;
  DType type = DType::f32;
};

// Takes a scale and a shift through such steps, as for squeeze-excite and FiLM. With moments, it first makes
// them those of a norm that has them as its gain and shift.
struct ModulationArgs {
  const float* moments = nullptr;  // [2, items, groups]
  long long groups = 1;
  float epsilon = 0;
  const float *scale = nullptr, *shift = nullptr;  // null: 1 and 0
  long long item_stride = 0;                       // of those two
  long long items = 0, channels = 0;
  int step_count = 0;
  ItemStep steps[most_item_steps];
  float *new_scale = nullptr, *new_shift = nullptr;  // each [items, channels]
};

// A launch copies the whole argument, so a few layers get a small one.
using FewLayersArgs = PackBatchArgs<8>;
using ManyLayersArgs = PackBatchArgs<64>;

}  // namespace convtune
