// A tile's inputs with their halo, one chunk of channels at a time, as [position][channel] in shared memory.
// Each input is loaded once; the taps are shifted views of the patch.
#pragma once

#include "variants/common/input.cuh"
#include "variants/igemm/tile.cuh"

constexpr int patch_bytes = derived::patch_bytes;
constexpr bool async_patch = derived::async_patch;

// Fills patches in vectors of 16 bytes, each made of pieces that are adjacent in global memory too.
class PatchLoader {
  static constexpr bool planar = layer::layout == Layout::nchw;
  static constexpr int vector_channels = 16 / sizeof(In);
  static constexpr int piece = derived::load_channels, pieces = vector_channels / piece;
  static constexpr int positions = tile_items * Depth::inputs * Height::inputs * Width::inputs;
  static constexpr int position_vectors = chunk_channels / vector_channels;
  static constexpr int vectors = positions * position_vectors, rounds = ceil_div(vectors, threads);
  static constexpr bool whole_chunks = config::splits * chunks * chunk_channels == layer::c_per_group;

 public:
  INLINE explicit PatchLoader(const Tile& tile)
      : channel_stride_(input_strides(tile.extents).channel),
        first_channel_(tile.split * chunks * chunk_channels) {
    const Extents& e = tile.extents;
    const Strides strides = input_strides(e);
    UNROLL
    for (int round = 0; round < rounds; ++round) {
      UIndex position = planar ? vector(round) % positions : vector(round) / position_vectors;
      const int w = take(position, Width::inputs), h = take(position, Height::inputs);
      const int d = take(position, Depth::inputs), item = position;
      const Index x = coordinate<Width>(tile.first.x, tile.phase.w, w);
      const Index y = coordinate<Height>(tile.first.y, tile.phase.h, h);
      const Index z = coordinate<Depth>(tile.first.z, tile.phase.d, d);
      const bool exists = has_vector(round) && tile.first.item + item < e.n && inside(z, e.in.d) &&
                          inside(y, e.in.h) && inside(x, e.in.w);
      source_[round] = exists ? strides.pixel(tile.first.item + item, z, y, x) + tile.group * strides.group +
                                    channel_in_chunk(round) * channel_stride_
                              : -1;
      destination_[round] = item * derived::item_pitch + Depth::input_bytes(d) + Height::input_bytes(h) +
                            Width::input_bytes(w) + channel_in_chunk(round) * sizeof(In);
    }
  }

  // For an async_patch: starts the copy of a chunk, or of one of its `parts`.
  INLINE void start_copy(const KernelArgs& args, char* patch, int chunk, int part, int parts) const {
    UNROLL
    for (int round = 0; round < rounds; ++round) {
      if (round % parts != part || !has_vector(round)) continue;
      UNROLL
      for (int i = 0; i < pieces; ++i) {
        stage_input<piece>(reinterpret_cast<In*>(patch + destination_[round]) + i * piece, args,
                           offset(round, chunk, i), exists(round, chunk, i));
      }
    }
  }

  // Otherwise a chunk waits in registers, between fetch() and deposit(), while the last one is multiplied.
  INLINE void fetch(const KernelArgs& args, int chunk) {
    UNROLL
    for (int round = 0; round < rounds; ++round) {
      UNROLL
      for (int i = 0; i < pieces; ++i)
        held_[round][i] = load_input<piece>(args, offset(round, chunk, i), exists(round, chunk, i));
    }
  }

  INLINE void deposit(char* patch) const {
    UNROLL
    for (int round = 0; round < rounds; ++round) {
      const auto& held = held_[round];
      Vector<u32, 4> joined;
      UNROLL
      for (int word = 0; word < 4; ++word) {
        if constexpr (piece < per_word) {
          joined.words[word] = __byte_perm(held[2 * word].words[0], held[2 * word + 1].words[0], 0x5410);
        } else {
          joined.words[word] = held[word * per_word / piece].words[word % (piece / per_word)];
        }
      }
      if (has_vector(round)) store_shared(reinterpret_cast<u32*>(patch + destination_[round]), joined);
    }
  }

 private:
  static INLINE UIndex vector(int round) { return round * threads + threadIdx.x; }
  static INLINE bool has_vector(int round) {
    return (round + 1) * threads <= vectors || vector(round) < vectors;
  }

  static INLINE int channel_in_chunk(int round) {
    return (planar ? vector(round) / positions : vector(round) % position_vectors) * vector_channels;
  }

  template <class OnAxis>
  static INLINE Index coordinate(Index first_point, int phase, int i) {
    return first_point * OnAxis::step + OnAxis::reach(phase).origin + OnAxis::input_distance(i);
  }

  INLINE Index channel(int chunk, int i) const { return first_channel_ + chunk * chunk_channels + i * piece; }
  INLINE Index offset(int round, int chunk, int i) const {
    return source_[round] + channel(chunk, i) * channel_stride_;
  }
  INLINE bool exists(int round, int chunk, int i) const {
    return source_[round] >= 0 &&
           (whole_chunks || channel(chunk, i) + channel_in_chunk(round) < layer::c_per_group);
  }

  Index channel_stride_, first_channel_;
  Index source_[rounds];  // negative in the padding
  int destination_[rounds];
  Vector<In, piece> held_[rounds][pieces];
};

// Reads a warp's pixel fragments from a patch.
class PatchReader {
 public:
  INLINE explicit PatchReader(const WarpPlace& warp) {
    const int matrix = lane_index() / 8;
    UNROLL
    for (int pair = 0; pair < pairs; ++pair) {
      const int pixel = warp.first_pixel + (2 * pair + matrix / 2) * 8 + pixel_of_quad(lane_index() % 8);
      const Point point = point_in_tile(pixel < tile_pixels ? pixel : 0);
      rows_[pair] = point.item * derived::item_pitch + point.z * Depth::pitch + point.y * Height::pitch +
                    point.x * Width::pitch + warp.slice * config::depth * 32 + matrix % 2 * 16;
    }
  }

  static INLINE int tap_bytes(int tap) {
    const Triple<int> position = window_position(tap);
    return Depth::window_bytes(position.d) + Height::window_bytes(position.h) +
           Width::window_bytes(position.w);
  }

  INLINE void load(PixelFragment (&fragments)[pixel_tiles], const char* view, int step) const {
    UNROLL
    for (int pair = 0; pair < pixel_tiles / 2; ++pair) {
      u32 words[4];
      load_matrices<4>(words, view + rows_[pair] + step * 32);
      fragments[2 * pair] = {words[0], words[1]};
      fragments[2 * pair + 1] = {words[2], words[3]};
    }
    if constexpr (pixel_tiles % 2 == 1)
      load_matrices<2>(fragments[pixel_tiles - 1].words, view + rows_[pairs - 1] + step * 32);
  }

 private:
  static constexpr int pairs = ceil_div(pixel_tiles, 2);
  int rows_[pairs];
};
