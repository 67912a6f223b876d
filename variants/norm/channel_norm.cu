// channel_norm: bias_act after a norm over the channels of each pixel.
// Block: adjacent pixels of one item.
// Thread: config::lanes of them hold a pixel in their registers, so it is read once. Each takes
// config::pixels
//         pixels, which share the vectors of the steps.
#include "device/kernel/warp.cuh"
#include "variants/common/epilogue.cuh"
#include "variants/common/input.cuh"
#include "variants/norm/geometry.cuh"

using convtune::ChannelNorm;
using convtune::ChannelNormGeometry;

constexpr ChannelNormGeometry geometry = FROM_HOST(ChannelNormGeometry);
constexpr auto kind = static_cast<ChannelNorm>(layer::spec.in_norm);
constexpr int width = geometry.width, vectors = geometry.vectors;
constexpr int pixels_abreast = config::threads / config::lanes;

INLINE Index channel_of(int vector) { return (vector * config::lanes + threadIdx.x % config::lanes) * width; }
INLINE bool exists(int vector) {
  return (vector + 1) * config::lanes * width <= layer::c || channel_of(vector) < layer::c;
}

// A lane's share of a pixel.
class Pixel {
 public:
  OutOffset output;
  bool is_inside;

  INLINE void load(const KernelArgs& args, const Extents& e, Index item, UIndex number) {
    is_inside = number < static_cast<UIndex>(e.in.volume());
    const Index x = take(number, e.in.w), y = take(number, e.in.h), z = number;
    const Strides strides = input_strides(e);
    output = output_strides(e).pixel(item, z, y, x);
    const In* const start = input_of(args) + strides.pixel(item, z, y, x);
    UNROLL
    for (int v = 0; v < vectors; ++v)
      loaded_[v] = load_global<width>(start + channel_of(v) * strides.channel, is_inside && exists(v));
  }

  INLINE void measure() {
    // The second round takes up what the first has rounded, so a mean far above the spread costs no
    // precision.
    if constexpr (kind == ChannelNorm::layer) {
      mean_ = total([](float x) { return x; }) / layer::c;
      correction_ = total([](float x) { return x; }) / layer::c;
    }
    constexpr u32 epsilon_bits = layer::spec.epsilon_bits;
    const float epsilon = __uint_as_float(epsilon_bits), squares = total([](float x) { return x * x; });
    const float root = sqrtf(kind == ChannelNorm::l2 ? squares : squares / layer::c + epsilon);
    factor_ = 1 / (kind == ChannelNorm::l2 && root < epsilon ? epsilon : root);
  }

  INLINE float normed(int vector, int i) const { return centred(vector, i) * factor_; }

 private:
  INLINE float centred(int vector, int i) const {
    return kind == ChannelNorm::layer ? loaded_[vector][i] - mean_ - correction_ : loaded_[vector][i];
  }

  template <class Term>
  INLINE float total(Term term) const {
    float sum = 0;
    UNROLL
    for (int v = 0; v < vectors; ++v) {
      float part = 0;
      UNROLL
      for (int i = 0; i < width; ++i) part += term(centred(v, i));
      sum += exists(v) ? part : 0.0f;
    }
    return sum_across_lanes<config::lanes>(sum);
  }

  Vector<In, width> loaded_[vectors];
  float mean_ = 0, correction_ = 0, factor_ = 0;
};

KERNEL(norm_channels, config::threads, 1) {
  const Extents e = extents_of(args);
  UIndex block = blockIdx.x;
  constexpr int block_pixels = pixels_abreast * config::pixels;
  const Index first =
      take(block, ceil_div(e.in.volume(), block_pixels)) * block_pixels + threadIdx.x / config::lanes;
  const Index item = block;
  wait_for_earlier_kernels();

  Pixel pixels[config::pixels];
  UNROLL
  for (int p = 0; p < config::pixels; ++p) pixels[p].load(args, e, item, first + p * pixels_abreast);
  UNROLL
  for (Pixel& pixel : pixels) pixel.measure();
  UNROLL
  for (int v = 0; v < vectors; ++v) {
    const Index channel = channel_of(v);
    const Prologue<width> prologue([&]<StepKey key>() {
      return load_global<width>(
          vector_of<key>(args) + (layer::step<key>.by_item ? item * layer::c : 0) + channel, exists(v));
    });
    const Epilogue<width> epilogue(args, channel);
    UNROLL
    for (const Pixel& pixel : pixels) {
      float values[width];
      UNROLL
      for (int i = 0; i < width; ++i) values[i] = prologue.apply(i, pixel.normed(v, i));
      if (pixel.is_inside && exists(v))
        store_outputs<width>(args, pixel.output + channel * output_strides(e).channel, values, epilogue);
    }
  }
}
