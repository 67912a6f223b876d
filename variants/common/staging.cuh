// A block brings a box of the input to shared memory: with zeros outside the tensor, with the load steps
// applied, and by cp.async where that can be. All threads take part, and the box is there after
// commit_copies(), wait_copies() and a barrier.
//
// A kernel says how the box lies in shared memory by a type. stage_pixels() makes each pixel's channels
// adjacent, from either layout. stage_rows() keeps the rows as the tensor has them.
#pragma once

#include "variants/common/input.cuh"
#include "variants/common/transfer.cuh"

// The first element of a box in a tensor. It may lie outside.
struct Corner {
  Index n, d, h, w;

  template <class Offset>
  INLINE Offset offset(const StridesOf<Offset>& strides) const {
    return strides.pixel(n, d, h, w);
  }
};

// A kernel may give its own `size` and `strides`, in which it has merged axes that the filter ignores.
template <class L = layer>
struct InputBoxOf {
  const KernelArgs& args;
  Dims size;
  typename L::InStrides strides;
  Corner corner;
  Index first_channel = 0;

  INLINE auto first() const { return corner.offset(strides) + first_channel * strides.channel; }
  INLINE bool has_row(int d, int h) const {
    return inside(corner.d + d, size.d) & inside(corner.h + h, size.h);
  }
  INLINE bool has_pixel(int d, int h, int w) const {
    return inside(corner.w + w, size.w) & inside(corner.d + d, size.d) & inside(corner.h + h, size.h);
  }
};
using InputBox = InputBoxOf<>;

// Whether pieces of `width` elements move by cp.async, and so can be on their way while the block computes.
template <int width, class L = layer>
constexpr bool stages_asynchronously = (width * sizeof(typename L::In) >= 4) && L::plain_input;

// For a box of any other shape: place_at(piece, plane, row) gives a PiecePlace, counted from `first`.
template <int threads, int width, int planes, int rows, int pieces, class L = layer, class In, class PlaceAt>
INLINE void stage_pieces(In* shared, const KernelArgs& args, typename L::InOffset first, PlaceAt place_at) {
  constexpr int bytes = width * sizeof(In);
  if constexpr (stages_asynchronously<width, L>) {
    Transfer<threads, planes, rows, pieces, 18>::for_each([&](const TransferItem& item) {
      const auto at = item.address(place_at);
      copy_async<bytes>(at.in_shared(shared),
                        input_of<L>(args) + offset_in(first + at.own.global) + offset_in(at.step.global),
                        at.in_tensor);
    });
  } else {
    KernelArgs from = args;
    Transfer<threads, planes, rows, pieces, bytes <= 4 ? 24 : 6>::through_registers(
        [&](const TransferItem& item) {
          const auto at = item.address(place_at);
          if (!item.shares_own_part()) from = input_from<L>(args, first + at.own.global);
          return load_input<width, L>(from, at.step.global, item.exists & at.in_tensor);
        },
        [&](const TransferItem& item, const Vector<In, width>& piece) {
          store_shared(item.address(place_at).in_shared(shared), piece);
        });
  }
}

// A row is of one channel in nchw, and of all in nhwc. If a view has gaps between its pixels, `width` must
// divide the channels. `Rows` has these constants:
//   channels, planes, rows  of the box; `channels` is 1 in nhwc
//   pieces, width           a row's pieces, and their elements, to which the tensor's rows are aligned
//   lead                    the elements by which a row starts before the corner, to be aligned too
// and offset(channel, plane, row), in elements.
template <int threads, class Rows, class In, class L>
INLINE void stage_rows(In* shared, const InputBoxOf<L>& box) {
  constexpr int pixel_elements = L::layout == Layout::nchw ? 1 : L::c;
  const Index first_in_row = box.corner.w * pixel_elements - Rows::lead;
  stage_pieces<threads, Rows::width, Rows::channels * Rows::planes, Rows::rows, Rows::pieces, L>(
      shared, box.args, box.first() - Rows::lead, [&](int piece, int plane, int h) {
        const auto [unused, channel, d] = unflatten<1, Rows::channels, Rows::planes>(plane);
        const int element = piece * Rows::width;
        const int x = L::has_views ? static_cast<u32>(element) / pixel_elements : 0;
        const bool in_row = inside(first_in_row + element, box.size.w * pixel_elements);
        return PiecePlace{
            Rows::offset(channel, d, h) + element,
            box.strides.pixel(0, d, h, x) + channel * box.strides.channel + (element - x * pixel_elements),
            static_cast<bool>(in_row & box.has_row(d, h))};
      });
}

namespace staging_detail {

// One chunk of channels by `width` adjacent pixels, as it lies in planes.
template <class In, int width>
struct PlanarBlock {
  static constexpr int chunk_elements = 16 / sizeof(In);
  Vector<In, width> channels[chunk_elements];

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
template <int threads, class Pixels, class In, class L>
INLINE void transpose_planes(In* shared, const InputBoxOf<L>& box) {
  constexpr Triple<int> size = Pixels::size;
  constexpr int width = Pixels::width, runs = ceil_div(Pixels::lead + size.w, width), rows = size.d * size.h;
  constexpr int chunk_elements = 16 / sizeof(In), chunks = Pixels::groups * Pixels::group_chunks;
  constexpr bool is_padded = Pixels::group_chunks * chunk_elements > Pixels::group_channels;
  using Block = PlanarBlock<In, width>;
  const auto first = box.first();

  const auto read = [&](const TransferItem& item) {
    const auto [chunk, row, run] = unflatten<chunks, rows, runs>(item.i);
    const auto [unused, d, h] = unflatten<1, size.d, size.h>(row);
    const auto [none, group, in_group] = unflatten<1, Pixels::groups, Pixels::group_chunks>(chunk);
    const int x = run * width - Pixels::lead, channel = in_group * chunk_elements;
    const bool valid = item.exists & box.has_pixel(d, h, x);
    const KernelArgs from =
        input_from<L>(box.args, first + box.strides.pixel(0, d, h, x) +
                                    (group * Pixels::group_channels + channel) * box.strides.channel);
    Block block;
    UNROLL
    for (int i = 0; i < chunk_elements; ++i) {
      const bool is_channel = !is_padded || channel + i < Pixels::group_channels;
      block.channels[i] = load_input<width, L>(from, i * box.strides.channel, valid & is_channel);
    }
    return block;
  };
  const auto write = [&](const TransferItem& item, const Block& block) {
    const auto [chunk, row, run] = unflatten<chunks, rows, runs>(item.i);
    const auto [unused, d, h] = unflatten<1, size.d, size.h>(row);
    UNROLL
    for (int i = 0; i < width; ++i) {
      const int x = run * width - Pixels::lead + i;
      In* const address = shared + (Pixels::offset(d, h, x) + chunk * chunk_elements);
      if (width == 1 || inside(x, size.w)) store_shared(address, block.pixel(i));
    }
  };
  constexpr int most_slots = larger(Pixels::registers / int{sizeof(Block) / 4}, 1);
  Transfer<threads, 1, 1, chunks * rows * runs, most_slots>::through_registers(read, write);
}

}  // namespace staging_detail

// A pixel is some groups of channels, each padded with zeros to chunks of 16 bytes. `Pixels` has the
// constants
//   size                                  of the box
//   groups, group_channels, group_chunks  of a pixel
//   width                                 of a load: channels in nhwc, and pixels in nchw
//   lead, registers                       for nchw: as stage_rows() has it, and those that loads may fill
// and offset(plane, row, x), in elements.
template <int threads, class Pixels, class In, class L>
INLINE void stage_pixels(In* shared, const InputBoxOf<L>& box) {
  if constexpr (L::layout == Layout::nchw) {
    staging_detail::transpose_planes<threads, Pixels>(shared, box);
  } else {
    constexpr Triple<int> size = Pixels::size;
    constexpr int width = Pixels::width, channels = Pixels::group_channels;
    constexpr int pieces = Pixels::group_chunks * 16 / sizeof(In) / width;
    stage_pieces<threads, width, size.d, size.h, size.w * Pixels::groups * pieces, L>(
        shared, box.args, box.first(), [&](int i, int d, int h) {
          const auto [x, group, piece] = unflatten<size.w, Pixels::groups, pieces>(i);
          const bool is_channel = pieces * width == channels || piece * width < channels;
          return PiecePlace{Pixels::offset(d, h, x) + (group * pieces + piece) * width,
                            box.strides.pixel(0, d, h, x) + group * channels + piece * width,
                            static_cast<bool>(is_channel & box.has_pixel(d, h, x))};
        });
  }
}

// A box that passes through registers cannot load ahead, but it can wait in the L2 cache.
template <int threads, int depth, int height, int width, int channels, class L>
INLINE void prefetch_box(const InputBoxOf<L>& box) {
  constexpr bool planar = L::layout == Layout::nchw;
  constexpr int per_request = 64 / sizeof(typename L::In), channel_step = planar ? 1 : per_request;
  constexpr int pixel_step =
      planar ? per_request : larger(per_request / larger(L::c, L::spec.input.pitch), 1);
  constexpr int channel_requests = ceil_div(channels, channel_step);
  constexpr int row_requests = ceil_div(width - 1, pixel_step) + 1;
  const auto first = box.first();
  Transfer<threads, 1, depth, channel_requests * height * row_requests, 1>::for_each([&](const auto& item) {
    const auto [channel, h, request] = unflatten<channel_requests, height, row_requests>(item.i);
    const Index wanted = box.corner.w + smaller(request * pixel_step, width - 1);
    const int d = item.row, x = larger(smaller(wanted, box.size.w - 1), 0) - box.corner.w;
    if (!box.has_pixel(d, h, x)) return;
    prefetch_to_l2(input_of<L>(box.args) + offset_in(first + box.strides.pixel(0, d, h, x) +
                                                     channel * channel_step * box.strides.channel));
  });
}
