#include "tuner/verify/other_sizes.h"

#include <algorithm>
#include <optional>

namespace convtune {
namespace {

// That size, or the next wider one that the Plan serves: it may need aligned rows.
std::optional<Problem> with_served_rows(const Plan& plan, const Problem& size) {
  constexpr int64_t largest_row_multiple = 8;
  for (int64_t extra = 0; extra < largest_row_multiple * size.w().stride; ++extra) {
    const Problem longer = resized(size, size.n, {size.d().in, size.h().in, size.w().in + extra});
    if (serves(plan, longer)) return longer;
  }
  return std::nullopt;
}

Problem barely_larger(const Problem& p) {
  std::array<int64_t, 4> extents{p.n, p.d().in, p.h().in, p.w().in};
  ++*std::ranges::max_element(extents);
  return resized(p, extents[0], {extents[1], extents[2], extents[3]});
}

}  // namespace

std::vector<Problem> other_sizes(const Plan& plan, const Problem& layer,
                                 const std::function<bool(const Problem&)>& fits) {
  const Problem& p = layer;
  std::array<int64_t, 3> least{1, 1, 1}, odd{1, 1, 1}, larger{1, 1, 1};
  for (int a = 3 - p.rank; a < 3; ++a) {
    const Axis& axis = p.axes[a];
    const int64_t shortfall = p.is_transposed() ? 1 + axis.pad + axis.pad_after - axis.out_pad - axis.span()
                                                : axis.span() - axis.pad - axis.pad_after;
    least[a] = std::max<int64_t>(1, p.is_transposed() ? 1 + ceil_div(shortfall, axis.stride) : shortfall);
    odd[a] = (least[a] + std::min<int64_t>(axis.in / 2, 36) + 2 * a) | 1;
    larger[a] = axis.in + 1 + a + axis.in / 8;
  }
  const Problem medium = resized(p, 3, odd), large = resized(p, p.n == 1 ? 1 : p.n + 1, larger);

  std::vector<Problem> sizes;
  for (const Problem& size : {resized(p, 1, least), fits(medium) ? medium : resized(p, 1, odd),
                              fits(large) ? large : barely_larger(p)}) {
    // It serves none that is beyond the range of its indices.
    if (const auto served = with_served_rows(plan, size)) sizes.push_back(*served);
  }
  return sizes;
}

}  // namespace convtune
