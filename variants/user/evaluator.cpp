#include "variants/user/evaluator.h"

#include <fmt/core.h>

#include <algorithm>

#include "ops/spec.h"

namespace convtune::user {
namespace {

// CUDA's limits on a launch.
constexpr std::array<int64_t, 3> most_blocks{0x7fffffff, 0xffff, 0xffff}, most_threads{1024, 1024, 64};
// Far beyond any card's memory, and far from overflow.
constexpr int64_t most_packed_bytes = int64_t{1} << 40;

// Empty if the value is listed.
template <class Enum>
std::string unlisted(std::string_view key, Enum value, const std::vector<Enum>& listed) {
  if (std::ranges::count(listed, value) > 0) return {};
  return fmt::format("its `{}:` line does not list {}", key, name_of(value));
}

std::string undeclared_part(const Declaration& d, const Problem& p) {
  std::vector<std::string> reasons{unlisted("op", p.op, d.ops), unlisted("dtype", p.arithmetic, d.dtypes),
                                   unlisted("layout", p.input().layout, d.layouts)};
  if (p.output().type != p.input().type || !d.out_dtypes.empty())
    reasons.push_back(unlisted("out_dtype", out_dtype_of(p), d.out_dtypes));
  if (p.output().layout != p.input().layout || !d.out_layouts.empty())
    reasons.push_back(unlisted("out_layout", p.output().layout, d.out_layouts));
  for (const StageStep& step : p.before) reasons.push_back(unlisted("fuses", step.key, d.steps));
  for (const StageStep& step : p.after) reasons.push_back(unlisted("fuses", step.key, d.steps));
  if (p.has_views() && !d.takes_views)
    reasons.emplace_back("it takes only dense tensors: it lacks `views: true`");
  std::erase(reasons, "");
  return reasons.empty() ? "" : reasons.front();
}

}  // namespace

Evaluator::Evaluator(const Declaration& declaration, const Problem& problem, const DeviceInfo& device,
                     const Sizes& sizes)
    : d_(declaration),
      problem_(problem),
      shared_limit_(device.shared_bytes_per_block),
      symbols_(layer_symbols(problem, device, sizes)) {
  symbols_.merge(view_symbols(problem));
}

std::string Evaluator::layer_refusal() {
  const std::string part = undeclared_part(d_, problem_);
  return part.empty() ? run(nullptr).refusal : part;
}

// Without a config, the rules that use a parameter are passed over.
Evaluation Evaluator::run(const Config* config) {
  config_ = config;
  result_ = {};
  for (const Rule& rule : d_.rules) {
    if (result_.refusal.empty() && (config != nullptr || !rule.uses_parameters())) apply(rule);
  }
  if (config != nullptr && result_.refusal.empty()) evaluate_launch();
  return std::move(result_);
}

InputError Evaluator::fault(const Statement& statement, std::string_view cause) const {
  const std::string config = config_ == nullptr || config_->empty() ? "" : " with " + to_text(*config_);
  return error_at(
      d_.path, statement.line,
      fmt::format("for '{}'{}, {}. Correct the line, or rule the case out with a `require:` above it.",
                  to_spec(problem_), config, cause));
}

Expr Evaluator::value_of(const Statement& statement, std::size_t i) const {
  try {
    return statement.formulas[i].evaluate(symbols_);
  } catch (const InputError& error) {
    throw fault(statement, error.what());
  }
}

// Returns false if the condition is known to fail.
bool Evaluator::demand(const Expr& condition) {
  if (!condition.constant()) result_.guards.push_back(condition);
  return condition.constant() != 0;
}

void Evaluator::apply(const Rule& rule) {
  if (rule.kind == Rule::Kind::parameter) {
    symbols_[rule.name].value = std::get<int64_t>(config_->at(rule.name));
  } else if (rule.kind == Rule::Kind::definition) {
    const Expr& value = symbols_[rule.name].value = value_of(rule);
    // The kernel must compile in both its forms, so neither sees what only one has.
    if (!d_.size_generic || !rule.formulas[0].makeup.uses_sizes)
      result_.derived[rule.name] = value.constant().value();
  } else if (!demand(value_of(rule))) {
    result_.refusal = fmt::format("line {} requires {}", rule.line, rule.formulas[0].text);
  }
}

void Evaluator::limit(const Statement& statement, const Expr& value, int64_t most, std::string_view unit) {
  if (demand(value <= most) || !result_.refusal.empty()) return;
  result_.refusal = fmt::format("line {} asks for {} {}, and the limit is {}", statement.line,
                                *value.constant(), unit, most);
}

// Too little is a mistake. Too much is only a config that the device cannot run.
Expr Evaluator::amount(const Statement& statement, std::size_t i, int64_t least, int64_t most,
                       std::string_view unit) {
  Expr value = value_of(statement, i);
  if (!demand(least <= value))
    throw fault(statement, fmt::format("it asks for {} {}", *value.constant(), unit));
  limit(statement, value, most, unit);
  return value;
}

void Evaluator::evaluate_launch() {
  for (std::size_t i = 0; i < d_.block.formulas.size(); ++i)
    result_.block[i] =
        static_cast<int>(amount(d_.block, i, 1, most_threads[i], "threads").constant().value());
  if (!result_.refusal.empty()) return;
  limit(d_.block, result_.block[0] * result_.block[1] * result_.block[2], most_threads[0], "threads");
  for (std::size_t i = 0; i < d_.grid.formulas.size(); ++i)
    result_.grid[i] = amount(d_.grid, i, 1, most_blocks[i], "blocks");
  if (!d_.shared_bytes.formulas.empty())
    result_.shared_bytes = amount(d_.shared_bytes, 0, 0, shared_limit_, "bytes of shared memory");
  if (!d_.packed_bytes.formulas.empty() && problem_.has_weights())
    result_.packed_bytes =
        amount(d_.packed_bytes, 0, 1, most_packed_bytes, "bytes of weights").constant().value();
}

std::vector<Config> combinations(const Declaration& declaration) {
  // By the sum of the values' places in their lists.
  std::multimap<std::size_t, Config> partial{{0, {}}};
  for (const Rule& rule : declaration.rules) {
    if (rule.kind != Rule::Kind::parameter) continue;
    std::multimap<std::size_t, Config> longer;
    for (const auto& [distance, config] : partial) {
      for (std::size_t i = 0; i < rule.values.size(); ++i)
        longer.emplace(distance + i, config)->second[rule.name] = rule.values[i];
    }
    partial = std::move(longer);
  }
  std::vector<Config> configs;
  configs.reserve(partial.size());
  for (auto& [distance, config] : partial) configs.push_back(std::move(config));
  return configs;
}

}  // namespace convtune::user
