#include "plan/expr.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "base/names.h"
#include "base/text.h"

namespace convtune {

constexpr auto enum_names(Extent) {
  return std::to_array<std::string_view>(
      {"n", "in_d", "in_h", "in_w", "out_d", "out_h", "out_w", "in_spread", "out_spread"});
}

Expr::Expr(const Expr& a, const Expr& b, Code code) {
  if (a.constant() && b.constant()) {
    postfix_ = {apply(code, *a.constant(), *b.constant())};
    return;
  }
  postfix_ = a.postfix_;
  postfix_.insert(postfix_.end(), b.postfix_.begin(), b.postfix_.end());
  postfix_.emplace_back(code);
}

int64_t Expr::apply(Code code, int64_t a, int64_t b) {
  const bool divides = code == Code::divide || code == Code::remainder || code == Code::divide_up;
  if (divides && b <= 0) throw BuildError(fmt::format("a Plan's expression divides by {}", b));
  int64_t result = 0;
  bool overflow = false;
  switch (code) {
    case Code::add: overflow = __builtin_add_overflow(a, b, &result); break;
    case Code::subtract: overflow = __builtin_sub_overflow(a, b, &result); break;
    case Code::multiply: overflow = __builtin_mul_overflow(a, b, &result); break;
    case Code::divide: return a / b;
    case Code::remainder: return a % b;
    case Code::divide_up: return convtune::ceil_div(a, b);
    case Code::smaller: return std::min(a, b);
    case Code::larger: return std::max(a, b);
    case Code::at_most: return a <= b ? 1 : 0;
    case Code::equal: return a == b ? 1 : 0;
  }
  if (overflow) throw BuildError("a Plan's expression overflows 64 bits at these sizes");
  return result;
}

int64_t Expr::evaluate(const ExtentValues& extents) const {
  std::vector<int64_t> stack;
  for (const auto& token : postfix_) {
    if (const auto* number = std::get_if<int64_t>(&token)) stack.push_back(*number);
    if (const auto* extent = std::get_if<Extent>(&token)) stack.push_back(extents[static_cast<int>(*extent)]);
    if (const auto* code = std::get_if<Code>(&token)) {
      const int64_t right = stack.back();
      stack.pop_back();
      stack.back() = apply(*code, stack.back(), right);
    }
  }
  return stack.back();
}

std::optional<int64_t> Expr::constant() const {
  const auto* number = std::get_if<int64_t>(&postfix_.back());
  return number != nullptr ? std::optional(*number) : std::nullopt;
}

std::string Expr::text() const {
  std::vector<std::string> words;
  for (const auto& token : postfix_) {
    if (const auto* number = std::get_if<int64_t>(&token)) words.push_back(std::to_string(*number));
    if (const auto* extent = std::get_if<Extent>(&token)) words.emplace_back(name_of(*extent));
    if (const auto* code = std::get_if<Code>(&token)) words.emplace_back(name_of(*code));
  }
  return join(words, " ");
}

Expr Expr::parse(std::string_view text) {
  const auto damaged = [&] { return BuildError(fmt::format("'{}' is not an expression", text)); };
  std::vector<Expr> stack;
  for (const std::string_view word : split(text, ' ')) {
    if (const auto number = parse_integer(word)) {
      stack.emplace_back(*number);
    } else if (const auto extent = from_name<Extent>(word)) {
      stack.emplace_back(*extent);
    } else if (const auto code = from_name<Code>(word); code && stack.size() >= 2) {
      const Expr right = std::move(stack.back());
      stack.pop_back();
      stack.back() = Expr(stack.back(), right, *code);
    } else {
      throw damaged();
    }
  }
  if (stack.size() != 1) throw damaged();
  return stack[0];
}

}  // namespace convtune
