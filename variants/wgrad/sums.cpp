#include "variants/wgrad/sums.h"

#include <algorithm>
#include <bit>

#include "variants/common/costs.h"

namespace convtune::wgrad {
namespace {

constexpr int64_t busy_threads_per_sm = 1024, joining_threads_per_sm = 512;

int64_t power_of_two_from(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(std::max<int64_t>(count, 1))));
}

// With enough lanes to fill the GPU once, but no more than leave each a few loads and each row two sectors.
ColumnSums of_parts(const Target& target, int64_t columns, int64_t rows) {
  const int64_t width = widest_dividing(columns, 4);
  const int64_t filling =
      target.device.sm_count * joining_threads_per_sm / std::max<int64_t>(columns / width, 1);
  return {columns, width, power_of_two_from(std::min({filling, rows / 4, int64_t{64}}))};
}

ColumnSums of_tensor(const Problem& p) {
  if (p.input().layout == Layout::nchw) return {p.bias_gradients(), 1, summing_threads};
  const int64_t width = widest_dividing(p.bias_gradients(), per_vector(p.input().type));
  return {p.bias_gradients(), width,
          summing_threads / std::min<int64_t>(power_of_two_from(p.bias_gradients() / width), 16)};
}

}  // namespace

SplitSums split_sums(const Target& target, int64_t splits, int64_t bias_parts) {
  const Problem& p = target.problem;
  SplitSums sums{.splits = splits,
                 .bias_splits = bias_parts > 0 ? bias_parts : splits,
                 .bias_from = static_cast<int64_t>(p.bias_from),
                 .weights = of_parts(target, splits > 1 ? p.weight_elements() : 0, splits),
                 .channels = {0, 1, 1}};
  if (p.bias_gradients() > 0 && bias_parts == 0) {
    sums.channels = of_tensor(p);
    const int64_t pixels = p.n * (p.bias_from == BiasFrom::input ? p.in_pixels() : p.out_pixels());
    const int64_t filling = target.device.sm_count * busy_threads_per_sm / summing_threads;
    sums.bias_splits =
        std::min(ceil_div(filling, sums.channels.blocks()), ceil_div(pixels, 8 * sums.channels.lanes));
  }
  sums.biases = of_parts(target, bias_parts == 1 ? 0 : p.bias_gradients(), sums.bias_splits);
  return sums;
}

int64_t most_points(const Problem& p, int64_t splits) {
  constexpr int64_t steps_per_root = 6;
  const int64_t root = steps_per_root * std::min(splits, int64_t{1} << 16) * 32 / size_of(p.input().type);
  return root * root;
}

void require_short_sums(const Problem& p, int64_t splits, PlanBuilder& builder) {
  const Extents& e = builder.extents();
  builder.require(e.n * e.out_pixels() <= std::max(most_points(p, splits), p.n * p.out_pixels()));
}

void finish_sums(const SplitSums& sums, PlanBuilder& builder) {
  builder.reserve_workspace(sums.workspace_bytes());
  if (sums.channels.columns > 0) {
    builder.launch("wgrad_sum_channels", {.blocks = sums.bias_splits * sums.channels.blocks(),
                                          .threads = summing_threads,
                                          .shared_bytes = sums.channels.shared_bytes(),
                                          .overlaps = true,
                                          .arguments = {with_gradient()}});
  }
  if (const int64_t blocks = sums.weights.blocks() + sums.biases.blocks(); blocks > 0) {
    builder.launch("wgrad_join",
                   {.blocks = blocks,
                    .threads = summing_threads,
                    .shared_bytes = std::max(sums.weights.shared_bytes(), sums.biases.shared_bytes()),
                    .overlaps = true,
                    .arguments = {Routing{}, BufferRef{Slot::second_output}}});
  }
}

void launch_and_finish_sums(const std::string& entry, Launch launch, const SplitSums& sums,
                            PlanBuilder& builder) {
  launch.overlaps = true;
  launch.arguments = {with_gradient(), BufferRef{Slot::second_output}};
  builder.launch(entry, launch);
  finish_sums(sums, builder);
}

}  // namespace convtune::wgrad
