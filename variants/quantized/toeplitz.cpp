#include <memory>

#include "variants/common/costs.h"
#include "variants/kernel_variant.h"
#include "variants/quantized/family.h"

namespace convtune::quantized {
namespace {

constexpr int64_t most_registers = 240, most_unrolled = 1200, most_reach = 128;

struct Params {
  int rows, threads;
};

Bands bands_of(const Target& target) {
  const Axis& row = target.problem.w();
  const int64_t shift = round_up(std::abs(row.pad), 4) - row.pad;
  Bands bands{.shift = shift % 4};
  bands.window = bands.shift + (strip_outputs - 1) * row.stride + row.span();
  bands.row_words = round_up(bands.window, 16) + (strip_outputs - 1) * row.stride;
  bands.load_width = target.vector_width(Like::input, widest_dividing(target.in_row_factor(), 4));
  bands.store_width = target.vector_width(Like::output, widest_dividing(target.out_row_factor(), 4));
  return bands;
}

// Of one channel. The items of a 1D layer's batch stand in for its rows.
Expr warps_for(const Problem& p, const Extents& e, int rows) {
  const Expr of_strip = p.rank == 1 ? ceil_div(e.n, rows) : e.n * e.out[0] * ceil_div(e.out[1], rows);
  return ceil_div(of_strip * ceil_div(e.out[2], strip_outputs), warp_tiles);
}

// What a warp does for one plane of the filter.
struct Work {
  int64_t loads, products, registers;

  Work(const Problem& p, const Bands& bands, int64_t rows) {
    const int64_t steps = ceil_div(bands.window, 32), halves = ceil_div(bands.window, 16);
    const int64_t read = std::min((rows - 1) * p.h().stride + p.h().span(), rows * p.h().filter);
    loads = 2 * halves * (read * 4 / bands.load_width + p.h().filter);
    products = 2 * steps * rows * p.h().filter;
    registers = 48 + 8 * rows + 4 * steps * std::min(read, rows * p.h().stride + 2);
  }

  bool fits() const { return registers <= most_registers && products + loads <= 2 * most_unrolled; }
};

class Toeplitz final : public KernelVariant<Params> {
 public:
  std::string name() const override { return "quantized.toeplitz"; }
  std::string summary() const override {
    return "8-bit depthwise in nchw, as banded matrices on tensor cores";
  }
  Support supports_layer(const Target& target) const override {
    const Problem& p = target.problem;
    if (Support support = has_integer_bands(p, Layout::nchw); !support) return support;
    const auto reach = [](const Axis& axis) {
      return std::max(axis.span() + (strip_outputs - 1) * axis.stride, std::abs(axis.pad));
    };
    if (std::max(reach(p.h()), reach(p.w())) > most_reach || !Work(p, bands_of(target), 1).fits())
      return Support::no("needs a smaller filter, stride or dilation");
    return Support::yes();
  }

 private:
  Bytes bytes() const override { return Bytes::everything; }

  Space<Params> space(const Target& /*target*/) const override {
    return {{"rows", &Params::rows, {1, 2, 4, 6, 7, 8, 12, 14}},
            {"threads", &Params::threads, {64, 128, 256}}};
  }

  std::optional<double> estimate_us(const Target& target, const Params& params) const override {
    constexpr double cycles_per_product = 1.65, cycles_per_load = 2;
    const Problem& p = target.problem;
    const Bands bands = bands_of(target);
    const Work work(p, bands, params.rows);
    if (!work.fits() || params.rows >= 2 * (p.rank == 1 ? p.n : p.h().out)) return {};
    const Extents e{.n = p.n, .out = {p.d().out, p.h().out, p.w().out}};
    const double blocks =
        std::ceil(real(warps_for(p, e, params.rows).evaluate({}) * p.k * 32) / params.threads);
    const double warps = std::ceil(blocks / target.device.sm_count) * params.threads / 32;
    const double planes = real(p.d().filter);
    const double instructions = 120 + planes * real(2 * work.loads + work.products) + 80.0 * params.rows;
    const double rounds = std::ceil(warps / std::min(2048 / real(work.registers), 64.0));
    const double memory = real(compulsory_bytes(p)) / (memory_bytes_per_cycle * target.device.sm_count);
    const double busy = std::max({instructions / 4, planes * real(work.products) * cycles_per_product,
                                  planes * real(work.loads) * cycles_per_load});
    return (launch_cycles +
            overlapped({warps * busy, rounds * (memory_latency_cycles + 3 * instructions), memory})) /
           target.cycles_per_us();
  }

  void describe(const Target& target, const Params& params, PlanBuilder& builder) const override {
    const Problem& p = target.problem;
    Bands bands = bands_of(target);
    // Without a limit the compiler would start with all the loads, and few warps would fit.
    bands.blocks_per_sm =
        std::clamp<int64_t>(65536 / round_up(Work(p, bands, params.rows).registers, 8) / params.threads, 1,
                            1024 / params.threads);
    builder.use_kernel_file("variants/quantized/toeplitz.cu", bands);
    builder.launch(
        "quantized_toeplitz",
        {.blocks = ceil_div(warps_for(p, builder.extents(), params.rows) * p.k, params.threads / 32),
         .threads = params.threads,
         .overlaps = true});
    builder.pack_weights("quantized_toeplitz_pack", p.k * p.d().filter * p.h().filter * bands.row_words * 4);
  }
};

}  // namespace
}  // namespace convtune::quantized

namespace convtune {

std::unique_ptr<Variant> make_quantized_toeplitz() { return std::make_unique<quantized::Toeplitz>(); }

}  // namespace convtune
