#include <cmath>
#include <memory>
#include <numeric>

#include "variants/kernel_variant.h"

namespace convtune {
namespace {

struct BiasActParams {
  int threads, vectors;
};

// Elements in a vector: 16 bytes of the wider type.
int vector_width(const Problem& p) {
  return 16 / std::max(size_of(p.input().type), size_of(p.output().type));
}

// How many channels take turns from one element to the next.
int64_t channel_cycle(const Problem& p) {
  return p.input().layout == Layout::nchw ? 1 : p.input().layout == Layout::gnhwc ? p.k_per_group() : p.k;
}

bool keeps_order(const Problem& p) {
  const bool channels_last = p.input().layout != Layout::nchw && p.output().layout != Layout::nchw;
  return p.input().layout == p.output().layout || p.k == 1 || (channels_last && p.groups == 1);
}

class BiasAct final : public KernelVariant<BiasActParams> {
 public:
  std::string name() const override { return "bias_act"; }
  std::string summary() const override { return "the epilogue alone, in 16-byte vectors"; }

  Support supports(const Target& target) const override {
    return target.problem.op == Op::bias_act ? Support::yes() : Support::no("computes only bias_act");
  }

 private:
  Space<BiasActParams> space(const Target& /*target*/) const override {
    return {{"threads", &BiasActParams::threads, {256, 128, 512}},
            {"vectors", &BiasActParams::vectors, {1, 2, 4}}};
  }

  // Every config is near the copy time. More vectors a thread pay once the tensor takes several waves, since
  // they keep more bytes in flight and share their constants.
  std::optional<double> estimate_us(const Target& target, const BiasActParams& params) const override {
    const Problem& p = target.problem;
    const double waves = static_cast<double>(p.output_elements()) / vector_width(p) /
                         (target.device.sm_count * target.device.max_threads_per_sm);
    const bool scattered_constants = channel_cycle(p) > 1 && channel_cycle(p) % vector_width(p) != 0;
    const double best_vectors = waves < 1 ? 1 : scattered_constants ? 4 : 2;
    const double copy_us = 1.3 + static_cast<double>(compulsory_bytes(p)) / 4.5e6;
    return copy_us * (1 + 0.03 * std::abs(std::log2(params.vectors / best_vectors)) +
                      0.02 * std::abs(std::log2(params.threads / 256.0)));
  }

  void describe(const Target& target, const BiasActParams& params, PlanBuilder& builder) const override {
    keeps_order(target.problem) ? describe_flat(target.problem, params, builder)
                                : describe_relayout(target.problem, params, builder);
  }

  static void describe_flat(const Problem& p, const BiasActParams& params, PlanBuilder& builder) {
    const int64_t width = vector_width(p), cycle = channel_cycle(p);
    // A thread's vectors start on the same channel, and preferably on the same side of a 32-byte sector.
    const int64_t period = 2 * std::max<int64_t>(cycle / std::gcd(cycle, width), 1);
    const int64_t spacing =
        params.threads % period == 0 ? params.threads : round_up(4 * params.threads, period);
    builder.use_kernel_file("variants/elementwise/bias_act.cu",
                            {{"width", width}, {"cycle", cycle}, {"spacing", spacing}});
    const Extents& e = builder.extents();
    const Expr vectors = ceil_div(e.n * e.out_pixels() * p.k, width);
    const Expr threads = min(vectors, ceil_div(vectors, spacing * params.vectors) * spacing);
    builder.launch(
        "bias_act",
        {.blocks = ceil_div(threads, params.threads), .threads = params.threads, .overlaps = true});
  }

  static void describe_relayout(const Problem& p, const BiasActParams& params, PlanBuilder& builder) {
    const int64_t channels = std::min<int64_t>(p.k, 32);
    const int64_t pixels = round_up(4 * params.threads * params.vectors / channels, 32);
    builder.use_kernel_file("variants/elementwise/bias_act_relayout.cu",
                            {{"tile_channels", channels}, {"tile_pixels", pixels}});
    const Extents& e = builder.extents();
    builder.launch("bias_act_relayout",
                   {.blocks = e.n * ceil_div(e.out_pixels(), pixels) * ceil_div(p.k, channels),
                    .threads = params.threads,
                    .shared_bytes = channels * (pixels + 1) * 4,
                    .overlaps = true});
  }
};

}  // namespace

std::unique_ptr<Variant> make_bias_act() { return std::make_unique<BiasAct>(); }

}  // namespace convtune
