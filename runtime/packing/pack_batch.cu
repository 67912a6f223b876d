// Packs the weights of many layers in one launch, and works out their f32 vectors.
// Block: pack_threads channels of one layer's vectors, or some tiles of its weights.
#include "device/kernel/overlap.cuh"
#include "plan/any_type.cuh"
#include "runtime/packing/fp8_input_scale.cuh"
#include "runtime/packing/fp8_stream.cuh"
#include "runtime/packing/fp8_weights.cuh"
#include "runtime/packing/pack_batch_args.h"

using namespace convtune;

INLINE void take_step(VectorOp op, float value, float& scale, float& bias) {
  switch (op) {
    case VectorOp::add: bias += value; break;
    case VectorOp::subtract: bias -= value; break;
    case VectorOp::multiply: scale *= value, bias *= value; break;
    case VectorOp::divide:
    case VectorOp::divide_by_root: scale /= value, bias /= value; break;
  }
}

template <class Args>
INLINE void fill_vectors(const Args& args, const PackJob& job, int channel) {
  if (channel >= static_cast<int>(job.channels)) return;
  // All loads come first, so that they wait for memory together.
  float values[most_vector_steps];
  UNROLL
  for (int i = 0; i < most_vector_steps; ++i) {
    if (i >= job.steps) break;
    const VectorStep& step = args.steps[job.first_step + i];
    values[i] = step.values == nullptr
                    ? step.number
                    : load_value(step.values, static_cast<DType>(step.type), channel * step.stride);
  }
  float scale = 1, bias = 0;
  UNROLL
  for (int i = 0; i < most_vector_steps; ++i) {
    if (i >= job.steps) break;
    const VectorStep& step = args.steps[job.first_step + i];
    const float value = step.op == VectorOp::divide_by_root ? sqrtf(values[i] + step.number) : values[i];
    take_step(step.op, value, scale, bias);
  }
  const int pitch = round_up(static_cast<int>(job.channels), 4);
  store_global(job.vectors + channel, Vector<float, 1>::from(&scale));
  store_global(job.vectors + pitch + channel, Vector<float, 1>::from(&bias));
}

// Where in the source a lane finds the N units of its cell.
template <int N>
struct Sources {
  int base;
  Vector<u32, N> offsets;

  INLINE bool exists(int i) const { return static_cast<int>(offsets.words[i]) >= 0; }
  INLINE int at(int i) const { return base + static_cast<int>(offsets.words[i]); }
};

using Cell = Vector<u32, pack_cell_bytes / 4>;

// `gather` turns a lane's Sources into its Cell.
template <PackUnit unit, int N, class Gather>
INLINE void pack_tiles(const PackJob& job, u32 block, Gather gather) {
  constexpr int count = pack_tiles_per_warp(unit);
  const u32 first = block * pack_tiles_per_block(unit) + threadIdx.x / warp_size * count;
  if (first >= job.tiles) return;
  const auto* table = reinterpret_cast<const u32*>(job.table);
  const u32 lane = threadIdx.x % warp_size;
  Sources<N> sources[count];
  u32 places[count];
  UNROLL
  for (int i = 0; i < count; ++i) {
    const auto entry =
        load_global<pack_entry_words>(table + pack_entry_words * smaller(first + i, job.tiles - 1));
    sources[i] = {static_cast<int>(entry.words[0]), load_global<N>(table + entry.words[1] + N * lane)};
    places[i] = entry.words[2] + load_global<1>(table + entry.words[3] + lane).words[0];
  }
  Cell cells[count];
  UNROLL
  for (int i = 0; i < count; ++i) cells[i] = gather(sources[i]);
  UNROLL
  for (int i = 0; i < count; ++i) {
    if (first + i < job.tiles) store_global(static_cast<u32*>(job.packed) + u64{places[i]} * 4, cells[i]);
  }
}

template <PackUnit unit>
INLINE void move(const PackJob& job, u32 block) {
  constexpr int words = unit == PackUnit::cell ? 4 : 1;
  pack_tiles<unit, 4 / words>(job, block, [&](const Sources<4 / words>& from) {
    Cell cell;
    UNROLL
    for (int i = 0; i < 4 / words; ++i) {
      const auto loaded =
          load_global<words>(static_cast<const u32*>(job.source) + from.at(i) * words, from.exists(i));
      UNROLL
      for (int word = 0; word < words; ++word) cell.words[i + word] = loaded.words[word];
    }
    return cell;
  });
}

INLINE float rounded(float value, Arithmetic type) {
  return type == Arithmetic::tf32 ? __uint_as_float(to_tf32(value)) : rounded_to(stored_as(type), value);
}

template <class Source, class Packed>
INLINE void convert(const PackJob& job, u32 block) {
  constexpr int count = pack_cell_bytes / sizeof(Packed);
  pack_tiles<PackUnit::element, count>(job, block, [&](const Sources<count>& from) {
    float values[count];
    UNROLL
    for (int i = 0; i < count; ++i)
      values[i] = load_global<1>(static_cast<const Source*>(job.source) + from.at(i), from.exists(i))[0];
    if constexpr (is_same<Packed, float>) {
      UNROLL
      for (float& value : values) value = rounded(value, static_cast<Arithmetic>(job.rounding));
    }
    const auto packed = Vector<Packed, count>::from(values);
    return Cell{{packed.words[0], packed.words[1], packed.words[2], packed.words[3]}};
  });
}

template <class Args>
INLINE void pack_batch(const Args& args) {
  const int number = job_of(args, blockIdx.x);
  const PackJob job = args.jobs[number];
  const u32 block = blockIdx.x - args.first_block[number];
  const u32 vector_blocks = ceil_div(job.channels, u32{pack_threads});
  wait_for_earlier_kernels();
  if (block < vector_blocks)
    return fill_vectors(args, job, static_cast<int>(block * pack_threads + threadIdx.x));

  if (job.unit == PackUnit::cell) return move<PackUnit::cell>(job, block - vector_blocks);
  if (job.unit == PackUnit::word) return move<PackUnit::word>(job, block - vector_blocks);
  with_type(static_cast<DType>(job.source_type), [&]<class Source>(Source) {
    with_type(static_cast<DType>(job.packed_type),
              [&]<class Packed>(Packed) { convert<Source, Packed>(job, block - vector_blocks); });
  });
}

DEFINE_KERNEL(pack_few_layers, FewLayersArgs, pack_threads, 5) { pack_batch(args); }
DEFINE_KERNEL(pack_many_layers, ManyLayersArgs, pack_threads, 5) { pack_batch(args); }

// Thread: one item and channel.
DEFINE_KERNEL(pack_modulation, ModulationArgs, pack_threads, 1) {
  const i64 number = i64{blockIdx.x} * pack_threads + threadIdx.x;
  const i64 item = number / args.channels, channel = number % args.channels;
  wait_for_earlier_kernels();
  if (item >= args.items) return;
  float values[most_item_steps];
  UNROLL
  for (int i = 0; i < most_item_steps && i < args.step_count; ++i) {
    const ItemStep& step = args.steps[i];
    values[i] = load_value(step.values, step.type, item * step.item_stride + channel * step.channel_stride);
  }
  const i64 place = item * args.item_stride + channel;
  float scale = args.scale != nullptr ? load_global<1>(args.scale + place)[0] : 1;
  float shift = args.shift != nullptr ? load_global<1>(args.shift + place)[0] : 0;
  if (args.moments != nullptr) {
    const float* const mean = args.moments + item * args.groups + channel / (args.channels / args.groups);
    scale /= sqrtf(load_global<1>(mean + args.items * args.groups)[0] + args.epsilon);
    shift = fmaf(-load_global<1>(mean)[0], scale, shift);
  }
  UNROLL
  for (int i = 0; i < most_item_steps && i < args.step_count; ++i)
    take_step(args.steps[i].op, values[i], scale, shift);
  store_global(args.new_scale + number, Vector<float, 1>::from(&scale));
  store_global(args.new_shift + number, Vector<float, 1>::from(&shift));
}
