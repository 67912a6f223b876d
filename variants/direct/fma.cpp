#include <bit>
#include <memory>

#include "variants/common/terms.h"
#include "variants/direct/fma_shape.h"
#include "variants/kernel_variant.h"

namespace convtune {
namespace {

using namespace direct;
using namespace geometry;

// Sizes for a share of `count`: the powers of two up to `limit`, and the divisors up to `divisor_limit`.
std::vector<int> shares(int64_t count, int limit, int divisor_limit) {
  std::vector<int> sizes;
  for (int size = 1; size <= limit && size < 2 * count; ++size) {
    if (std::has_single_bit(static_cast<unsigned>(size)) || (size <= divisor_limit && count % size == 0))
      sizes.push_back(size);
  }
  return sizes;
}

class DirectFma final : public KernelVariant<FmaParams> {
 public:
  std::string name() const override { return "direct.fma"; }
  std::string summary() const override { return "direct convolution on register tiles, in true f32"; }

  Support supports_layer(const Target& target) const override {
    const Problem& p = target.problem;
    if (!p.has_weights()) return Support::no("computes only conv and deconv");
    double padded_weights = static_cast<double>(p.k) * static_cast<double>(p.c_per_group());
    for (const Axis& axis : p.axes) padded_weights *= static_cast<double>(phases(p, axis) * terms(p, axis));
    if (padded_weights > 0x1p28) return Support::no("needs at most 2^28 weights over all stride phases");
    // At 25 flops a byte the FMA units take about twice as long as memory.
    const bool has_rivals = p.arithmetic != Arithmetic::f32 && p.input().layout != Layout::gnhwc;
    if (has_rivals && flops(p) > 5e8 && flops(p) > 25.0 * static_cast<double>(compulsory_bytes(p)))
      return Support::no("has no chance against tensor cores on so much arithmetic");
    return Support::yes();
  }

 private:
  Space<FmaParams> space(const Target& target) const override {
    const Problem& p = target.problem;
    const auto cells = [&](const Axis& axis) { return ceil_div(axis.out, phases(p, axis)); };
    std::vector<int> own_phases{1};
    for (const int64_t count : {phases(p, p.w()), phases(p, p.w()) * phases(p, p.h())}) {
      if (count > own_phases.back() && count <= 16) own_phases.push_back(static_cast<int>(count));
    }
    return {{"rows", &FmaParams::rows, even_sizes(cells(p.h()), {1, 2, 4, 8})},
            {"columns", &FmaParams::columns, even_sizes(cells(p.w()), {1, 2, 4, 8})},
            {"phases", &FmaParams::phases, own_phases},
            {"filters", &FmaParams::filters, shares(p.k_per_group(), 16, 12)},
            {"vector", &FmaParams::vector,
             p.input().layout == Layout::nchw ? std::vector{1} : std::vector{1, 2, 4}},
            {"split", &FmaParams::split, shares(p.c_per_group(), 128, 14)},
            {"filter_threads", &FmaParams::filter_threads, {1, 2, 4, 8, 16, 32}},
            {"threads", &FmaParams::threads, {64, 128, 256, 512}},
            {"staged", &FmaParams::staged, {0, 1}}};
  }

  std::optional<double> estimate_us(const Target& target, const FmaParams& params) const override {
    const auto shape = fma_shape(target, params);
    return shape ? std::optional(fma_time_us(target, params, *shape)) : std::nullopt;
  }

  void describe(const Target& target, const FmaParams& params, PlanBuilder& builder) const override {
    const FmaShape s = fma_shape(target, params).value();
    builder.use_kernel_file<FmaGeometry>("variants/direct/fma.cu", s);
    builder.pack_weights("direct_fma_pack", 4 * s.bank_blocks() * s.block_weights);

    const Extents& e = builder.extents();
    const Expr tiles = e.n * s.d.tiles(e.out[0]) * s.h.tiles(e.out[1]) * s.w.tiles(e.out[2]);
    builder.launch("direct_fma", {.blocks = ceil_div(tiles, s.pixel_threads) * s.bank_blocks(),
                                  .threads = static_cast<int>(s.threads),
                                  .shared_bytes = s.shared_bytes,
                                  .overlaps = true});
  }
};

}  // namespace

std::unique_ptr<Variant> make_direct_fma() { return std::make_unique<DirectFma>(); }

}  // namespace convtune
