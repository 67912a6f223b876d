#include "ops/reference.h"

#include <array>

namespace convtune {
namespace {

using Point = std::array<int64_t, 3>;

// Calls `visit` with each point of a box and its row-major number.
template <class Visit>
void for_each_point(const Problem& p, int64_t Axis::*extent, Visit visit) {
  int64_t number = 0;
  for (int64_t z = 0; z < p.d().*extent; ++z) {
    for (int64_t y = 0; y < p.h().*extent; ++y) {
      for (int64_t x = 0; x < p.w().*extent; ++x) visit(Point{z, y, x}, number++);
    }
  }
}

// Calls visit(input pixel, tap, output pixel) for every pairing that the op makes. Both kinds of op step over
// one tensor and reach into the other; they differ in which is which.
template <class Visit>
void for_each_pairing(const Problem& p, Visit visit) {
  const auto stepped = p.is_transposed() ? &Axis::in : &Axis::out;
  const auto reached = p.is_transposed() ? &Axis::out : &Axis::in;
  for_each_point(p, stepped, [&](const Point& from, int64_t from_pixel) {
    for_each_point(p, &Axis::filter, [&](const Point& tap, int64_t tap_number) {
      int64_t to_pixel = 0;
      for (int a = 0; a < 3; ++a) {
        const Axis& axis = p.axes[a];
        const int64_t position = from[a] * axis.stride - axis.pad + tap[a] * axis.dilation;
        if (position < 0 || position >= axis.*reached) return;
        to_pixel = to_pixel * axis.*reached + position;
      }
      p.is_transposed() ? visit(from_pixel, tap_number, to_pixel) : visit(to_pixel, tap_number, from_pixel);
    });
  });
}

struct Indexer {
  Layout layout;
  int64_t n, channels, groups, pixels;

  int64_t operator()(int64_t item, int64_t channel, int64_t pixel) const {
    if (layout == Layout::nchw) return (item * channels + channel) * pixels + pixel;
    if (layout == Layout::nhwc) return (item * pixels + pixel) * channels + channel;
    const int64_t per_group = channels / groups;
    return ((channel / per_group * n + item) * pixels + pixel) * per_group + channel % per_group;
  }
};

std::vector<double> loaded_input(const Problem& p, const HostOperands& operands) {
  std::vector<double> input = operands.input;
  for (std::size_t i = 0; i < input.size(); ++i) {
    input[i] = activate_exactly(p.in_act().kind, p.in_act().number,
                                input[i] + (p.has(StepKey::add) ? operands.add.at(i) : 0));
  }
  return input;
}

std::vector<TermSums> sum_terms(const Problem& p, const HostOperands& operands, const Indexer& output_at) {
  const std::vector<double> input = loaded_input(p, operands);
  const Indexer input_at{p.is_reduce() ? Layout::nhwc : p.input().layout, p.n, p.c, p.groups, p.in_pixels()};
  const int64_t taps = p.taps(), c_per_group = p.c_per_group(), k_per_group = p.k_per_group();

  std::vector<TermSums> sums(p.output_elements());
  for_each_pairing(p, [&](int64_t in_pixel, int64_t tap, int64_t out_pixel) {
    for (int64_t item = 0; item < p.n; ++item) {
      for (int64_t k = 0; k < p.k; ++k) {
        TermSums& terms = sums[output_at(item, k, out_pixel)];
        if (!p.has_weights()) {
          terms.add(input.at(input_at(item, k, in_pixel) * taps + tap));
          continue;
        }
        for (int64_t j = 0; j < c_per_group; ++j) {
          const int64_t c = k / k_per_group * c_per_group + j;
          const int64_t filter = p.is_transposed() ? c * k_per_group + k % k_per_group : k * c_per_group + j;
          terms.add(input.at(input_at(item, c, in_pixel)) * operands.weights.at(filter * taps + tap));
        }
      }
    }
  });
  return sums;
}

}  // namespace

BoundRules bound_rules(const Problem& p, bool exact_data) {
  // A loaded input is rounded back to its type, as a separate layer before this one would round it.
  const bool exact_input = is_exact(p.in_act().kind) && (exact_data || !p.has(StepKey::add));
  return {
      .arithmetic = p.arithmetic,
      .out_type = p.output().type,
      .act = p.act().kind,
      .exact_data = exact_data,
      .tf32_products = p.arithmetic == Arithmetic::tf32 && p.has_weights(),
      .terms = static_cast<double>(terms_per_output(p) + std::ssize(p.after) - int{p.has(StepKey::act)}),
      .input_roundoff =
          exact_input ? 0 : 2 * unit_roundoff(p.arithmetic == Arithmetic::tf32 ? DType::f16 : p.input().type),
      .input_gate_error = is_exact(p.in_act().kind) || p.in_act().kind == Act::prelu ? 0 : 0x1p-19};
}

std::vector<Expectation> reference(const Problem& p, const HostOperands& operands, const BoundRules& rules) {
  const Indexer output_at{p.output().layout, p.n, p.k, p.groups, p.out_pixels()};
  const std::vector<TermSums> sums = sum_terms(p, operands, output_at);

  std::vector<Expectation> expected(sums.size());
  for (int64_t item = 0; item < p.n; ++item) {
    for (int64_t k = 0; k < p.k; ++k) {
      for (int64_t pixel = 0; pixel < p.out_pixels(); ++pixel) {
        const int64_t at = output_at(item, k, pixel);
        expected[at] =
            expect_output(rules, sums[at],
                          {.scale = p.has(StepKey::scale) ? operands.scale.at(k) : 1,
                           .bias = p.has(StepKey::bias) ? operands.bias.at(k) : 0,
                           .residual = p.has(StepKey::residual) ? operands.residual.at(at) : 0,
                           .slope = p.find("slopes") != nullptr ? operands.slopes.at(k) : p.act().number});
      }
    }
  }
  return expected;
}

}  // namespace convtune
