#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "plan/expr.h"

namespace convtune::user {

// What a value is made from.
struct Makeup {
  bool uses_sizes = false;  // the batch size or an extent
  bool uses_parameters = false;
  int64_t terms = 1;  // at most so many in its Expr
};

struct Symbol {
  Expr value;
  Makeup makeup;
};
// The names that formulas may use.
using Symbols = std::map<std::string, Symbol, std::less<>>;

// An integer expression as a user writes it, with C's operators.
struct Formula {
  std::string text;
  Makeup makeup;

  // Throws InputError on overflow or a divisor below 1.
  Expr evaluate(const Symbols& symbols) const;
};

// One or more, between commas. Their syntax and names are checked, and nothing is computed. Throws
// InputError.
std::vector<Formula> parse_formulas(std::string_view text, const Symbols& symbols);

bool is_function(std::string_view name);

// " Did you mean 'x'?" if one of the names is near the word; else empty.
std::string suggestion(std::string_view word, const std::vector<std::string_view>& names);

}  // namespace convtune::user
