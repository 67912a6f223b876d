#include <cmath>
#include <memory>

#include "variants/elementwise/flat_pass.h"
#include "variants/kernel_variant.h"

namespace convtune {
namespace {

struct BiasActParams {
  int threads, vectors;
};

bool keeps_order(const Problem& p) {
  const bool channels_last = p.input().layout != Layout::nchw && p.output().layout != Layout::nchw;
  return p.input().layout == p.output().layout || p.k == 1 || (channels_last && p.groups == 1);
}

class BiasAct final : public KernelVariant<BiasActParams> {
 public:
  std::string name() const override { return "bias_act"; }
  std::string summary() const override { return "the epilogue alone, in 16-byte vectors"; }

  Support supports_layer(const Target& target) const override {
    return target.problem.op == Op::bias_act ? Support::yes() : Support::no("computes only bias_act");
  }

 private:
  Bytes bytes() const override { return Bytes::everything; }

  Space<BiasActParams> space(const Target& /*target*/) const override {
    return {{"threads", &BiasActParams::threads, {256, 128, 512}},
            {"vectors", &BiasActParams::vectors, {1, 2, 4}}};
  }

  std::optional<double> estimate_us(const Target& target, const BiasActParams& params) const override {
    const double copy_us = 1.3 + static_cast<double>(compulsory_bytes(target.problem)) / 4.5e6;
    return copy_us * (1 + 0.03 * std::abs(std::log2(1.0 * params.vectors / usual_flat_vectors(target))) +
                      0.02 * std::abs(std::log2(1.0 * params.threads / usual_flat_threads)));
  }

  void describe(const Target& target, const BiasActParams& params, PlanBuilder& builder) const override {
    const Problem& p = target.problem;
    const Extents& e = builder.extents();
    if (keeps_order(p)) {
      const FlatPass pass = flat_pass(target, params.threads, params.vectors);
      builder.use_kernel_file("variants/elementwise/bias_act.cu", pass);
      builder.launch("bias_act", flat_launch(pass, e.n * e.out_pixels() * p.k));
      return;
    }
    const int64_t channels = std::min<int64_t>(p.k, 32);
    const RelayoutTile tile{channels, round_up(4 * params.threads * params.vectors / channels, 32)};
    builder.use_kernel_file("variants/elementwise/bias_act_relayout.cu", tile);
    builder.launch("bias_act_relayout",
                   {.blocks = e.n * ceil_div(e.out_pixels(), tile.pixels) * ceil_div(p.k, channels),
                    .threads = params.threads,
                    .shared_bytes = tile.shared_bytes(),
                    .overlaps = true});
  }
};

}  // namespace

std::unique_ptr<Variant> make_bias_act() { return std::make_unique<BiasAct>(); }

}  // namespace convtune
