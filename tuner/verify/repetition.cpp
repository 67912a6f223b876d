#include "tuner/verify/repetition.h"

#include <algorithm>

namespace convtune {
namespace {

using Folds = std::array<AxisFold, 4>;

Axis axis_of(const Problem& p, int number) {
  return number == 0 ? Axis{.in = p.n, .out = p.n} : p.axes[number - 1];
}

void set_extents(Problem& p, int number, int64_t in, int64_t out) {
  if (number == 0) {
    p.n = in;
  } else {
    p.axes[number - 1].in = in;
    p.axes[number - 1].out = out;
  }
}

AxisFold whole(int64_t extent) { return {.extent = extent, .folded = extent, .head = extent}; }

bool is_prime(int64_t number) {
  for (int64_t divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor == 0) return false;
  }
  return true;
}

Fold fold_of(const Folds& axes, Layout layout, int64_t channels, int64_t groups) {
  Fold fold;
  if (std::ranges::all_of(axes, [](const AxisFold& axis) { return axis.folded == axis.extent; })) return fold;
  const AxisFold inner = whole(layout == Layout::nchw   ? 1
                               : layout == Layout::nhwc ? channels
                                                        : channels / groups);
  const AxisFold planes = whole(layout == Layout::nchw ? channels : 1);
  for (const AxisFold& axis : {inner, axes[3], axes[2], axes[1], planes, axes[0]}) {
    if (axis.extent > 1) fold.axes[fold.rank++] = axis;
  }
  return fold;
}

// The first and the last position are like no other, so that a corner can hold a value of its own.
Folds folds_to(const Problem& pattern, const Problem& size, int64_t Axis::*extent) {
  Folds folds;
  for (int a = 0; a < 4; ++a) {
    const int64_t from = axis_of(size, a).*extent, to = axis_of(pattern, a).*extent;
    folds[a] = from == to ? whole(from) : AxisFold{from, to, 1, to - 2, 1};
  }
  return folds;
}

}  // namespace

Repetition::Repetition(const Problem& layer, int64_t most_outputs) : model_(layer), pattern_(layer) {
  int64_t steps = 0;
  for (Tensor& tensor : model_.tensors) tensor.view = {};
  for (int a = 0; a < 4; ++a) {
    outputs_[a] = whole(axis_of(layer, a).out);
    steps = std::max(steps, axis_of(layer, a).out / 2);
  }
  // Elements that share an address would not share a place in the pattern.
  if (std::ranges::any_of(layer.tensors, &Tensor::may_overlap)) steps = 0;
  if (layer.op == Op::norm_stats || layer.op == Op::wgrad)
    steps = 0;                      // each of its outputs depends on all pixels
  if (layer.is_chain()) steps = 0;  // its borders are as deep as all of its filters together
  // The model may be no longer than a filter's span, and must be longer than what it reflects.
  const auto is_wide = [](const Axis& axis) { return std::max(axis.pad, axis.pad_after) >= axis.span(); };
  if (layer.pad_mode == PadMode::reflect && std::ranges::any_of(layer.axes, is_wide)) steps = 0;
  for (; steps >= 3 && model_.output_elements() > most_outputs; steps -= 1 + steps / 8) {
    while (!is_prime(steps)) --steps;
    repeat_every(layer, steps);
  }
  model_ = canonical(model_);
}

void Repetition::repeat_every(const Problem& layer, int64_t steps) {
  const bool transposed = layer.is_transposed();
  for (int a = 0; a < 4; ++a) {
    const Axis axis = axis_of(layer, a);
    const int64_t in_period = transposed ? steps : steps * axis.stride;
    const int64_t out_period = transposed ? steps * axis.stride : steps;
    // The outputs that reach the first input or beyond, and likewise the last.
    const int64_t head =
        std::max<int64_t>(1, transposed ? axis.span() - axis.pad : axis.pad / axis.stride + 1);
    const int64_t tail_start = transposed ? (axis.in - 1) * axis.stride - axis.pad
                                          : (axis.in - axis.span() + axis.pad) / axis.stride;
    const int64_t tail = std::max<int64_t>(1, axis.out - tail_start);
    const int64_t cut = std::min((axis.out - head - tail) / out_period, (axis.in - 2) / in_period) - 1;
    if (cut <= 0) {
      outputs_[a] = whole(axis.out);
      set_extents(model_, a, axis.in, axis.out);
      set_extents(pattern_, a, axis.in, axis.out);
      continue;
    }
    outputs_[a] = {axis.out, axis.out - cut * out_period, head, out_period, tail};
    set_extents(model_, a, axis.in - cut * in_period, outputs_[a].folded);
    set_extents(pattern_, a, in_period + 2, out_period + 2);
  }
}

Fold Repetition::fold_to_pattern(const Problem& size, const Tensor& tensor) const {
  if (tensor.like == Like::output)
    return fold_of(folds_to(pattern_, size, &Axis::out), size.output().layout, size.k, size.groups);
  const Folds folds = folds_to(pattern_, size, &Axis::in);
  if (tensor.like != Like::input)
    return tensor.axes[0].dim == Dim::n ? fold_of({folds[0]}, Layout::nhwc, size.c, 1) : Fold();
  if (size.is_reduce()) return fold_of(folds, Layout::nhwc, size.c * size.taps(), 1);
  return fold_of(folds, size.input().layout, size.c, size.groups);
}

Fold Repetition::output_fold() const {
  return fold_of(outputs_, model_.output().layout, model_.k, model_.groups);
}

}  // namespace convtune
