#include <algorithm>
#include <memory>

#include "variants/common/terms.h"
#include "variants/kernel_variant.h"
#include "variants/wgrad/patch_design.h"
#include "variants/wgrad/sums.h"

namespace convtune::wgrad {
namespace {

using Params = PatchParams;

// Whole rows of the filter, and whole planes, as far as they can fit a block.
std::vector<int> tap_counts(const Triple<int64_t>& filter) {
  constexpr int most_taps = 512;
  std::vector<int> counts = geometry::even_sizes(filter.w, {8, 16, 32, 64});
  if (filter.w <= 64) {
    for (const int rows : geometry::even_sizes(filter.h, {4, 8, 16}))
      counts.push_back(rows * static_cast<int>(filter.w));
    if (filter.h <= 16) {
      for (const int planes : geometry::even_sizes(filter.d, {2, 4, 8}))
        counts.push_back(planes * static_cast<int>(filter.h * filter.w));
    }
  }
  std::erase_if(counts, [](int count) { return count > most_taps; });
  std::ranges::sort(counts);
  counts.erase(std::unique(counts.begin(), counts.end()), counts.end());
  return counts;
}

class Patches final : public KernelVariant<Params> {
 public:
  std::string name() const override { return "wgrad.patches"; }
  std::string summary() const override {
    return "weight gradients, from depthwise to dense; all taps read one patch";
  }

  Support supports_layer(const Target& target) const override {
    return target.problem.op == Op::wgrad ? Support::yes() : Support::no("computes only wgrad");
  }

 private:
  Extras extras() const override { return {.wgrad = true}; }

  Space<Params> space(const Target& target) const override {
    const Bundles bundles(target.problem);
    const int64_t columns = ceil_div(bundles.out_channels, cell_channels);
    const auto up_to = [](std::vector<int> values, int64_t most) {
      std::erase_if(values, [&](int value) { return value > most; });
      return values;
    };
    return {{"cells", &Params::cells,
             geometry::even_sizes(ceil_div(bundles.channels, cell_channels), {2, 4, 8, 16, 32})},
            {"taps", &Params::taps, tap_counts(bundles.filter)},
            {"columns", &Params::columns, geometry::even_sizes(columns, {1, 2, 4, 8})},
            {"bundles", &Params::bundles, up_to({1, 2, 3, 4, 6, 8}, bundles.count)},
            {"row_warps", &Params::row_warps, {1, 2, 3, 4, 8}},
            {"column_warps", &Params::column_warps, up_to({1, 2, 4}, columns)},
            {"warps", &Params::warps, {4, 6, 8, 12, 16}},
            {"points", &Params::points, {64, 128, 256, 512}},
            {"blocks", &Params::blocks, {0, 1, 2, 3, 4}}};
  }

  std::optional<double> estimate_us(const Target& target, const Params& params) const override {
    const std::optional<PatchDesign> design = design_patches(target, params);
    if (!design || design->panels * design->splits > INT32_MAX) return {};
    return design->cycles / target.cycles_per_us();
  }

  void describe(const Target& target, const Params& params, PlanBuilder& builder) const override {
    const PatchDesign design = design_patches(target, params).value();
    const SplitSums sums = split_sums(target, design.splits, target.problem.bias_from == BiasFrom::gradient);
    builder.use_kernel_file("variants/wgrad/patches.cu", design.tiling, sums);
    builder.launch("wgrad_patches", {.blocks = design.panels * design.splits,
                                     .threads = 32 * params.warps,
                                     .shared_bytes = design.tiling.shared_bytes,
                                     .overlaps = true,
                                     .arguments = {with_gradient()}});
    finish_sums(sums, builder);
  }
};

}  // namespace
}  // namespace convtune::wgrad

namespace convtune {

std::unique_ptr<Variant> make_wgrad_patches() { return std::make_unique<wgrad::Patches>(); }

}  // namespace convtune
