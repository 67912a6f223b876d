#include "ops/problem.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"

namespace convtune {
namespace {

// With these limits no product of two sizes, and no count of bytes, overflows 64 bits.
constexpr int64_t largest_geometry = int64_t{1} << 24;
constexpr int64_t largest_extent = int64_t{1} << 36;
constexpr double most_elements = 0x1p48;

void check_range(std::string_view key, int64_t value, int64_t low, int64_t high) {
  if (value < low) throw InputError(fmt::format("{}={} is too small. Use at least {}.", key, value, low));
  if (value > high) throw InputError(fmt::format("{}={} is too large. Use at most {}.", key, value, high));
}

void check_channels(Problem& p) {
  if (p.is_reduce()) p.c = p.k;
  if (p.op == Op::bias_act) p.k = p.c;
  check_range("n", p.n, 1, largest_extent);
  check_range(p.is_reduce() ? "k" : "c", p.c, 1, largest_geometry);
  check_range("k", p.k, 1, largest_geometry);
  check_range("groups", p.groups, 1, largest_geometry);
  if (p.is_reduce() && p.groups != 1) {
    throw InputError(fmt::format("{} has no groups, but groups={}. Leave it out.", name_of(p.op), p.groups));
  }
  if (p.c % p.groups != 0 || p.k % p.groups != 0) {
    throw InputError(fmt::format(
        "groups={} must divide both c={} and k={}. Count the channels over all groups.", p.groups, p.c, p.k));
  }
}

void check_axis(const Problem& p, const Axis& axis) {
  check_range("in", axis.in, 1, largest_extent);
  check_range("filter", axis.filter, 1, largest_geometry);
  check_range("stride", axis.stride, 1, largest_geometry);
  check_range("dilation", axis.dilation, 1, largest_geometry);
  check_range("pad", axis.pad, -largest_geometry, largest_geometry);
  check_range("pad", axis.pad_after, -largest_geometry, largest_geometry);
  check_range("out_pad", axis.out_pad, 0, 2 * largest_geometry);
  if (axis.span() > largest_geometry) {
    throw InputError(fmt::format("filter={} at dilation={} spans {} elements. Keep the span within {}.",
                                 axis.filter, axis.dilation, axis.span(), largest_geometry));
  }
  if (!p.is_transposed() && axis.out_pad != 0) {
    throw InputError(fmt::format("out_pad={} is for deconv and deconv_reduce. Leave it out of {}.",
                                 axis.out_pad, name_of(p.op)));
  }
  if (p.op == Op::bias_act && axis != Axis{.in = axis.in, .out = axis.out}) {
    throw InputError("bias_act has no filter, stride, pad or dilation. Leave them out.");
  }
}

// Among the far-side pads that give this output, takes the one nearest to symmetric.
void settle_forward(Axis& axis) {
  const int64_t padded = axis.in + axis.pad + axis.pad_after;
  if (padded < axis.span()) {
    throw InputError(fmt::format(
        "the output is empty: filter={} at dilation={} spans {}, but in={} with pad={}:{} is only {} long. "
        "Use a larger input, more padding or a smaller filter.",
        axis.filter, axis.dilation, axis.span(), axis.in, axis.pad, axis.pad_after, padded));
  }
  axis.out = (padded - axis.span()) / axis.stride + 1;
  const int64_t least = (axis.out - 1) * axis.stride + axis.span() - axis.in - axis.pad;
  axis.pad_after = std::clamp(axis.pad, least, least + axis.stride - 1);
}

// Only out_pad minus the far-side pad matters; out_pad takes up the difference where it can.
void settle_transposed(Axis& axis) {
  const int64_t growth = axis.out_pad - axis.pad_after;
  axis.out = (axis.in - 1) * axis.stride + axis.span() - axis.pad + growth;
  if (axis.out < 1) {
    throw InputError(
        fmt::format("the output is empty: pad={}:{} removes all that in={}, filter={} and stride={} give. "
                    "Use less padding.",
                    axis.pad, axis.pad_after, axis.in, axis.filter, axis.stride));
  }
  axis.out_pad = std::max<int64_t>(axis.pad + growth, 0);
  axis.pad_after = axis.out_pad - growth;
  check_range("out_pad", axis.out_pad, 0, 2 * largest_geometry);
}

void check_size(std::string_view tensor, const std::vector<int64_t>& shape) {
  const double elements = std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies<double>());
  if (elements > most_elements) {
    throw InputError(
        fmt::format("the {} would have {:.3g} elements, which overflows the limit of 2^48. "
                    "Check the sizes, or split the batch.",
                    tensor, elements));
  }
}

void settle_activation(Activation& act) {
  if (!std::isfinite(act.slope))
    throw InputError("the slope of prelu must be finite. Write it as prelu:0.1.");
  if (act.kind != Act::prelu || act.slope == 0) act.slope = 0;  // also turns -0 into 0
}

void append_axes(std::vector<int64_t>& shape, const Problem& p, int64_t Axis::*field) {
  for (int a = 3 - p.rank; a < 3; ++a) shape.push_back(p.axes[a].*field);
}

std::vector<int64_t> activation_shape(const Problem& p, Layout layout, int64_t channels,
                                      int64_t Axis::*extent) {
  std::vector<int64_t> shape;
  if (layout == Layout::gnhwc) shape.push_back(p.groups);
  shape.push_back(p.n);
  if (layout == Layout::nchw) shape.push_back(channels);
  append_axes(shape, p, extent);
  if (layout != Layout::nchw) shape.push_back(layout == Layout::gnhwc ? channels / p.groups : channels);
  return shape;
}

}  // namespace

Problem canonical(Problem p) {
  if (p.rank < 1 || p.rank > 3) {
    throw InputError(fmt::format("the layer has {} spatial axes. Give `in` one to three extents.", p.rank));
  }
  check_channels(p);
  for (int a = 0; a < 3; ++a) {
    Axis& axis = p.axes[a];
    if (a < 3 - p.rank) axis = Axis{};
    check_axis(p, axis);
    if (axis.filter == 1) axis.dilation = 1;
    p.is_transposed() ? settle_transposed(axis) : settle_forward(axis);
  }
  // tf32 is stored as f32, so as an output type the two are one.
  if (size_of(p.out_dtype) == 4) p.out_dtype = p.dtype == DType::tf32 ? DType::tf32 : DType::f32;
  // A reduce op's input has one order, and the groups of bias_act show only in gnhwc.
  if (p.is_reduce()) p.layout = p.out_layout;
  if (p.op == Op::bias_act && p.layout != Layout::gnhwc && p.out_layout != Layout::gnhwc) p.groups = 1;
  if (p.in_act.kind == Act::prelu_per_channel) {
    throw InputError("in_act takes no vector of slopes. Give it one slope, as in prelu:0.1.");
  }
  settle_activation(p.in_act);
  settle_activation(p.act);
  check_size("input", input_shape(p));
  check_size("weights", weight_shape(p));
  check_size("output", output_shape(p));
  return p;
}

Problem resized(Problem problem, int64_t n, const std::array<int64_t, 3>& in) {
  problem.n = n;
  for (int a = 0; a < 3; ++a) problem.axes[a].in = in[a];
  return canonical(problem);
}

std::vector<int64_t> input_shape(const Problem& p) {
  if (!p.is_reduce()) return activation_shape(p, p.layout, p.c, &Axis::in);
  std::vector<int64_t> shape = activation_shape(p, Layout::nhwc, p.k, &Axis::in);
  append_axes(shape, p, &Axis::filter);
  return shape;
}

std::vector<int64_t> weight_shape(const Problem& p) {
  if (!p.has_weights()) return {};
  std::vector<int64_t> shape{p.k, p.c_per_group()};
  if (p.is_transposed()) shape = {p.c, p.k_per_group()};
  append_axes(shape, p, &Axis::filter);
  return shape;
}

std::vector<int64_t> output_shape(const Problem& p) {
  return activation_shape(p, p.out_layout, p.k, &Axis::out);
}

int64_t terms_per_output(const Problem& p) {
  int64_t terms = p.has_weights() ? p.c_per_group() : 1;
  for (const Axis& axis : p.axes) {
    // In a transposed layer, the taps that meet in one output are this far apart.
    const int64_t period = p.is_transposed() ? axis.stride / std::gcd(axis.stride, axis.dilation) : 1;
    terms *= std::min(ceil_div(axis.filter, period), axis.in);
  }
  return terms;
}

int64_t compulsory_bytes(const Problem& p) {
  return (p.input_elements() * (p.add ? 2 : 1) + p.weight_elements()) * size_of(p.dtype) +
         p.output_elements() * (p.residual ? 2 : 1) * size_of(p.out_dtype);
}

double flops(const Problem& p) {
  const int64_t pixels = p.n * (p.is_transposed() ? p.in_pixels() : p.out_pixels());
  return 2.0 * static_cast<double>(pixels) * static_cast<double>(p.weight_elements());
}

std::array<int64_t, 3> weight_strides(const Problem& p, WeightLayout layout) {
  const int64_t a = p.is_transposed() ? p.c : p.k;
  const int64_t b = p.is_transposed() ? p.k_per_group() : p.c_per_group();
  if (layout == WeightLayout::krsc) return {p.taps() * b, 1, b};
  if (layout == WeightLayout::rsck) return {1, a, a * b};
  return {b * p.taps(), p.taps(), 1};
}

}  // namespace convtune
