#include <algorithm>
#include <memory>

#include "variants/igemm/grid.h"
#include "variants/kernel_variant.h"

namespace convtune::igemm {
namespace {

constexpr int64_t most_steps = 32;  // a warp keeps all of its pixels' channels in registers

struct Params {
  int pixels, columns, column_blocks, warps, blocks_per_sm, prefetch;
};

int64_t group_columns(const Problem& p) { return p.k_per_group() * p.taps(); }

// What follows from a config.
struct Shape : PointwiseLayout {
  PixelLoads loads;
  int64_t weight_bytes;
  int64_t pixel_blocks;         // the most that share a column block's pixels
  int64_t block_tiles, rounds;  // of the grid and of each block, at the target's size

  Shape(const Target& target, const Params& params) : PointwiseLayout{}, loads(pixel_loads(target)) {
    const Problem& p = target.problem;
    choose_widths(target, params);
    passes = ceil_div(group_columns(p), params.columns * params.column_blocks);
    weight_bytes = passes * loads.steps * params.columns / 16 * fragment_bytes;
    shared_bytes = weight_bytes + passes * params.columns * constant_bytes_per_column;
    pixel_blocks = std::max<int64_t>(
        1, target.device.sm_count * params.blocks_per_sm / (p.groups * params.column_blocks));
    const int64_t pixels = p.n * (p.is_transposed() ? p.in_pixels() : p.out_pixels());
    block_tiles = ceil_div(pixels, params.warps * params.pixels) * p.groups * params.column_blocks;
    rounds = ceil_div(pixels, pixel_blocks * params.warps * params.pixels);
    one_round = target.sizing == Sizing::fixed && rounds == 1;
  }

 private:
  void choose_widths(const Target& target, const Params& params) {
    const Problem& p = target.problem;
    const int64_t lane_columns = params.columns / 8;
    const bool planar_input = p.input().layout == Layout::nchw,
               planar_output = p.output().layout == Layout::nchw;
    const int64_t row_phases = p.w().filter;
    store_columns = planar_output
                        ? widest_dividing(row_phases | lane_columns, 8)
                        : widest_dividing(p.k_per_group() | lane_columns, per_vector(p.output().type));
    store_columns = target.vector_width(Like::output, store_columns);
    joined_input = target.is_contiguous(Like::input, planar_input ? Dim::d : Dim::n, Dim::w);
    joined_output = target.is_contiguous(Like::output, planar_output ? Dim::d : Dim::n, Dim::w);
    if (!planar_input && !planar_output) return;
    if (planar_input && !p.is_transposed() && p.w().stride > 1) return;  // it skips inputs
    // A lane's pixels are adjacent in the output too only if it holds all the phases between them.
    if (planar_output && store_columns != row_phases) return;
    const bool strided = p.d().stride * p.h().stride * p.w().stride > 1;
    const int64_t row = p.is_transposed() ? target.in_row_factor() : target.out_row_factor();
    const bool has_gaps = (planar_input && !joined_input) || (planar_output && !joined_output);
    const int64_t run = strided || has_gaps || target.sizing == Sizing::generic ? row : p.in_pixels();
    loads.lane_pixels = widest_dividing(run | params.pixels / 8, per_vector(p.input().type));
    if (planar_input) loads.lane_pixels = target.vector_width(Like::input, loads.lane_pixels);
    if (planar_output)
      loads.lane_pixels =
          target.vector_width(Like::output, loads.lane_pixels * store_columns) / store_columns;
  }
};

class Pointwise final : public KernelVariant<Params> {
 public:
  std::string name() const override { return "igemm.pointwise"; }
  std::string summary() const override {
    return "streams 1x1 conv, and deconv whose filter is its stride, through tensor cores";
  }

  Support supports_layer(const Target& target) const override {
    const Problem& p = target.problem;
    if (Support support = supports_tensor_cores(p); !support) return support;
    for (const Axis& axis : p.axes) {
      if (p.is_transposed() ? axis.filter != axis.stride || axis.span() != axis.filter : axis.filter != 1)
        return Support::no("needs a filter of 1, or a deconv whose filter equals its stride");
      const int64_t unpadded = p.is_transposed() ? axis.in * axis.stride : ceil_div(axis.in, axis.stride);
      if (axis.pad != 0 || axis.out != unpadded) return Support::no("needs a layer without padding");
    }
    if (pixel_loads(target).steps > most_steps)
      return Support::no("needs a pixel's channels to fit in registers: at most 1 KiB in a group");
    return Support::yes();
  }

 protected:
  Space<Params> space(const Target& /*target*/) const override {
    return {{"pixels", &Params::pixels, {8, 16, 32, 64}},
            {"columns", &Params::columns, {16, 32, 48, 64}},
            {"column_blocks", &Params::column_blocks, {1, 2, 3, 4, 8, 16}},
            {"warps", &Params::warps, {4, 8}},
            {"blocks_per_sm", &Params::blocks_per_sm, {1, 2, 3, 4, 6, 8}},
            {"prefetch", &Params::prefetch, {0, 1}}};
  }

  std::optional<double> estimate_us(const Target& target, const Params& params) const override {
    const Problem& p = target.problem;
    const Shape shape(target, params);
    const int64_t columns = group_columns(p);
    const int64_t block_columns = shape.passes * params.columns;
    if (block_columns * (params.column_blocks - 1) >= columns || params.columns >= columns + 16) return {};
    if (params.prefetch != 0 && shape.rounds == 1) return {};
    // A grid that is already complete with one block fewer on each SM gains nothing.
    if (shape.block_tiles <= target.device.sm_count * (params.blocks_per_sm * 3 / 4)) return {};

    const int64_t pass_products = shape.loads.steps * params.columns / 16 * params.pixels / 8;
    if (pass_products * (p.arithmetic == Arithmetic::f32 ? 3 : 1) > 320) return {};
    const int64_t input_registers = shape.loads.steps * params.pixels / 4;
    const int64_t registers =
        input_registers * (1 + params.prefetch) * (p.arithmetic == Arithmetic::f32 ? 2 : 1) +
        params.columns * params.pixels / 32 + params.pixels / 4 + 36;
    if (resident_blocks(target.device, params.warps, registers, shape.shared_bytes) < params.blocks_per_sm)
      return {};
    return estimate_cycles(target, params, shape, pass_products) / target.cycles_per_us();
  }

  void describe(const Target& target, const Params& params, PlanBuilder& builder) const override {
    const Problem& p = target.problem;
    const Shape shape(target, params);
    builder.use_kernel_file("variants/igemm/pointwise.cu", grid_of(p, 3).axes, shape.loads,
                            static_cast<const PointwiseLayout&>(shape));

    const Extents& e = builder.extents();
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t stride = p.axes[axis].stride;
      builder.require(
          equals(e.out[axis], p.is_transposed() ? e.in[axis] * stride : ceil_div(e.in[axis], stride)));
    }
    const Expr pixels = e.n * (p.is_transposed() ? e.in_pixels() : e.out_pixels());
    const Expr pixel_blocks = min(ceil_div(pixels, params.warps * params.pixels), shape.pixel_blocks);
    builder.pack_weights("igemm_pointwise_pack", p.groups * params.column_blocks * shape.weight_bytes);
    builder.launch("igemm_pointwise", {.blocks = pixel_blocks * (p.groups * params.column_blocks),
                                       .threads = 32 * params.warps,
                                       .shared_bytes = shape.shared_bytes,
                                       .overlaps = true});
  }

 private:
  static double estimate_cycles(const Target& target, const Params& params, const Shape& shape,
                                int64_t pass_products) {
    const Problem& p = target.problem;
    const int64_t sm_rounds = ceil_div(shape.block_tiles, target.device.sm_count);
    const double tiles = sm_rounds * params.warps;
    const double blocks = std::min<int64_t>(sm_rounds, params.blocks_per_sm);

    const double in_bytes = params.pixels * p.c_per_group() * size_of(p.input().type);
    const double out_bytes =
        1.0 * params.pixels * group_columns(p) * size_of(p.output().type) / params.column_blocks;
    // The contiguous bytes that one instruction moves, each piece of which costs L1 a cycle or two.
    const double load_piece =
        (p.input().layout == Layout::nchw ? 8 * shape.loads.lane_pixels : 4 * shape.loads.channels) *
        size_of(p.input().type);
    const double store_piece = (p.output().layout == Layout::nchw ? 4 * shape.loads.lane_pixels : 8) *
                               shape.store_columns * size_of(p.output().type);

    const double memory = tiles * (in_bytes / params.column_blocks + out_bytes) / memory_bytes_per_cycle;
    const double l2 =
        (tiles * (in_bytes + out_bytes * std::max(1.0, 48 / store_piece)) + blocks * shape.weight_bytes) /
        l2_bytes_per_cycle;
    const double l1 = tiles * (shape.weight_bytes / shared_bytes_per_cycle + in_bytes / load_piece +
                               2 * out_bytes / store_piece);
    const double products = tiles * shape.passes * pass_products * cycles_per_product(p);
    const double pass_cycles =
        100 + 5 * pass_products * cycles_per_product(p) + params.pixels * params.columns / 4.0;
    const double waits = shape.rounds * (memory_latency_cycles * (params.prefetch != 0 ? 0.3 : 0.8) +
                                         shape.passes * pass_cycles);
    return memory_latency_cycles + blocks * shape.weight_bytes / 100 + pass_cycles +
           overlapped({memory, l2, l1, products, waits});
  }
};

}  // namespace
}  // namespace convtune::igemm

namespace convtune {

std::unique_ptr<Variant> make_igemm_pointwise() { return std::make_unique<igemm::Pointwise>(); }

}  // namespace convtune
