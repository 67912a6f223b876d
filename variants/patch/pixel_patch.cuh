// A patch with each pixel's channels adjacent, in chunks of 16 bytes, and its loaders for both layouts.
#pragma once

#include "variants/patch/pipeline.cuh"

constexpr int chunk_bytes = 16, chunk_elements = chunk_bytes / sizeof(In);
// A bundle's channels are padded with zeros to whole chunks.
constexpr int bundle_chunks = derived::bundle_chunks;

// Strips start an odd number of chunks apart, so that ldmatrix meets no bank conflict at any stride.
INLINE int column_bytes(u32 x) {
  return x * derived::pixel_pitch + x / (config::strip * window::stride.w) * derived::strip_padding;
}

INLINE int row_bytes(int plane, int row) { return plane * derived::plane_pitch + row * derived::row_pitch; }

// Copies derived::load_width adjacent channels at a time.
INLINE void load_channels_last(char* destination, const KernelArgs& args, const Shape& shape,
                               const Corner& corner, int first_bundle) {
  constexpr int width = derived::load_width, bundle_pieces = bundle_chunks * chunk_elements / width;
  const Index first = corner.offset(shape.input) + first_bundle * bundle_inputs;
  copy_pieces<patch.d, patch.h, patch.w * bundles_per_block * bundle_pieces>(
      destination, args, first, [&](int i, int d, int h) {
        const auto [x, bundle, piece] = unflatten<patch.w, bundles_per_block, bundle_pieces>(i);
        const int channel = piece * width;
        const bool is_channel = bundle_pieces * width == bundle_inputs || channel < bundle_inputs;
        const u32 pixel_bytes = row_bytes(d, h) + column_bytes(x);
        return Place{static_cast<int>(pixel_bytes / sizeof(In)) + (bundle * bundle_pieces + piece) * width,
                     shape.input.pixel(0, d, h, x) + bundle * bundle_inputs + channel,
                     static_cast<bool>(is_channel & is_input(shape, corner, {d, h, x}))};
      });
}

// One chunk of channels by derived::load_width adjacent pixels, as it lies in planes.
struct PlanarBlock {
  Vector<In, derived::load_width> channels[chunk_elements];

  INLINE Vector<In, chunk_elements> pixel(int x) const {
    Vector<In, chunk_elements> chunk;
    UNROLL
    for (int i = 0; i < 4; ++i) {
      if constexpr (sizeof(In) == 4) {
        chunk.words[i] = channels[i].words[x];
      } else {
        chunk.words[i] = __byte_perm(channels[2 * i].words[x / 2], channels[2 * i + 1].words[x / 2],
                                     x % 2 == 0 ? 0x5410 : 0x7632);
      }
    }
    return chunk;
  }
};

// Reads aligned runs along the rows of each channel, and transposes them in registers.
INLINE void load_planes(char* destination, const KernelArgs& args, const Shape& shape, const Corner& corner,
                        int first_bundle) {
  constexpr int width = derived::load_width, lead = floor_mod(-window::pad.w, width);
  constexpr int runs = ceil_div(lead + patch.w, width), rows = patch.d * patch.h;
  constexpr int chunks = bundles_per_block * bundle_chunks;
  const Index first = corner.offset(shape.input) + first_bundle * bundle_inputs * shape.input.channel;

  const auto read = [&](const Item& item) {
    const auto [chunk, row, run] = unflatten<chunks, rows, runs>(item.i);
    const auto [unused, d, h] = unflatten<1, patch.d, patch.h>(row);
    const auto [none, bundle, in_bundle] = unflatten<1, bundles_per_block, bundle_chunks>(chunk);
    const int x = run * width - lead, channel = in_bundle * chunk_elements;
    const bool valid = item.exists & is_input(shape, corner, {d, h, x});
    const Index source =
        first + shape.input.pixel(0, d, h, x) + (bundle * bundle_inputs + channel) * shape.input.channel;
    const KernelArgs from = input_from(args, source);
    PlanarBlock block;
    UNROLL
    for (int i = 0; i < chunk_elements; ++i) {
      const bool is_channel = bundle_chunks * chunk_elements == bundle_inputs || channel + i < bundle_inputs;
      block.channels[i] = load_input<width>(from, i * shape.input.channel, valid & is_channel);
    }
    return block;
  };
  const auto write = [&](const Item& item, const PlanarBlock& block) {
    const auto [chunk, row, run] = unflatten<chunks, rows, runs>(item.i);
    const auto [unused, d, h] = unflatten<1, patch.d, patch.h>(row);
    UNROLL
    for (int i = 0; i < width; ++i) {
      const int x = run * width - lead + i;
      char* address = destination + (row_bytes(d, h) + column_bytes(x) + chunk * chunk_bytes);
      if (width == 1 || inside(x, patch.w)) store_shared(reinterpret_cast<In*>(address), block.pixel(i));
    }
  };
  constexpr int most_slots = larger(derived::load_registers / int{sizeof(PlanarBlock) / 4}, 1);
  Transfer<1, 1, chunks * rows * runs, most_slots>::through_registers(read, write);
}
