// From where each packed value comes, to the table by which pack_batch.cu gathers them.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/packing/pack_batch_args.h"

namespace convtune {

// For each packed unit, the source's unit that it holds.
using Positions = std::vector<int>;
constexpr int no_position = -1;  // it is zero

struct GatherTable {
  std::vector<int> words;  // as PackJob::table
  PackUnit unit;
};

// `positions` are of elements, and fill whole tiles. With `copies`, those need no conversion.
GatherTable gather_table(Positions positions, int element_bytes, bool copies);

// For each cell of a source of so many bytes, the packed cell that it is. Empty unless packing only reorders
// whole cells. `positions` are of bytes.
std::vector<int> cell_places(Positions positions, int64_t bytes);

}  // namespace convtune
