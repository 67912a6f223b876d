#include <memory>

#include "variants/kernel_variant.h"
#include "variants/reduce/cost.h"
#include "variants/reduce/family.h"

namespace convtune {
namespace {

using namespace reduce;

struct ThreadParams {
  int rows, columns, vector, block_channels, block_columns, block_rows;

  int threads() const { return block_channels * block_columns * block_rows; }
};

constexpr int64_t most_unrolled_loads = 128;

std::vector<int> strip_sizes(const Problem& p, const Axis& axis) {
  std::vector<int> sizes{1};
  for (int64_t size = phases(p, axis); size <= 8 || (size <= 16 && size == axis.stride); size *= 2) {
    if (size > 1) sizes.push_back(static_cast<int>(size));
  }
  return sizes;
}

ThreadGeometry thread_geometry(const Problem& p, const ThreadParams& t) {
  // A large filter's loops are unrolled from the inside, as far as the limit allows.
  const int64_t unroll_w = std::min(terms(p, p.w()), most_unrolled_loads / 2);
  const int64_t unroll_h = std::min(terms(p, p.h()), most_unrolled_loads / unroll_w);
  return {
      .rows = t.rows > 1 ? tile_of(p, p.h(), t.rows) : Tile{},
      .columns = t.columns > 1 || t.vector > 1 ? tile_of(p, p.w(), t.columns) : Tile{},
      .unroll = {std::min(terms(p, p.d()), most_unrolled_loads / (unroll_w * unroll_h)), unroll_h, unroll_w}};
}

int64_t loads_per_thread(const Problem& p, const ThreadParams& t, const ThreadGeometry& g) {
  const int64_t per_row =
      t.vector > 1 ? g.columns.window * p.w().filter / t.vector : t.columns * terms(p, p.w());
  return terms(p, p.d()) * t.rows * terms(p, p.h()) * per_row;
}

bool is_legal(const Problem& p, const ThreadParams& t, const ThreadGeometry& g) {
  if (t.threads() > 512 || t.rows * t.columns > 32) return false;
  if (t.vector > 1 && (p.w().dilation > 1 || t.columns % phases(p, p.w()) != 0)) return false;
  // Windows are unrolled whole.
  if (g.rows.window * p.h().filter > 128 || g.columns.window * p.w().filter > 128) return false;
  return g.rows.window + g.columns.window == 0 || loads_per_thread(p, t, g) <= most_unrolled_loads;
}

// L1 cycles for one load of a warp: it looks up a few lines a cycle, and lanes may collide in its banks.
double cycles_per_load(const Problem& p, const ThreadParams& t, const ThreadGeometry& g) {
  const int64_t bytes = size_of(p.input().type), channel_bytes = p.taps() * bytes;
  const int64_t channels = std::min(t.block_channels, 32);
  // Adjacent columns of a transposed layer read adjacent taps of one pixel.
  const double pixels = 32.0 / channels / (g.columns.window > 0 ? 1 : std::min<int64_t>(phases(p, p.w()), 8));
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
  Support supports_layer(const Target& target) const override { return supports_op(target.problem); }

 private:
  Space<ThreadParams> space(const Target& target) const override {
    const Problem& p = target.problem;
    std::vector<int> vectors;
    const int64_t widest =
        target.vector_width(Like::input, std::gcd(p.w().filter, 16 / size_of(p.input().type)));
    for (int width = 1; width <= widest; width *= 2) vectors.push_back(width);
    return {{"rows", &ThreadParams::rows, p.rank == 1 ? std::vector{1} : strip_sizes(p, p.h())},
            {"columns", &ThreadParams::columns, strip_sizes(p, p.w())},
            {"vector", &ThreadParams::vector, vectors},
            {"block_channels", &ThreadParams::block_channels, even_sizes(p.k, {4, 8, 16, 32, 64})},
            {"block_columns", &ThreadParams::block_columns, {1, 2, 3, 4, 8, 16, 32, 64, 128, 256}},
            {"block_rows", &ThreadParams::block_rows, {1, 2, 4, 8}}};
  }

  std::optional<double> estimate_us(const Target& target, const ThreadParams& t) const override {
    const Problem& p = target.problem;
    const ThreadGeometry g = thread_geometry(p, t);
    if (!is_legal(p, t, g)) return std::nullopt;
    const int64_t rows = g.rows.count(p.h().out), columns = g.columns.count(p.w().out);
    if (t.block_rows >= 2 * rows || t.block_columns >= 2 * columns || t.rows >= 2 * p.h().out)
      return std::nullopt;
    if (t.threads() < std::min<int64_t>(64, t.block_channels * columns / 2)) return std::nullopt;

    const int64_t loads = loads_per_thread(p, t, g), warps = ceil_div(t.threads(), 32),
                  outputs = t.rows * t.columns;
    const int64_t pixels = terms(p, p.d()) * inputs_under(p, p.h(), t.rows * t.block_rows) *
                           inputs_under(p, p.w(), t.columns * t.block_columns);
    const double touched = pixels * (t.block_channels * p.taps() * size_of(p.input().type) + 16.0);
    const double store_sectors = warps * outputs * sectors_per_store(p, t);
    return time_us(target, {.blocks = p.n * p.d().out * ceil_div(rows, t.block_rows) *
                                      ceil_div(columns, t.block_columns) * ceil_div(p.k, t.block_channels),
                            .threads = t.threads(),
                            .registers = std::min<int64_t>(20 + loads * t.vector * 3 / 4, 128),
                            .l2_bytes = std::min(touched, 32.0 * loads * t.threads()) + 32 * store_sectors,
                            .busy_cycles = warps * (loads * cycles_per_load(p, t, g) + 12) + store_sectors,
                            .round_trips = 1 + loads / 48.0});
  }

  void describe(const Target& target, const ThreadParams& t, PlanBuilder& builder) const override {
    const Problem& p = target.problem;
    const ThreadGeometry g = thread_geometry(p, t);
    builder.use_kernel_file("variants/reduce/thread_per_output.cu", g);
    const Extents& e = builder.extents();
    const Expr rows = g.rows.count(e.out[1]), columns = g.columns.count(e.out[2]);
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
