// What every parser must do with any bytes: refuse them with an InputError, or give a result that survives
// being written and read again. The fuzzers and the seeded test share this.
#pragma once

#include <algorithm>
#include <array>
#include <stdexcept>

#include "base/error.h"
#include "formats/benchdnn/reader.h"
#include "formats/common/unicode.h"
#include "formats/csv/workload_file.h"
#include "formats/miopen/reader.h"
#include "formats/npy/array_file.h"
#include "formats/torch_trace/reader.h"
#include "ops/config.h"
#include "ops/spec.h"
#include "variants/user/evaluator.h"

namespace convtune::test {

template <class Check>
void require(Check check, const std::string& what) {
  try {
    if (check()) return;
  } catch (const InputError& error) {
    throw std::logic_error(what + " is refused when read again: " + error.what());
  }
  throw std::logic_error(what + " changes when read again");
}

inline void require_round_trip(const Imported& imported) {
  const std::string text = to_workload_csv(imported.layers());
  const auto same = [](const Layer& a, const Layer& b) {
    return a.name == b.name && a.count == b.count && a.problem == b.problem;
  };
  require(
      [&] {
        return is_utf8(text) &&
               std::ranges::equal(read_workload_csv(decode_text(text)).layers(), imported.layers(), same);
      },
      text);
}

inline void check_spec(const std::string& bytes) {
  if (bytes.starts_with(',')) {
    const Config config = parse_config(bytes.substr(1));
    return require([&] { return parse_config(to_text(config)) == config; }, to_text(config));
  }
  const Problem problem = parse_spec(bytes);
  require([&] { return parse_spec(to_spec(problem)) == problem && compulsory_bytes(problem) > 0; },
          to_spec(problem));
}

inline void check_npy(const std::string& bytes) {
  const std::string written = to_npy(parse_npy(bytes));
  require([&] { return to_npy(parse_npy(written)) == written; }, "an array");
}

inline void check_csv(const std::string& bytes) { require_round_trip(read_workload_csv(decode_text(bytes))); }

inline void check_miopen(const std::string& bytes) {
  const std::string text = decode_text(bytes);
  if (is_miopen(text)) require_round_trip(read_miopen(text));
}

inline void check_benchdnn(const std::string& bytes) {
  const std::string text = decode_text(bytes);
  if (is_benchdnn(text)) require_round_trip(read_benchdnn(text, Op::conv));
}

inline void check_trace(const std::string& bytes) {
  if (is_trace(bytes)) require_round_trip(read_torch_trace(chunks_of(bytes, 61)));
}

// A declaration is not written again. Instead, its size-generic launch must agree with its fixed one.
inline void check_kernel(const std::string& bytes) {
  static const Problem layer = parse_spec("conv n=2 c=8 in=9x7 k=8 filter=3 pad=1 groups=8");
  const DeviceInfo device{.sm_count = 2, .shared_bytes_per_block = 1 << 16};
  const ExtentValues extents{2, 1, 9, 7, 1, 9, 7};
  user::Sizes numbers, variables;
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    numbers[i] = extents[i];
    variables[i] = Expr(static_cast<Extent>(i));
  }
  const user::Declaration declaration = user::parse_declaration(bytes, "sample.cu");
  user::Evaluator fixed(declaration, layer, device, numbers), generic(declaration, layer, device, variables);
  fixed.layer_refusal();
  Config config;
  for (const user::Rule& rule : declaration.rules) {
    if (!rule.values.empty()) config[rule.name] = rule.values.back();
  }
  const user::Evaluation expected = fixed.evaluate(config);
  if (!expected.refusal.empty() || !declaration.size_generic) return;
  const user::Evaluation actual = generic.evaluate(config);
  const auto stored = [&](const Expr& value) { return Expr::parse(value.text()).evaluate(extents); };
  const auto same = [&](const Expr& a, const Expr& b) { return stored(a) == stored(b); };
  try {
    if (std::ranges::all_of(actual.guards, stored) && std::ranges::equal(actual.grid, expected.grid, same) &&
        same(actual.shared_bytes, expected.shared_bytes) && actual.derived == expected.derived)
      return;
  } catch (const BuildError&) {
    return;  // an operand failed that the fixed form skips; such a config gets no size-generic Plan
  }
  throw std::logic_error("the size-generic launch differs from the fixed one");
}

struct Parser {
  std::string_view name;  // also its folder under samples/
  void (*check)(const std::string&);

  // Whether the bytes were accepted. A fault is any other exception.
  bool accepts(const std::string& bytes) const {
    try {
      check(bytes);
      return true;
    } catch (const InputError&) {
      return false;
    }
  }
};

constexpr auto parsers = std::to_array<Parser>({{"csv", check_csv},
                                                {"trace", check_trace},
                                                {"miopen", check_miopen},
                                                {"benchdnn", check_benchdnn},
                                                {"spec", check_spec},
                                                {"npy", check_npy},
                                                {"kernel", check_kernel}});

}  // namespace convtune::test
