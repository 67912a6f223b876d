#include "plan/expr.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace convtune {
namespace {

// In the order of Expr::Code and of Extent.
constexpr auto operator_names =
    std::to_array<std::string_view>({"+", "-", "*", "/", "%", "ceil_div", "min", "max", "<=", "=="});
constexpr auto extent_names = std::to_array<std::string_view>(
    {"n", "in_d", "in_h", "in_w", "out_d", "out_h", "out_w", "in_spread", "out_spread"});

template <class Names>
std::optional<int> position_in(const Names& names, std::string_view word) {
  const auto found = std::find(names.begin(), names.end(), word);
  if (found == names.end()) return std::nullopt;
  return found - names.begin();
}

}  // namespace

Expr::Expr(int64_t value) : postfix_{{Code::number, value}} {}

Expr::Expr(Extent extent) : postfix_{{Code::extent, static_cast<int64_t>(extent)}} {}

Expr::Expr(const Expr& a, const Expr& b, Code code) {
  if (a.constant() && b.constant()) {
    postfix_ = {{Code::number, apply(code, *a.constant(), *b.constant())}};
    return;
  }
  postfix_ = a.postfix_;
  postfix_.insert(postfix_.end(), b.postfix_.begin(), b.postfix_.end());
  postfix_.push_back({code, 0});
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
    case Code::number:
    case Code::extent: break;
  }
  if (overflow) throw BuildError("a Plan's expression overflows 64 bits at these sizes");
  return result;
}

int64_t Expr::evaluate(const ExtentValues& extents) const {
  std::vector<int64_t> stack;
  for (const auto& [code, value] : postfix_) {
    if (code == Code::number || code == Code::extent) {
      stack.push_back(code == Code::number ? value : extents[value]);
      continue;
    }
    const int64_t right = stack.back();
    stack.pop_back();
    stack.back() = apply(code, stack.back(), right);
  }
  return stack.back();
}

std::optional<int64_t> Expr::constant() const {
  if (postfix_.size() != 1 || postfix_[0].code != Code::number) return std::nullopt;
  return postfix_[0].value;
}

std::string Expr::text() const {
  std::vector<std::string> words;
  for (const auto& [code, value] : postfix_) {
    if (code == Code::number) {
      words.push_back(std::to_string(value));
    } else {
      words.emplace_back(code == Code::extent ? extent_names[value] : operator_names[static_cast<int>(code)]);
    }
  }
  return join(words, " ");
}

Expr Expr::parse(std::string_view text) {
  const auto damaged = [&] { return BuildError(fmt::format("'{}' is not an expression", text)); };
  std::vector<Expr> stack;
  for (const std::string_view word : split(text, ' ')) {
    if (const auto number = parse_integer(word)) {
      stack.emplace_back(*number);
    } else if (const auto extent = position_in(extent_names, word)) {
      stack.emplace_back(static_cast<Extent>(*extent));
    } else if (const auto code = position_in(operator_names, word); code && stack.size() >= 2) {
      const Expr right = std::move(stack.back());
      stack.pop_back();
      stack.back() = Expr(stack.back(), right, static_cast<Code>(*code));
    } else {
      throw damaged();
    }
  }
  if (stack.size() != 1) throw damaged();
  return stack[0];
}

}  // namespace convtune
