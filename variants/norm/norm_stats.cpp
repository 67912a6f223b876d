#include <bit>
#include <memory>
#include <numeric>

#include "variants/common/costs.h"
#include "variants/common/terms.h"
#include "variants/kernel_variant.h"
#include "variants/norm/geometry.cuh"

namespace convtune {
namespace {

struct NormParams {
  int threads, across, vectors, blocks_per_sm;
};

// How the blocks cover a layer.
struct Cover : NormGeometry {
  Cover(const Target& target, const NormParams& params)
      : planar(target.problem.input().layout == Layout::nchw) {
    const Problem& p = target.problem;
    is_one_row = target.is_contiguous(Like::input, Dim::d, Dim::w) ? 1 : 0;
    const bool knows_pixels = is_one_row != 0 && target.sizing == Sizing::fixed;
    const int64_t run = !planar ? p.c : knows_pixels ? p.in_pixels() : target.in_row_factor();
    width = target.vector_width(Like::input, widest_dividing(run, per_vector(p.input().type)));
    strand_width = planar ? width : std::gcd(width, p.c_per_group());
    columns = planar ? p.c : p.c / width;
    across = geometry::even_size(columns, params.across);
    along = static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(params.threads / across)));
    wanted_blocks = int64_t{params.blocks_per_sm} * target.device.sm_count;
  }

  int64_t slabs() const { return ceil_div(columns, across); }
  int64_t strands() const { return width / strand_width; }  // of a column
  Expr positions(const Extents& e) const { return e.in_pixels() / (planar ? width : 1); }
  Expr splits(const Extents& e, int vectors) const {
    return min(ceil_div(wanted_blocks, e.n * slabs()), ceil_div(positions(e), along * vectors));
  }

  bool planar;
  int64_t columns = 0;
};

class NormStats final : public KernelVariant<NormParams> {
 public:
  std::string name() const override { return "norm_stats"; }
  std::string summary() const override { return "a norm's statistics in one pass, with totals in double"; }

  Support supports_layer(const Target& target) const override {
    return target.problem.op == Op::norm_stats ? Support::yes() : Support::no("computes only norm_stats");
  }

 private:
  Space<NormParams> space(const Target& /*target*/) const override {
    return {{"threads", &NormParams::threads, {256, 128, 512}},
            {"across", &NormParams::across, {1, 4, 8, 16, 32, 64}},
            {"vectors", &NormParams::vectors, {4, 8}},
            {"blocks_per_sm", &NormParams::blocks_per_sm, {1, 2, 4}}};
  }

  std::optional<double> estimate_us(const Target& target, const NormParams& params) const override {
    const Problem& p = target.problem;
    const Cover cover(target, params);
    if (params.across > 1 && params.across >= 4 * cover.columns) return {};
    const Extents e{.n = p.n, .in = {p.d().in, p.h().in, p.w().in}};
    const auto real = [](const Expr& count) { return static_cast<double>(count.evaluate({})); };
    const double splits = real(cover.splits(e, params.vectors)), blocks = splits * real(p.n * cover.slabs());
    const double sms = target.device.sm_count, run_bytes = real((cover.planar ? cover.along : cover.across) *
                                                                cover.width * size_of(p.input().type));
    const double memory = real(compulsory_bytes(p)) *
                          std::max({1.0, 64 / run_bytes, run_bytes < 128 ? 1.1 : 0}) /
                          (memory_bytes_per_cycle * sms);
    // A batch takes a round trip, and so do a block's start and end.
    constexpr double trip_cycles = 900, launches_cycles = 5000;
    const double batches = std::ceil(real(cover.positions(e)) / splits / real(cover.along * params.vectors));
    const double waves = std::ceil(blocks * real(cover.across * cover.along) / (1024 * sms));
    const double parts = splits * real(p.c_per_group() / (cover.planar ? 1 : cover.strand_width));
    const double joining = trip_cycles * parts / (4 * norm_joining_threads);
    return (launches_cycles + overlapped({memory, waves * (batches + 1) * trip_cycles}) + joining) /
           target.cycles_per_us();
  }

  void describe(const Target& target, const NormParams& params, PlanBuilder& builder) const override {
    const Cover cover(target, params);
    const Extents& e = builder.extents();
    const Expr splits = cover.splits(e, params.vectors);
    builder.use_kernel_file("variants/norm/norm_stats.cu", NormGeometry(cover));
    builder.reserve_workspace(e.n * cover.columns * cover.strands() * splits * norm_sums_bytes);
    builder.launch("norm_sums",
                   {.blocks = e.n * cover.slabs() * splits,
                    .threads = static_cast<int>(cover.across * cover.along),
                    .shared_bytes = cover.across * cover.along * cover.strands() * norm_sums_bytes,
                    .overlaps = true});
    builder.launch("norm_join", {.blocks = e.n * target.problem.groups,
                                 .threads = norm_joining_threads,
                                 .shared_bytes = norm_joining_threads * norm_sums_bytes,
                                 .overlaps = true});
  }
};

}  // namespace

std::unique_ptr<Variant> make_norm_stats() { return std::make_unique<NormStats>(); }

}  // namespace convtune
