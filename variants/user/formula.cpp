#include "variants/user/formula.h"

#include <fmt/core.h>

#include "base/error.h"

namespace convtune::user {
namespace {

using Kind = Formula::Kind;

Expr negation(const Expr& value) { return equals(value, 0); }

const Expr& divisor(const Expr& value) {
  if (value.constant().value_or(1) <= 0)
    throw InputError(fmt::format("it divides by {}, and a divisor must be positive", *value.constant()));
  return value;
}

Expr apply(Kind kind, const Expr& a, const Expr& b) {
  switch (kind) {
    case Kind::either: return negation(min(negation(a), negation(b)));
    case Kind::both: return negation(max(negation(a), negation(b)));
    case Kind::equal: return equals(a, b);
    case Kind::unequal: return negation(equals(a, b));
    case Kind::at_most: return a <= b;
    case Kind::at_least: return b <= a;
    case Kind::less: return negation(b <= a);
    case Kind::greater: return negation(a <= b);
    case Kind::add: return a + b;
    case Kind::subtract: return a - b;
    case Kind::multiply: return a * b;
    case Kind::divide: return a / divisor(b);
    case Kind::remainder: return a % divisor(b);
    case Kind::ceil_div: return ceil_div(a, divisor(b));
    case Kind::round_up: return round_up(a, divisor(b));
    case Kind::min: return min(a, b);
    case Kind::max: return max(a, b);
    case Kind::number:
    case Kind::symbol:
    case Kind::choice: break;
  }
  throw std::logic_error("not a binary operator");
}

Expr value_of(const Formula& formula, std::span<const Expr> values) {
  if (formula.kind == Kind::number) return formula.value;
  if (formula.kind == Kind::symbol) return values[formula.value];
  const auto operand = [&](int i) { return value_of(formula.operands[i], values); };
  const Expr first = operand(0);
  // As in C, an operand that cannot matter is not evaluated. An Expr has no branches, so that holds only
  // where the condition is a constant.
  if (const auto known = first.constant()) {
    if (formula.kind == Kind::choice) return operand(*known != 0 ? 1 : 2);
    if (formula.kind == Kind::either && *known != 0) return 1;
    if (formula.kind == Kind::both && *known == 0) return 0;
  }
  if (formula.kind == Kind::choice)
    return negation(negation(first)) * operand(1) + negation(first) * operand(2);
  return apply(formula.kind, first, operand(1));
}

}  // namespace

Expr Formula::evaluate(std::span<const Expr> values) const {
  try {
    return value_of(*this, values);
  } catch (const BuildError&) {
    throw InputError("it overflows 64 bits");
  }
}

}  // namespace convtune::user
