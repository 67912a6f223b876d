// A tile's inputs with their halo, one chunk of channels at a time, as [position][channel] in shared memory.
// Each input is loaded once; the taps are shifted views of the patch.
#pragma once

#include "variants/common/input.cuh"
#include "variants/igemm/tile.cuh"

constexpr bool async_patch = layout.async_patch;
constexpr int patch_positions = tile_items * axes.d.inputs * axes.h.inputs * axes.w.inputs;

// Where each input of the patch comes from and goes to. The block works this out once, for all channels.
struct InputPlaces {
  struct alignas(8) Place {
    InOffset source;  // negative in the padding
    int destination_bytes;
  } of_position[patch_positions];

  INLINE void fill(const Tile& tile) {
    const Extents& e = tile.extents;
    NO_UNROLL
    for (UIndex position = threadIdx.x; position < patch_positions; position += threads) {
      UIndex rest = position;
      const int w = take(rest, axes.w.inputs), h = take(rest, axes.h.inputs), d = take(rest, axes.d.inputs);
      const int in_box = take(rest, tile_items);
      const Index item = tile.first.item + in_box;
      const Index x = axes.w.input_at(tile.first.x, tile.phase.w, w);
      const Index y = axes.h.input_at(tile.first.y, tile.phase.h, h);
      const Index z = axes.d.input_at(tile.first.z, tile.phase.d, d);
      const bool exists = item < e.n && inside(z, e.in.d) && inside(y, e.in.h) && inside(x, e.in.w);
      of_position[position] = {
          exists ? input_strides(e).pixel(item, z, y, x) : -1,
          in_box * layout.item_pitch + axes.d.input_bytes(d) + axes.h.input_bytes(h) + axes.w.input_bytes(w)};
    }
  }
};

// Fills patches in vectors of 16 bytes, each made of pieces that are adjacent in global memory too.
// Adjacent threads take adjacent channels in nhwc, and adjacent positions in nchw.
class PatchLoader {
  static constexpr bool planar = layer::layout == Layout::nchw;
  static constexpr int vector_channels = 16 / sizeof(In);
  static constexpr int piece = layout.load_channels, pieces = vector_channels / piece;
  static constexpr int position_vectors = chunk_channels / vector_channels;
  static constexpr int vectors = patch_positions * position_vectors, rounds = ceil_div(vectors, threads);
  static constexpr bool whole_chunks = config::splits * chunks * chunk_channels == layer::c_per_group;

 public:
  INLINE PatchLoader(const KernelArgs& args, const Tile& tile, const InputPlaces& places)
      : args_(input_from(args, tile.group * input_strides(tile.extents).group)),
        places_(places),
        channel_stride_(input_strides(tile.extents).channel),
        first_chunk_(tile.split * chunks) {}

  // For an async_patch: starts the copy of a chunk, or of one of its `parts`.
  INLINE void start_copy(char* patch, int chunk, int part, int parts) const {
    Share shares[rounds];
    UNROLL
    for (int round = part; round < rounds; round += parts) shares[round] = share_of(round);
    UNROLL
    for (int round = part; round < rounds; round += parts) {
      const Share& share = shares[round];
      if (!share.exists) continue;
      const Index channel = first_channel(share, chunk);
      const KernelArgs source = input_from(args_, share.place.source + channel);
      UNROLL
      for (int i = 0; i < pieces; ++i) {
        stage_input<piece>(share.destination(patch) + i * piece, source, i * piece,
                           offset_in(share.place.source) >= 0 && has_piece(channel, i));
      }
    }
  }

  // Otherwise a chunk waits in registers, between fetch() and deposit(), while the last one is multiplied.
  // The padding reads the first pixel and is zeroed later, which spares each load a branch.
  INLINE void fetch(int chunk) {
    UNROLL
    for (int round = 0; round < rounds; ++round) {
      const Share share = share_of(round);
      const Index channel = first_channel(share, chunk);
      const InOffset pixel = map_offsets(share.place.source, [](Index offset) { return larger(offset, 0); });
      const KernelArgs source = input_from(args_, pixel + channel * channel_stride_);
      UNROLL
      for (int i = 0; i < pieces; ++i)
        held_[round][i] = load_input<piece>(source, i * piece * channel_stride_, has_piece(channel, i));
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
      const Share share = share_of(round);
      if (offset_in(share.place.source) < 0) joined = {};
      if (share.exists) store_shared(reinterpret_cast<u32*>(share.destination(patch)), joined);
    }
  }

 private:
  // The vector that this thread moves in a round.
  struct Share {
    bool exists;
    int channel;  // in the chunk
    InputPlaces::Place place;

    INLINE In* destination(char* patch) const {
      return reinterpret_cast<In*>(patch + place.destination_bytes) + channel;
    }
  };

  INLINE Share share_of(int round) const {
    const UIndex number = round * threads + threadIdx.x;
    const bool exists = (round + 1) * threads <= vectors || number < vectors;
    UIndex position = number / position_vectors, vector = number % position_vectors;
    if constexpr (planar) {
      position = number % patch_positions, vector = number / patch_positions;
    } else if constexpr (threads % position_vectors == 0) {
      position = round * threads / position_vectors + threadIdx.x / position_vectors;
      vector = threadIdx.x % position_vectors;
    }
    if (!exists) position = vector = 0;
    return {exists, static_cast<int>(vector) * vector_channels, places_.of_position[position]};
  }

  INLINE Index first_channel(const Share& share, int chunk) const {
    return (first_chunk_ + chunk) * chunk_channels + share.channel;
  }
  static INLINE bool has_piece(Index first_channel, int i) {
    return whole_chunks || first_channel < layer::c_per_group - i * piece;
  }

  const KernelArgs args_;
  const InputPlaces& places_;
  InOffset channel_stride_;
  Index first_chunk_;
  Vector<In, piece> held_[rounds][pieces];
};

// Reads a warp's pixel fragments from a patch.
class PatchReader {
 public:
  INLINE explicit PatchReader(const WarpPlace& warp) {
    const int matrix = lane_index() / 8;
    UNROLL
    for (int pair = 0; pair < pairs; ++pair) {
      const int quad = lane_index() % 8;
      const int pixel =
          warp.first_pixel + (2 * pair + matrix / 2) * 8 + (store_pixels == 2 ? quad : pixel_of_quad(quad));
      const Point point = point_in_tile(pixel < tile_pixels ? pixel : 0);
      rows_[pair] = point.item * layout.item_pitch + point.z * axes.d.pitch + point.y * axes.h.pitch +
                    point.x * axes.w.pitch + warp.slice * config::depth * 32 + matrix % 2 * 16;
    }
  }

  static INLINE int tap_bytes(int tap) {
    const Triple<int> position = window_position(tap);
    return axes.d.window_bytes(position.d) + axes.h.window_bytes(position.h) +
           axes.w.window_bytes(position.w);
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
