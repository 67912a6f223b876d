#include "ops/tensor.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/error.h"

namespace convtune {
namespace {

// With this limit no count of bytes overflows 64 bits.
constexpr double most_elements = 0x1p48;

void check_size(const Tensor& tensor, std::string_view verb, double elements) {
  if (elements <= most_elements) return;
  throw InputError(
      fmt::format("the {} would {} {:.3g} elements, which overflows the limit of 2^48. "
                  "Check the sizes, or split the batch.",
                  tensor.name, verb, elements));
}

int64_t reach_of(const TensorAxis& axis) { return (axis.extent - 1) * axis.stride; }

// The number of an axis, or of the next if it is beyond the layer's rank.
std::size_t number_of(const std::vector<TensorAxis>& axes, Dim dim) {
  const auto found = std::ranges::find(axes, dim, &TensorAxis::dim);
  if (found != axes.end()) return found - axes.begin();
  if (dim != Dim::d && dim != Dim::h) throw Error("a tensor was asked for an axis that its layout lacks");
  return number_of(axes, dim == Dim::d ? Dim::h : Dim::w);
}

// The axes from this one on have no gaps in any view: a row of a plane, or all that a pixel holds.
std::size_t first_solid_axis(const Tensor& tensor) {
  return std::min(number_of(tensor.axes, Dim::w) + 1, tensor.axes.size() - 1);
}

[[noreturn]] void reject_strides(const Tensor& tensor, std::string_view cause) {
  throw InputError(fmt::format("{}_strides={} for the {} of shape [{}]: {}", tensor.key_prefix(),
                               fmt::join(tensor.view.strides, "x"), tensor.name,
                               fmt::join(tensor.shape(), ", "), cause));
}

void settle_alignment(Tensor& tensor) {
  int64_t& alignment = tensor.view.alignment;
  if (alignment < size_of(tensor.type) || !std::has_single_bit(static_cast<std::uint64_t>(alignment))) {
    throw InputError(
        fmt::format("{}_align={} is no alignment of the {}. Give a power of two from {} on, in bytes.",
                    tensor.key_prefix(), alignment, tensor.name, size_of(tensor.type)));
  }
  alignment = std::min<int64_t>(alignment, widest_vector_bytes);
}

// An axis of extent 1 has no stride to speak of. It takes that of the axis before it, which leaves a range of
// channels its pitch in an image of one column.
void take_strides(Tensor& tensor) {
  std::vector<TensorAxis>& axes = tensor.axes;
  const std::vector<int64_t>& given = tensor.view.strides;
  if (given.size() > axes.size()) reject_strides(tensor, "there are more strides than axes.");
  if (std::ranges::min(given) < 0) reject_strides(tensor, "a stride is negative. Copy the tensor.");
  const std::size_t solid = first_solid_axis(tensor), unsaid = axes.size() - given.size();
  for (std::size_t a = axes.size(); a-- > 0;) {
    const int64_t packed = a + 1 == axes.size() ? 1 : axes[a + 1].extent * axes[a + 1].stride;
    axes[a].stride = a < unsaid || a >= solid ? packed : given[a - unsaid];
    if (a >= unsaid && axes[a].extent > 1 && given[a - unsaid] != axes[a].stride) {
      reject_strides(tensor,
                     fmt::format("axis {} needs the stride {}. Give the strides in the order of the layout, "
                                 "whose innermost axis has no gaps.",
                                 a, packed));
    }
    check_size(tensor, "span", static_cast<double>(axes[a].extent) * static_cast<double>(axes[a].stride));
  }
  const std::size_t first =
      std::ranges::find_if(axes, [](auto& axis) { return axis.extent > 1; }) - axes.begin();
  for (std::size_t a = first + 1; a < solid; ++a) {
    if (axes[a].extent == 1) axes[a].stride = axes[a - 1].stride;
  }
  for (std::size_t a = std::min(first, solid); a-- > 0;)
    axes[a].stride = axes[a + 1].extent * axes[a + 1].stride;
}

}  // namespace

void Tensor::settle() {
  double count = 1;
  for (const TensorAxis& axis : axes) count *= static_cast<double>(axis.extent);
  check_size(*this, "have", count);
  settle_alignment(*this);
  if (is_dense()) {
    int64_t packed = 1;
    for (std::size_t a = axes.size(); a-- > 0; packed *= axes[a].extent) axes[a].stride = packed;
    return;
  }
  take_strides(*this);
  if (role == Role::output && may_overlap())
    reject_strides(*this, "it overlaps itself. Give each output an address of its own.");
  const std::vector<int64_t> all = strides(), between = gaps();
  const auto unsaid = std::ranges::find_if(between, [](int64_t gap) { return gap != 0; }) - between.begin();
  view.strides.assign(all.begin() + unsaid, all.end());
}

std::vector<int64_t> Tensor::shape() const {
  std::vector<int64_t> extents(axes.size());
  std::ranges::transform(axes, extents.begin(), &TensorAxis::extent);
  return extents;
}

std::vector<int64_t> Tensor::strides() const {
  std::vector<int64_t> all(axes.size());
  std::ranges::transform(axes, all.begin(), &TensorAxis::stride);
  return all;
}

int64_t Tensor::stride(Dim dim) const {
  const TensorAxis& axis = axes[number_of(axes, dim)];
  return axis.dim == dim ? axis.stride : axis.extent * axis.stride;
}

int64_t Tensor::elements() const {
  int64_t count = 1;
  for (const TensorAxis& axis : axes) count *= axis.extent;
  return count;
}

int64_t Tensor::span() const {
  int64_t count = 1;
  for (const TensorAxis& axis : axes) count += reach_of(axis);
  return count;
}

int64_t Tensor::distinct_elements() const {
  int64_t count = 1;
  for (const TensorAxis& axis : axes) count *= axis.stride == 0 ? 1 : axis.extent;
  return std::min(count, span());
}

int64_t Tensor::offset_of(int64_t number) const {
  int64_t offset = 0;
  for (std::size_t a = axes.size(); a-- > 0; number /= axes[a].extent)
    offset += number % axes[a].extent * axes[a].stride;
  return offset;
}

bool Tensor::has_pixels() const { return std::ranges::count(axes, Dim::w, &TensorAxis::dim) > 0; }

bool Tensor::is_contiguous(Dim outer, Dim inner) const {
  for (std::size_t a = number_of(axes, outer); a < number_of(axes, inner); ++a) {
    if (axes[a].stride != axes[a + 1].extent * axes[a + 1].stride) return false;
  }
  return true;
}

bool Tensor::may_overlap() const {
  Tensor sorted{.axes = axes};
  std::ranges::sort(sorted.axes, std::greater(), &TensorAxis::stride);
  return !sorted.is_nested();
}

bool Tensor::is_nested() const {
  int64_t reach = 0;
  for (std::size_t a = axes.size(); a-- > 0; reach += reach_of(axes[a])) {
    if (axes[a].extent > 1 && axes[a].stride <= reach) return false;
  }
  return true;
}

int Tensor::vector_width() const {
  int64_t width = view.alignment / size_of(type);
  if (!is_dense()) {
    for (const int64_t gap : gaps()) width = std::gcd(width, gap);
  }
  return static_cast<int>(width);
}

std::vector<int64_t> Tensor::gaps() const {
  std::vector<int64_t> between(axes.size());
  for (std::size_t a = 0; a + 1 < axes.size(); ++a)
    between[a] = axes[a].stride - axes[a + 1].extent * axes[a + 1].stride;
  return between;
}

void Tensor::set_gaps(const std::vector<int64_t>& wanted) {
  if (!has_pixels()) return;
  view.strides.assign(axes.size(), 1);
  for (std::size_t a = axes.size() - 1; a-- > 0;) {
    check_size(*this, "span",
               static_cast<double>(axes[a + 1].extent) * static_cast<double>(view.strides[a + 1]));
    view.strides[a] =
        axes[a + 1].extent * view.strides[a + 1] + (axes[a].dim == Dim::w ? wanted[a] : std::abs(wanted[a]));
  }
  settle();
}

std::string gathered(const Tensor& tensor, std::string bytes) {
  if (tensor.is_dense()) return bytes;
  const int size = size_of(tensor.type);
  std::string dense;
  for (int64_t i = 0; i < tensor.elements(); ++i) dense.append(bytes, tensor.offset_of(i) * size, size);
  return dense;
}

}  // namespace convtune
