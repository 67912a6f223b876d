// What the description of a kernel on register tiles works out for it.
#pragma once

#include "variants/depthwise/common/axis_tile.cuh"

namespace convtune::depthwise {

struct ThreadTile {
  Int channels = 1;
  Int prefetch = 1;                         // input rows
  Int load_columns = 1, store_columns = 1;  // in a vector
  Flag whole_filter = true;                 // fits the registers; otherwise one row of it does
  Int held_taps = 1, held_pieces = 1;       // of those weights; a piece is 16 bytes
};

// Of depthwise.slide and depthwise.row; see compute_across_channels().
struct WarpShape {
  Int channel_lanes;
};

// How depthwise.staged cuts a layer into contiguous ranges of memory.
// An image is a batch item in nhwc, and one channel of it in nchw. A line is one position of its slowest
// axis, and a band is the lines of one tile's height. Bands are numbered through the whole tensor, and any
// run of them reads one range of the input and writes one range of the output.
struct Bands {
  AxisTile axis;
  Int in_line = 0, out_line = 0;  // elements

  constexpr Int per_image() const { return axis.tiles(axis.out_extent) / axis.output_step; }

  constexpr Int input_begin(unsigned band) const {
    return input_at(band, axis.first_input(first_line(band)));
  }
  constexpr Int input_end(unsigned band) const {
    const Int last_tile = axis.first_input(first_line(band) + axis.output_step - 1);
    return input_at(band, last_tile + (axis.inputs() - 1) * axis.input_step + 1);
  }
  constexpr Int output_begin(unsigned band) const {
    return (image(band) * axis.out_extent + first_line(band)) * out_line;
  }

 private:
  constexpr Int image(unsigned band) const { return static_cast<Int>(band / per_image()); }
  constexpr Int first_line(unsigned band) const {
    return static_cast<Int>(band % per_image()) * axis.band_outputs();
  }
  constexpr Int input_at(unsigned band, Int line) const {
    const Int within = line < 0 ? 0 : line > axis.in_extent ? axis.in_extent : line;
    return (image(band) * axis.in_extent + within) * in_line;
  }
};

// A block takes one run of bands in each step.
struct Runs {
  Bands bands;
  Int band_count = 0, tiles_per_band = 0, bands_per_step = 0;
  Int in_piece = 0, out_piece = 0;              // the elements of one copy
  Int input_capacity = 0, output_capacity = 0;  // of a buffer, in elements
  Int shared_bytes = 0;
};

}  // namespace convtune::depthwise
