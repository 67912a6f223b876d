// A chain as text: `chain c=1 in=32x32 | conv k=8 filter=3 | conv k=1`.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "ops/chain/parts.h"
#include "ops/spec.h"

namespace convtune {
namespace {

// They hold for the whole chain, or follow for each stage from the one before.
constexpr auto head_keys =
    std::to_array<std::string_view>({"n", "c", "in", "dtype", "out_dtype", "layout", "out_layout"});

constexpr std::string_view own_residual = "residual=input", usual_residual = "residual=1";

constexpr std::string_view example = "chain c=1 in=32x32 | conv k=8 filter=3 | conv k=1";

const std::string& required(const SpecFields& fields, std::string_view key) {
  for (const auto& [given, value] : fields) {
    if (lowercase(trim(given)) == key) return value;
  }
  throw InputError(fmt::format("chain needs {}. A whole spec reads: {}",
                               key == stages_key ? "stages" : fmt::format("the key '{}'", key), example));
}

// The head says what a bias_act without steps says: a tensor, and the type and layout that it leaves in.
Problem parse_head(SpecFields fields) {
  for (const char* key : {"c", "in"}) required(fields, key);
  std::erase_if(fields, [](const auto& field) { return lowercase(trim(field.first)) == stages_key; });
  for (const auto& [key, value] : fields) {
    if (!is_head_key(key)) {
      throw InputError(fmt::format("the head of a chain has no '{}', only {}. Give it to a stage, after a |.",
                                   key, fmt::join(head_keys, ", ")));
    }
    if (lowercase(trim(key)) == "dtype" && is_8_bit(stored_as(parse_dtype(value))))
      throw InputError("a chain takes no 8-bit type. Use f32, tf32, f16 or bf16.");
  }
  return parse_spec(name_of(Op::bias_act), fields);
}

// `before` is the stage before it, or the head.
Problem parse_stage(std::string text, const Problem& before) {
  std::ranges::replace_if(
      text, [](char c) { return c == '\t' || c == '\n' || c == '\r'; }, ' ');
  auto words = split(trim(text), ' ');
  const std::optional<Op> op = from_name<Op>(lowercase(words[0]));
  if (op != Op::conv && op != Op::deconv && op != Op::bias_act)
    throw InputError(
        fmt::format("it starts with '{}'. Start each stage with conv, deconv or bias_act.", words[0]));
  for (const std::string_view word : words) {
    const std::string_view key = word.substr(0, word.find('='));
    if (is_head_key(key))
      throw InputError(
          fmt::format("'{}' follows from the head of the chain. Give it before the first |.", key));
  }
  std::vector<int64_t> extents;
  for (int a = 3 - before.rank; a < 3; ++a) extents.push_back(before.axes[a].out);
  const auto own = std::ranges::find(words, own_residual, lowercase);
  if (own != words.end()) *own = usual_residual;
  Problem stage = parse_spec(fmt::format("{} n={} c={} in={} dtype={}", fmt::join(words, " "), before.n,
                                         before.k, fmt::join(extents, "x"), name_of(before.arithmetic)));
  if (own != words.end()) add_own_input(stage);
  return stage;
}

}  // namespace

bool is_head_key(std::string_view key) { return std::ranges::count(head_keys, lowercase(trim(key))) > 0; }

Problem parse_chain(const SpecFields& fields) {
  const std::string& stages = required(fields, stages_key);
  Problem chain = parse_head(fields);
  for (const std::string_view text : split(stages, '|')) {
    try {
      chain.stages.push_back(
          parse_stage(std::string(text), chain.stages.empty() ? chain : chain.stages.back()));
    } catch (const InputError& error) {
      throw InputError(fmt::format("stage {}: {}", chain.stages.size() + 1, error.what()));
    }
  }
  chain.op = chain_op;
  return canonical(std::move(chain));
}

std::string stages_text(const Problem& chain) {
  std::vector<std::string> texts;
  for (const Problem& stage : chain.stages) {
    std::string& text = texts.emplace_back(name_of(written_op(stage)));
    for (const auto& [key, value] : spec_fields(stage)) {
      const std::string word = fmt::format("{}={}", key, value);
      if (!is_head_key(key))
        text.append(" ").append(word == usual_residual && adds_own_input(stage) ? own_residual : word);
    }
  }
  return join(texts, " | ");
}

}  // namespace convtune
