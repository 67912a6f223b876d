#pragma once

#include <filesystem>
#include <optional>

#include "formats/common/imported.h"
#include "formats/onnx/reader.h"

namespace convtune {

enum class FileFormat { workload_csv, onnx, torch_trace, miopen, benchdnn };

struct ImportOptions {
  std::optional<Op> op;  // for benchdnn shapes, and for CSV rows that give none
  OnnxOptions onnx;
};

struct ImportedFile {
  FileFormat format;
  Imported content;
};

// Recognises the format by content. Throws InputError, with the path in front.
ImportedFile import_file(const std::filesystem::path& path, const ImportOptions& options = {});

}  // namespace convtune
