#include <memory>
#include <set>

#include "ops/chain/parts.h"
#include "variants/chain/common/stage_list.h"
#include "variants/chain/depthwise/design.h"
#include "variants/kernel_variant.h"

namespace convtune {
namespace {

using Params = chain::DepthwiseParams;

// Beyond these, packed weights would outgrow the kernel's offsets, and a window the shared memory.
constexpr int64_t most_weights = 1 << 24, longest_span = 256;

// Those sizes up to `most` that cut an extent into nearly equal parts, as multiples of `unit`.
std::vector<int> even_parts(int64_t extent, int64_t unit, int64_t least, int64_t most) {
  std::set<int> sizes;
  for (const int64_t parts : {1, 2, 3, 4, 5, 6, 8, 12, 16}) {
    const int64_t size = round_up(ceil_div(extent, parts), unit);
    if (size <= most && (size >= least || parts == 1)) sizes.insert(static_cast<int>(size));
  }
  return {sizes.begin(), sizes.end()};
}

// Of these, the ones that waste little of an extent, and the first that covers it.
std::vector<int> tile_sizes(int64_t extent, std::initializer_list<int> sizes) {
  std::vector<int> chosen;
  for (const int size : sizes) {
    const bool covers = size >= extent;
    if (covers || 8 * round_up(extent, size) <= 9 * extent + 8) chosen.push_back(size);
    if (covers) break;
  }
  return chosen;
}

class DepthwiseChainVariant final : public KernelVariant<Params> {
 public:
  std::string name() const override { return "chain.depthwise"; }
  std::string summary() const override {
    return "a depthwise stage with its pointwise neighbours, on a tile and a slice of the channels";
  }
  Support supports_layer(const Target& target) const override {
    if (Support support = chain::supports_fusing(target); !support) return support;
    const Problem& p = target.problem;
    const std::optional<int> at = chain::depthwise_stage_of(p);
    if (!at) return Support::no("takes only a depthwise stage, between pointwise ones or before a norm");
    if (size_of(p.factor_type()) != 2) return Support::no("takes only f16 and bf16");
    if (p.input().layout != Layout::nhwc || p.output().layout != Layout::nhwc)
      return Support::no("takes only nhwc");
    for (const Problem& stage : p.stages) {
      if (stage.c % 8 != 0 || stage.k % 8 != 0) return Support::no("needs channels in multiples of 8");
      if (adds_own_input(stage)) return Support::no("takes no residual=input");
      if (&stage != &p.stages.front() && stage.has_weights() && !stage.before.empty())
        return Support::no("takes steps before the op only in the first stage");
      if (stage.weight_elements() > most_weights) return Support::no("has only 32-bit offsets");
      if (std::ranges::any_of(stage.axes, [](const Axis& axis) {
            return std::max(axis.filter * axis.dilation, axis.stride) > longest_span;
          }))
        return Support::no("takes no filter or stride that spans over 256");
    }
    const Problem& last = p.stages.back();
    if (last.moment_groups > 0 &&
        (&last != &p.stages[*at] || last.moment_groups != last.k || size_of(last.output().type) != 2))
      return Support::no("gives moments only of each channel of a depthwise stage, in 16 bits");
    return Support::yes();
  }

 private:
  Extras extras() const override { return {.in_norm = true, .moments = true, .chains = true}; }

  Space<Params> space(const Target& target) const override {
    const Problem& depthwise = target.problem.stages[chain::depthwise_stage_of(target.problem).value()];
    const int64_t rows = depthwise.h().out, columns = depthwise.w().out;
    std::vector<int> slices = even_parts(depthwise.k, chain::group_columns, 32, 512);
    if (slices.empty()) slices = {128, 256};
    return {{"tile_h", &Params::tile_h, tile_sizes(rows, {1, 2, 4, 7, 8, 14, 16, 28})},
            {"tile_w", &Params::tile_w,
             rows == 1 ? tile_sizes(columns, {4, 8, 16, 32, 64, 128, 256})
                       : tile_sizes(columns, {4, 7, 8, 14, 16, 28, 32, 56})},
            {"rows", &Params::rows, {1, 2, 4, 7}},
            {"columns", &Params::columns, {2, 4, 7, 8}},
            {"slice", &Params::slice, slices},
            {"threads", &Params::threads, {128, 256, 512}},
            {"blocks", &Params::blocks, {1, 2, 3, 4}}};
  }

  std::optional<double> estimate_us(const Target& target, const Params& params) const override {
    const auto design = chain::design_for(target, params);
    return design ? std::optional(chain::estimated_us(target, params, *design)) : std::nullopt;
  }

  void describe(const Target& target, const Params& params, PlanBuilder& builder) const override {
    const Problem& p = target.problem;
    const chain::DepthwiseDesign d = chain::design_for(target, params).value();
    const int64_t tiles = d.tiles_h * d.tiles_w;
    const bool has_moments = p.stages.back().moment_groups > 0;
    const Argument moments = has_moments ? Argument(BufferRef{Slot::second_output}) : Integers{0};
    builder.use_kernel_file("variants/chain/depthwise/depthwise.cu", chain::DepthwiseChain(d),
                            chain::stage_list(target));
    builder.launch("chain_depthwise", {.blocks = p.n * tiles * d.slices,
                                       .threads = params.threads,
                                       .shared_bytes = d.shared_bytes,
                                       .cluster = static_cast<int>(d.cluster()),
                                       .overlaps = true,
                                       .arguments = {Routing{}, chain::stage_operands(p), moments}});
    if (has_moments && tiles > 1) {
      builder.reserve_workspace(p.n * tiles * p.k * chain::totals_bytes);
      builder.launch("chain_depthwise_moments", {.blocks = ceil_div(p.n * p.k, chain::moments_threads),
                                                 .threads = chain::moments_threads,
                                                 .overlaps = true,
                                                 .arguments = {Routing{}, moments}});
    }
    int stage = 0;
    const auto pack = [&](const auto& part) {
      builder.pack_stage("chain_depthwise_pack", ++stage, part.weights_start, d.slices * part.slice_bytes());
    };
    if (d.expand.exists) pack(d.expand);
    pack(d);
    if (d.project.exists) pack(d.project);
  }
};

}  // namespace

std::unique_ptr<Variant> make_chain_depthwise() { return std::make_unique<DepthwiseChainVariant>(); }

}  // namespace convtune
