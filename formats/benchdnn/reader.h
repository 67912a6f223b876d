#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "formats/common/imported.h"

namespace convtune {

// oneDNN benchdnn's batch files and commands. `text` comes from decode_text().
bool is_benchdnn(std::string_view text);

// How the files that --batch=FILE includes are found and read. Without `read`, none is found.
struct BenchdnnIncludes {
  std::filesystem::path including_file;
  std::function<std::string(const std::filesystem::path&)> read;
};

// The shapes are layers of `op` until the file says --conv or --deconv. Throws InputError.
Imported read_benchdnn(std::string_view text, Op op, const BenchdnnIncludes& includes = {});

}  // namespace convtune
