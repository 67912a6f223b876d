// norm_stats: the scale and the shift that normalise each item and group.
// Block: some columns of one item, and one split of their positions. A second kernel joins a group's splits.
// Thread: config::vectors loads at a time. It sums their distances from their own mean in f32, and keeps its
//         totals in double, so a mean far above the spread costs no precision. Every order is fixed.
#include "device/kernel/shared.cuh"
#include "variants/common/epilogue.cuh"
#include "variants/common/input.cuh"
#include "variants/norm/geometry.cuh"

using convtune::NormGeometry;

constexpr NormGeometry geometry = FROM_HOST(NormGeometry);
constexpr bool planar = layer::layout == Layout::nchw;
constexpr int width = geometry.width, strand_width = geometry.strand_width, strands = width / strand_width;
constexpr int column_channels = planar ? 1 : width, strand_channels = planar ? 1 : strand_width;
constexpr Index columns = layer::c / column_channels, slabs = ceil_div(columns, geometry.across);
constexpr int threads = geometry.across * geometry.along;

// Of distances from the group's first element.
struct alignas(16) Sums {
  double plain, squared;

  INLINE void operator+=(const Sums& other) { plain += other.plain, squared += other.squared; }
};
static_assert(sizeof(Sums) == convtune::norm_sums_bytes);

INLINE Index positions_of(const Sizes& sizes) { return sizes.in.volume() / (planar ? width : 1); }

INLINE Index splits_of(const Sizes& sizes) {
  return smaller(ceil_div(geometry.wanted_blocks, sizes.n * slabs),
                 ceil_div(positions_of(sizes), geometry.along * config::vectors));
}

INLINE float first_of_group(const KernelArgs& args, const Strides& strides, Index item, Index group) {
  return load_global<1>(input_of(args) + item * strides.n + group * strides.group)[0];
}

// [item][strand][split]
INLINE u32* words_of_sums(const KernelArgs& args, i64 number) {
  return static_cast<u32*>(args.workspace) + number * (sizeof(Sums) / 4);
}

// Adds up `count` Sums that lie `pitch` apart, into the first. `own` is that of the thread at `place` among
// them.
template <int count, int pitch, int each>
INLINE void add_in_block(Sums* own, int place) {
  UNROLL
  for (int half = count / 2; half > 0; half /= 2) {
    __syncthreads();
    UNROLL
    for (int i = 0; i < each && place < half; ++i) own[i * threads] += own[i * threads + half * pitch];
  }
}

class ColumnReader {
 public:
  INLINE ColumnReader(const KernelArgs& args, const Extents& e, Index item, Index column)
      : size_(e.in), strides_(input_strides(e)), positions_(positions_of(e)) {
    start_ = input_of(args) + item * strides_.n + column * column_channels * strides_.channel;
    UNROLL
    for (int s = 0; s < strands; ++s)
      origins_[s] = first_of_group(args, strides_, item,
                                   (column * column_channels + s * strand_channels) / layer::c_per_group);
  }

  // Positions beyond the end read the first one again, and count for nothing.
  INLINE void add_batch(Index first, Sums* sums) const {
    Vector<In, width> loaded[config::vectors];
    float weights[config::vectors], count = 0;
    UNROLL
    for (int v = 0; v < config::vectors; ++v) {
      const bool exists = first + v * geometry.along < positions_;
      loaded[v] = load_global<width>(start_ + offset_of(exists ? first + v * geometry.along : first));
      count += strand_width * (weights[v] = exists ? 1.0f : 0.0f);
    }
    constexpr int values = config::vectors * strand_width;
    UNROLL
    for (int s = 0; s < strands; ++s) {
      const auto value = [&](int i) { return loaded[i / strand_width][s * strand_width + i % strand_width]; };
      float centre = 0, plain = 0, squared = 0;
      UNROLL
      for (int i = 0; i < values; ++i) centre = fmaf(value(i), 1.0f / values, centre);
      UNROLL
      for (int i = 0; i < values; ++i) {
        const float distance = (value(i) - centre) * weights[i / strand_width];
        plain += distance, squared = fmaf(distance, distance, squared);
      }
      const double moved = double{centre} - origins_[s], total = plain + count * moved;
      sums[s] += {total, squared + moved * (plain + total)};
    }
  }

 private:
  INLINE Index offset_of(UIndex position) const {
    position *= planar ? width : 1;
    if constexpr (geometry.is_one_row) return position * strides_.w;
    const Index x = take(position, size_.w), y = take(position, size_.h);
    return strides_.pixel(0, position, y, x);
  }

  const Dims size_;
  const Strides strides_;
  const Index positions_;
  const In* start_;
  float origins_[strands];
};

KERNEL(norm_sums, threads, 1) {
  const Extents e = extents_of(args);
  const Index splits = splits_of(e);
  UIndex block = blockIdx.x;
  const int across = planar ? threadIdx.x / geometry.along : threadIdx.x % geometry.across;
  const int along = planar ? threadIdx.x % geometry.along : threadIdx.x / geometry.across;
  const Index column = take(block, slabs) * geometry.across + across, split = take(block, splits),
              item = block;
  wait_for_earlier_kernels();
  let_next_kernel_start();

  Sums sums[strands] = {};
  if (column < columns) {
    const ColumnReader reader(args, e, item, column);
    constexpr int batch = geometry.along * config::vectors;
    NO_UNROLL
    for (Index first = split * batch + along; first < positions_of(e); first += splits * batch)
      reader.add_batch(first, sums);
  }

  constexpr int shared_count = strands * threads;
  Sums* const own =
      shared_as<SharedArray<Sums, shared_count>, shared_count * sizeof(Sums)>().data() + threadIdx.x;
  UNROLL
  for (int s = 0; s < strands; ++s) own[s * threads] = sums[s];
  add_in_block<geometry.along, planar ? 1 : geometry.across, strands>(own, along);
  if (along > 0 || column >= columns) return;
  UNROLL
  for (int s = 0; s < strands; ++s) {
    store_global(words_of_sums(args, ((i64{item} * columns + column) * strands + s) * splits + split),
                 __builtin_bit_cast(Vector<u32, 4>, own[s * threads]));
  }
}

// Block: one item and group.
KERNEL(norm_join, convtune::norm_joining_threads, 1) {
  constexpr int joiners = convtune::norm_joining_threads;
  const Extents e = extents_of(args);
  const Index parts = layer::c_per_group / strand_channels * splits_of(e);
  const Index item = blockIdx.x / layer::groups, group = blockIdx.x % layer::groups;
  wait_for_earlier_kernels();
  let_next_kernel_start();

  const float origin = first_of_group(args, input_strides(e), item, group);
  Sums sums{};
  UNROLL_BY(4)
  for (Index part = threadIdx.x; part < parts; part += joiners)
    sums += __builtin_bit_cast(Sums, load_global<4>(words_of_sums(args, i64{blockIdx.x} * parts + part)));
  Sums* const all = shared_as<SharedArray<Sums, joiners>, joiners * sizeof(Sums)>().data();
  all[threadIdx.x] = sums;
  add_in_block<joiners, 1, 1>(all + threadIdx.x, threadIdx.x);
  __syncthreads();

  const double count = static_cast<double>(e.in.volume()) * layer::c_per_group, moved = all->plain / count;
  const double variance = all->squared / count - moved * moved;
  constexpr u32 epsilon_bits = layer::spec.epsilon_bits;
  const double deviation = sqrt((variance < 0 ? 0 : variance) + __uint_as_float(epsilon_bits));
  NO_UNROLL
  for (Index i = threadIdx.x; i < layer::c_per_group; i += joiners) {
    const Index channel = group * layer::c_per_group + i;
    const float gain = layer::has<StepKey::scale> ? load_global<1>(args.scale + channel)[0] : 1.0f;
    const float bias = load_global<1>(args.bias + channel, layer::has<StepKey::bias>)[0];
    // The shift is for the rounded scale, so that the two cancel the mean.
    const auto scale = static_cast<float>(gain / deviation),
               shift = static_cast<float>(bias - (origin + moved) * scale);
    float* const output = output_of(args) + item * layer::c + channel;
    store_global(output, Vector<float, 1>::from(&scale));
    store_global(output + e.n * layer::c, Vector<float, 1>::from(&shift));
  }
}
