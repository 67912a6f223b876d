#include "formats/npy/array_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "formats/common/messages.h"
#include "ops/convert.h"

namespace convtune {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::size_t most_axes = 64;  // NumPy's own limit

[[noreturn]] void reject(std::string_view cause) {
  throw InputError(fmt::format("{}. Save the array again with numpy.save.", cause));
}

// Removes the header from the front of `bytes`, and returns its Python dictionary.
std::string_view take_header(std::string_view& bytes) {
  if (bytes.starts_with("PK"))
    reject("this is an archive (.npz or a PyTorch checkpoint), not one .npy array");
  if (!bytes.starts_with(magic)) reject("this is not a .npy file: it does not start with NumPy's signature");
  if (bytes.size() < 12) reject("the file ends inside its header");
  const int version = static_cast<unsigned char>(bytes[6]);
  if (version < 1 || version > 3) reject(fmt::format(".npy format version {} is not one of 1 to 3", version));
  const std::size_t length_bytes = version == 1 ? 2 : 4;
  std::uint32_t length = 0;
  std::memcpy(&length, bytes.data() + 8, length_bytes);
  bytes.remove_prefix(8 + length_bytes);
  if (bytes.size() < length) reject("the file ends inside its header");
  const std::string_view header = bytes.substr(0, length);
  bytes.remove_prefix(length);
  return header;
}

// The header from the start of the key's value on.
std::string_view value_of(std::string_view header, std::string_view key) {
  const auto colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) reject(fmt::format("the header has no '{}'", key));
  return trim(header.substr(colon + 1));
}

struct ElementType {
  char kind;
  std::size_t size;
  bool big_endian;
};

ElementType parse_type(std::string_view value) {
  const bool is_text = value.starts_with('\'') || value.starts_with('"');
  const std::string_view type = is_text ? value.substr(1, value.find(value[0], 1) - 1) : "a record";
  const std::string_view kind = type.substr(std::min<std::size_t>(1, type.size()));
  // NumPy has no 8-bit float of its own, and saves those of other packages as V1.
  constexpr auto known = std::to_array<std::string_view>(
      {"f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "V1"});
  if (std::ranges::count(known, kind) == 0 || type.find_first_of("<>=|") != 0) {
    throw InputError(fmt::format(
        "the array's type is {}, not float16, float32, float64 or an integer. Convert it with astype().",
        excerpt(type)));
  }
  return {kind[0], static_cast<std::size_t>(kind[1] - '0'), type[0] == '>'};
}

std::vector<int64_t> parse_shape(std::string_view value) {
  const auto close = value.find(')');
  if (!value.starts_with('(') || close == std::string_view::npos) reject("the header's shape is not a tuple");
  std::vector<int64_t> shape;
  for (const std::string_view part : split(value.substr(1, close - 1), ',')) {
    if (trim(part).empty()) continue;
    const auto extent = parse_integer(trim(part));
    if (!extent || *extent < 0) reject(fmt::format("the header's shape holds {}", excerpt(trim(part))));
    shape.push_back(*extent);
  }
  if (shape.size() > most_axes) reject(fmt::format("the header's shape has {} axes", shape.size()));
  return shape;
}

// In floating point, which cannot wrap around and is exact for any array that fits in memory.
double element_count(const std::vector<int64_t>& shape) {
  if (std::ranges::count(shape, 0) > 0) return 0;
  double count = 1;
  for (const int64_t extent : shape) count *= static_cast<double>(extent);
  return count;
}

std::vector<double> decode_integers(ElementType type, std::string_view bytes) {
  std::vector<double> values;
  const std::size_t spare_bits = 64 - 8 * type.size;
  for (; !bytes.empty(); bytes.remove_prefix(type.size)) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, bytes.data(), type.size);
    const int64_t with_sign = static_cast<int64_t>(bits << spare_bits) >> spare_bits;
    values.push_back(type.kind == 'i' ? static_cast<double>(with_sign) : static_cast<double>(bits));
  }
  return values;
}

std::vector<double> decode_elements(ElementType type, std::string bytes) {
  if (type.big_endian) {
    for (auto at = bytes.begin(); at != bytes.end(); at += type.size) std::reverse(at, at + type.size);
  }
  if (type.kind != 'f') return decode_integers(type, bytes);
  if (type.size < sizeof(double)) return decode(type.size == 2 ? DType::f16 : DType::f32, bytes);
  std::vector<double> values(bytes.size() / sizeof(double));
  std::copy(bytes.begin(), bytes.end(), reinterpret_cast<char*>(values.data()));
  return values;
}

std::vector<double> fortran_to_c_order(const NpyArray& array) {
  std::vector<double> values(array.values.size());
  for (std::size_t from = 0; from < values.size(); ++from) {
    std::size_t rest = from, to = 0;
    for (const int64_t extent : array.shape) {
      to = to * extent + rest % extent;
      rest /= extent;
    }
    values[to] = array.values[from];
  }
  return values;
}

}  // namespace

NpyArray parse_npy(std::string_view bytes) {
  const std::string_view header = take_header(bytes);
  const ElementType type = parse_type(value_of(header, "descr"));
  const std::string_view order = value_of(header, "fortran_order");
  if (!order.starts_with("True") && !order.starts_with("False")) reject("fortran_order is not True or False");
  NpyArray array{.shape = parse_shape(value_of(header, "shape")),
                 .type = fmt::format("{}{}", type.kind, type.size)};

  const double needed = element_count(array.shape) * static_cast<double>(type.size);
  if (needed != static_cast<double>(bytes.size())) {
    reject(fmt::format("its shape needs {} bytes of data, but the file holds {}", needed, bytes.size()));
  }
  array.values = decode_elements(type, std::string(bytes));
  if (order.starts_with("True")) array.values = fortran_to_c_order(array);
  return array;
}

NpyArray read_npy(const std::filesystem::path& path) {
  const std::string bytes = read_file(path);
  return at_place(path.string(), [&] { return parse_npy(bytes); });
}

std::string npy_type_of(DType type) {
  return is_integer(type) ? fmt::format("{}{}", type == DType::u8 ? 'u' : 'i', size_of(type)) : "f4";
}

std::string to_npy(const NpyArray& array) {
  if (element_count(array.shape) != static_cast<double>(array.values.size())) {
    throw Error(fmt::format("an array's shape has {} elements, but it holds {} values",
                            element_count(array.shape), array.values.size()));
  }
  const DType type = array.type == "i1"   ? DType::i8
                     : array.type == "u1" ? DType::u8
                     : array.type == "i4" ? DType::i32
                                          : DType::f32;
  std::string header = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': (", npy_type_of(type));
  for (const int64_t extent : array.shape) header += fmt::format("{}, ", extent);
  header += ")}";
  constexpr int64_t prefix_bytes = 10, data_alignment = 64;
  header.resize(round_up(prefix_bytes + std::ssize(header) + 1, data_alignment) - prefix_bytes, ' ');
  header.back() = '\n';
  const std::string version_and_length{1, 0, static_cast<char>(header.size()),
                                       static_cast<char>(header.size() >> 8)};
  return std::string(magic) + version_and_length + header + encode(type, array.values);
}

}  // namespace convtune
