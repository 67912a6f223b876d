#include <memory>

#include "variants/common/costs.h"
#include "variants/kernel_variant.h"
#include "variants/quantized/family.h"

namespace convtune::quantized {
namespace {

constexpr int64_t word_bytes = 4;
constexpr int64_t most_registers = 200, most_unrolled = 2048;

struct Params {
  int rows, columns, threads;
};

// What a thread does for one plane of the filter.
struct Work {
  int64_t positions, loads, products, registers;

  Work(const Problem& p, int64_t rows, int64_t columns) {
    const auto reach = [](const Axis& axis, int64_t outputs) {
      return (outputs - 1) * axis.stride + axis.span();
    };
    const auto read = [&](const Axis& axis, int64_t outputs) {
      return std::min(reach(axis, outputs), outputs * axis.filter);
    };
    const bool by_words = is_integer(p.factor_type());
    const int64_t sums = rows * columns * word_bytes * (p.has(QuantKey::w_zero) ? 2 : 1);
    const int64_t words = ceil_div(p.w().filter, word_bytes);
    // A row of the filter stays in f32 until the tile's last row has used it.
    const int64_t widened = by_words ? 0 : std::min(rows, p.h().filter) * p.w().filter;
    positions = reach(p.h(), rows) * reach(p.w(), columns);
    loads = read(p.h(), rows) * read(p.w(), columns);
    products = sums * p.h().filter * (by_words ? words : p.w().filter);
    registers = 32 + sums + std::max(p.h().filter * words, widened) * word_bytes + 2 * read(p.w(), columns);
  }

  bool fits() const { return registers <= most_registers && positions <= most_unrolled; }
};

class Depthwise final : public KernelVariant<Params> {
 public:
  std::string name() const override { return "quantized.depthwise"; }
  std::string summary() const override { return "8-bit depthwise, four taps at once by dp4a"; }
  Support supports_layer(const Target& target) const override {
    const Problem& p = target.problem;
    if (Support support = multiplies_8_bits(p); !support) return support;
    if (Support support = is_depthwise_conv(p); !support) return support;
    return Work(p, 1, 1).fits() ? Support::yes() : Support::no("has too few registers for this filter");
  }

 private:
  Extras extras() const override { return {.pad_modes = true}; }
  Bytes bytes() const override { return Bytes::everything; }

  Space<Params> space(const Target& /*target*/) const override {
    return {{"rows", &Params::rows, {1, 2, 4, 7}},
            {"columns", &Params::columns, {1, 2, 4, 7}},
            {"threads", &Params::threads, {64, 128, 256}}};
  }

  std::optional<double> estimate_us(const Target& target, const Params& params) const override {
    const Problem& p = target.problem;
    const Work work(p, params.rows, params.columns);
    if (!work.fits() || params.rows >= 2 * p.h().out || params.columns >= 2 * p.w().out) return {};
    const double threads = real(p.n * p.d().out * ceil_div(p.c, word_bytes)) *
                           real(ceil_div(p.h().out, params.rows) * ceil_div(p.w().out, params.columns));
    const double of_an_sm = std::ceil(threads / params.threads / target.device.sm_count) * params.threads;
    // Integer instructions run on 64 lanes of an SM.
    const double instructions =
        60 + real(p.d().filter * (8 * work.loads + work.products)) + 20.0 * params.rows * params.columns;
    const double rounds = std::ceil(of_an_sm / std::min(65536 / real(work.registers), 2048.0));
    const double memory = real(compulsory_bytes(p)) / (memory_bytes_per_cycle * target.device.sm_count);
    return (start_cycles(target, source_for(target, p.c, word_bytes)) +
            overlapped({of_an_sm * instructions / 64, rounds * (memory_latency_cycles + 4 * instructions),
                        memory})) /
           target.cycles_per_us();
  }

  void describe(const Target& target, const Params& params, PlanBuilder& builder) const override {
    const Problem& p = target.problem;
    const Extents& e = builder.extents();
    const Source source = source_for(target, p.c, word_bytes);
    const std::vector<Argument> arguments = prepare_input(target, source, builder);
    const Expr threads = e.n * e.out[0] * ceil_div(e.out[1], params.rows) *
                         ceil_div(e.out[2], params.columns) * ceil_div(p.c, word_bytes);
    builder.use_kernel_file("variants/quantized/depthwise.cu", source, stores_for(target, p.k, word_bytes));
    builder.launch("quantized_depthwise", {.blocks = ceil_div(threads, params.threads),
                                           .threads = params.threads,
                                           .overlaps = true,
                                           .arguments = arguments});
    builder.pack_weights(
        "quantized_depthwise_pack",
        p.d().filter * p.h().filter * round_up(p.w().filter, word_bytes) * round_up(p.c, word_bytes));
  }
};

}  // namespace
}  // namespace convtune::quantized

namespace convtune {

std::unique_ptr<Variant> make_quantized_depthwise() { return std::make_unique<quantized::Depthwise>(); }

}  // namespace convtune
