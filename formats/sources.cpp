#include "formats/sources.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/print_stderr.h"
#include "base/text.h"
#include "formats/common/messages.h"
#include "formats/common/pasted_text.h"
#include "formats/common/unicode.h"
#include "formats/import.h"
#include "formats/overrides.h"
#include "formats/suites.h"
#include "ops/spec.h"

namespace convtune {
namespace {
namespace fs = std::filesystem;

Overrides to_overrides(const SourceOptions& options) {
  Overrides overrides{.batches = options.batches};
  for (const std::string& dtype : options.dtypes) overrides.dtypes.push_back(parse_dtype(dtype));
  for (const std::string& layout : options.layouts) overrides.layouts.push_back(parse_layout(layout));
  return overrides;
}

ImportOptions to_import_options(const SourceOptions& options) {
  ImportOptions import{.op = from_name<Op>(lowercase(options.op)),
                       .onnx = {options.shapes, options.dims, !options.batches.empty()}};
  if (!options.op.empty() && !import.op) {
    throw InputError(fmt::format("unknown --op {}. Use one of: {}.", excerpt(options.op), all_names<Op>()));
  }
  return import;
}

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
  return suffix;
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

[[noreturn]] void reject_source(const std::string& source) {
  throw InputError(fmt::format(
      "'{}' is not a file, a built-in suite ({}) or a spec. Check the path, or quote a whole spec, as in "
      "\"conv c=3 in=224x224 k=64 filter=7\".",
      printable(source), join(suite_names(), ", ")));
}

class SourceReader {
 public:
  explicit SourceReader(const SourceOptions& options)
      : options_(options), import_(to_import_options(options)), overrides_(to_overrides(options)) {}

  Workload read(const std::string& source) {
    last_was_onnx_ = false;
    Workload workload = read_plain(source);
    workload.name += flags_suffix(options_, last_was_onnx_);
    workload.layers = apply_overrides(std::move(workload.layers), overrides_);
    return workload;
  }

  void check_flags_were_used() const {
    if ((!options_.shapes.empty() || !options_.dims.empty()) && !any_was_onnx_) {
      throw InputError(
          "--shape and --dim fix the shapes of an ONNX model, but no source is one. Leave them out.");
    }
  }

 private:
  Workload read_plain(const std::string& source) {
    std::error_code ignored;
    const fs::file_status status = fs::status(source, ignored);
    const bool is_file = fs::exists(status) && !fs::is_directory(status);
    if (auto suite = find_suite(source); suite && !is_file) return std::move(*suite);
    if (!is_file && is_spec(source)) {
      const Problem problem = parse_pasted_spec(source);
      return {to_spec(problem), {{std::string(name_of(problem.op)), 1, problem}}};
    }
    if (status.type() == fs::file_type::not_found) reject_source(source);
    return read_file(source);
  }

  Workload read_file(const std::string& path) {
    const ImportedFile file = import_file(path, import_);
    last_was_onnx_ = file.format == FileFormat::onnx;
    any_was_onnx_ |= last_was_onnx_;
    for (const std::string& note : file.content.notes()) print_stderr("{}: {}\n", printable(path), note);
    if (file.content.layers().empty()) {
      throw InputError(fmt::format(
          "{} holds no layer that can be tuned. Give a file with a convolution in f32, f16 or bf16.",
          printable(path)));
    }
    return {workload_name(path), file.content.layers()};
  }

  const SourceOptions& options_;
  ImportOptions import_;
  Overrides overrides_;
  bool last_was_onnx_ = false, any_was_onnx_ = false;
};

}  // namespace

std::vector<Workload> read_sources(const std::vector<std::string>& sources, const SourceOptions& options) {
  SourceReader reader(options);
  std::vector<Workload> workloads;
  workloads.reserve(sources.size());
  for (const std::string& source : sources) workloads.push_back(reader.read(source));
  reader.check_flags_were_used();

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
