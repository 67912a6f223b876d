// channel_norm: bias_act after a norm over the channels of each pixel.
// Block: adjacent pixels of one item.
// Thread: config::lanes of them hold a pixel in their registers, so it is read once. Each takes
//         config::pixels pixels, which share the vectors of the steps.
#include "variants/common/epilogue.cuh"
#include "variants/common/input.cuh"
#include "variants/norm/normed_pixel.cuh"

using convtune::ChannelNormGeometry;

constexpr ChannelNormGeometry geometry = FROM_HOST(ChannelNormGeometry);
constexpr int width = geometry.width, vectors = geometry.vectors;
constexpr int pixels_abreast = config::threads / config::lanes;

// A lane's share of a pixel.
struct Pixel : NormedPixel<width, vectors, config::lanes> {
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
      loaded[v] = load_global<width>(start + channel_of(v) * strides.channel, is_inside && exists(v));
  }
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
    const Index channel = Pixel::channel_of(v);
    const Prologue<width> prologue([&]<StepKey key>() {
      return load_global<width>(
          vector_of<key>(args) + (layer::step<key>.by_item ? item * layer::c : 0) + channel,
          Pixel::exists(v));
    });
    const Epilogue<width> epilogue(args, channel);
    UNROLL
    for (const Pixel& pixel : pixels) {
      float values[width];
      UNROLL
      for (int i = 0; i < width; ++i) values[i] = prologue.apply(i, pixel.normed(v, i));
      if (pixel.is_inside && Pixel::exists(v))
        store_outputs<width>(args, pixel.output + channel * output_strides(e).channel, values, epilogue);
    }
  }
}
