#include <algorithm>
#include <memory>

#include "variants/common/terms.h"
#include "variants/kernel_variant.h"
#include "variants/wgrad/fma/design.h"
#include "variants/wgrad/sums.h"

namespace convtune::wgrad_fma {
namespace {

using geometry::sorted_once;

// Parts of a row of the filter, and whole rows.
std::vector<int> tap_counts(const Problem& p) {
  std::vector<int> counts = geometry::even_sizes(p.w().filter, {1, 5, 8, 16});
  for (const int rows : geometry::even_sizes(p.h().filter, {2, 4, 7})) {
    if (rows * p.w().filter <= 49) counts.push_back(rows * static_cast<int>(p.w().filter));
  }
  return sorted_once(counts);
}

// Powers of two make vectors, and even sizes leave least over.
std::vector<int> own_sizes(int64_t extent, int most) {
  std::vector<int> sizes = geometry::even_sizes(extent, {most / 2, most});
  for (int size = 1; size <= std::min<int64_t>(most, extent); size *= 2) sizes.push_back(size);
  return sorted_once(sizes);
}

// A step that is not whole is slow, so the largest divisor that is worth trying is among them.
std::vector<int> column_counts(int64_t row) {
  std::vector<int> counts = own_sizes(row, 8);
  int divisor = row % 4 == 0 || row % 7 == 0 ? 1 : 13;
  while (row % divisor != 0) --divisor;
  counts.push_back(divisor);
  return sorted_once(counts);
}

std::vector<int> thread_limits(int64_t extent) {
  std::vector<int> limits;
  for (int limit = 1; limit <= 32 && limit < 2 * extent; limit *= 2) limits.push_back(limit);
  return limits;
}

class Fma final : public KernelVariant<Params> {
 public:
  std::string name() const override { return "wgrad.fma"; }
  std::string summary() const override {
    return "weight gradients in true f32, from tiles of sums in registers";
  }

  Support supports_layer(const Target& target) const override {
    if (target.problem.op != Op::wgrad) return Support::no("computes only wgrad");
    return target.problem.input().type == DType::f32 ? Support::yes()
                                                     : Support::no("takes only f32 and tf32");
  }

 private:
  Extras extras() const override { return {.wgrad = true}; }

  Space<Params> space(const Target& target) const override {
    const Problem& p = target.problem;
    return {{"taps", &Params::taps, tap_counts(p)},
            {"channels", &Params::channels, own_sizes(p.c_per_group(), 8)},
            {"filters", &Params::filters, own_sizes(p.k_per_group(), 8)},
            {"rows", &Params::rows, own_sizes(p.h().out, 4)},
            {"columns", &Params::columns, column_counts(p.w().out)},
            {"channel_threads", &Params::channel_threads, thread_limits(p.c_per_group())},
            {"filter_threads", &Params::filter_threads, thread_limits(p.k)},
            {"threads", &Params::threads, {64, 128, 256}},
            {"blocks", &Params::blocks, {1, 2, 3, 4, 6, 8}},
            {"stages", &Params::stages, {2, 3}}};
  }

  std::optional<double> estimate_us(const Target& target, const Params& params) const override {
    const std::optional<Design> found = design(target, params);
    if (!found) return {};
    return found->cycles / target.cycles_per_us();
  }

  void describe(const Target& target, const Params& params, PlanBuilder& builder) const override {
    Design found = design(target, params).value();
    share_moves(target, found);
    const FmaTiling& tiling = found.tiling;
    const wgrad::SplitSums sums =
        wgrad::split_sums(target, found.splits, tiling.bias_parts > 0 ? found.splits : 0);
    builder.use_kernel_file("variants/wgrad/fma/fma.cu", tiling, sums);
    wgrad::launch_and_finish_sums("wgrad_fma",
                                  {.blocks = found.panels * found.splits,
                                   .threads = static_cast<int>(tiling.block_threads()),
                                   .shared_bytes = tiling.shared_bytes},
                                  sums, builder);
  }
};

}  // namespace
}  // namespace convtune::wgrad_fma

namespace convtune {

std::unique_ptr<Variant> make_wgrad_fma() { return std::make_unique<wgrad_fma::Fma>(); }

}  // namespace convtune
