#include <memory>

#include "variants/kernel_variant.h"
#include "variants/reduce/cost.h"
#include "variants/reduce/tile.h"

namespace convtune {
namespace {

using namespace reduce;

struct ThreadParams {
  int rows, columns, vector, block_channels, block_columns, block_rows;

  int threads() const { return block_channels * block_columns * block_rows; }
  // Otherwise the axis has one output a thread, at any stride phase.
  bool tiles_rows() const { return rows > 1; }
  bool tiles_columns() const { return columns > 1 || vector > 1; }
};

constexpr int64_t most_unrolled_loads = 128;

std::vector<int> strip_sizes(const Problem& p, const Axis& axis) {
  std::vector<int> sizes{1};
  for (int64_t size = phases(p, axis); size <= 8 || (size <= 16 && size == axis.stride); size *= 2) {
    if (size > 1) sizes.push_back(static_cast<int>(size));
  }
  return sizes;
}

// The threads along an axis. `Count` is a number or an Expr.
template <class Count>
Count strips(const Problem& p, const Axis& axis, const Count& outputs, int64_t size, bool tiled) {
  return ceil_div(outputs + (tiled ? tile_shift(p, axis) : 0), size);
}

int64_t loads_per_thread(const Problem& p, const ThreadParams& t) {
  const int64_t per_row =
      t.vector > 1 ? window(p, p.w(), t.columns) * p.w().filter / t.vector : t.columns * terms(p, p.w());
  return terms(p, p.d()) * t.rows * terms(p, p.h()) * per_row;
}

bool is_legal(const Problem& p, const ThreadParams& t) {
  if (t.threads() > 512 || t.rows * t.columns > 32) return false;
  if (t.vector > 1 && (p.w().dilation > 1 || t.columns % phases(p, p.w()) != 0)) return false;
  // Tiles are unrolled whole.
  if (t.tiles_rows() && window(p, p.h(), t.rows) * p.h().filter > 128) return false;
  if (t.tiles_columns() && window(p, p.w(), t.columns) * p.w().filter > 128) return false;
  return (!t.tiles_rows() && !t.tiles_columns()) || loads_per_thread(p, t) <= most_unrolled_loads;
}

// L1 cycles for one load of a warp: it looks up a few lines a cycle, and lanes may collide in its banks.
double cycles_per_load(const Problem& p, const ThreadParams& t) {
  const int64_t bytes = size_of(p.input().type), channel_bytes = p.taps() * bytes;
  const int64_t channels = std::min(t.block_channels, 32);
  // Adjacent columns of a transposed layer read adjacent taps of one pixel.
  const double pixels = 32.0 / channels / (t.tiles_columns() ? 1 : std::min<int64_t>(phases(p, p.w()), 8));
  const double run_lines = std::min<double>(channels, 0.75 + channels * channel_bytes / 128.0);
  const int64_t collisions = std::gcd<int64_t>(channel_bytes, 128) / 4;
  return std::max({std::max(pixels, 1.0) * run_lines / 2, static_cast<double>(collisions), 1.0 * t.vector});
}

// The sectors that one store of a warp touches.
double sectors_per_store(const Problem& p, const ThreadParams& t) {
  const int64_t channels = std::min(t.block_channels, 32), bytes = size_of(p.output().type);
  const int64_t columns = t.columns == 1 ? std::min<int64_t>(32 / channels, t.block_columns) : 1;
  const int64_t run =
      p.output().layout == Layout::nchw ? columns : channels * (channels == p.k ? columns : 1);
  return 32.0 / run * ceil_div(run * bytes, 32);
}

class ThreadPerOutput final : public KernelVariant<ThreadParams> {
 public:
  std::string name() const override { return "reduce.thread_per_output"; }
  std::string summary() const override { return "each thread sums its own outputs from global memory"; }
  Support supports(const Target& target) const override { return supports_op(target.problem); }

 private:
  Space<ThreadParams> space(const Target& target) const override {
    const Problem& p = target.problem;
    std::vector<int> vectors;
    for (int width = 1; p.w().filter % width == 0 && width * size_of(p.input().type) <= 16; width *= 2)
      vectors.push_back(width);
    return {{"rows", &ThreadParams::rows, p.rank == 1 ? std::vector{1} : strip_sizes(p, p.h())},
            {"columns", &ThreadParams::columns, strip_sizes(p, p.w())},
            {"vector", &ThreadParams::vector, vectors},
            {"block_channels", &ThreadParams::block_channels, even_sizes(p.k, {4, 8, 16, 32, 64})},
            {"block_columns", &ThreadParams::block_columns, {1, 2, 3, 4, 8, 16, 32, 64, 128, 256}},
            {"block_rows", &ThreadParams::block_rows, {1, 2, 4, 8}}};
  }

  std::optional<double> estimate_us(const Target& target, const ThreadParams& t) const override {
    const Problem& p = target.problem;
    if (!is_legal(p, t)) return std::nullopt;
    const int64_t rows = strips(p, p.h(), p.h().out, t.rows, t.tiles_rows());
    const int64_t columns = strips(p, p.w(), p.w().out, t.columns, t.tiles_columns());
    if (t.block_rows >= 2 * rows || t.block_columns >= 2 * columns || t.rows >= 2 * p.h().out)
      return std::nullopt;
    if (t.threads() < std::min<int64_t>(64, t.block_channels * columns / 2)) return std::nullopt;

    const int64_t loads = loads_per_thread(p, t), warps = ceil_div(t.threads(), 32),
                  outputs = t.rows * t.columns;
    const int64_t pixels = terms(p, p.d()) * std::min(window(p, p.h(), t.rows * t.block_rows), p.h().in) *
                           std::min(window(p, p.w(), t.columns * t.block_columns), p.w().in);
    const double touched = pixels * (t.block_channels * p.taps() * size_of(p.input().type) + 16.0);
    const double store_sectors = warps * outputs * sectors_per_store(p, t);
    return time_us(target, {.blocks = p.n * p.d().out * ceil_div(rows, t.block_rows) *
                                      ceil_div(columns, t.block_columns) * ceil_div(p.k, t.block_channels),
                            .threads = t.threads(),
                            .registers = std::min<int64_t>(20 + loads * t.vector * 3 / 4, 128),
                            .l2_bytes = std::min(touched, 32.0 * loads * t.threads()) + 32 * store_sectors,
                            .busy_cycles = warps * (loads * cycles_per_load(p, t) + 12) + store_sectors,
                            .round_trips = 1 + loads / 48.0});
  }

  void describe(const Target& target, const ThreadParams& t, PlanBuilder& builder) const override {
    const Problem& p = target.problem;
    // A large filter's loops are unrolled from the inside, as far as the limit allows.
    const int64_t unroll_w = std::min(terms(p, p.w()), most_unrolled_loads / 2);
    const int64_t unroll_h = std::min(terms(p, p.h()), most_unrolled_loads / unroll_w);
    const int64_t unroll_d = std::min(terms(p, p.d()), most_unrolled_loads / (unroll_w * unroll_h));
    builder.use_kernel_file("variants/reduce/thread_per_output.cu",
                            {{"unroll_d", unroll_d}, {"unroll_h", unroll_h}, {"unroll_w", unroll_w}});
    const Extents& e = builder.extents();
    const Expr rows = strips(p, p.h(), e.out[1], t.rows, t.tiles_rows());
    const Expr columns = strips(p, p.w(), e.out[2], t.columns, t.tiles_columns());
    builder.launch("reduce_thread_per_output",
                   {.blocks = e.n * e.out[0] * ceil_div(rows, t.block_rows) *
                              ceil_div(columns, t.block_columns) * ceil_div(p.k, t.block_channels),
                    .threads = t.threads(),
                    .overlaps = true});
  }
};

}  // namespace

std::unique_ptr<Variant> make_reduce_thread_per_output() { return std::make_unique<ThreadPerOutput>(); }

}  // namespace convtune
