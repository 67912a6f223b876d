#include "runtime/aliasing.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace convtune {
namespace {

constexpr int most_tries = 10000;

// Finds whether a sum of multiples of strides can fall in a window.
class StrideSum {
 public:
  // Adds the tensor's outer axes, whose indices count with this sign. Returns the bytes of its inner ones,
  // which have no gaps.
  int64_t add(const Tensor& tensor, int sign) {
    int64_t run_bytes = size_of(tensor.type);
    for (auto axis = tensor.axes.rbegin(); axis != tensor.axes.rend(); ++axis) {
      const int64_t stride = axis->stride * size_of(tensor.type), last = axis->extent - 1;
      if (stride <= run_bytes) {
        run_bytes += last * stride;
      } else if (last > 0) {
        Term& term = term_of(stride);
        (sign > 0 ? term.most : term.least) += sign * last;
      }
    }
    return run_bytes;
  }

  bool can_fall_in(int64_t low, int64_t high) {
    std::ranges::sort(terms_, std::greater(), &Term::stride);
    return can_fall_in(low, high, 0);
  }

 private:
  struct Term {
    int64_t stride = 0, least = 0, most = 0;  // the range of its multiple
  };

  Term& term_of(int64_t stride) {
    Term& term = *std::ranges::find_if(
        terms_, [&](const Term& each) { return each.stride == stride || each.stride == 0; });
    term.stride = stride;
    return term;
  }

  // With the terms from `first` on. The largest stride leaves few multiples that the rest can make up for.
  bool can_fall_in(int64_t low, int64_t high, std::size_t first) {
    const Term& term = terms_[first];
    if (term.stride == 0) return low <= 0 && high >= 0;
    int64_t divisor = term.stride, rest_least = 0, rest_most = 0;
    for (std::size_t i = first + 1; terms_[i].stride != 0; ++i) {
      divisor = std::gcd(divisor, terms_[i].stride);
      rest_least += terms_[i].least * terms_[i].stride;
      rest_most += terms_[i].most * terms_[i].stride;
    }
    if (floor_div(high, divisor) * divisor < low) return false;  // as for two ranges of channels
    const int64_t last = std::min(term.most, floor_div(high - rest_least, term.stride));
    for (int64_t i = std::max(term.least, -floor_div(rest_most - low, term.stride)); i <= last; ++i) {
      if (++tries_ > most_tries || can_fall_in(low - i * term.stride, high - i * term.stride, first + 1))
        return true;
    }
    return false;
  }

  std::array<Term, 12> terms_;  // up to five outer axes of each tensor, and then strides of 0
  int tries_ = 0;
};

}  // namespace

bool may_alias(const Tensor& first, const Tensor& second, int64_t distance_bytes) {
  if (distance_bytes >= first.span_bytes() || -distance_bytes >= second.span_bytes()) return false;
  StrideSum starts;  // from one of the second's runs to one of the first's, less the distance
  const int64_t first_run = starts.add(first, 1), second_run = starts.add(second, -1);
  return starts.can_fall_in(distance_bytes - first_run + 1, distance_bytes + second_run - 1);
}

}  // namespace convtune
