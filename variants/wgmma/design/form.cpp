#include "variants/wgmma/design/form.h"

#include <algorithm>
#include <numeric>

#include "variants/common/sized_window.h"
#include "variants/common/terms.h"

namespace convtune::wgmma {
namespace {

constexpr int64_t stacked_columns = 128;

FormAxis stacked(const Axis& axis, int64_t planes) {
  const int64_t terms = axis.filter + planes - 1;
  return {.points = ceil_div(axis.out, planes),
          .terms = terms,
          .all_terms = terms,
          .step = planes,
          .merged_phases = planes};
}

FormAxis form_of(const Problem& p, const Axis& axis, bool merged) {
  const int64_t terms = geometry::terms(p, axis);
  if (!p.is_transposed()) return {axis.out, terms, terms, axis.stride, axis.dilation};
  const int64_t shift = merged ? axis.pad - floor_div(axis.pad, axis.stride) * axis.stride : 0;
  return {.points = ceil_div(axis.out + shift, axis.stride),
          .terms = terms,
          .all_terms = merged ? terms : axis.filter,
          .spacing = axis.dilation / std::gcd(axis.stride, axis.dilation),
          .tile_phases = merged ? 1 : axis.stride,
          .merged_phases = merged ? axis.stride : 1,
          .shift = shift};
}

int64_t axes_to_join(const Target& target) {
  const Problem& p = target.problem;
  const auto are_contiguous = [&](Dim outer) {
    return target.is_contiguous(Like::input, outer, Dim::w) &&
           target.is_contiguous(Like::output, outer, Dim::w);
  };
  if (!std::ranges::all_of(p.axes, is_pointwise) || !are_contiguous(Dim::d)) return 0;
  const bool interleaved = p.input().layout == Layout::nhwc && p.output().layout == Layout::nhwc;
  return interleaved && are_contiguous(Dim::n) && !p.varies_by_item() && p.moment_groups == 0 ? 4 : 3;
}

// The most elements along the depth that one aligned load can take.
int64_t depth_width(const Target& target, const Form& form) {
  const Problem& p = target.problem;
  const bool planar = p.input().layout == Layout::nchw;
  int64_t run = planar ? 1 : p.c_per_group();
  if (form.window_is_item) {
    run = form.depth;
  } else if (form.window_is_depth &&
             (planar || (p.groups == 1 && target.is_contiguous(Like::input, Dim::w, Dim::channel)))) {
    run *= std::gcd(std::gcd(p.w().filter, p.w().stride), target.in_row_factor());
  }
  return target.vector_width(Like::input, widest_dividing(run, per_vector(p.input().type)));
}

// What the length of a row is a multiple of, after joining.
int64_t row_factor(const Target& target, const Form& form, int64_t own_factor) {
  return form.joined_axes > 0 && target.sizing == Sizing::fixed ? target.problem.in_pixels() : own_factor;
}

void choose_loads(const Target& target, Form& form) {
  const Problem& p = target.problem;
  const int64_t widest = per_vector(p.input().type);
  // Beyond a group's channels, a copy would bring the next group's.
  const bool has_whole_chunks = p.groups == 1 || form.depth % (2 * widest) == 0;
  const bool may_copy = has_whole_chunks && p.has_plain_input();
  const bool has_short_steps =
      std::max({form.axes.d.step, form.axes.h.step, form.axes.w.step}) <= BoxedTensor::longest_step;
  form.load_width = depth_width(target, form);
  if (p.input().layout == Layout::nhwc || form.window_is_depth) {
    if (form.load_width != widest || !(form.window_is_depth ? form.window_is_item : has_short_steps)) return;
    if (may_copy) {
      form.load_kind = copy_pixels;
    } else if (has_whole_chunks && !form.window_is_depth && !p.has(StepKey::add)) {
      form.load_kind = rewrite_pixels;
    }
    return;
  }
  const int64_t along_row = target.vector_width(
      Like::input, widest_dividing(row_factor(target, form, target.in_row_factor()), widest));
  const FormAxis& row = form.axes.w;
  // Whole rows are loaded, so most of their pixels should be needed.
  const bool needs_rows = row.step == 1 || (row.spacing == 1 && row.step <= 2 * row.terms);
  if (may_copy && along_row == 8 && form.joined_axes > 0) {
    form.load_kind = copy_slabs;
  } else if (needs_rows && has_whole_chunks && has_short_steps && form.keeps_zeros && along_row == widest) {
    form.load_kind = turn_rows;
    form.load_width = widest;
  } else if (needs_rows && form.element_bytes == 2 && along_row > 1) {
    form.load_kind = gather_pairs;
    form.load_width = 2;
  }
}

int64_t widest_store(const Target& target, const Form& form) {
  const Problem& p = target.problem;
  const FormAxis& row = form.axes.w;
  int64_t run = p.k_per_group();
  if (form.planar_output) {
    run = std::gcd(row_factor(target, form, target.out_row_factor()), row.shift);
    if (row.merged_phases * row.tile_phases > 1) run = std::gcd(run, row.merged_phases);
  }
  return target.vector_width(Like::output, widest_dividing(run, per_vector(p.output().type)));
}

}  // namespace

bool can_merge(const Axis& axis) {
  return axis.stride == 1 || (axis.span() == axis.filter && axis.filter % axis.stride == 0);
}

bool can_stack_planes(const Problem& p) {
  const Axis& depth = p.axes[0];
  const bool slides = depth.stride == 1 && depth.dilation == 1 && depth.filter > 1 && depth.filter <= 7;
  // Between planes the sums pass through f32.
  return !p.is_transposed() && is_float(p.factor_type()) && slides && depth.out > 1 &&
         p.axes[1].stride == 1 && p.output().layout == Layout::nhwc &&
         (p.k_per_group() == 16 || p.k_per_group() == 32);
}

bool is_patch_embedding(const Problem& p) {
  const auto is_apart = [](const Axis& axis) {
    return axis.filter <= axis.stride && axis.span() == axis.filter && axis.pad == 0 && axis.pad_after == 0;
  };
  return !p.is_transposed() && p.taps() > 1 && std::ranges::all_of(p.axes, is_apart) &&
         (p.input().layout == Layout::nchw || p.c_per_group() < 2 * per_vector(p.input().type));
}

Form::Form(const Target& target, int merged_axes)
    : joined_axes(axes_to_join(target)), window_is_depth(is_patch_embedding(target.problem)) {
  const Problem& p = target.problem;
  window_is_item = window_is_depth && p.in_pixels() == p.taps() && p.groups == 1 && !p.has_views();
  planar_output = p.output().layout == Layout::nchw && !window_is_item;
  items = joined_axes > 3 ? 1 : p.n;
  for (int a = 0; a < 3; ++a) {
    axes[a] = form_of(p, p.axes[a], a + merged_axes >= 3);
    if (window_is_depth) axes[a].terms = axes[a].all_terms = 1;
  }
  stacks_planes = !p.is_transposed() && merged_axes > 0;
  if (stacks_planes) axes.d = stacked(p.axes[0], stacked_columns / p.k_per_group());
  if (joined_axes > 0) axes = {{}, {}, {.points = p.n / items * p.in_pixels()}};
  depth = p.c_per_group() * (window_is_depth ? p.taps() : 1);
  columns = p.k_per_group() * product(&FormAxis::merged_phases);
  element_bytes = size_of(p.input().type);
  keeps_zeros = std::ssize(p.before) == (p.has(StepKey::in_act) ? 1 : 0) &&
                activate_exactly(p.in_act().kind, 1, 0.0) == 0;
  choose_loads(target, *this);
  most_tile_items = (is_rewritten() && p.varies_by_item()) || p.moment_groups > 0 ? 1 : items;
  store_width = widest_store(target, *this);
}

}  // namespace convtune::wgmma
