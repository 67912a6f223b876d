// Which inputs a tile's outputs read, along one axis. Host and kernels share this file.
#pragma once

#include "variants/common/from_host.cuh"

namespace convtune::depthwise {

// A tile numbers its outputs, and the inputs that they read, from 0. Every tile of an axis has the same
// pattern, so an unrolled kernel resolves it at compile time.
struct AxisTile {
  Int filter = 1, stride = 1, dilation = 1, pad = 0;
  Flag transposed = false;
  Int outputs = 1;  // if transposed, a multiple of the stride
  // A dilated axis may take every n-th output, so that they share inputs as neighbours do without dilation.
  Int output_step = 1, input_step = 1;
  // Zero where they are not known at compile time.
  Int in_extent = 0, out_extent = 0;

  // `output_step` interleaved tiles make up a band of adjacent outputs.
  constexpr Int band_outputs() const { return outputs * output_step; }

  template <class Number>
  constexpr Number tiles(const Number& extent) const {
    return (extent + (band_outputs() - 1)) / band_outputs() * output_step;
  }

  template <class Number>
  constexpr Number first_output(Number tile) const {
    return tile / output_step * band_outputs() + tile % output_step;
  }

  // The position of input 0, which may lie in the padding.
  template <class Number>
  constexpr Number first_input(Number first_output) const {
    return transposed ? first_output / stride - reach_back() : first_output * stride - pad;
  }

  constexpr Int inputs() const {
    if (transposed) return (outputs - 1 + pad + reach_back() * stride) / stride + 1;
    return input(outputs - 1, filter - 1) + 1;
  }

  // The input that a tap of an output reads, or -1 if it falls between the inputs of a transposed layer.
  constexpr Int input(Int output, Int tap) const {
    if (!transposed) return (output * output_step * stride + tap * dilation) / input_step;
    const Int position = output + pad - tap * dilation + reach_back() * stride;
    return position % stride == 0 ? position / stride : -1;
  }

  // The output whose tap reads an input, or -1.
  constexpr Int output(Int input, Int tap) const {
    const Int spacing = transposed ? 1 : output_step * stride;
    const Int position = transposed ? (input - reach_back()) * stride - pad + tap * dilation
                                    : input * input_step - tap * dilation;
    return position >= 0 && position % spacing == 0 && position / spacing < outputs ? position / spacing : -1;
  }

  // How many leading outputs need nothing from `input` on.
  constexpr Int complete_outputs(Int input) const {
    const Int spacing = output_step * stride;
    const Int count = transposed ? (input - reach_back()) * stride - pad
                                 : (input * input_step - (filter - 1) * dilation + spacing - 1) / spacing;
    return input == 0 || count < 0 ? 0 : count > outputs ? outputs : count;
  }

  // Picks a few of `count` outputs that together read all their inputs. Taps must read adjacent inputs.
  constexpr bool is_witness(Int output, Int count) const {
    const Int apart = filter / input(1, 0);
    return apart <= 1 || output % apart == 0 || output == count - 1;
  }

  // What holds for every tile of the axis needs no test, and padding needs no arithmetic.
  constexpr bool always_inside(Int input) const {
    return in_extent > 0 && lowest_position(input) >= 0 && highest_position(input) < in_extent;
  }
  constexpr bool never_inside(Int input) const {
    return in_extent > 0 && (highest_position(input) < 0 || lowest_position(input) >= in_extent);
  }
  constexpr bool always_stored(Int output) const {
    return out_extent > 0 && last_first_output() + output * output_step < out_extent;
  }

  // Whether any tile needs this input.
  constexpr bool reads(Int input) const {
    for (Int tap = 0; tap < filter; ++tap) {
      if (output(input, tap) >= 0) return !never_inside(input);
    }
    return false;
  }

 private:
  constexpr Int reach_back() const {
    const Int reach = (filter - 1) * dilation - pad;
    return (reach < 0 ? reach - stride + 1 : reach) / stride;
  }
  constexpr Int last_first_output() const { return first_output(tiles(out_extent) - 1); }
  constexpr Int lowest_position(Int input) const { return first_input(0) + input * input_step; }
  constexpr Int highest_position(Int input) const {
    return first_input(last_first_output()) + input * input_step;
  }
};

struct AxisTiles {
  AxisTile depth, height, width;
};

}  // namespace convtune::depthwise
