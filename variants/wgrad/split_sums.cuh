// How the sums of a wgrad are split over the pixels and joined again. Host and kernels share this file.
#pragma once

#include "variants/common/from_host.cuh"

namespace convtune::wgrad {

constexpr int summing_threads = 256;

// The sums down the columns of a matrix. A thread takes `width` columns, and every `lanes`-th row.
struct ColumnSums {
  Wide columns;
  Int width, lanes;

  constexpr Int block_columns() const { return summing_threads / lanes * width; }
  constexpr Wide blocks() const { return (columns + block_columns() - 1) / block_columns(); }
  constexpr Int shared_bytes() const { return summing_threads * width * 4; }
};

// The workspace holds f32 parts: [splits][weights in krsc], then [bias_splits][channels].
struct SplitSums {
  Int splits, bias_splits;
  Int bias_from;               // a BiasFrom
  ColumnSums weights, biases;  // of the parts. A single split is the output itself, and has no columns here
  ColumnSums channels;         // of the summed tensor, unless the products give those parts too

  constexpr Wide first_bias_part() const { return (splits * weights.columns + 3) / 4 * 4; }
  constexpr Wide workspace_bytes() const { return 4 * (first_bias_part() + bias_splits * biases.columns); }
};

}  // namespace convtune::wgrad
