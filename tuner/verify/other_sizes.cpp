#include "tuner/verify/other_sizes.h"

#include <algorithm>
#include <optional>

namespace convtune {
namespace {

// With a gap after each row, plane and item of its views, which is all that their family leaves open.
Problem with_other_strides(Problem size, const Problem& layer) {
  for (std::size_t t = 0; t < size.tensors.size(); ++t) {
    Tensor& tensor = size.tensors[t];
    if (!layer.tensors[t].is_view()) continue;
    std::vector<int64_t> gaps = layer.tensors[t].gaps();
    // One odd multiple of the width keeps wider vectors out.
    int64_t multiple = 3;
    for (auto a = std::ranges::find(tensor.axes, Dim::w, &TensorAxis::dim) - tensor.axes.begin(); a-- > 0;) {
      gaps[a] = multiple * layer.tensors[t].vector_width();
      multiple = 2 * (a + 1);
    }
    tensor.set_gaps(gaps);
  }
  return size;
}

// That size, or the next wider one that the Plan serves: it may need aligned rows.
std::optional<Problem> with_served_rows(const Plan& plan, const Problem& layer, const Problem& size,
                                        bool other_strides) {
  constexpr int64_t largest_row_multiple = 8;
  for (int64_t extra = 0; extra < largest_row_multiple * size.w().stride; ++extra) {
    Problem longer = resized(layer, size.n, {size.d().in, size.h().in, size.w().in + extra});
    if (other_strides) longer = with_other_strides(longer, layer);
    if (serves(plan, longer)) return longer;
  }
  return std::nullopt;
}

Problem barely_larger(const Problem& p) {
  std::array<int64_t, 4> extents{p.n, p.d().in, p.h().in, p.w().in};
  ++*std::ranges::max_element(extents);
  return resized(p, extents[0], {extents[1], extents[2], extents[3]});
}

// The layer with the least rest on each axis, or with the most, if the Plan claims to serve those.
Problem with_rest(const Plan& plan, Problem layer, bool most) {
  if (!plan.serves_any_rest) return layer;
  for (Axis& axis : layer.axes) {
    axis.pad_after = axis.pad;
    axis.out_pad = most ? axis.stride - 1 : 0;
  }
  return layer;
}

}  // namespace

std::vector<Problem> other_sizes(const Plan& plan, const Problem& layer,
                                 const std::function<bool(const Problem&)>& fits) {
  const Problem p = with_rest(plan, layer, false), longer = with_rest(plan, layer, true);
  std::array<int64_t, 3> least{1, 1, 1}, odd{1, 1, 1}, larger{1, 1, 1};
  for (int a = 3 - p.rank; a < 3; ++a) {
    const Axis& axis = p.axes[a];
    const int64_t shortfall = p.is_transposed() ? 1 + axis.pad + axis.pad_after - axis.out_pad - axis.span()
                                                : axis.span() - axis.pad - axis.pad_after;
    least[a] = std::max<int64_t>(1, p.is_transposed() ? 1 + ceil_div(shortfall, axis.stride) : shortfall);
    if (p.pad_mode == PadMode::reflect) least[a] = std::max({least[a], axis.pad + 1, axis.pad_after + 1});
    odd[a] = (least[a] + std::min<int64_t>(axis.in / 2, 36) + 2 * a) | 1;
    larger[a] = axis.in + 1 + a + axis.in / 8;
  }
  const Problem medium = resized(longer, 3, odd), large = resized(layer, p.n == 1 ? 1 : p.n + 1, larger);

  std::vector<Problem> sizes;
  const auto add = [&](Problem like, const Problem& size, bool other_strides) {
    auto served = with_served_rows(plan, like, size, other_strides);
    like.axes[2] = layer.w();  // another rest may leave no row aligned
    if (!served) served = with_served_rows(plan, like, size, other_strides);
    // It serves none that is beyond the range of its indices.
    if (served) sizes.push_back(*served);
  };
  add(p, resized(p, 1, least), true);
  add(longer, fits(medium) ? medium : resized(longer, 1, odd), true);
  add(layer, fits(large) ? large : barely_larger(layer), false);
  return sizes;
}

}  // namespace convtune
