#include "formats/onnx/reader.h"

#include <fmt/core.h>

#include <cstdlib>

#include "base/file_set.h"
#include "base/files.h"
#include "base/process.h"
#include "base/text.h"
#include "formats/common/messages.h"
#include "formats/common/words.h"
#include "ops/spec.h"

namespace convtune {

const FileSet& onnx_importer_files();

namespace {
namespace fs = std::filesystem;

// The importer's exit statuses.
constexpr int bad_input = 2, package_missing = 3;

fs::path venv_beside_program() { return fs::path(own_executable()).parent_path() / "venv"; }

std::string chosen_python() {
  const char* chosen = std::getenv("CONVTUNE_PYTHON");
  return chosen != nullptr ? chosen : "";
}

std::string find_python() {
  if (!chosen_python().empty()) return chosen_python();
  const fs::path beside = venv_beside_program() / "bin" / "python";
  std::error_code ignored;
  return fs::exists(beside, ignored) ? beside.string() : "python3";
}

[[noreturn]] void reject_set_up(std::string_view cause) {
  const std::string pip = chosen_python().empty() ? fmt::format("python3 -m venv {0} && {0}/bin/pip",
                                                                venv_beside_program().string())
                                                  : chosen_python() + " -m pip";
  throw InputError(
      fmt::format("reading ONNX needs Python with the onnx package ({}). Run `{} install onnx`, "
                  "or set CONVTUNE_PYTHON to a Python that has it.",
                  cause, pip));
}

std::string run_importer(std::vector<std::string> arguments) {
  const TemporaryFolder folder;
  fs::create_directory(folder.path() / "matcher");
  for (const auto& [path, text] : onnx_importer_files()) {
    const char* package = fs::path(path).parent_path().filename() == "matcher" ? "matcher" : ".";
    write_file(folder.path() / package / fs::path(path).filename(), text);
  }
  const std::string python = find_python();
  arguments.insert(arguments.begin(), {python, "-X", "utf8", folder.path()});
  ProcessResult result;
  try {
    result = run_process(arguments);
  } catch (const InputError&) {
    reject_set_up(fmt::format("{} does not start", python));
  }
  const std::string errors(trim(result.errors));
  if (result.status == package_missing) reject_set_up(fmt::format("{}: {}", python, errors));
  if (result.status == bad_input) throw InputError(printable(errors));
  if (result.status != 0) {
    throw InputError(
        fmt::format("the ONNX importer ended with status {} under {}. Check the model with onnx.checker.\n{}",
                    result.status, python, printable_lines(errors)));
  }
  return result.output;
}

// The importer prints a kind of record and its fields on each line, with tabs between them.
void read_record(std::string_view line, Imported& imported) {
  const auto fields = split(line, '\t');
  if (fields[0] == "layer" && fields.size() == 3) {
    const Problem problem = at_place("layer " + excerpt(fields[1]), [&] { return parse_spec(fields[2]); });
    imported.merge({.name = std::string(fields[1]), .problem = problem});
  } else if (fields[0] == "skipped" && fields.size() == 3) {
    imported.skip(std::string(fields[1]), parse_size("a count", fields[2]));
  } else {
    imported.warn(std::string(fields.back()));
  }
}

}  // namespace

// Protobuf writes fields in order, and a model's first is ir_version, a small number.
bool is_onnx(std::string_view head) { return head.starts_with('\x08'); }

Imported read_onnx(const fs::path& path, const OnnxOptions& options) {
  std::vector<std::string> arguments{"--model=" + path.string()};
  for (const std::string& shape : options.shapes) arguments.push_back("--shape=" + shape);
  for (const std::string& dim : options.dims) arguments.push_back("--dim=" + dim);
  if (options.any_batch) arguments.emplace_back("--any-batch");
  if (options.finds_chains) arguments.emplace_back(options.is_nhwc ? "--chains=nhwc" : "--chains=nchw");
  Imported imported;
  for_each_line(run_importer(arguments),
                [&](std::string_view line, int64_t) { read_record(line, imported); });
  return imported;
}

std::string describe_onnx_package() {
  return fmt::format("onnx {} under {}", trim(run_importer({"--version"})), find_python());
}

}  // namespace convtune
