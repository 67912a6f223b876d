#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/integers.h"

namespace convtune {

// A NumPy array in C order.
struct NpyArray {
  std::vector<int64_t> shape;
  std::vector<double> values;
};

// Reads float16, float32 and float64 in either byte order and either memory order. Throws InputError.
NpyArray read_npy(const std::filesystem::path& path);
NpyArray parse_npy(std::string_view bytes);

// As float32.
std::string to_npy(const NpyArray& array);

}  // namespace convtune
