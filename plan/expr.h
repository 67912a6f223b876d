#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/integers.h"

namespace convtune {

// The sizes that a size-generic Plan learns only when it is loaded.
// A spread is how many times its elements a view spans, at most, of those like the input or the output.
enum class Extent { n, in_d, in_h, in_w, out_d, out_h, out_w, in_spread, out_spread };
using ExtentValues = std::array<int64_t, 9>;

// An integer expression over the extents, built with ordinary operators. Comparisons give 0 or 1.
// Operations on constants are done at once, so a Plan for one size holds plain numbers.
class Expr {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor): lets `e.n * 4` read as arithmetic
  Expr(int64_t value = 0) : postfix_{value} {}
  explicit Expr(Extent extent) : postfix_{extent} {}

  // Throws BuildError on overflow or division by zero.
  int64_t evaluate(const ExtentValues& extents) const;
  std::optional<int64_t> constant() const;

  // The stored form, in postfix: "n out_h * 128 ceil_div". parse() throws BuildError.
  std::string text() const;
  static Expr parse(std::string_view text);

  friend Expr operator+(const Expr& a, const Expr& b) { return {a, b, Code::add}; }
  friend Expr operator-(const Expr& a, const Expr& b) { return {a, b, Code::subtract}; }
  friend Expr operator*(const Expr& a, const Expr& b) { return {a, b, Code::multiply}; }
  friend Expr operator/(const Expr& a, const Expr& b) { return {a, b, Code::divide}; }
  friend Expr operator%(const Expr& a, const Expr& b) { return {a, b, Code::remainder}; }
  friend Expr operator<=(const Expr& a, const Expr& b) { return {a, b, Code::at_most}; }
  friend Expr equals(const Expr& a, const Expr& b) { return {a, b, Code::equal}; }
  friend Expr ceil_div(const Expr& a, const Expr& b) { return {a, b, Code::divide_up}; }
  friend Expr round_up(const Expr& a, const Expr& b) { return ceil_div(a, b) * b; }
  friend Expr min(const Expr& a, const Expr& b) { return {a, b, Code::smaller}; }
  friend Expr max(const Expr& a, const Expr& b) { return {a, b, Code::larger}; }

 private:
  enum class Code { add, subtract, multiply, divide, remainder, divide_up, smaller, larger, at_most, equal };
  friend constexpr auto enum_names(Code) {
    return std::to_array<std::string_view>({"+", "-", "*", "/", "%", "ceil_div", "min", "max", "<=", "=="});
  }

  Expr(const Expr& a, const Expr& b, Code code);
  static int64_t apply(Code code, int64_t a, int64_t b);

  std::vector<std::variant<int64_t, Extent, Code>> postfix_;
};

}  // namespace convtune
