#include <bit>
#include <memory>

#include "variants/kernel_variant.h"
#include "variants/reduce/cost.h"
#include "variants/reduce/family.h"

namespace convtune {
namespace {

using namespace reduce;

struct WarpParams {
  int columns, warps, channels;

  int threads() const { return 32 * warps * channels; }
  int parts() const { return 32 * warps / columns; }  // the threads of one output
};

WarpGeometry divide_terms(const Problem& p, const WarpParams& w) {
  const int64_t rows = terms(p, p.d()) * terms(p, p.h());
  const int64_t row_parts = std::min<int64_t>(w.parts(), std::bit_ceil(static_cast<uint64_t>(rows)));
  const int64_t column_parts = w.parts() / row_parts;
  return {row_parts, column_parts, ceil_div(rows, row_parts), ceil_div(terms(p, p.w()), column_parts)};
}

template <class Count>
Count blocks(const Problem& p, const WarpParams& w, const Count& output_rows, const Count& width) {
  return output_rows * ceil_div(width, w.columns) * ceil_div(p.k, w.channels);
}

class WarpPerChannel final : public KernelVariant<WarpParams> {
 public:
  std::string name() const override { return "reduce.warp_per_channel"; }
  std::string summary() const override { return "a warp shares the terms of one channel's outputs"; }
  Support supports_layer(const Target& target) const override { return supports_op(target.problem); }

 private:
  Space<WarpParams> space(const Target& /*target*/) const override {
    return {{"columns", &WarpParams::columns, {1, 2, 4, 8, 16, 32}},
            {"warps", &WarpParams::warps, {1, 2, 4, 8, 16}},
            {"channels", &WarpParams::channels, {1, 2, 4, 8}}};
  }

  std::optional<double> estimate_us(const Target& target, const WarpParams& w) const override {
    const Problem& p = target.problem;
    const WarpGeometry division = divide_terms(p, w);
    if (w.threads() > 512 || w.channels >= 2 * p.k || w.columns >= 2 * p.w().out) return std::nullopt;
    if (w.warps > 1 && division.column_parts >= 2 * terms(p, p.w())) return std::nullopt;

    // Lanes that read adjacent taps share sectors.
    const int64_t run = std::min<int64_t>(w.columns, p.w().filter);
    const double sectors = 32.0 / run * (1 + (run - 1) * size_of(p.input().type) / 32.0);
    const double loads = static_cast<double>(division.passes * division.steps), warps = w.threads() / 32.0;
    const double busy_share = std::min(1.0, terms_per_output(p) / (loads * w.parts()));
    return time_us(target, {.blocks = blocks(p, w, p.n * p.d().out * p.h().out, p.w().out),
                            .threads = w.threads(),
                            .l2_bytes = warps * loads * busy_share * sectors * 32,
                            .busy_cycles = warps * (loads * std::max(3.0, busy_share * sectors / 2) + 25),
                            .round_trips = 1 + loads / 24});
  }

  void describe(const Target& target, const WarpParams& w, PlanBuilder& builder) const override {
    const Problem& p = target.problem;
    builder.use_kernel_file("variants/reduce/warp_per_channel.cu", divide_terms(p, w));
    const Extents& e = builder.extents();
    builder.launch("reduce_warp_per_channel", {.blocks = blocks(p, w, e.n * e.out[0] * e.out[1], e.out[2]),
                                               .threads = w.threads(),
                                               .shared_bytes = w.warps > 1 ? 4 * w.threads() : 0,
                                               .overlaps = true});
  }
};

}  // namespace

std::unique_ptr<Variant> make_reduce_warp_per_channel() { return std::make_unique<WarpPerChannel>(); }

}  // namespace convtune
