// How depthwise.staged cuts a layer into contiguous ranges of memory. Host and kernel share this file.
#pragma once

#include "variants/depthwise/common/axis_tile.cuh"

namespace convtune::depthwise {

// An image is a batch item in nhwc, and one channel of it in nchw. A line is one position of its slowest
// axis, and a band is the lines of one tile's height. Bands are numbered through the whole tensor, and any
// run of them reads one range of the input and writes one range of the output.
struct Bands {
  AxisTile axis;
  int in_line = 0, out_line = 0;  // elements

  constexpr int per_image() const { return axis.tiles(axis.out_extent) / axis.output_step; }

  constexpr int input_begin(unsigned band) const {
    return input_at(band, axis.first_input(first_line(band)));
  }
  constexpr int input_end(unsigned band) const {
    const int last_tile = axis.first_input(first_line(band) + axis.output_step - 1);
    return input_at(band, last_tile + (axis.inputs() - 1) * axis.input_step + 1);
  }
  constexpr int output_begin(unsigned band) const {
    return (image(band) * axis.out_extent + first_line(band)) * out_line;
  }

 private:
  constexpr int image(unsigned band) const { return static_cast<int>(band / per_image()); }
  constexpr int first_line(unsigned band) const {
    return static_cast<int>(band % per_image()) * axis.band_outputs();
  }
  constexpr int input_at(unsigned band, int line) const {
    return (image(band) * axis.in_extent + (line < 0                ? 0
                                            : line > axis.in_extent ? axis.in_extent
                                                                    : line)) *
           in_line;
  }
};

}  // namespace convtune::depthwise
