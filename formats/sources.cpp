#include "formats/sources.h"

#include <fmt/format.h>

#include <map>
#include <set>

#include "base/file_set.h"
#include "base/print_stderr.h"
#include "base/text.h"
#include "formats/common/messages.h"
#include "formats/common/pasted_text.h"
#include "formats/common/unicode.h"
#include "formats/csv/workload_file.h"
#include "formats/import.h"
#include "formats/overrides.h"
#include "ops/spec.h"

namespace convtune {

const FileSet& builtin_workload_files();

namespace {
namespace fs = std::filesystem;

// The database keeps workloads by name, so one that flags have changed must not take the plain one's.
std::string flags_suffix(const SourceOptions& options, bool is_onnx) {
  std::string suffix;
  const auto append = [&](std::string_view key, const auto& values) {
    if (!values.empty()) suffix += fmt::format(" {}{}", key, fmt::join(values, ","));
  };
  if (is_onnx) append("", options.shapes);
  if (is_onnx) append("", options.dims);
  append("n=", options.batches);
  append("dtype=", options.dtypes);
  append("layout=", options.layouts);
  if (is_onnx && options.chains) suffix += " chains";
  return options.training ? suffix + " training" : suffix;
}

// "traces/resnet.json.gz" is "resnet".
std::string workload_name(const fs::path& path) {
  return to_name((path.extension() == ".gz" ? path.stem() : path).stem().string());
}

bool is_spec(std::string_view source) {
  const std::string_view first_word = split(trim(source), ' ')[0];
  return source.find('=') != std::string_view::npos &&
         first_word.find_first_of("/.") == std::string_view::npos;
}

// A spec that was copied from a message may bring its marks along.
Problem parse_pasted_spec(std::string_view source) {
  std::string spec = as_typed(source);
  std::erase_if(
      spec, [](char letter) { return letter == '`' || letter == '"' || letter == '\'' || letter == '\\'; });
  try {
    return parse_spec(spec);
  } catch (const InputError& error) {
    throw InputError(printable(error.what()));
  }
}

struct Source {
  Workload workload;
  bool is_onnx = false;
};

Source read_source(const std::string& source, const ImportOptions& options) {
  std::error_code ignored;
  const fs::file_status status = fs::status(source, ignored);
  if (!fs::exists(status) || fs::is_directory(status)) {
    const auto suite = builtin_workload_files().find(fmt::format("workloads/{}.csv", source));
    if (suite != builtin_workload_files().end()) return {{source, read_workload_csv(suite->second).layers()}};
    if (is_spec(source)) {
      const Problem problem = parse_pasted_spec(source);
      return {{to_spec(problem), {{std::string(name_of(written_op(problem))), 1, problem}}}};
    }
  }
  if (status.type() == fs::file_type::not_found) {
    throw InputError(fmt::format(
        "'{}' is not a file, a built-in suite ({}) or a spec. Check the path, or quote a whole spec, as in "
        "\"conv c=3 in=224x224 k=64 filter=7\".",
        printable(source), join(suite_names(), ", ")));
  }
  const auto [format, content] = import_file(source, options);
  for (const std::string& note : content.notes()) print_stderr("{}: {}\n", printable(source), note);
  if (content.layers().empty()) {
    throw InputError(fmt::format(
        "{} holds no layer that can be tuned. Give a file with a convolution of a type that convtune takes.",
        printable(source)));
  }
  return {{workload_name(source), content.layers()}, format == FileFormat::onnx};
}

}  // namespace

std::optional<Op> SourceOptions::chosen_op() const {
  const std::optional<Op> chosen = from_name<Op>(lowercase(op));
  if (chosen || op.empty()) return chosen;
  throw InputError(fmt::format("unknown --op {}. Use one of: {}.", excerpt(op), all_names<Op>()));
}

std::vector<std::string> suite_names() {
  std::vector<std::string> names;
  for (const auto& [path, text] : builtin_workload_files()) names.push_back(fs::path(path).stem());
  return names;
}

std::vector<Workload> read_sources(const std::vector<std::string>& sources, const SourceOptions& options) {
  Overrides overrides{.batches = options.batches, .training = options.training};
  for (const std::string& dtype : options.dtypes) overrides.dtypes.push_back(parse_dtype(dtype));
  for (const std::string& layout : options.layouts) overrides.layouts.push_back(parse_layout(layout));
  const ImportOptions importing{options.chosen_op(),
                                {options.shapes, options.dims, !options.batches.empty(), options.chains,
                                 overrides.layouts == std::vector{Layout::nhwc}}};

  std::vector<Workload> workloads;
  bool any_is_onnx = false;
  for (const std::string& source : sources) {
    const auto [plain, is_onnx] = read_source(source, importing);
    workloads.push_back(
        {plain.name + flags_suffix(options, is_onnx), apply_overrides(plain.layers, overrides)});
    any_is_onnx |= is_onnx;
  }
  if ((!options.shapes.empty() || !options.dims.empty()) && !any_is_onnx)
    throw InputError(
        "--shape and --dim fix the shapes of an ONNX model, but no source is one. Leave them out.");

  if (options.chains && !any_is_onnx)
    throw InputError("--chains joins the layers of an ONNX model, but no source is one. Leave it out.");

  // The database keeps workloads by name, so a/layers.csv and b/layers.csv go by their paths.
  std::map<std::string, std::set<std::string>> sources_by_name;
  for (std::size_t i = 0; i < workloads.size(); ++i) {
    if (!is_spec(sources[i])) sources_by_name[workloads[i].name].insert(sources[i]);
  }
  for (std::size_t i = 0; i < workloads.size(); ++i) {
    if (sources_by_name[workloads[i].name].size() > 1) workloads[i].name += " (" + to_name(sources[i]) + ")";
  }
  return workloads;
}

bool is_bare_spec(const Workload& workload) {
  return workload.layers.size() == 1 && workload.name == to_spec(workload.layers.front().problem);
}

}  // namespace convtune
