#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "ops/problem.h"
#include "variants/user/formula.h"

namespace convtune::user {

// A line that holds expressions.
struct Statement {
  int line = 0;
  std::vector<Formula> formulas;  // none if the declaration lacks the line
};

// A `param:`, `let:` or `require:` line. They take effect in the file's order.
struct Rule : Statement {
  enum class Kind { parameter, definition, requirement };
  Kind kind = Kind::requirement;
  std::string name;
  std::vector<int64_t> values;  // of a parameter

  bool uses_parameters() const { return kind == Kind::parameter || formulas[0].makeup.uses_parameters; }
};

// The `/* convtune ... */` comment of a user's kernel file; docs/own-kernel-reference.md is its definition.
struct Declaration {
  std::string path;  // for messages
  std::string entry;
  std::string summary;

  std::vector<Op> ops;
  std::vector<Arithmetic> dtypes, out_dtypes;  // no output type or layout means the input's
  std::vector<Layout> layouts, out_layouts;
  std::vector<StepKey> steps;

  std::vector<Rule> rules;
  Statement grid, block, shared_bytes, packed_bytes;

  bool takes_views = false;
  bool size_generic = true;
  bool deterministic = true;
  bool spreads_nan = false;
};

// "PATH:LINE: message", the form that editors jump to.
InputError error_at(const std::string& path, int line, std::string_view message);

// Throws InputError, which names the path and the line.
Declaration parse_declaration(std::string_view source, const std::string& path);

}  // namespace convtune::user
