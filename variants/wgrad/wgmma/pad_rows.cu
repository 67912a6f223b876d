// Copies a tensor whose rows are no multiple of 16 bytes, as a tensor map needs them to be.
// Thread: 16 bytes of the copy.
#include "device/kernel/predicated.cuh"
#include "variants/common/layer.cuh"
#include "variants/wgrad/wgmma/tiling.cuh"

using namespace convtune::wgrad::hopper;

constexpr RowPadding padding = FROM_HOST(RowPadding);

struct Rows {
  i64 count, length;
};

KERNEL_OF(wgrad_pad_rows, padding_threads, 1, const In* tensor, In* copy, KERNEL_ARGUMENT(Rows) rows) {
  constexpr int cell_elements = 16 / sizeof(In);
  const UIndex cell = UIndex{blockIdx.x} * padding_threads + threadIdx.x;
  const auto length = static_cast<Index>(rows.length);
  UIndex row = cell;
  const Index first = take(row, ceil_div(length, cell_elements)) * cell_elements;
  wait_for_earlier_kernels();
  if (row >= static_cast<UIndex>(rows.count)) return;

  Vector<In, cell_elements> values{};
  UNROLL
  for (int i = 0; i < cell_elements; i += padding.width) {
    const auto piece = load_global_if<padding.width>(first + i < length, tensor + row * length + first + i);
    UNROLL
    for (int j = 0; j < piece.word_count; ++j)
      values.words[i * sizeof(In) / 4 + j] |= piece.words[j] << i * sizeof(In) % 4 * 8;
  }
  store_global(copy + u64{cell} * cell_elements, values);
}
