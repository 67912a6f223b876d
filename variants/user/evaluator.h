#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "ops/config.h"
#include "variants/user/declaration.h"
#include "variants/user/layer_symbols.h"

namespace convtune::user {

// What a declaration comes to for one layer and config.
struct Evaluation {
  std::string refusal;  // why the config is illegal here; the rest holds only if this is empty
  std::array<Expr, 3> grid{1, 1, 1};
  std::array<int, 3> block{1, 1, 1};
  Expr shared_bytes;
  std::optional<int64_t> packed_bytes;
  std::map<std::string, int64_t> derived;
  std::vector<Expr> guards;  // the conditions that depend on sizes which are variables
};

// Evaluates a declaration for one layer. A fault of the declaration, such as a division by zero, throws
// InputError with the line, the layer and the config.
class Evaluator {
 public:
  Evaluator(const Declaration& declaration, const Problem& problem, const DeviceInfo& device,
            const Sizes& sizes);

  // Why no config can suit the layer, by the lines that use no parameter; empty if one may.
  std::string layer_refusal();
  // `config` has a value for each parameter.
  Evaluation evaluate(const Config& config) { return run(&config); }

 private:
  Evaluation run(const Config* config);
  InputError fault(const Statement& statement, std::string_view cause) const;
  Expr value_of(const Statement& statement, std::size_t i = 0) const;
  bool demand(const Expr& condition);
  void apply(const Rule& rule);
  void limit(const Statement& statement, const Expr& value, int64_t most, std::string_view unit);
  Expr amount(const Statement& statement, std::size_t i, int64_t least, int64_t most, std::string_view unit);
  void evaluate_launch();

  const Declaration& d_;
  Problem problem_;
  int64_t shared_limit_;
  Symbols symbols_;
  // Of the present run.
  const Config* config_ = nullptr;
  Evaluation result_;
};

// Every combination of the parameters' values. Those nearest to the first values come first.
std::vector<Config> combinations(const Declaration& declaration);

}  // namespace convtune::user
