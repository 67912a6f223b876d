#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "ops/spec.h"
#include "variants/plan_builder.h"
#include "variants/quantizing_pass.h"
#include "variants/variant.h"

namespace convtune {

// One tunable parameter: its name in configs, its field in the variant's own struct, and its values.
template <class Params>
struct Parameter {
  std::string name;
  int Params::*field;
  std::vector<int> values;
};

template <class Params>
using Space = std::vector<Parameter<Params>>;

// A variant whose configs are the legal points of a grid of integer parameters, ordered by an estimate.
template <class Params>
class KernelVariant : public Variant {
 public:
  ConfigList configs(const Target& given, Device* /*device*/) const final {
    const Target target = as_seen(given);
    const Space<Params> parameters = space(target);
    std::vector<std::pair<double, Params>> legal;
    Params point{};
    visit(target, parameters, 0, point, legal);
    std::stable_sort(legal.begin(), legal.end(),
                     [](const auto& a, const auto& b) { return a.first < b.first; });
    legal.resize(std::min(legal.size(), most_configs));

    ConfigList list;
    for (const auto& [estimate, params] : legal) {
      list.estimates_us.push_back(estimate);
      Config& config = list.configs.emplace_back();
      for (const auto& parameter : parameters) config[parameter.name] = int64_t{params.*parameter.field};
    }
    return list;
  }

  Plan plan(const Target& given, const Config& config) const final {
    const Target target = as_seen(given);
    Params params{};
    for (const auto& parameter : space(target)) {
      const auto found = config.find(parameter.name);
      if (found == config.end() || !std::holds_alternative<int64_t>(found->second)) {
        throw BuildError(name() + " needs an integer " + parameter.name + " in its config " +
                         to_text(config));
      }
      params.*parameter.field = static_cast<int>(std::get<int64_t>(found->second));
    }
    if (!estimate_us(target, params))
      throw BuildError(name() + " does not allow " + to_text(config) + " here");
    PlanBuilder builder(target, config);
    describe(target, params, builder);
    builder.plan().spec = to_spec(given.problem);
    builder.plan().serves_any_rest = target.rows.any_rest;
    if (target.problem.output().type != given.problem.output().type)
      add_quantizing_pass(given, builder.plan());
    return std::move(builder).finish();
  }

 protected:
  Bytes bytes() const override { return Bytes::weights; }

  virtual Space<Params> space(const Target& target) const = 0;
  // A rough time for a legal config; nothing for an illegal or pointless one. Called for every point.
  virtual std::optional<double> estimate_us(const Target& target, const Params& params) const = 0;
  virtual void describe(const Target& target, const Params& params, PlanBuilder& builder) const = 0;

 private:
  void visit(const Target& target, const Space<Params>& parameters, std::size_t depth, Params& point,
             std::vector<std::pair<double, Params>>& legal) const {
    if (depth == parameters.size()) {
      if (const auto estimate = estimate_us(target, point)) legal.emplace_back(*estimate, point);
      return;
    }
    for (const int value : parameters[depth].values) {
      point.*parameters[depth].field = value;
      visit(target, parameters, depth + 1, point, legal);
    }
  }
};

}  // namespace convtune
