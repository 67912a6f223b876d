#pragma once

#include "ops/config.h"
#include "ops/problem.h"

namespace convtune {

// What a size-generic kernel may take the lengths of its input's and output's rows to be multiples of. It can
// then move them in vectors, which makes some kernels three times as fast.
struct RowMultiples {
  int64_t in = 1, out = 1;
  // Of a strided deconv: it serves every out_pad below the stride, as a data gradient must at other sizes. So
  // it cannot count on whole strides either.
  bool any_rest = false;

  bool operator==(const RowMultiples&) const = default;
  // Whether all rows that suit `other` suit these.
  bool divide(const RowMultiples& other) const {
    return other.in % in == 0 && other.out % out == 0 && (any_rest || !other.any_rest);
  }
};

// Those of the layer's own rows, as far as a vector reaches.
RowMultiples own_row_multiples(const Problem& problem);

// A candidate has them in its config, as `in.multiple` and `out.multiple`, unless they are 1, and as
// `out.any_rest`.
RowMultiples row_multiples_in(const Config& config);
Config with_row_multiples(Config config, const RowMultiples& rows);

}  // namespace convtune
