#include "formats/import.h"

#include <fmt/core.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "base/files.h"
#include "base/text.h"
#include "formats/benchdnn/reader.h"
#include "formats/common/input_file.h"
#include "formats/common/limits.h"
#include "formats/common/messages.h"
#include "formats/common/unicode.h"
#include "formats/csv/header.h"
#include "formats/csv/workload_file.h"
#include "formats/miopen/reader.h"
#include "formats/torch_trace/reader.h"

namespace convtune {
namespace {
namespace fs = std::filesystem;

[[noreturn]] void reject_format(std::string_view what) {
  throw InputError(
      fmt::format("{}. Give an ONNX model, a PyTorch profiler trace, MIOpenDriver commands, benchdnn shapes, "
                  "or a CSV file with a header such as name,op,n,c,in,k,filter.",
                  what));
}

// Files that people may take for a workload.
void reject_look_alike(std::string_view head) {
  constexpr auto signatures = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"PK\3\4",
       "it is a zip archive, such as a spreadsheet (save it as CSV) or a PyTorch model (export it to ONNX)"},
      {"\xd0\xcf\x11\xe0", "it is a spreadsheet, which must be saved as CSV"},
      {"SQLite format 3", "it is a database, which goes after --db"},
      {"\x93NUMPY", "it is a NumPy array"},
      {"version https://git-lfs", "it is only a Git LFS pointer, which `git lfs pull` replaces by the file"},
  });
  for (const auto& [signature, what] : signatures) {
    if (head.starts_with(signature)) reject_format(what);
  }
}

Imported import_onnx(InputFile& file, const OnnxOptions& options) {
  file.limit_to(import_limits::onnx_file);
  if (file.is_plain_file()) return read_onnx(fs::canonical(file.path()), options);
  const TemporaryFolder folder;
  const fs::path path = folder.path() / "model.onnx";
  std::ofstream copy(path, std::ios::binary);
  for (std::string_view chunk = file.read_chunk(); copy && !chunk.empty(); chunk = file.read_chunk())
    copy << chunk;
  if (!copy.flush()) {
    throw InputError(fmt::format("cannot unpack it to {}: {}. Set TMPDIR to a folder with room for it.",
                                 path.string(), std::strerror(errno)));
  }
  return read_onnx(path, options);
}

std::string read_text(InputFile& file) {
  file.limit_to(import_limits::text_file);
  return decode_text(file.read_all());
}

std::string read_included(const fs::path& path) {
  InputFile file(path);
  return read_text(file);
}

ImportedFile import_text(std::string_view text, const fs::path& path, const ImportOptions& options) {
  if (trim(text).empty()) reject_format("it is empty");
  if (is_trace(text)) return {FileFormat::torch_trace, read_torch_trace(chunks_of(text))};
  const auto header = find_header(text);
  const bool is_csv = header && (has_workload_rows(text, *header) || !(is_miopen(text) || is_benchdnn(text)));
  if (is_csv) return {FileFormat::workload_csv, read_workload_csv(text, options.op)};
  if (is_miopen(text)) return {FileFormat::miopen, read_miopen(text)};
  if (is_benchdnn(text))
    return {FileFormat::benchdnn, read_benchdnn(text, options.op.value_or(Op::conv), {path, read_included})};
  if (text.find('\0') != std::string_view::npos)
    reject_format("it is binary, or UTF-16 without a byte-order mark");
  reject_format(fmt::format("no line of it is in a known format{}; it starts with {}", header_limit_met(text),
                            excerpt(trim(text))));
}

}  // namespace

ImportedFile import_file(const fs::path& path, const ImportOptions& options) {
  return at_place(path.string(), [&]() -> ImportedFile {
    InputFile file(path);
    reject_look_alike(file.head());
    if (is_onnx(file.head())) return {FileFormat::onnx, import_onnx(file, options.onnx)};
    if (!is_trace(file.head())) return import_text(read_text(file), path, options);
    file.limit_to(import_limits::trace_file);
    return {FileFormat::torch_trace, read_torch_trace([&] { return file.read_chunk(); })};
  });
}

}  // namespace convtune
