#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "formats/common/imported.h"

namespace convtune {

struct OnnxOptions {
  std::vector<std::string> shapes;  // NAME=1x3x224x224
  std::vector<std::string> dims;    // NAME=50,400
  bool any_batch = false;           // the caller replaces the batch size, so a symbolic one need not be fixed
  bool finds_chains = false;
  bool is_nhwc = false;  // the caller gives all layers that layout, in which more of them make chains
};

bool is_onnx(std::string_view head);

// Runs the importer in formats/onnx_importer. Throws InputError, also if Python or its onnx package is
// missing.
Imported read_onnx(const std::filesystem::path& path, const OnnxOptions& options);

// "onnx 1.17.0 under /usr/bin/python3", or an InputError that says how to install it.
std::string describe_onnx_package();

}  // namespace convtune
