#include <memory>

#include "variants/kernel_variant.h"
#include "variants/registry.h"

namespace convtune {
namespace {

struct Params {
  int threads;
};

class NaiveChain final : public KernelVariant<Params> {
 public:
  std::string name() const override { return "chain.naive"; }
  std::string summary() const override { return "naive for one stage after another; runs every chain"; }
  Support supports_layer(const Target& target) const override {
    if (!target.problem.is_chain()) return Support::no("runs only chains");
    return target.sizing == Sizing::fixed ? Support::yes() : Support::no("has no size-generic form");
  }

 private:
  Extras extras() const override { return {.chains = true}; }

  Space<Params> space(const Target& /*target*/) const override {
    return {{"threads", &Params::threads, {128}}};
  }

  std::optional<double> estimate_us(const Target& target, const Params& /*params*/) const override {
    double sum = 0;
    for (const Problem& stage : target.problem.stages)
      sum += find_variant("naive").configs({stage, target.device}, nullptr).estimates_us.at(0);
    return sum;
  }

  void describe(const Target& target, const Params& params, PlanBuilder& builder) const override {
    const auto count = std::ssize(target.problem.stages);
    BufferRef input{Slot::input};
    for (int number = 1; number <= count; ++number) {
      const Problem& stage = target.problem.stage(number);
      const BufferRef output =
          number == count ? BufferRef{Slot::output} : builder.reserve_workspace(stage.output().span_bytes());
      const Plan plan =
          find_variant("naive").plan({stage, target.device}, {{"threads", int64_t{params.threads}}});
      builder.append_stage(plan, number, input, output);
      builder.plan().alignment = plan.alignment;
      input = output;
    }
  }
};

}  // namespace

std::unique_ptr<Variant> make_chain_naive() { return std::make_unique<NaiveChain>(); }

}  // namespace convtune
