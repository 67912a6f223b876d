#include "variants/user/declaration.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "base/terminal_text.h"
#include "base/text.h"
#include "device/kernel_file.h"
#include "variants/user/layer_symbols.h"

namespace convtune::user {
namespace {

constexpr int64_t most_points = 100'000;
constexpr std::size_t most_lines = 200;

const std::vector<std::string_view> keys{
    "entry",        "summary",      "op",           "dtype",         "out_dtype",  "layout", "out_layout",
    "fuses",        "views",        "param",        "let",           "require",    "grid",   "block",
    "shared_bytes", "packed_bytes", "size_generic", "deterministic", "spreads_nan"};
constexpr auto needed_keys =
    std::to_array<std::string_view>({"entry", "op", "dtype", "layout", "grid", "block"});

// Names become C++ constants.
constexpr std::string_view keywords =
    "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t "
    "class co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue "
    "decltype default delete do double dynamic_cast else enum explicit export extern false float for friend "
    "goto if inline int long mutable namespace new noexcept not not_eq nullptr operator or or_eq private "
    "protected public register reinterpret_cast requires return short signed sizeof static static_assert "
    "static_cast struct switch template this thread_local throw true try typedef typeid typename union "
    "unsigned using virtual void volatile wchar_t while xor xor_eq";

struct DeclarationLine {
  int number = 0;  // in the file, from 1
  std::string text;
};

struct DeclarationLines {
  int start = 0;  // the number of the line that opens the comment
  std::vector<DeclarationLine> lines;
};

// The lines of the one `/* convtune ... */` comment: continued ones joined, remarks and empty ones left out.
DeclarationLines declaration_lines(std::string_view source, const std::string& path) {
  const std::vector<std::string_view> all = split(source, '\n');
  const auto number_of = [&](auto line) { return static_cast<int>(line - all.begin()) + 1; };
  const auto first = std::ranges::find_if(all, opens_declaration);
  if (first == all.end()) {
    throw InputError(
        fmt::format("{} has no declaration. Add a comment whose first line is `/* convtune` "
                    "alone; docs/own-kernel.md shows one.",
                    path));
  }
  if (const auto second = std::find_if(first + 1, all.end(), opens_declaration); second != all.end())
    throw error_at(path, number_of(second),
                   "this is a second declaration. Give each kernel a file of its own.");

  DeclarationLines found{number_of(first)};
  bool continued = false, starred = false;
  for (auto line = first + 1; line != all.end(); ++line) {
    const auto end = line->find("*/");
    std::string_view text = trim(line->substr(0, std::min(end, line->find("//"))));
    // Editors start each line of a comment with a star. A line that goes on may start with a multiplication.
    if (!continued) starred = text.starts_with('*');
    if (starred && text.starts_with('*')) text = trim(text.substr(1));
    if (!continued && !text.empty()) found.lines.push_back({number_of(line)});
    continued = text.ends_with('\\');
    if (continued) text.remove_suffix(1);
    if (!text.empty()) found.lines.back().text.append(trim(text)).append(continued ? " " : "");
    if (found.lines.size() > most_lines)
      throw error_at(path, number_of(line),
                     fmt::format("a declaration has at most {} lines. Is its `*/` missing?", most_lines));
    if (end != std::string_view::npos) return found;
  }
  throw error_at(path, found.start, "the declaration never ends. Close it with `*/`.");
}

std::string identifier(std::string_view text) {
  const auto allowed = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  if (text.empty() || std::isalpha(static_cast<unsigned char>(text[0])) == 0 ||
      !std::ranges::all_of(text, allowed)) {
    throw InputError(
        fmt::format("{} is not a name. Use a letter, then letters, digits and '_'.", excerpt(text)));
  }
  if (std::ranges::count(split(keywords, ' '), text) > 0)
    throw InputError(fmt::format("'{}' is a C++ keyword. Choose another name.", text));
  return std::string(text);
}

template <class Enum>
std::vector<Enum> words(std::string_view text) {
  std::vector<Enum> values;
  for (const std::string_view word : split(text, ',')) {
    const auto value = from_name<Enum>(trim(word));
    if (!value) {
      throw InputError(fmt::format("{} is unknown here. List some of these, with commas: {}.",
                                   excerpt(trim(word)), all_names<Enum>()));
    }
    values.push_back(*value);
  }
  return values;
}

std::vector<Arithmetic> float_types(std::string_view text) {
  for (const std::string_view word : split(text, ',')) {
    if (const auto type = from_name<Arithmetic>(trim(word)); type && is_float(stored_as(*type))) continue;
    throw InputError(fmt::format("{} is unknown here. List some of these, with commas: f32, tf32, f16, bf16.",
                                 excerpt(trim(word))));
  }
  return words<Arithmetic>(text);
}

bool truth(std::string_view text) {
  if (text != "true" && text != "false")
    throw InputError(fmt::format("expected true or false, but found {}.", excerpt(text)));
  return text == "true";
}

std::vector<int64_t> parameter_values(std::string_view text) {
  std::vector<int64_t> values;
  std::set<int64_t> seen;
  for (const std::string_view word : split(text, ',')) {
    const auto value = parse_integer(trim(word));
    if (!value || *value != static_cast<int>(*value) || std::to_string(*value) != trim(word)) {
      throw InputError(
          fmt::format("{} is not a plain integer that fits 32 bits. A parameter reads: "
                      "`param: threads = 128, 256`.",
                      excerpt(trim(word))));
    }
    if (!seen.insert(*value).second) throw InputError(fmt::format("{} is listed twice. Keep one.", *value));
    values.push_back(*value);
  }
  return values;
}

class Reader {
 public:
  explicit Reader(Declaration& declaration) : d_(declaration) {}

  void read(const DeclarationLine& line) {
    const auto colon = line.text.find(':');
    if (colon == std::string::npos)
      throw InputError(
          fmt::format("{} is not of the form `key: value`. Start a remark with //, and end a "
                      "line that goes on with \\.",
                      excerpt(line.text)));
    const std::string key(trim(std::string_view(line.text).substr(0, colon)));
    const std::string_view value = trim(std::string_view(line.text).substr(colon + 1));
    if (std::ranges::count(keys, key) == 0) {
      const std::string hint = suggestion(key, keys);
      throw InputError(fmt::format(
          "{} is not a key.{}", excerpt(key),
          hint.empty() ? " The keys are: " + join({keys.begin(), keys.end()}, ", ") + "." : hint));
    }
    if (value.empty())
      throw InputError(fmt::format("`{}:` has no value. Give one, or remove the line.", key));
    line_ = line.number;
    if (key == "param" || key == "let" || key == "require") return read_rule(key, value);
    if (const auto [first, is_new] = lines_.emplace(key, line_); !is_new)
      throw InputError(fmt::format("`{}:` is already given on line {}. Keep one.", key, first->second));
    read_setting(key, value);
  }

  bool has(std::string_view key) const { return lines_.contains(key); }

 private:
  void read_setting(std::string_view key, std::string_view value) {
    if (key == "entry") d_.entry = identifier(value);
    if (key == "summary") d_.summary = value;
    if (key == "op") d_.ops = words<Op>(value);
    if (key == "dtype") d_.dtypes = float_types(value);
    if (key == "out_dtype") d_.out_dtypes = float_types(value);
    if (key == "layout") d_.layouts = words<Layout>(value);
    if (key == "out_layout") d_.out_layouts = words<Layout>(value);
    if (key == "fuses") d_.steps = words<StepKey>(value);
    if (key == "views") d_.takes_views = truth(value);
    if (key == "views" && d_.takes_views) symbols_.merge(view_symbols({}));
    if (key == "grid") d_.grid = statement(value, 3);
    if (key == "block") d_.block = statement(value, 3);
    if (key == "shared_bytes") d_.shared_bytes = statement(value, 1);
    if (key == "packed_bytes") d_.packed_bytes = statement(value, 1);
    if (key == "size_generic") d_.size_generic = truth(value);
    if (key == "deterministic") d_.deterministic = truth(value);
    if (key == "spreads_nan") d_.spreads_nan = truth(value);
  }

  Statement statement(std::string_view text, std::size_t most) const {
    Statement parsed{line_, parse_formulas(text, symbols_)};
    if (parsed.formulas.size() > most) {
      throw InputError(fmt::format("the line has {} expressions between commas, and takes at most {}.",
                                   parsed.formulas.size(), most));
    }
    return parsed;
  }

  void read_rule(std::string_view key, std::string_view text) {
    if (key == "require") {
      d_.rules.push_back({statement(text, 1), Rule::Kind::requirement});
      return;
    }
    const auto equals = text.find('=');
    if (equals == std::string_view::npos)
      throw InputError(fmt::format("expected `{}: NAME = ...`, but found {}.", key, excerpt(text)));
    const std::string name = new_name(trim(text.substr(0, equals)));
    const std::string_view value = trim(text.substr(equals + 1));
    key == "param" ? add_parameter(name, value) : add_definition(name, value);
  }

  std::string new_name(std::string_view text) const {
    std::string name = identifier(text);
    if (is_function(name) || symbols_.contains(name))
      throw InputError(fmt::format("'{}' already has a meaning. Choose another name.", name));
    return name;
  }

  void add_parameter(const std::string& name, std::string_view text) {
    const Rule& rule =
        d_.rules.emplace_back(Rule{{line_}, Rule::Kind::parameter, name, parameter_values(text)});
    points_ *= std::ssize(rule.values);
    if (points_ > most_points) {
      throw InputError(
          fmt::format("the parameters so far have {} combinations, and the limit is {}. List "
                      "fewer values, or compute a parameter from others with `let:`.",
                      points_, most_points));
    }
    symbols_[name].makeup.uses_parameters = true;
  }

  void add_definition(const std::string& name, std::string_view text) {
    const Rule& rule = d_.rules.emplace_back(Rule{statement(text, 1), Rule::Kind::definition, name});
    Makeup& makeup = symbols_[name].makeup = rule.formulas[0].makeup;
    if (!makeup.uses_sizes) makeup.terms = 1;  // it is a number by the time it is used
  }

  Declaration& d_;
  Symbols symbols_ = layer_symbols({}, {}, {});
  std::map<std::string, int, std::less<>> lines_;  // of the keys that are given once
  int line_ = 0;
  int64_t points_ = 1;
};

// A Plan holds these as plain numbers.
void check_constants(const Declaration& declaration) {
  for (const Statement* statement : {&declaration.block, &declaration.packed_bytes}) {
    const auto uses_sizes = [](const Formula& formula) { return formula.makeup.uses_sizes; };
    if (!declaration.size_generic || std::ranges::none_of(statement->formulas, uses_sizes)) continue;
    throw error_at(declaration.path, statement->line,
                   "this value must be the same at every batch size and extent. Compute it without them, or "
                   "declare `size_generic: false`.");
  }
}

}  // namespace

InputError error_at(const std::string& path, int line, std::string_view message) {
  return InputError{fmt::format("{}:{}: {}", path, line, message)};
}

Declaration parse_declaration(std::string_view source, const std::string& path) {
  const DeclarationLines found = declaration_lines(source, path);
  Declaration declaration{.path = path};
  Reader reader(declaration);
  for (const DeclarationLine& line : found.lines) {
    try {
      reader.read(line);
    } catch (const InputError& error) {
      throw error_at(path, line.number, error.what());
    }
  }
  std::vector<std::string> missing;
  for (const std::string_view key : needed_keys) {
    if (!reader.has(key)) missing.push_back(fmt::format("`{}:`", key));
  }
  if (!missing.empty())
    throw error_at(path, found.start,
                   fmt::format("the declaration lacks {}. Add a line for each.", join(missing, ", ")));
  check_constants(declaration);
  return declaration;
}

}  // namespace convtune::user
