#include "variants/user/formula.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <utility>

#include "base/error.h"
#include "base/terminal_text.h"
#include "base/text.h"

namespace convtune::user {
namespace {

constexpr int deepest_nesting = 32;
constexpr int64_t most_terms = 1000;

using Operand = const Expr&;

Expr negation(Operand value) { return equals(value, 0); }

Operand divisor(Operand value) {
  if (value.constant().value_or(1) <= 0)
    throw InputError(fmt::format("it divides by {}, and a divisor must be positive", *value.constant()));
  return value;
}

struct Operator {
  std::string_view text;
  int precedence;  // 0 for a function
  Expr (*apply)(Operand, Operand);
};

// "<=" stands before "<", so that the longer one matches.
constexpr auto operators = std::to_array<Operator>({
    {"||", 1, [](Operand a, Operand b) { return negation(min(negation(a), negation(b))); }},
    {"&&", 2, [](Operand a, Operand b) { return negation(max(negation(a), negation(b))); }},
    {"==", 3, [](Operand a, Operand b) { return equals(a, b); }},
    {"!=", 3, [](Operand a, Operand b) { return negation(equals(a, b)); }},
    {"<=", 4, [](Operand a, Operand b) { return a <= b; }},
    {">=", 4, [](Operand a, Operand b) { return b <= a; }},
    {"<", 4, [](Operand a, Operand b) { return negation(b <= a); }},
    {">", 4, [](Operand a, Operand b) { return negation(a <= b); }},
    {"+", 5, [](Operand a, Operand b) { return a + b; }},
    {"-", 5, [](Operand a, Operand b) { return a - b; }},
    {"*", 6, [](Operand a, Operand b) { return a * b; }},
    {"/", 6, [](Operand a, Operand b) { return a / divisor(b); }},
    {"%", 6, [](Operand a, Operand b) { return a % divisor(b); }},
    {"ceil_div", 0, [](Operand a, Operand b) { return ceil_div(a, divisor(b)); }},
    {"round_up", 0, [](Operand a, Operand b) { return round_up(a, divisor(b)); }},
    {"min", 0, [](Operand a, Operand b) { return min(a, b); }},
    {"max", 0, [](Operand a, Operand b) { return max(a, b); }},
});

const Operator& operator_named(std::string_view text) {
  return *std::ranges::find(operators, text, &Operator::text);
}

// Computes as it reads, unless it only checks.
class Parser {
 public:
  Parser(std::string_view text, const Symbols& symbols, bool computes)
      : rest_(text), symbols_(symbols), computes_(computes) {}

  std::vector<Formula> list() {
    std::vector<Formula> formulas;
    do {
      const std::string_view start = rest_;
      makeup_ = {.terms = 0};
      choice(0);
      formulas.push_back({std::string(trim(start.substr(0, start.size() - rest_.size()))), makeup_});
    } while (accept(","));
    if (!rest_.empty()) throw unexpected("an operator or the end of the line");
    return formulas;
  }

  Expr choice(int depth) {
    const int64_t terms_before = makeup_.terms;
    Expr condition = binary(1, depth);
    if (!accept("?")) return condition;
    count_terms(1 + makeup_.terms - terms_before);  // the Expr holds the condition twice
    const auto known = condition.constant();
    const Expr then = unless(known == 0, [&] { return choice(depth + 1); });
    expect(":");
    const Expr otherwise = unless(known.value_or(0) != 0, [&] { return choice(depth + 1); });
    if (known) return *known != 0 ? then : otherwise;
    return negation(negation(condition)) * then + negation(condition) * otherwise;
  }

 private:
  bool accept(std::string_view text) {
    while (rest_.starts_with(' ') || rest_.starts_with('\t')) rest_.remove_prefix(1);
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  InputError unexpected(std::string_view wanted) const {
    return InputError{fmt::format("expected {}, but found {}.", wanted,
                                  rest_.empty() ? "the end of the line" : excerpt(rest_))};
  }

  void expect(std::string_view text) {
    if (!accept(text)) throw unexpected(fmt::format("'{}'", text));
  }

  void count_terms(int64_t terms) {
    if ((makeup_.terms += terms) <= most_terms) return;
    throw InputError(fmt::format(
        "the expression has more than {} terms, with those of the names that it uses. Simplify it.",
        most_terms));
  }

  // As in C, an operand that cannot matter is not computed. An Expr has no branches, so that holds only
  // where the condition is a constant.
  template <class Read>
  Expr unless(bool is_needless, Read read) {
    const bool computed = std::exchange(computes_, computes_ && !is_needless);
    Expr value = read();
    computes_ = computed;
    return value;
  }

  Expr apply(const Operator& each, Operand a, Operand b) {
    count_terms(1);
    return computes_ ? each.apply(a, b) : 0;
  }

  Expr binary(int least_precedence, int depth) {
    Expr left = unary(depth);
    while (true) {
      const auto found = std::ranges::find_if(operators, [&](const Operator& each) {
        return each.precedence >= least_precedence && accept(each.text);
      });
      if (found == operators.end()) return left;
      const bool is_decided = left.constant() && found->text == (left.constant() != 0 ? "||" : "&&");
      left = apply(*found, left, unless(is_decided, [&] { return binary(found->precedence + 1, depth); }));
    }
  }

  Expr unary(int depth) {
    if (depth > deepest_nesting) {
      throw InputError(fmt::format("the expression is nested more than {} deep. Name a part with `let:`.",
                                   deepest_nesting));
    }
    if (accept("-")) return apply(operator_named("-"), 0, unary(depth + 1));
    if (accept("!")) return apply(operator_named("=="), 0, unary(depth + 1));
    if (accept("(")) {
      Expr inner = choice(depth + 1);
      expect(")");
      return inner;
    }
    const std::string_view word = take_word();
    if (std::isdigit(static_cast<unsigned char>(word[0])) != 0) return number(word);
    return is_function(word) ? call(operator_named(word), depth) : symbol(word);
  }

  // With dots, so that 1.5 and filter.w are refused whole.
  std::string_view take_word() {
    const auto end = std::ranges::find_if(rest_, [](unsigned char letter) {
      return std::isalnum(letter) == 0 && letter != '_' && letter != '.';
    });
    const std::string_view word = rest_.substr(0, end - rest_.begin());
    if (word.empty()) throw unexpected("a number, a name or '('");
    rest_.remove_prefix(word.size());
    return word;
  }

  Expr number(std::string_view word) {
    const auto value = parse_integer(word);
    if (!value || (word.size() > 1 && word[0] == '0')) {
      throw InputError(fmt::format("{} is not a decimal integer that fits 64 bits and has no leading zero.",
                                   excerpt(word)));
    }
    count_terms(1);
    return *value;
  }

  Expr call(const Operator& function, int depth) {
    expect("(");
    const Expr first = choice(depth + 1);
    expect(",");
    const int64_t terms_before = makeup_.terms;
    const Expr second = choice(depth + 1);
    if (function.text == "round_up") count_terms(makeup_.terms - terms_before);  // the Expr holds it twice
    expect(")");
    return apply(function, first, second);
  }

  Expr symbol(std::string_view word) {
    const auto found = symbols_.find(word);
    if (found == symbols_.end()) {
      std::vector<std::string_view> names;
      names.reserve(symbols_.size() + operators.size());
      for (const auto& known : symbols_) names.emplace_back(known.first);
      for (const Operator& each : operators) {
        if (each.precedence == 0) names.push_back(each.text);
      }
      throw InputError(
          fmt::format("{} is not a name of the layer, nor a `param:` or `let:` above this line.{}",
                      excerpt(word), suggestion(word, names)));
    }
    const auto& [value, makeup] = found->second;
    makeup_.uses_sizes |= makeup.uses_sizes;
    makeup_.uses_parameters |= makeup.uses_parameters;
    count_terms(makeup.terms);
    return value;
  }

  std::string_view rest_;
  const Symbols& symbols_;
  bool computes_;
  Makeup makeup_{.terms = 0};  // of the formula so far
};

}  // namespace

Expr Formula::evaluate(const Symbols& symbols) const {
  try {
    return Parser(text, symbols, true).choice(0);
  } catch (const BuildError&) {
    throw InputError("it overflows 64 bits");
  }
}

std::vector<Formula> parse_formulas(std::string_view text, const Symbols& symbols) {
  return Parser(text, symbols, false).list();
}

bool is_function(std::string_view name) { return std::ranges::count(operators, name, &Operator::text) > 0; }

std::string suggestion(std::string_view word, const std::vector<std::string_view>& names) {
  const std::string start = lowercase(word.substr(0, 64));
  const auto distance = [&](std::string_view name) { return edit_distance(start, name.substr(0, 64)); };
  const std::string_view nearest = *std::ranges::min_element(names, {}, distance);
  const bool is_near = distance(nearest) <= std::min<int64_t>(2, std::ssize(word) / 2);
  return is_near ? fmt::format(" Did you mean '{}'?", nearest) : "";
}

}  // namespace convtune::user
