#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "base/integers.h"
#include "ops/quantization.h"
#include "ops/steps.h"

namespace convtune {

// The widest access of a thread, and so the most alignment that matters.
constexpr int widest_vector_bytes = 16;

// A constant is the weights or a vector, and never a view.
enum class Role { input, constant, output };

// What an axis counts. In `gnhwc`, `channel` counts within a group. The input of a reduce op ends in taps,
// and both the output of norm_stats and a layer's moments start with two.
enum class Dim { group, n, d, h, w, channel, tap };
inline constexpr std::array spatial_dims{Dim::d, Dim::h, Dim::w};

struct TensorAxis {
  Dim dim;
  int64_t extent;
  int64_t stride = 0;  // in elements

  bool operator==(const TensorAxis&) const = default;
};

// How a tensor lies within a larger one, as a spec says it. The default is a dense tensor.
struct View {
  // Of its last axes, in elements. Each axis before those follows the next without a gap.
  std::vector<int64_t> strides;
  int64_t alignment = widest_vector_bytes;  // of its start, in bytes

  bool operator==(const View&) const = default;
};

struct Tensor {
  std::string name;  // by which callers bind it
  Role role = Role::input;
  Like like = Like::input;
  std::optional<StepKey> step;        // whose operand it is
  std::optional<QuantKey> quantizer;  // which scale or zero point it is
  DType type = DType::f32;
  Layout layout = Layout::nhwc;  // unless it is a constant
  View view;                     // likewise
  std::vector<TensorAxis> axes;  // in the order of its layout, the slowest first
  int stage = 0;                 // in a chain, whose weights or operand it is. The first is 1

  // Sets the strides of the axes from the view, and gives the view its shortest spelling. Throws InputError.
  void settle();

  std::vector<int64_t> shape() const;
  std::vector<int64_t> strides() const;
  // Of an axis that its layout has. One beyond the layer's rank follows the next without a gap.
  int64_t stride(Dim dim) const;
  int64_t elements() const;
  // From its first element to the end of its last, gaps included.
  int64_t span() const;
  int64_t span_bytes() const { return span() * size_of(type); }
  // Fewer than elements() if it is broadcast or overlaps itself, and then an upper bound.
  int64_t distinct_elements() const;
  // Where the element with this number in the order of the axes lies.
  int64_t offset_of(int64_t number) const;

  bool has_pixels() const;
  bool is_dense() const { return view.strides.empty(); }
  bool is_view() const { return view != View{}; }
  // Whether the axes from `outer` to `inner` can be counted as one, with the stride of `inner`. A
  // size-generic kernel may rely on that for a view only from Dim::w inwards.
  bool is_contiguous(Dim outer, Dim inner) const;
  // Whether two of its elements may share an address.
  bool may_overlap() const;
  // Whether each axis spans no more than the stride of the one before it, so that an offset tells its place.
  bool is_nested() const;
  // The most elements in a vector, as far as its start and its gaps go: an offset that would be a multiple of
  // this in the dense tensor is aligned in the view. It is the same for all layers of a family.
  int vector_width() const;

  // For each axis, how far its stride goes beyond the extent times the stride of the next.
  std::vector<int64_t> gaps() const;
  // A negative gap suits one size only, so it counts as its opposite, except between pixels.
  void set_gaps(const std::vector<int64_t>& wanted);

  // What the keys of its view start with.
  std::string key_prefix() const { return step ? name : role == Role::output ? "out" : "in"; }

  bool operator==(const Tensor&) const = default;
};

// Its elements without the gaps, from the bytes of its span.
std::string gathered(const Tensor& tensor, std::string bytes);

}  // namespace convtune
