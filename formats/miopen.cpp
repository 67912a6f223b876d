#include "formats/miopen.h"

#include <fmt/core.h>

#include <array>
#include <optional>

#include "base/text.h"
#include "formats/foreign.h"
#include "formats/messages.h"
#include "ops/spec.h"

namespace convtune {
namespace {

struct Flag {
  std::string_view name;
  char letter;
  std::string_view fallback;  // the driver's default
};

// clang-format off
constexpr auto layer_flags = std::to_array<Flag>({
    {"batchsize", 'n', "100"},        {"in_channels", 'c', "3"},        {"out_channels", 'k', "32"},
    {"in_d", '!', "32"},              {"in_h", 'H', "32"},              {"in_w", 'W', "32"},
    {"fil_d", '@', "3"},              {"fil_h", 'y', "3"},              {"fil_w", 'x', "3"},
    {"conv_stride_d", '#', "1"},      {"conv_stride_h", 'u', "1"},      {"conv_stride_w", 'v', "1"},
    {"pad_d", '$', "0"},              {"pad_h", 'p', "0"},              {"pad_w", 'q', "0"},
    {"dilation_d", '^', "1"},         {"dilation_h", 'l', "1"},         {"dilation_w", 'j', "1"},
    {"trans_output_pad_d", '%', "0"}, {"trans_output_pad_h", 'Y', "0"}, {"trans_output_pad_w", 'X', "0"},
    {"group_count", 'g', "1"},        {"spatial_dim", '_', "2"},        {"forw", 'F', "0"},
    {"mode", 'm', "conv"},            {"pad_mode", 'z', "default"},     {"bias", 'b', "0"},
    {"in_layout", 'I', "NCHW"},       {"out_layout", 'O', "NCHW"}});

// These say how the driver runs the layer, or how it stores weights, which a Plan packs its own way.
constexpr auto other_flags = std::to_array<Flag>({
    {"fil_layout", 'f'}, {"time", 't'},     {"verify", 'V'},    {"iter", 'i'},        {"search", 's'},
    {"wall", 'w'},       {"solution", 'S'}, {"printconv", 'P'}, {"dump_output", 'o'}, {"verification_cache", 'C'}});
// clang-format on

enum Direction { forward = 1, backward_data = 2, backward_weights = 4, all_directions = 7 };

template <class Table>
auto find_flag(const Table& table, std::string_view word) {
  return std::find_if(table.begin(), table.end(), [&](const Flag& flag) {
    return word.size() == 2 ? word[1] == flag.letter : word.starts_with("--") && word.substr(2) == flag.name;
  });
}

// Where a shell, or the quotes of a log, would end the command.
bool ends_command(std::string_view word) {
  return word.empty() || word.find_first_of("#|>&;\"'") == 0 || word.starts_with("2>");
}

class Flags {
 public:
  Flags(std::string_view words, Imported& imported) {
    std::transform(layer_flags.begin(), layer_flags.end(), values_.begin(),
                   [](auto& flag) { return flag.fallback; });
    for (std::string_view word = take_word(words); !ends_command(word); word = take_word(words)) {
      if (!word.starts_with('-'))
        throw InputError(fmt::format("{} stands where a flag should.", excerpt(word)));
      std::string_view value = take_word(words);
      if (ends_command(value)) throw InputError(fmt::format("the flag {} has no value.", excerpt(word)));
      if (const auto end = value.find_first_of(";\"'"); end != std::string_view::npos) {
        value = value.substr(0, end);
        words = {};
      }
      if (const auto* flag = find_flag(layer_flags, word); flag != layer_flags.end()) {
        values_[flag - layer_flags.begin()] = value;
      } else if (find_flag(other_flags, word) == other_flags.end()) {
        imported.warn(fmt::format("the flag {} is ignored", excerpt(word)));
      }
    }
  }

  std::string_view text(std::string_view name) const {
    const auto is_named = [&](const Flag& flag) { return flag.name == name; };
    return values_.at(std::find_if(layer_flags.begin(), layer_flags.end(), is_named) - layer_flags.begin());
  }
  int64_t number(std::string_view name) const { return parse_size(name, text(name)); }

 private:
  std::array<std::string_view, layer_flags.size()> values_;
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
    return std::all_of(p.axes.begin(), p.axes.end(), [&](const Axis& axis) { return axis.*field == 1; });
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
  Problem p{.op = mode == "trans" ? Op::deconv : Op::conv,
            .rank = static_cast<int>(rank),
            .n = flags.number("batchsize"),
            .c = flags.number("in_channels"),
            .k = flags.number("out_channels"),
            .groups = std::max<int64_t>(flags.number("group_count"), 1),
            .dtype = dtype,
            .out_dtype = dtype,
            .layout = parse_layout(flags.text("in_layout")),
            .out_layout = parse_layout(flags.text("out_layout")),
            .bias = flags.number("bias") != 0};
  for (int a = 3 - p.rank; a < 3; ++a) p.axes[a] = to_axis(flags, "dhw"[a], p.is_transposed());
  apply_pad_mode(p, flags.text("pad_mode"));
  return canonical(p);
}

// The layer that takes the gradient of the output back to the input.
Problem data_gradient(Problem p) {
  p.op = p.is_transposed() ? Op::conv : Op::deconv;
  std::swap(p.c, p.k);
  std::swap(p.layout, p.out_layout);
  p.bias = false;
  for (Axis& axis : p.axes) {
    std::swap(axis.in, axis.out);
    fit_output(axis, p.is_transposed(), axis.out);
  }
  return canonical(p);
}

constexpr std::string_view program_name = "MIOpenDriver";

struct Command {
  std::string_view operation;  // "convfp16", "pool"
  std::string_view flags;
};

// Lists of commands sometimes leave out the program's name.
std::optional<Command> find_command(std::string_view line) {
  const auto program = line.rfind(program_name);
  const bool has_program = program != std::string_view::npos;
  if (has_program) {
    line.remove_prefix(program);
    take_word(line);
  }
  const std::string_view operation = take_word(line);
  std::string_view rest = line;
  const std::string_view first = take_word(rest);
  const bool is_convolution = operation.starts_with("conv");
  const bool has_flag = first.starts_with('-') && first.find_first_not_of('-') != std::string_view::npos;
  const bool found = has_program ? is_convolution || has_flag : is_convolution && has_flag;
  return found ? std::optional(Command{operation, line}) : std::nullopt;
}

std::optional<DType> type_of(std::string_view operation) {
  if (operation == "conv") return DType::f32;
  if (operation == "convfp16") return DType::f16;
  if (operation == "convbfp16") return DType::bf16;
  return std::nullopt;
}

// The layers of one command. What it leaves out is counted only once the whole command has been read.
std::vector<Problem> read_command(const Command& command, Imported& imported) {
  const auto dtype = type_of(command.operation);
  if (!dtype) {
    imported.skip(excerpt(command.operation) + " command");
    return {};
  }
  const Flags flags(command.flags, imported);
  const int64_t mask = flags.number("forw");
  if (mask < 0 || mask > all_directions) throw InputError(fmt::format("forw is {}, not 0 to 7.", mask));
  const auto runs = [&](Direction direction) { return mask == 0 || (mask & direction) != 0; };

  const Problem problem = to_problem(flags, *dtype);
  std::vector<Problem> problems;
  if (runs(forward)) problems.push_back(problem);
  if (runs(backward_data)) problems.push_back(data_gradient(problem));
  if (runs(backward_weights)) imported.skip("weight gradient");
  return problems;
}

// Cuts the line before each path that names the program, so that no part holds two commands.
std::vector<std::string_view> split_commands(std::string_view line) {
  std::vector<std::string_view> parts;
  std::size_t start = 0;
  std::size_t searched = 0;
  for (auto at = line.find(program_name); at != std::string_view::npos;
       at = line.find(program_name, searched)) {
    const auto gap = line.substr(searched, at - searched).find_last_of(" \t;&|#\"'");
    if (gap != std::string_view::npos) {
      const std::size_t path = searched + gap + 1;
      parts.push_back(line.substr(start, path - start));
      start = path;
    }
    searched = at + program_name.size();
  }
  parts.push_back(line.substr(start));
  return parts;
}

void add_command(const Command& command, int64_t line, Imported& imported) {
  std::vector<Problem> problems;
  try {
    problems = read_command(command, imported);
  } catch (const InputError& error) {
    imported.skip_malformed(line, error.what());
  }
  for (const Problem& problem : problems) imported.merge({.problem = problem});
}

void read_line(std::string_view line, int64_t number, Imported& imported) {
  bool in_comment = trim(line).starts_with('#');
  bool found = false;
  for (const std::string_view part : split_commands(line)) {
    const auto command = find_command(part);
    if (!command) continue;
    found = true;
    if (in_comment) {
      imported.skip("command behind a #");
    } else {
      add_command(*command, number, imported);
      in_comment = part.find(" #") != std::string_view::npos;
    }
  }
  if (!found && !trim(line).empty()) imported.skip("line without a command");
}

}  // namespace

bool is_miopen(std::string_view text) {
  bool found = false;
  for_each_line(text, [&](std::string_view line, int64_t) { found = found || find_command(line); });
  return found;
}

Imported read_miopen(std::string_view text) {
  Imported imported;
  std::string continued;  // a script's lines that end in a backslash
  int64_t first_line = 0;
  for_each_line(text, [&](std::string_view line, int64_t number) {
    if (continued.empty()) first_line = number;
    continued += trim(line);
    if (continued.ends_with('\\')) {
      continued.back() = ' ';
      return;
    }
    read_line(continued, first_line, imported);
    continued.clear();
  });
  read_line(continued, first_line, imported);
  return imported;
}

}  // namespace convtune
