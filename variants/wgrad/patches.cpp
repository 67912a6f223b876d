#include <algorithm>
#include <memory>

#include "variants/common/terms.h"
#include "variants/kernel_variant.h"
#include "variants/registry.h"
#include "variants/wgrad/patch_design.h"
#include "variants/wgrad/sums.h"

namespace convtune::wgrad {
namespace {

using Params = PatchParams;

// Whole rows of the filter, and whole planes, as far as they can fit a block. Taps far apart may go singly.
std::vector<int> tap_counts(const Triple<int64_t>& filter, int64_t dilation) {
  constexpr int most_taps = 512;
  std::vector<int> counts = geometry::even_sizes(filter.w, {8, 16, 32, 64});
  if (dilation > 32) counts.push_back(1);
  if (filter.w <= 64) {
    for (const int rows : geometry::even_sizes(filter.h, {4, 8, 16}))
      counts.push_back(rows * static_cast<int>(filter.w));
    if (filter.h <= 16) {
      for (const int planes : geometry::even_sizes(filter.d, {2, 4, 8}))
        counts.push_back(planes * static_cast<int>(filter.h * filter.w));
    }
  }
  std::erase_if(counts, [](int count) { return count > most_taps; });
  return geometry::sorted_once(counts);
}

// Where one of them takes the layer, trials of this variant would only use up a short search.
std::vector<std::string> faster_variants(const Problem& p) {
  if (std::min(p.c_per_group(), p.k_per_group()) >= 128) return {"wgrad.wgmma"};
  const bool is_depthwise = p.groups > 1 && p.c == p.groups && p.k == p.groups;
  if (is_depthwise && (p.taps() > 9 || p.input().layout == Layout::nchw))
    return {"wgrad.toeplitz", "wgrad.depthwise"};
  return {};
}

class Patches final : public KernelVariant<Params> {
 public:
  std::string name() const override { return "wgrad.patches"; }
  std::string summary() const override {
    return "weight gradients, from depthwise to dense; all taps read one patch";
  }

  Support supports_layer(const Target& target) const override {
    if (target.problem.op != Op::wgrad) return Support::no("computes only wgrad");
    if (target.problem.arithmetic == Arithmetic::f32) return Support::no("needs 16 bits or tf32");
    for (const std::string& other : faster_variants(target.problem)) {
      if (find_variant(other).supports(target)) return Support::no("leaves this layer to " + other);
    }
    return Support::yes();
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
            {"taps", &Params::taps, tap_counts(bundles.filter, target.problem.w().dilation)},
            {"columns", &Params::columns, geometry::even_sizes(columns, {1, 2, 4, 8})},
            {"bundles", &Params::bundles, up_to({1, 2, 3, 4, 6, 8}, bundles.count)},
            {"row_warps", &Params::row_warps, {1, 2, 3, 4, 8}},
            {"column_warps", &Params::column_warps, up_to({1, 2, 3, 4}, columns)},
            {"warps", &Params::warps, {4, 6, 8, 12, 16}},
            {"points", &Params::points, {fewest_points, 128, 256, 512, 1024}},
            {"blocks", &Params::blocks, {1, 2, 3, 4}}};
  }

  std::optional<double> estimate_us(const Target& target, const Params& params) const override {
    const std::optional<PatchDesign> design = design_patches(target, params);
    if (!design || design->panels * design->splits > INT32_MAX) return {};
    return design->cycles / target.cycles_per_us();
  }

  void describe(const Target& target, const Params& params, PlanBuilder& builder) const override {
    const PatchDesign design = design_patches(target, params).value();
    const SplitSums sums = split_sums(target, design.splits, design.splits * design.tiling.bias_parts);
    require_short_sums(target.problem, design.splits * design.tiling.point_warps, builder);
    builder.use_kernel_file("variants/wgrad/patches.cu", design.tiling, sums);
    launch_and_finish_sums("wgrad_patches",
                           {.blocks = design.panels * design.splits,
                            .threads = 32 * params.warps,
                            .shared_bytes = design.tiling.shared_bytes},
                           sums, builder);
  }
};

}  // namespace
}  // namespace convtune::wgrad

namespace convtune {

std::unique_ptr<Variant> make_wgrad_patches() { return std::make_unique<wgrad::Patches>(); }

}  // namespace convtune
