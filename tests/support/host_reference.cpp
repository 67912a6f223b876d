#include "tests/support/host_reference.h"

#include <algorithm>
#include <array>
#include <cmath>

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
        int64_t position = from[a] * axis.stride - axis.pad + tap[a] * axis.dilation;
        if (p.pad_mode == PadMode::reflect)
          position = axis.in - 1 - std::abs(axis.in - 1 - std::abs(position));
        if (p.pad_mode == PadMode::replicate) position = std::clamp<int64_t>(position, 0, axis.in - 1);
        if (position < 0 || position >= axis.*reached) return;
        to_pixel = to_pixel * axis.*reached + position;
      }
      p.is_transposed() ? visit(from_pixel, tap_number, to_pixel) : visit(to_pixel, tap_number, from_pixel);
    });
  });
}

// Numbers the elements of the input or the output.
struct Indexer {
  Layout layout;
  int64_t n, channels, groups, pixels;

  int64_t operator()(int64_t item, int64_t channel, int64_t pixel) const {
    if (layout == Layout::nchw) return (item * channels + channel) * pixels + pixel;
    if (layout == Layout::nhwc) return (item * pixels + pixel) * channels + channel;
    const int64_t per_group = channels / groups;
    return ((channel / per_group * n + item) * pixels + pixel) * per_group + channel % per_group;
  }

  // Calls visit(number, item, channel) for each.
  template <class Visit>
  void for_each(Visit visit) const {
    for (int64_t item = 0; item < n; ++item) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        for (int64_t pixel = 0; pixel < pixels; ++pixel) visit((*this)(item, channel, pixel), item, channel);
      }
    }
  }
};

// Gives a step's operand, from an element's number, item and channel.
auto operand_reader(const Problem& p, const StageStep& step, const HostOperands& operands) {
  const Tensor* tensor = p.operand_of(step.key);
  const std::vector<double>* values = tensor != nullptr ? &operands.at(tensor->name) : nullptr;
  return [=](int64_t number, int64_t item, int64_t channel) {
    if (values == nullptr) return 0.0;
    return values->at(tensor->has_pixels() ? number
                                           : (step.by_item ? item * tensor->shape()[1] : 0) + channel);
  };
}

std::vector<double> loaded_input(const Problem& p, const HostOperands& operands, const Indexer& input_at) {
  std::vector<double> input = operands.at(p.input().name);
  const int64_t taps = p.is_reduce() ? p.taps() : 1;
  for (int64_t i = 0; i < p.n * p.in_pixels() && p.in_norm != ChannelNorm::none; ++i) {
    const auto value = [&](int64_t channel) -> double& {
      return input.at(input_at(i / p.in_pixels(), channel, i % p.in_pixels()));
    };
    const ExactChannelNorm norm(p.in_norm, p.epsilon, p.c, value);
    for (int64_t channel = 0; channel < p.c; ++channel) value(channel) = norm(value(channel));
  }
  for (const StageStep& step : p.before) {
    const auto operand = operand_reader(p, step, operands);
    input_at.for_each([&](int64_t number, int64_t item, int64_t channel) {
      for (int64_t i = number * taps; i < (number + 1) * taps; ++i)
        input.at(i) = apply_exactly(step, input.at(i), operand(i, item, channel));
    });
  }
  return input;
}

// [k, c / groups, the deconv's taps]. Each of the caller's taps meets each copy that upsampling makes.
std::vector<double> summed_weights(const Problem& p, const std::vector<double>& given) {
  const Problem conv{as_written(p)};
  std::vector<double> sums(p.weight_elements());
  for_each_point(conv, &Axis::filter, [&](const Point& tap, int64_t tap_number) {
    for_each_point(p, &Axis::stride, [&](const Point& copy, int64_t /*number*/) {
      int64_t to = 0;
      for (int a = 0; a < 3; ++a) to = to * p.axes[a].filter + conv.axes[a].filter - 1 - tap[a] + copy[a];
      for (int64_t filter = 0; filter < p.k * p.c_per_group(); ++filter)
        sums.at(filter * p.taps() + to) += given.at(filter * conv.taps() + tap_number);
    });
  });
  return sums;
}

std::vector<TermSums> sum_terms(const Problem& p, const HostOperands& operands, const Indexer& output_at) {
  const Indexer input_at{p.is_reduce() ? Layout::nhwc : p.input().layout, p.n, p.c, p.groups, p.in_pixels()};
  const std::vector<double> input = loaded_input(p, operands, input_at);
  const std::vector<double>* weights = p.has_weights() ? &operands.at("weights") : nullptr;
  const std::vector<double> summed = p.upsamples ? summed_weights(p, *weights) : std::vector<double>();
  if (p.upsamples) weights = &summed;
  const int64_t taps = p.taps(), c_per_group = p.c_per_group(), k_per_group = p.k_per_group();

  std::vector<TermSums> sums(p.output_elements());
  for_each_pairing(p, [&](int64_t in_pixel, int64_t tap, int64_t out_pixel) {
    for (int64_t item = 0; item < p.n; ++item) {
      for (int64_t k = 0; k < p.k; ++k) {
        TermSums& terms = sums[output_at(item, k, out_pixel)];
        if (weights == nullptr) {
          terms.add(input.at(input_at(item, k, in_pixel) * taps + tap));
          continue;
        }
        for (int64_t j = 0; j < c_per_group; ++j) {
          const int64_t c = k / k_per_group * c_per_group + j;
          const int64_t filter =
              p.has_transposed_weights() ? c * k_per_group + k % k_per_group : k * c_per_group + j;
          terms.add(input.at(input_at(item, c, in_pixel)) * weights->at(filter * taps + tap));
        }
      }
    }
  });
  return sums;
}

std::vector<Expectation> norm_stats(const Problem& p, const HostOperands& operands, const BoundRules& rules) {
  const Indexer input_at{p.input().layout, p.n, p.c, p.groups, p.in_pixels()};
  const auto count = static_cast<double>(p.in_pixels() * p.c_per_group());
  std::vector<double> means(p.n * p.groups), variances(means.size());
  const auto for_each_value = [&](auto visit) {
    input_at.for_each([&](int64_t number, int64_t item, int64_t channel) {
      visit(item * p.groups + channel / p.c_per_group(), operands.at("input").at(number));
    });
  };
  for_each_value([&](int64_t group, double x) { means[group] += x; });
  for (double& mean : means) mean /= count;
  for_each_value([&](int64_t group, double x) { variances[group] += std::pow(x - means[group], 2) / count; });
  std::vector<Expectation> expected(p.output_elements());
  for (int64_t i = 0; i < p.n * p.c; ++i) {
    const auto value_of = [&](const char* name, double fallback) {
      return operands.contains(name) ? operands.at(name).at(i % p.c) : fallback;
    };
    const int64_t group = i / p.c_per_group();
    const auto [scale, shift] =
        expect_norm_stats(rules, means[group], std::sqrt(variances[group] + p.epsilon), value_of("scale", 1),
                          value_of("bias", 0));
    expected[i] = scale, expected[p.n * p.c + i] = shift;
  }
  return expected;
}

std::vector<Expectation> weight_gradients(const Problem& p, const HostOperands& operands,
                                          const BoundRules& rules) {
  const Indexer input_at{p.input().layout, p.n, p.c, 1, p.in_pixels()},
      gradient_at{p.input().layout, p.n, p.k, 1, p.out_pixels()};
  const Indexer output_at{p.output().layout, p.k, p.c_per_group(), 1, p.taps()};
  const std::vector<double>&input = operands.at("input"), &gradient = operands.at("gradient");
  std::vector<TermSums> sums(p.output_elements());
  for_each_pairing(p, [&](int64_t in_pixel, int64_t tap, int64_t out_pixel) {
    for (int64_t i = 0; i < p.n * p.k * p.c_per_group(); ++i) {
      const int64_t item = i % p.n, k = i / p.n % p.k, j = i / p.n / p.k,
                    c = k / p.k_per_group() * p.c_per_group() + j;
      sums[output_at(k, j, tap)].add(input.at(input_at(item, c, in_pixel)) *
                                     gradient.at(gradient_at(item, k, out_pixel)));
    }
  });
  std::vector<Expectation> expected(sums.size());
  std::ranges::transform(sums, expected.begin(),
                         [&](const TermSums& terms) { return expect_gradient(rules, terms); });
  return expected;
}

std::vector<Expectation> of_sums(const Problem& p, const HostOperands& operands, const BoundRules& rules) {
  const Indexer output_at{p.output().layout, p.n, p.k, p.groups, p.out_pixels()};
  const std::vector<TermSums> sums = sum_terms(p, operands, output_at);

  std::vector<ExactEpilogue> epilogues(sums.begin(), sums.end());
  for (const StageStep& step : p.after) {
    const auto operand = operand_reader(p, step, operands);
    output_at.for_each([&](int64_t at, int64_t item, int64_t channel) {
      epilogues[at].apply(step, operand(at, item, channel));
    });
  }
  std::vector<Expectation> expected(sums.size());
  for (std::size_t at = 0; at < sums.size(); ++at)
    expected[at] = expect_output(rules, sums[at], epilogues[at]);
  return expected;
}

// The conv as it is written, on tensors like the output that are taken out of their shuffle.
std::vector<Expectation> shuffled(const Problem& p, HostOperands operands, const BoundRules& rules) {
  Problem conv = p;
  static_cast<Stage&>(conv) = as_written(p);
  for (Tensor& tensor : conv.tensors) tensor.view = {};
  conv = canonical(conv);
  const Indexer conv_at{p.output().layout, p.n, conv.k, p.groups, conv.out_pixels()};
  const Indexer output_at{p.output().layout, p.n, p.k, p.groups, p.out_pixels()};
  std::vector<int64_t> places(p.output_elements());  // in the output, for each element of the conv's
  for_each_point(conv, &Axis::out, [&](const Point& at, int64_t from) {
    for_each_point(p, &Axis::stride, [&](const Point& phase, int64_t phase_number) {
      int64_t to = 0;
      for (int a = 0; a < 3; ++a) to = to * p.axes[a].out + at[a] * p.axes[a].stride + phase[a];
      for (int64_t i = 0; i < p.n * p.k; ++i)
        places[conv_at(i / p.k, i % p.k * p.shuffled_phases() + phase_number, from)] =
            output_at(i / p.k, i % p.k, to);
    });
  });
  for (const Tensor& tensor : p.tensors) {
    if (tensor.like != Like::output || !tensor.step) continue;
    const std::vector<double> given = operands.at(tensor.name);
    std::ranges::transform(places, operands[tensor.name].begin(), [&](int64_t at) { return given.at(at); });
  }
  const std::vector<Expectation> unshuffled = of_sums(conv, operands, rules);
  std::vector<Expectation> expected(places.size());
  for (std::size_t i = 0; i < places.size(); ++i) expected[places[i]] = unshuffled[i];
  return expected;
}

}  // namespace

std::vector<Expectation> reference(const Problem& p, const HostOperands& operands, const BoundRules& rules) {
  if (p.op == Op::norm_stats) return norm_stats(p, operands, rules);
  if (p.op == Op::wgrad) return weight_gradients(p, operands, rules);
  return p.shuffles ? shuffled(p, operands, rules) : of_sums(p, operands, rules);
}

}  // namespace convtune
