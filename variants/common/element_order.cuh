// For kernels that count elements in the order of a dense tensor: where each lies in a view. A vector must
// not straddle a gap; see variants/flat_width.h.
#pragma once

#include "variants/common/layer.cuh"

namespace element_order_detail {

// Adds the gaps before an element to its number. An axis without a gap costs no instruction in a fixed Plan.
// The terms are unsigned because those of permuted axes may wrap around before they cancel.
template <Layout layout, Index channels, Index groups>
INLINE Index offset_of(UIndex number, Index n, Dims size, const Strides& strides) {
  UIndex offset = number, inner_stride = 1;
  const auto add_gaps = [&](UIndex inner_extent, UIndex stride) {
    number /= inner_extent;
    offset += number * (stride - inner_extent * inner_stride);
    inner_stride = stride;
  };
  if constexpr (layout != Layout::nchw)
    add_gaps(layout == Layout::nhwc ? channels : channels / groups, strides.w);
  add_gaps(size.w, strides.h);
  add_gaps(size.h, strides.d);
  add_gaps(size.d, layout == Layout::nchw ? strides.channel : strides.n);
  if constexpr (layout == Layout::nchw) add_gaps(channels, strides.n);
  if constexpr (layout == Layout::gnhwc) add_gaps(n, strides.group);
  return static_cast<Index>(offset);
}

template <Layout layout, Index channels, Index groups, int count>
INLINE auto offset_of(UIndex number, Index n, Dims size, const StridesOf<Offsets<count>>& all) {
  Offsets<count> offsets;
  UNROLL
  for (int i = 0; i < count; ++i) {
    const Strides strides{all.n.in[i], all.d.in[i],       all.h.in[i],
                          all.w.in[i], all.channel.in[i], all.group.in[i]};
    offsets.in[i] = offset_of<layout, channels, groups>(number, n, size, strides);
  }
  return offsets;
}

}  // namespace element_order_detail

template <class L = layer>
INLINE typename L::InOffset offset_of_input(const typename L::Extents& e, Index number) {
  if constexpr (!L::has_views) return number;
  constexpr Layout layout = L::is_reduce ? Layout::nhwc : L::layout;
  constexpr Index channels = L::is_reduce ? L::k * L::taps : L::c;
  return element_order_detail::offset_of<layout, channels, L::groups>(number, e.n, e.in, input_strides<L>(e));
}

template <class L = layer>
INLINE typename L::OutOffset offset_of_output(const typename L::Extents& e, Index number) {
  if constexpr (!L::has_views) return number;
  return element_order_detail::offset_of<L::out_layout, L::k, L::groups>(number, e.n, e.out,
                                                                         output_strides<L>(e));
}
