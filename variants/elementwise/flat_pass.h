// The host's side of flat_pass.cuh, for a Problem whose op is bias_act.
#pragma once

#include <algorithm>
#include <numeric>

#include "variants/elementwise/geometry.cuh"
#include "variants/flat_width.h"
#include "variants/plan_builder.h"

namespace convtune {

// Elements in a vector: 16 bytes of the wider type, as far as the views allow.
inline int64_t flat_pass_width(const Target& target) {
  const int dense =
      16 / std::max(size_of(target.problem.input().type), size_of(target.problem.output().type));
  return flat_width(target, Like::output, flat_width(target, Like::input, dense));
}

// How many channels take turns from one element to the next.
inline int64_t channel_cycle(const Problem& p) {
  const Layout layout = p.output().layout;
  return layout == Layout::nchw ? 1 : layout == Layout::gnhwc ? p.k_per_group() : p.k;
}

// Every config is near the copy time. These two are the likeliest to be best.
constexpr int usual_flat_threads = 256;

// More vectors a thread pay once the tensor takes several waves, since they keep more bytes in flight and
// share their constants.
inline int usual_flat_vectors(const Target& target) {
  const Problem& p = target.problem;
  const int64_t wave =
      int64_t{target.device.sm_count} * target.device.max_threads_per_sm * flat_pass_width(target);
  const bool scattered_constants = channel_cycle(p) > 1 && channel_cycle(p) % flat_pass_width(target) != 0;
  return p.output_elements() < wave ? 1 : scattered_constants || p.has(StepKey::in_scale) ? 4 : 2;
}

inline FlatPass flat_pass(const Target& target, int threads, int vectors) {
  const int64_t width = flat_pass_width(target), cycle = channel_cycle(target.problem);
  // A thread's vectors start on the same channel, and preferably on the same side of a 32-byte sector.
  const int64_t period = 2 * cycle / std::gcd(cycle, width);
  return {threads, vectors, width, cycle, threads % period == 0 ? threads : round_up(4 * threads, period)};
}

inline Launch flat_launch(const FlatPass& pass, const Expr& elements) {
  const Expr vectors = ceil_div(elements, pass.width);
  const Expr threads = min(vectors, ceil_div(vectors, pass.spacing * pass.vectors) * pass.spacing);
  return {
      .blocks = ceil_div(threads, pass.threads), .threads = static_cast<int>(pass.threads), .overlaps = true};
}

}  // namespace convtune
