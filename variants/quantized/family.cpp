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

Support has_integer_bands(const Problem& p, Layout layout) {
  if (!is_integer(p.input().type)) return Support::no("needs an input stored in i8 or u8");
  if (Support support = is_depthwise_conv(p); !support) return support;
  if (p.input().layout != layout || p.output().layout != layout)
    return Support::no(layout == Layout::nchw ? "needs nchw" : "needs nhwc");
  return p.has(QuantKey::w_zero) ? Support::no("takes no w_zero") : depthwise::supports_family(p);
}

depthwise::AxisTiles tile_axes(const Target& target, int64_t planes, int64_t rows, int64_t columns) {
  const auto along = [&](int axis, int64_t outputs) {
    depthwise::AxisTile tile = depthwise::tile_axis(target, axis, outputs, true);
    if (target.problem.pad_mode != PadMode::zeros) tile.in_extent = 0;  // so no input counts as padding
    return tile;
  };
  return {along(0, planes),
          target.problem.rank == 1 ? depthwise::tile_batch(target, static_cast<int>(rows)) : along(1, rows),
          along(2, columns)};
}

Expr count_tiles(const Problem& p, const Extents& e, const depthwise::AxisTiles& axes, int64_t items) {
  const Expr rows = p.rank == 1 ? axes.height.tiles(e.n) : ceil_div(e.n, items) * axes.height.tiles(e.out[1]);
  return rows * axes.depth.tiles(e.out[0]) * axes.width.tiles(e.out[2]);
}

double count_tiles(const Problem& p, const depthwise::AxisTiles& axes, int64_t items) {
  return real(count_tiles(p, {.n = p.n, .out = {p.d().out, p.h().out, p.w().out}}, axes, items).evaluate({}));
}

int64_t extent_to_tile(const Target& target, int axis) {
  const Problem& p = target.problem;
  return p.rank == 1 && axis == 1 ? p.n : depthwise::tiled_extent(target, axis, true);
}

double finishing_instructions(const Problem& p) { return 4.5 + traits_of(p.act().kind).instructions; }

Source source_for(const Target& target, int64_t run_channels, int64_t widest_piece) {
  const Problem& p = target.problem;
  const int64_t width = p.input().layout == Layout::nhwc
                            ? target.vector_width(Like::input, widest_dividing(run_channels, widest_piece))
                            : 1;
  if (!p.own_input_type && width >= std::min(least_piece, widest_piece))
    return {false, run_channels, run_channels, width, width};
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
