// What the description of wgrad.toeplitz works out for its kernel. docs/kernels/wgrad-depthwise.md has the
// words.
#pragma once

#include "variants/common/from_host.cuh"

namespace convtune::wgrad {

constexpr int octet = 8, product_strips = 16;

// One row of the input or the gradient, in one channel of a stage. Its places count octets.
struct StagedRow {
  Int planes, columns;
  Int vector;  // elements of one copy
  Int start, item_pitch, plane_pitch, octet_pitch;

  constexpr Int place(Int item, Int plane, Int column_octet) const {
    return start + item * item_pitch + plane * plane_pitch + column_octet * octet_pitch;
  }
};

struct ToeplitzTiling {
  Int items, planes, across;  // the strips of a product
  Int row_step;               // of the filter, between the rows of a panel
  Int row_panels;
  Int skew;      // columns that are staged before the first input, to align the copies
  Int products;  // that cover the inputs of one strip
  StagedRow input, gradient;
  Int row_pitch, channel_pitch;
  Int stages, shared_bytes;

  // A strip's item, plane and octet.
  constexpr Triple<Int> strip(Int number) const {
    return {number / planes % items, number % planes, number / (planes * items)};
  }
};

// The rows that a block walks through for each tile. Enough of them lack a gradient that no input meets the
// previous tile's. With several panels of rows, `pad` is not the same for all, and so of no use.
template <class T>
constexpr T walked_rows(T in, T out, T pad, T tap_rows, bool has_one_panel) {
  const T most = out + tap_rows - 1;
  if (!has_one_panel || pad <= 0) return most;
  const T apart = pad < tap_rows ? most - pad : out, inputs = in + pad < most ? in + pad : most;
  return apart < inputs ? inputs : apart;
}

}  // namespace convtune::wgrad
