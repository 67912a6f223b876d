// chain.apart and chain.cut: one part of a chain after another, each by the variant that the config names.
// They list one config, by estimates. `tune` puts those of the measured winners in its place.
#include <fmt/core.h>

#include <algorithm>
#include <memory>

#include "variants/chain/cut/concatenation.h"
#include "variants/chain/cut/estimates.h"
#include "variants/chain/cut/moments_pass.h"
#include "variants/registry.h"

namespace convtune {
namespace {

Plan plan_of_part(const Target& chain, const PartChoice& choice) {
  const Target part{part_of(chain.problem, choice.stages), chain.device};
  const auto variant = std::ranges::find(all_variants(), choice.variant, &Variant::name);
  const Support support =
      variant == all_variants().end() ? Support::no("does not exist") : (*variant)->supports(part);
  if (!support) {
    throw BuildError(
        fmt::format("{} cannot run part {}: it {}", choice.variant, choice.stages.text(), support.reason()));
  }
  Plan plan = (*variant)->plan(part, choice.config);
  if (!plan.parts.empty()) throw BuildError(fmt::format("part {} is cut again", choice.stages.text()));
  chain::add_moments_pass(chain, choice.stages, plan);
  return plan;
}

class InParts final : public Variant {
 public:
  explicit InParts(bool has_fusions) : has_fusions_(has_fusions) {}

  std::string name() const override { return std::string(has_fusions_ ? cut_variant : apart_variant); }
  std::string summary() const override {
    return has_fusions_ ? "a chain in parts, some of which are fused"
                        : "each stage of a chain as a layer of its own; runs every chain";
  }

  ConfigList configs(const Target& target, Device* /*device*/) const override {
    std::vector<PartOffer> offers = chain::estimated_stages(target);
    if (has_fusions_) std::ranges::move(chain::estimated_fusions(target), std::back_inserter(offers));
    const auto stages = static_cast<int>(target.problem.stages.size());
    for (const Cut& cut : cuts_by_time(offers, stages)) {
      if (variant_for(cut) == name()) return {{config_of(cut)}};
    }
    return {};
  }

  Plan plan(const Target& target, const Config& config) const override {
    const Cut cut = cut_of(config, static_cast<int>(target.problem.stages.size()));
    if (variant_for(cut) != name()) throw BuildError(name() + " does not allow " + to_text(config));
    std::vector<Plan> parts;
    for (const PartChoice& part : cut) parts.push_back(plan_of_part(target, part));
    return chain::concatenation(target.problem, std::move(parts));
  }

 private:
  Extras extras() const override { return {.in_norm = true, .moments = true, .chains = true}; }

  Support supports_layer(const Target& target) const override {
    if (!target.problem.is_chain()) return Support::no("runs only chains");
    if (target.sizing != Sizing::fixed) return Support::no("has no size-generic form");
    return has_fusions_ && target.problem.stages.size() == 2 ? Support::no("needs three stages or more")
                                                             : Support::yes();
  }

  bool has_fusions_;
};

}  // namespace

std::unique_ptr<Variant> make_chain_apart() { return std::make_unique<InParts>(false); }
std::unique_ptr<Variant> make_chain_cut() { return std::make_unique<InParts>(true); }

}  // namespace convtune
