#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/integers.h"
#include "ops/element_math.h"

namespace convtune {

// A NumPy array in C order.
struct NpyArray {
  std::vector<int64_t> shape;
  std::vector<double> values;
  std::string type = "f4";  // NumPy's kind and size
};

// Reads floats, integers and single raw bytes, whose values are their bits, in either byte order and either
// memory order. Throws InputError.
NpyArray read_npy(const std::filesystem::path& path);
NpyArray parse_npy(std::string_view bytes);

// In which values of the type are written: their own for integers, and else float32.
std::string npy_type_of(DType type);
// In float32, unless the array's type is one of those.
std::string to_npy(const NpyArray& array);

}  // namespace convtune
