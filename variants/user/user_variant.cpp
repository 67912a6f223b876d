#include "variants/user/user_variant.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "variants/plan_builder.h"
#include "variants/user/evaluator.h"

namespace convtune {
namespace {

// Judges configs at the layer's own sizes, and for a size-generic Plan at its variables too.
class Judge {
 public:
  Judge(const user::Declaration& declaration, const Target& target)
      : problem_(target.problem), fixed_(evaluator_of(declaration, {target.problem, target.device})) {
    if (target.sizing == Sizing::generic) generic_.emplace(evaluator_of(declaration, target));
  }

  std::string layer_refusal() { return fixed_.layer_refusal(); }

  user::Evaluation evaluate(const Config& config) {
    user::Evaluation evaluation = fixed_.evaluate(config);
    if (!generic_ || !evaluation.refusal.empty()) return evaluation;
    evaluation = generic_->evaluate(config);
    try {
      for (const Expr& guard : evaluation.guards) guard.evaluate(extent_values(problem_));
    } catch (const BuildError&) {
      evaluation.refusal =
          "a size-generic Plan evaluates both sides of ?:, && and ||, and one fails at these sizes";
    }
    return evaluation;
  }

 private:
  static user::Evaluator evaluator_of(const user::Declaration& declaration, const Target& target) {
    const Extents e = PlanBuilder(target, {}).extents();
    return {declaration,
            target.problem,
            target.device,
            {e.n, e.in[0], e.in[1], e.in[2], e.out[0], e.out[1], e.out[2]}};
  }

  const Problem& problem_;
  user::Evaluator fixed_;
  std::optional<user::Evaluator> generic_;
};

// Without the config's constants, so that all configs share one compilation.
void pack_by_default(const Problem& problem, PlanBuilder& builder) {
  builder.use_kernel_file("variants/user/pack.cu");
  std::erase_if(builder.plan().modules.back().source.constants,
                [](const auto& constant) { return constant.first.starts_with("config."); });
  builder.pack_weights("user_pack", problem.weight_elements() * size_of(problem.input().type));
}

}  // namespace

UserVariant::UserVariant(KernelFile file)
    : file_(std::move(file)),
      declaration_(user::parse_declaration(file_.declared, file_.path())),
      combinations_(user::combinations(declaration_)) {}

std::string UserVariant::summary() const {
  return declaration_.summary.empty() ? file_.path() : declaration_.summary;
}

Support UserVariant::supports_layer(const Target& target) const {
  if (target.sizing == Sizing::generic && !declaration_.size_generic)
    return Support::no("it declares `size_generic: false`");
  Judge judge(declaration_, target);
  if (std::string refusal = judge.layer_refusal(); !refusal.empty()) return Support::no(std::move(refusal));
  const auto is_legal = [&](const Config& config) { return judge.evaluate(config).refusal.empty(); };
  if (std::ranges::any_of(combinations_, is_legal)) return Support::yes();
  const Config& first = combinations_.front();
  const std::string refusal = judge.evaluate(first).refusal;
  return Support::no(first.empty() ? refusal
                                   : fmt::format("no config fits; for {}, {}", to_text(first), refusal));
}

ConfigList UserVariant::configs(const Target& target, Device* /*device*/) const {
  Judge judge(declaration_, target);
  ConfigList list;
  std::ranges::copy_if(combinations_, std::back_inserter(list.configs),
                       [&](const Config& config) { return judge.evaluate(config).refusal.empty(); });
  return list;
}

// A stored trial's config may be from another version of the file.
bool UserVariant::declares(const Config& config) const {
  const auto has_value_for = [&](const user::Rule& rule) {
    const auto found = config.find(rule.name);
    const auto* value = found == config.end() ? nullptr : std::get_if<int64_t>(&found->second);
    return rule.kind != user::Rule::Kind::parameter ||
           (value != nullptr && std::ranges::count(rule.values, *value) > 0);
  };
  return config.size() == combinations_.front().size() &&
         std::ranges::all_of(declaration_.rules, has_value_for);
}

Plan UserVariant::plan(const Target& target, const Config& config) const {
  if (!declares(config)) throw BuildError(fmt::format("{} has no config {}", name(), to_text(config)));
  const user::Evaluation launch = Judge(declaration_, target).evaluate(config);
  if (!launch.refusal.empty())
    throw BuildError(fmt::format("{} does not allow {} here: {}", name(), to_text(config), launch.refusal));

  PlanBuilder builder(target, config);
  builder.use_kernel_file(file_.source, launch.derived);
  builder.plan().modules.back().source.constants["convtune_private.block_threads"] =
      int64_t{launch.block[0]} * launch.block[1] * launch.block[2];
  builder.plan().steps.emplace_back(KernelStep{.entry = declaration_.entry,
                                               .grid = launch.grid,
                                               .block = launch.block,
                                               .shared_bytes = launch.shared_bytes});
  for (const Expr& guard : launch.guards) builder.require(guard);
  if (launch.packed_bytes) {
    builder.pack_weights(declaration_.entry + "_pack", *launch.packed_bytes);
  } else if (target.problem.has_weights()) {
    pack_by_default(target.problem, builder);
  }
  builder.plan().deterministic = declaration_.deterministic;
  builder.plan().spreads_nan = declaration_.spreads_nan;
  return std::move(builder).finish();
}

}  // namespace convtune
