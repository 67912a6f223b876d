#include "variants/quantized/family.h"

#include <climits>

#include "variants/common/costs.h"

namespace convtune::quantized {
namespace {

constexpr int64_t least_piece = 4;

int64_t pitch_of(const Problem& p, const Source& source) {
  return p.c / source.run_channels * source.run_bytes;
}

}  // namespace

Support multiplies_8_bits(const Problem& p) {
  return is_8_bit(p.factor_type()) ? Support::yes() : Support::no("needs a dtype of i8, u8 or e4m3");
}

Support is_depthwise_conv(const Problem& p) {
  if (p.op == Op::conv && p.groups == p.c && p.groups == p.k) return Support::yes();
  return Support::no("needs a conv with one channel in each group, of the input and of the output");
}

Source source_for(const Target& target, int64_t run_channels, int64_t widest_piece) {
  const Problem& p = target.problem;
  const int64_t width = p.input().layout == Layout::nhwc
                            ? target.vector_width(Like::input, widest_dividing(run_channels, widest_piece))
                            : 1;
  if (!p.own_input_type && width >= least_piece) return {false, run_channels, run_channels, width, width};
  // Wider pieces are worth a third more products.
  int64_t piece = widest_piece;
  while (piece > least_piece && 3 * round_up(run_channels, piece) > 4 * round_up(run_channels, least_piece))
    piece /= 2;
  return {true, run_channels, round_up(run_channels, piece), piece, std::min(width, piece)};
}

Stores stores_for(const Target& target, int64_t run_channels, int64_t most) {
  if (target.problem.output().layout != Layout::nhwc) return {1};
  return {target.vector_width(Like::output, widest_dividing(run_channels, most))};
}

double start_cycles(const Target& target, const Source& source) {
  if (source.is_copy == 0) return launch_cycles;
  const Problem& p = target.problem;
  const double bytes = real(p.n * p.in_pixels()) * real(p.c * size_of(p.input().type) + pitch_of(p, source));
  return 2 * launch_cycles + bytes / (memory_bytes_per_cycle * target.device.sm_count);
}

std::vector<Argument> prepare_input(const Target& target, const Source& source, PlanBuilder& builder) {
  if (source.is_copy == 0) return {Routing{}};
  const Expr bytes = builder.extents().n * builder.extents().in_pixels() * pitch_of(target.problem, source);
  // With its padding, a copy may be four times as large as the input.
  if (!needs_wide_index(target.problem)) builder.require(bytes <= int64_t{INT_MAX});
  const BufferRef copy = builder.reserve_workspace(bytes);
  builder.use_kernel_file("variants/quantized/prepare.cu", source);
  builder.launch("quantized_prepare", {.blocks = ceil_div(bytes, source.piece * preparing_threads),
                                       .threads = preparing_threads,
                                       .overlaps = true,
                                       .arguments = {Routing{.output = copy}}});
  return {Routing{.input = copy}};
}

}  // namespace convtune::quantized
