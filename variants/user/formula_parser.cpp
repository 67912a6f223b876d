#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/terminal_text.h"
#include "base/text.h"
#include "variants/user/formula.h"

namespace convtune::user {
namespace {

using Kind = Formula::Kind;

constexpr int deepest_nesting = 32;
constexpr int64_t most_terms = 1000;

struct Operator {
  std::string_view text;
  Kind kind;
  int precedence = 0;
};

// "<=" stands before "<", so that the longer one matches.
constexpr auto operators = std::to_array<Operator>({{"||", Kind::either, 1},
                                                    {"&&", Kind::both, 2},
                                                    {"==", Kind::equal, 3},
                                                    {"!=", Kind::unequal, 3},
                                                    {"<=", Kind::at_most, 4},
                                                    {">=", Kind::at_least, 4},
                                                    {"<", Kind::less, 4},
                                                    {">", Kind::greater, 4},
                                                    {"+", Kind::add, 5},
                                                    {"-", Kind::subtract, 5},
                                                    {"*", Kind::multiply, 6},
                                                    {"/", Kind::divide, 6},
                                                    {"%", Kind::remainder, 6}});
constexpr auto functions = std::to_array<Operator>(
    {{"ceil_div", Kind::ceil_div}, {"round_up", Kind::round_up}, {"min", Kind::min}, {"max", Kind::max}});

template <class... Operands>
Formula combine(Kind kind, Operands... operands) {
  Formula formula{kind};
  (formula.operands.push_back(std::move(operands)), ...);
  Makeup& makeup = formula.makeup;
  for (const Formula& operand : formula.operands) {
    makeup.uses_sizes |= operand.makeup.uses_sizes;
    makeup.uses_parameters |= operand.makeup.uses_parameters;
    makeup.terms += operand.makeup.terms;
  }
  // As an Expr, these two hold an operand twice.
  if (kind == Kind::choice) makeup.terms += formula.operands[0].makeup.terms;
  if (kind == Kind::round_up) makeup.terms += formula.operands[1].makeup.terms;
  if (makeup.terms > most_terms) {
    throw InputError(fmt::format(
        "the expression has more than {} terms, with those of the names that it uses. Simplify it.",
        most_terms));
  }
  return formula;
}

class Parser {
 public:
  Parser(std::string_view text, const std::vector<Symbol>& symbols) : rest_(text), symbols_(symbols) {}

  std::vector<Formula> list() {
    std::vector<Formula> formulas{choice(0)};
    while (accept(",")) formulas.push_back(choice(0));
    if (!rest_.empty()) throw unexpected("an operator or the end of the line");
    return formulas;
  }

 private:
  bool accept(std::string_view text) {
    rest_ = trim(rest_);
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  InputError unexpected(std::string_view wanted) const {
    return InputError{fmt::format("expected {}, but found {}.", wanted,
                                  rest_.empty() ? "the end of the line" : quoted_start(rest_))};
  }

  void expect(std::string_view text) {
    if (!accept(text)) throw unexpected(fmt::format("'{}'", text));
  }

  Formula choice(int depth) {
    Formula condition = binary(1, depth);
    if (!accept("?")) return condition;
    Formula then = choice(depth + 1);
    expect(":");
    return combine(Kind::choice, std::move(condition), std::move(then), choice(depth + 1));
  }

  Formula binary(int least_precedence, int depth) {
    Formula left = unary(depth);
    while (true) {
      const auto found = std::ranges::find_if(operators, [&](const Operator& each) {
        return each.precedence >= least_precedence && accept(each.text);
      });
      if (found == operators.end()) return left;
      left = combine(found->kind, std::move(left), binary(found->precedence + 1, depth));
    }
  }

  Formula unary(int depth) {
    if (depth > deepest_nesting) {
      throw InputError(fmt::format("the expression is nested more than {} deep. Name a part with `let:`.",
                                   deepest_nesting));
    }
    if (accept("-")) return combine(Kind::subtract, Formula{}, unary(depth + 1));
    if (accept("!")) return combine(Kind::equal, Formula{}, unary(depth + 1));
    if (accept("(")) {
      Formula inner = choice(depth + 1);
      expect(")");
      return inner;
    }
    const std::string_view word = take_word();
    if (std::isdigit(static_cast<unsigned char>(word[0])) != 0) return number(word);
    const auto function = std::ranges::find(functions, word, &Operator::text);
    return function == functions.end() ? symbol(word) : call(function->kind, depth);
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

  static Formula number(std::string_view word) {
    const auto value = parse_integer(word);
    if (!value || (word.size() > 1 && word[0] == '0')) {
      throw InputError(fmt::format("{} is not a decimal integer that fits 64 bits and has no leading zero.",
                                   quoted_start(word)));
    }
    return {Kind::number, *value};
  }

  Formula call(Kind kind, int depth) {
    expect("(");
    Formula first = choice(depth + 1);
    expect(",");
    Formula second = choice(depth + 1);
    expect(")");
    return combine(kind, std::move(first), std::move(second));
  }

  Formula symbol(std::string_view word) const {
    const auto found = std::ranges::find(symbols_, word, &Symbol::name);
    if (found != symbols_.end()) return {Kind::symbol, found - symbols_.begin(), {}, found->makeup};
    std::vector<std::string_view> names;
    names.reserve(symbols_.size() + functions.size());
    for (const Symbol& known : symbols_) names.emplace_back(known.name);
    for (const Operator& function : functions) names.push_back(function.text);
    throw InputError(fmt::format("{} is not a name of the layer, nor a `param:` or `let:` above this line.{}",
                                 quoted_start(word), suggestion(word, names)));
  }

  std::string_view rest_;
  const std::vector<Symbol>& symbols_;
};

}  // namespace

std::vector<Formula> parse_formulas(std::string_view text, const std::vector<Symbol>& symbols) {
  return Parser(text, symbols).list();
}

bool is_function(std::string_view name) { return std::ranges::count(functions, name, &Operator::text) > 0; }

std::string quoted_start(std::string_view text) {
  constexpr std::size_t longest = 60;
  return "'" + printable(text.substr(0, longest)) + (text.size() > longest ? "...'" : "'");
}

std::string suggestion(std::string_view word, const std::vector<std::string_view>& names) {
  const std::string start = lowercase(word.substr(0, 64));
  const auto distance = [&](std::string_view name) { return edit_distance(start, name.substr(0, 64)); };
  const std::string_view nearest = *std::ranges::min_element(names, {}, distance);
  const bool is_near = distance(nearest) <= std::min<int64_t>(2, std::ssize(word) / 2);
  return is_near ? fmt::format(" Did you mean '{}'?", nearest) : "";
}

}  // namespace convtune::user
