#pragma once

#include <span>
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

// A name that formulas may use.
struct Symbol {
  std::string name;
  Makeup makeup;
};

// An integer expression as a user writes it, with C's operators. Given its symbols' values, it is an Expr.
struct Formula {
  enum class Kind {
    number,
    symbol,
    choice,
    either,
    both,
    equal,
    unequal,
    at_most,
    at_least,
    less,
    greater,
    add,
    subtract,
    multiply,
    divide,
    remainder,
    ceil_div,
    round_up,
    min,
    max
  };

  Kind kind = Kind::number;
  int64_t value = 0;  // the number, or the symbol's place in its list
  std::vector<Formula> operands;
  Makeup makeup;

  // `values` are in the order of the symbols. Throws InputError on overflow or a divisor below 1.
  Expr evaluate(std::span<const Expr> values) const;
};

// One or more, between commas. Throws InputError.
std::vector<Formula> parse_formulas(std::string_view text, const std::vector<Symbol>& symbols);

bool is_function(std::string_view name);

// The start of a user's text in quotes, safe to print on one line.
std::string quoted_start(std::string_view text);

// " Did you mean 'x'?" if one of the names is near the word; else empty.
std::string suggestion(std::string_view word, const std::vector<std::string_view>& names);

}  // namespace convtune::user
