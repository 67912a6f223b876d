// How a block of wgrad.patches ends. Its warps lay their sums out in shared memory as the weights lie, since
// scattered stores to global memory take longer than the products of many layers. Then all threads add up the
// images of the warps that shared the points, and store whole vectors.
#pragma once

#include "device/kernel/shared.cuh"
#include "variants/wgrad/patch_products.cuh"

constexpr Image image = tiling.image;
using Images = SharedArray<float, tiling.point_warps * image.size()>;

class Storer {
 public:
  INLINE Storer(const KernelArgs& args, Out* bias_gradient, const Panel& panel, Images& images)
      : args_(args), bias_gradient_(bias_gradient), panel_(panel), images_(images.data()) {}

  INLINE void finish(Multiplier::Sums& sums, const Share& share) const {
    __syncthreads();
    lay_weights(sums, share);
    lay_biases(sums, share);
    __syncthreads();
    store_weights();
    if constexpr (tiling.bias_parts > 0) store_biases();
  }

 private:
  static constexpr int group_channels = tiling.input.bundle_channels / tiling.bundle_groups;
  static constexpr int all_taps = filter.volume(), bundle_columns = tiling.gradient.cells * cell_channels;
  static constexpr int column_size = config::taps * image.channels;

  static INLINE int cell_of(const Share& share, int unit, int sum) {
    return share.first_cell + (tiling.pairs_gradient ? unit : 2 * unit + sum / 2);
  }
  static INLINE int column_of(const Share& share, int unit, int sum) {
    return share.first_column + unit * Gradients::unit_channels + Gradients::channel_of_sum(sum);
  }

  // The sums of channels from two groups of a bundle are dropped.
  INLINE void lay_weights(const Multiplier::Sums& sums, const Share& share) const {
    constexpr int width =
        tiling.pairs_gradient && !image.has_adjacent_taps && group_channels % 2 == 0 ? 2 : 1;
    float* const own =
        images_ + share.point_warp * image.size() + share.bundle * bundle_columns * image.pitch;
    UNROLL
    for (int i = 0; i < 4 * weight_fragments; i += width) {
      const Triple<int> fragment = unflatten<along<1>.box, Inputs::units, Gradients::units>(i / 4);
      const int number = cell_of(share, fragment.h, i % 4), column = column_of(share, fragment.w, i % 4);
      const Triple<int> cell = Share::cell_at(number);
      const int tap = (cell.d * along<1>.box + fragment.d) * along<2>.box + cell.h;
      int channel = cell.w * cell_channels + Inputs::channel_of_sum(i % 4) % cell_channels;
      if constexpr (tiling.bundle_groups > 1)
        channel -= static_cast<UIndex>(panel_.first_column + column) / layer::k_per_group * group_channels;
      const bool exists =
          (config::row_warps * tiling.warp_cells == row_cells || number < row_cells) &
          (image.channels == tiling.input.cells * cell_channels || inside(channel, image.channels));
      const int at = image.has_adjacent_taps ? channel * config::taps + tap : tap * image.channels + channel;
      if (exists)
        store_shared(own + column * image.pitch + at, Vector<float, width>::from(sums[i / 4] + i % 4));
    }
  }

  INLINE void lay_biases(Multiplier::Sums& sums, const Share& share) const {
    float* const own = images_ + share.point_warp * image.size() + image.weights() +
                       share.bundle * (image.biases / config::bundles);
    UNROLL
    for (int unit = 0; unit < fragments - weight_fragments; ++unit) {
      float* const fragment = sums[weight_fragments + unit];
      Summed::settle_points(fragment);
      const int first =
          (sums_input ? share.first_cell * cell_channels : share.first_column) + unit * Summed::unit_channels;
      UNROLL
      for (int i = 0; i < 4; ++i) {
        if (share.has_biases() && Summed::holds_points(i))
          own[first + Summed::channel_of_sum(i)] = fragment[i];
      }
    }
  }

  // Over all images, in a fixed order.
  template <int width>
  INLINE void add_up(float* sums, int at) const {
    UNROLL
    for (int i = 0; i < tiling.point_warps; ++i) {
      const Vector<float, width> part = load_shared<width>(images_ + i * image.size() + at);
      UNROLL
      for (int j = 0; j < width; ++j) sums[j] = i == 0 ? part[j] : sums[j] + part[j];
    }
  }

  // Negative if the layer lacks that column of the panel.
  INLINE Index out_channel_of(u32 column) const {
    constexpr Index channels = tiling.gradient.bundle_channels;
    const Triple<int> place = unflatten<1, config::bundles, bundle_columns>(column);
    const Index in_bundle = panel_.first_column + place.w;
    const Index out_channel = (panel_.first_bundle + place.h) * channels + in_bundle;
    const bool exists = (channels % bundle_columns == 0 || in_bundle < channels) &
                        (layer::k % (config::bundles * channels) == 0 || out_channel < layer::k);
    return exists ? out_channel : -1;
  }

  // Where an element of a column lies in its filter; negative if beyond. A panel's taps follow each other.
  INLINE Index place_in_filter(u32 element) const {
    const Triple<int> first = panel_.first_tap;
    const int first_tap = (first.d * filter.h + first.h) * filter.w + first.w;
    const int taps = smaller(filter.d - first.d, along<0>.box) * smaller(filter.h - first.h, along<1>.box) *
                     smaller(filter.w - first.w, along<2>.box);
    const Index channels = group_channels - panel_.first_channel;
    if constexpr (image.has_adjacent_taps) {
      const int channel = element / config::taps, tap = element % config::taps;
      return tap < taps && channel < channels ? (panel_.first_channel + channel) * all_taps + first_tap + tap
                                              : -1;
    } else {
      const int tap = element / image.channels, channel = element % image.channels;
      return tap < taps && channel < channels
                 ? (first_tap + tap) * group_channels + panel_.first_channel + channel
                 : -1;
    }
  }

  INLINE void store_weights() const {
    constexpr int vectors = image.columns * column_size / image.width,
                  passes = ceil_div(vectors, block_threads);
    constexpr int batch = smaller(passes, ceil_div(8, tiling.point_warps));
    constexpr bool has_whole_filters = column_size == all_taps * group_channels;
    NO_UNROLL
    for (u32 first = threadIdx.x; first < vectors; first += batch * block_threads) {
      float sums[batch][image.width];
      UNROLL
      for (int i = 0; i < batch; ++i) {
        const u32 element = smaller(first + i * block_threads, vectors - 1u) * image.width;
        add_up<image.width>(sums[i], element + element / column_size * (image.pitch - column_size));
      }
      UNROLL
      for (int i = 0; i < batch; ++i) {
        const u32 element = (first + i * block_threads) * image.width;
        const Index out_channel = out_channel_of(element / column_size);
        const Index place =
            has_whole_filters ? element % column_size : place_in_filter(element % column_size);
        store_vector((element < vectors * image.width) & (out_channel >= 0) & (place >= 0),
                     out_channel * all_taps * group_channels + place, sums[i]);
      }
    }
  }

  INLINE void store_vector(bool exists, Index number, const float* sums) const {
    if constexpr (split_sums.splits > 1) {
      store_global_if(exists, weight_parts(args_, panel_.split) + number,
                      Vector<float, image.width>::from(sums));
    } else if constexpr (layer::out_layout == Layout::nchw && !image.has_adjacent_taps) {
      UNROLL
      for (int i = 0; i < image.width; ++i) store_weight_gradient(exists, args_, number + i, sums[i]);
    } else {
      store_global_if(exists, static_cast<Out*>(args_.output) + number, Vector<Out, image.width>::from(sums));
    }
  }

  INLINE void store_biases() const {
    if (!panel_.has_biases()) return;
    NO_UNROLL
    for (u32 own = threadIdx.x; own < image.biases; own += block_threads) {
      float sum = 0;
      add_up<1>(&sum, image.weights() + own);
      if constexpr (sums_input) {
        store_input_bias(own, sum);
      } else {
        const Index out_channel = out_channel_of(own);
        store_bias_part(out_channel >= 0, args_, bias_gradient_, panel_.split, out_channel, sum);
      }
    }
  }

  // A split has a part for each of the bias's taps in depth and along a row, and for each panel down the
  // filter.
  INLINE void store_input_bias(u32 own, float sum) const {
    const Triple<int> place =
        unflatten<config::bundles, config::row_warps * tiling.warp_cells, cell_channels>(own);
    const Triple<int> cell = Share::cell_at(place.h);
    const Index in_bundle = panel_.first_channel + cell.w * cell_channels + place.w;
    const int folded_tap = tiling.folds ? in_bundle / layer::c : 0;
    const int z = panel_.first_tap.d + cell.d - along<0>.first_bias_tap;
    const int x = panel_.first_tap.w + cell.h + folded_tap - along<2>.first_bias_tap;
    const int part = (panel_.first_tap.h / along<1>.box * layer::stride.d + z) * layer::stride.w + x;
    const Index channel =
        (panel_.first_bundle + place.d) * tiling.input.bundle_channels + in_bundle - folded_tap * layer::c;
    const bool exists = (place.h < row_cells) & (in_bundle < tiling.input.bundle_channels) &
                        (channel < layer::c) & inside(z, layer::stride.d) & inside(x, layer::stride.w);
    store_bias_part(exists, args_, bias_gradient_, panel_.split * tiling.bias_parts + part, channel, sum);
  }

  const KernelArgs& args_;
  Out* bias_gradient_;
  const Panel& panel_;
  float* images_;
};
