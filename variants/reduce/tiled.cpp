#include <memory>

#include "variants/kernel_variant.h"
#include "variants/reduce/cost.h"
#include "variants/reduce/family.h"

namespace convtune {
namespace {

using namespace reduce;

struct TiledParams {
  int rows, columns, channels, outputs, stages;
};

constexpr int64_t most_sums = 96;  // that a thread keeps in registers

// The output rows that one input row reaches.
int64_t live_rows(const Problem& p) {
  return p.is_transposed() ? round_up(p.h().span(), p.h().stride) : ceil_div(p.h().span(), p.h().stride);
}

TiledGeometry tiled_geometry(const Target& target, const TiledParams& t) {
  const Problem& p = target.problem;
  const int64_t bytes = size_of(p.input().type), line = 128 / bytes, used = t.channels * p.taps();
  TiledGeometry g{.rows = tile_of(p, p.h(), t.rows), .columns = tile_of(p, p.w(), t.columns)};
  g.steps = g.rows.window * terms(p, p.d());
  g.live_rows = live_rows(p);
  g.unroll_w = std::min(terms(p, p.w()), ceil_div(256, t.outputs * g.live_rows));
  g.column_run =
      p.output().layout == Layout::nchw && p.k > 1 ? std::min(t.columns, 32 / size_of(p.output().type)) : 1;
  g.threads = round_up(ceil_div(round_up(t.columns, g.column_run) * t.channels, t.outputs), 32);

  // Contiguous pieces reach beyond the ends of a row, where a view may have a gap.
  g.contiguous = t.channels == p.k && target.is_contiguous(Like::input, Dim::n, p.input().axes.back().dim);
  g.piece = target.vector_width(
      Like::input, g.contiguous ? 16 / bytes : std::gcd(std::gcd(used, p.k * p.taps()), 16 / bytes));
  // An odd number of pieces spreads a run of columns over the banks.
  g.pitch = g.contiguous || g.column_run == 1 ? used : (used / g.piece | 1) * g.piece;
  g.alignment = g.contiguous ? line : g.piece;
  const int64_t lead = g.alignment - std::gcd(g.pitch, g.alignment);
  g.stage_elements = round_up(g.columns.window * g.pitch + lead, line);
  g.shared_bytes = std::min<int64_t>(t.stages, g.steps) * g.stage_elements * bytes;
  return g;
}

bool fits(const Target& target, const TiledParams& t, const TiledGeometry& g) {
  const int64_t sums = t.outputs * g.live_rows;
  return g.threads <= (sums <= 24 ? 1024 : 512) && sums <= most_sums &&
         g.shared_bytes <= target.device.shared_bytes_per_block;
}

template <class Count>
Count blocks(const Problem& p, const TiledParams& t, const TiledGeometry& g, const Count& slices,
             const Count& height, const Count& width) {
  return slices * g.rows.count(height) * g.columns.count(width) * ceil_div(p.k, t.channels);
}

class Tiled final : public KernelVariant<TiledParams> {
 public:
  std::string name() const override { return "reduce.tiled"; }
  std::string summary() const override { return "input rows stream through shared memory"; }

  Support supports_layer(const Target& target) const override {
    const Problem& p = target.problem;
    if (Support op = supports_op(p); !op) return op;
    if (live_rows(p) > most_sums)
      return Support::no("an input row reaches too many output rows for the registers");
    const TiledParams smallest{.rows = static_cast<int>(phases(p, p.h())),
                               .columns = static_cast<int>(phases(p, p.w())),
                               .channels = 1,
                               .outputs = 1,
                               .stages = 2};
    if (!fits(target, smallest, tiled_geometry(target, smallest)))
      return Support::no("the inputs of one output row do not fit in a block");
    return Support::yes();
  }

 private:
  Space<TiledParams> space(const Target& target) const override {
    const Problem& p = target.problem;
    const auto sizes = [&](const Axis& axis, const std::vector<int>& limits) {
      return even_sizes(axis.out + tile_of(p, axis, 1).shift, limits, phases(p, axis));
    };
    // Parts of the channels stay powers of two, which keeps their pieces wide.
    std::vector<int> channels;
    for (int count = 1; count < p.k && count <= 128; count *= 2) channels.push_back(count);
    if (p.k <= 1024) channels.push_back(static_cast<int>(p.k));
    return {{"rows", &TiledParams::rows, sizes(p.h(), {1, 2, 4, 7, 10, 14, 20, 28, 40, 64, 128})},
            {"columns", &TiledParams::columns, sizes(p.w(), {1, 4, 8, 16, 32, 64, 128, 256, 512})},
            {"channels", &TiledParams::channels, channels},
            {"outputs", &TiledParams::outputs, {1, 2, 4}},
            {"stages", &TiledParams::stages, {2, 3, 4, 6}}};
  }

  std::optional<double> estimate_us(const Target& target, const TiledParams& t) const override {
    const Problem& p = target.problem;
    const TiledGeometry g = tiled_geometry(target, t);
    if (!fits(target, t, g) || t.stages > g.steps + 1) return std::nullopt;
    if (t.outputs > 1 && g.threads < 64) return std::nullopt;

    const int64_t bytes = size_of(p.input().type), warps = g.threads / 32;
    const double rows = inputs_under(p, p.h(), t.rows) * terms(p, p.d());
    const double row_bytes = inputs_under(p, p.w(), t.columns) *
                             (t.channels * p.taps() * bytes + (t.channels == p.k ? 0.0 : 24.0));
    const double collisions = std::max<int64_t>(std::gcd<int64_t>(p.taps() * bytes, 128) / 4, 1);
    const double reads = t.outputs * terms(p, p.w()) * (p.is_transposed() ? p.h().filter : live_rows(p));
    const double copies = row_bytes / (32 * g.piece * bytes);
    return time_us(
        target,
        {.blocks = blocks(p, t, g, p.n * p.d().out, p.h().out, p.w().out),
         .threads = g.threads,
         .registers = 32 + t.outputs * (live_rows(p) + 6),
         .shared_bytes = g.shared_bytes,
         .l2_bytes = rows * row_bytes + 1.0 * t.rows * t.columns * t.channels * size_of(p.output().type),
         .busy_cycles = rows * (warps * (reads * collisions + 12) + 5 * copies) + warps * 30,
         .round_trips = 0.5 + rows / (t.stages - 1) + rows * (reads + copies / warps) / 200});
  }

  void describe(const Target& target, const TiledParams& t, PlanBuilder& builder) const override {
    const Problem& p = target.problem;
    const TiledGeometry g = tiled_geometry(target, t);
    builder.use_kernel_file("variants/reduce/tiled.cu", g);
    const Extents& e = builder.extents();
    builder.launch("reduce_tiled", {.blocks = blocks(p, t, g, e.n * e.out[0], e.out[1], e.out[2]),
                                    .threads = static_cast<int>(g.threads),
                                    .shared_bytes = g.shared_bytes,
                                    .overlaps = true});
  }
};

}  // namespace

std::unique_ptr<Variant> make_reduce_tiled() { return std::make_unique<Tiled>(); }

}  // namespace convtune
