#include "formats/miopen/flags.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>

#include "formats/common/messages.h"
#include "formats/common/words.h"
#include "ops/gradients.h"
#include "ops/spec.h"

namespace convtune::miopen {
namespace {

struct Flag {
  std::string_view name;
  char letter;
  std::string_view fallback;  // the driver's default
};

// clang-format off
constexpr auto known_flags = std::to_array<Flag>({
    {"batchsize", 'n', "100"},        {"in_channels", 'c', "3"},        {"out_channels", 'k', "32"},
    {"in_d", '!', "32"},              {"in_h", 'H', "32"},              {"in_w", 'W', "32"},
    {"fil_d", '@', "3"},              {"fil_h", 'y', "3"},              {"fil_w", 'x', "3"},
    {"conv_stride_d", '#', "1"},      {"conv_stride_h", 'u', "1"},      {"conv_stride_w", 'v', "1"},
    {"pad_d", '$', "0"},              {"pad_h", 'p', "0"},              {"pad_w", 'q', "0"},
    {"dilation_d", '^', "1"},         {"dilation_h", 'l', "1"},         {"dilation_w", 'j', "1"},
    {"trans_output_pad_d", '%', "0"}, {"trans_output_pad_h", 'Y', "0"}, {"trans_output_pad_w", 'X', "0"},
    {"group_count", 'g', "1"},        {"spatial_dim", '_', "2"},        {"forw", 'F', "0"},
    {"mode", 'm', "conv"},            {"pad_mode", 'z', "default"},     {"bias", 'b', "0"},
    {"in_layout", 'I', "NCHW"},       {"out_layout", 'O', "NCHW"},
    // These say how the driver runs the layer, or how it stores weights, which a Plan packs its own way.
    {"fil_layout", 'f'}, {"time", 't'},     {"verify", 'V'},    {"iter", 'i'},        {"search", 's'},
    {"wall", 'w'},       {"solution", 'S'}, {"printconv", 'P'}, {"dump_output", 'o'}, {"verification_cache", 'C'}});
// clang-format on

enum Direction { forward = 1, backward_data = 2, backward_weights = 4, all_directions = 7 };

class Flags {
 public:
  Flags(const std::vector<Argument>& arguments, Imported& imported) {
    for (const Flag& flag : known_flags) values_[flag.name] = flag.fallback;
    for (const auto& [word, value] : arguments) {
      values_[flag_name(word)] = value;
      if (flag_name(word).empty()) imported.warn(fmt::format("the flag {} is ignored", excerpt(word)));
    }
  }

  std::string_view text(std::string_view name) const { return values_.at(name); }
  int64_t number(std::string_view name) const { return parse_size(name, text(name)); }

 private:
  std::map<std::string_view, std::string_view> values_;
};

Axis to_axis(const Flags& flags, char letter, bool transposed) {
  const auto number = [&](std::string_view stem) { return flags.number(fmt::format("{}_{}", stem, letter)); };
  return {.in = number("in"),
          .filter = number("fil"),
          .stride = number("conv_stride"),
          .dilation = number("dilation"),
          .pad = number("pad"),
          .pad_after = number("pad"),
          .out_pad = transposed ? number("trans_output_pad") : 0};
}

// As the driver does it: only without dilation, and equally on both sides even where the total is odd.
void apply_pad_mode(Problem& p, std::string_view mode) {
  if (mode != "default" && mode != "same" && mode != "valid") {
    throw InputError(fmt::format("pad_mode is {}, not default, same or valid.", excerpt(mode)));
  }
  const auto all_one = [&](int64_t Axis::*field) {
    return std::ranges::all_of(p.axes, [&](const Axis& axis) { return axis.*field == 1; });
  };
  if (mode == "default" || p.is_transposed() || !(all_one(&Axis::dilation) || all_one(&Axis::filter))) return;
  for (Axis& axis : p.axes) {
    if (axis.stride < 1) continue;  // canonical() names this fault
    const int64_t total = (ceil_div(axis.in, axis.stride) - 1) * axis.stride + axis.filter - axis.in;
    axis.pad = axis.pad_after = mode == "same" ? std::max<int64_t>(total, 0) / 2 : 0;
  }
}

Problem to_problem(const Flags& flags, DType dtype) {
  const std::string_view mode = flags.text("mode");
  if (mode != "conv" && mode != "trans")
    throw InputError(fmt::format("mode is {}, not conv or trans.", excerpt(mode)));
  const int64_t rank = flags.number("spatial_dim");
  if (rank != 2 && rank != 3) throw InputError(fmt::format("spatial_dim is {}, not 2 or 3.", rank));
  Problem p{{.op = mode == "trans" ? Op::deconv : Op::conv,
             .rank = static_cast<int>(rank),
             .n = flags.number("batchsize"),
             .c = flags.number("in_channels"),
             .k = flags.number("out_channels"),
             .groups = std::max<int64_t>(flags.number("group_count"), 1),
             .arithmetic = arithmetic_of(dtype)}};
  p.output().type = dtype;
  p.input().layout = parse_layout(flags.text("in_layout"));
  p.output().layout = parse_layout(flags.text("out_layout"));
  p.set({StepKey::bias}, flags.number("bias") != 0);
  for (int a = 3 - p.rank; a < 3; ++a) p.axes[a] = to_axis(flags, "dhw"[a], p.is_transposed());
  apply_pad_mode(p, flags.text("pad_mode"));
  return canonical(p);
}

}  // namespace

std::string_view flag_name(std::string_view word) {
  if (!word.starts_with('-')) return {};
  for (const Flag& flag : known_flags) {
    if (word.size() == 2 ? word[1] == flag.letter : word.starts_with("--") && word.substr(2) == flag.name)
      return flag.name;
  }
  return {};
}

bool is_keyword(std::string_view word) {
  constexpr auto values = std::to_array<std::string_view>(
      {"trans", "default", "same", "valid", "NCHW", "NHWC", "NCDHW", "NDHWC"});
  return !flag_name(word).empty() || type_of(word) || std::ranges::count(values, word) > 0;
}

std::optional<DType> type_of(std::string_view operation) {
  if (operation == "conv") return DType::f32;
  if (operation == "convfp16") return DType::f16;
  if (operation == "convbfp16") return DType::bf16;
  return std::nullopt;
}

std::vector<Problem> layers_of(const std::vector<Argument>& arguments, DType dtype, Imported& imported) {
  const Flags flags(arguments, imported);
  const int64_t mask = flags.number("forw");
  if (mask < 0 || mask > all_directions) throw InputError(fmt::format("forw is {}, not 0 to 7.", mask));
  const auto runs = [&](Direction direction) { return mask == 0 || (mask & direction) != 0; };

  const Problem problem = to_problem(flags, dtype);
  std::vector<Problem> problems;
  if (runs(forward)) problems.push_back(problem);
  if (runs(backward_data)) problems.push_back(data_gradient(problem));
  if (runs(backward_weights)) problems.push_back(weight_gradient(problem));
  return problems;
}

}  // namespace convtune::miopen
