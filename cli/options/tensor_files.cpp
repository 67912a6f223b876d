#include "cli/options/tensor_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/print_stderr.h"
#include "base/text.h"
#include "formats/common/messages.h"
#include "formats/npy/array_file.h"
#include "ops/convert.h"
#include "ops/spec.h"

namespace convtune::cli {
namespace {

// What a tensor's file must hold.
struct Array {
  std::vector<int64_t> shape;
  std::string axes;
};

Array weight_array(const Problem& p, WeightLayout layout) {
  std::vector<int64_t> shape = weight_shape(p);
  std::vector<std::string> axes{"k", "c/groups", "filter..."};
  if (p.has_transposed_weights()) axes = {"c", "k/groups", "filter..."};
  const auto reorder = [layout](auto& list) {
    if (layout == WeightLayout::krsc) std::rotate(list.begin() + 1, list.begin() + 2, list.end());
    if (layout == WeightLayout::rsck) {
      std::swap(list[0], list[1]);
      std::rotate(list.begin(), list.begin() + 2, list.end());
    }
  };
  reorder(shape);
  reorder(axes);
  return {shape, fmt::format("[{}] with --weight-layout {}", join(axes, ", "), name_of(layout))};
}

std::string axes_of(const Tensor& tensor, const Problem& p) {
  const bool is_input = tensor.like == Like::input || tensor.like == Like::input_channels;
  if (tensor.quantizer && p.grain(*tensor.quantizer) == Grain::tensor)
    return "one value for the whole tensor";
  if (tensor.role == Role::constant)
    return fmt::format("one value for each {}{} channel", tensor.axes.size() > 1 ? "item and " : "",
                       is_input ? "input" : "output");
  if (is_input && p.is_reduce()) return "[n, in..., k, filter...]";
  const std::string_view extents = is_input ? "in" : "out", channels = is_input ? "c" : "k";
  if (tensor.layout == Layout::nchw) return fmt::format("[n, {}, {}...]", channels, extents);
  if (tensor.layout == Layout::gnhwc) return fmt::format("[groups, n, {}..., {}/groups]", extents, channels);
  return fmt::format("[n, {}..., {}]", extents, channels);
}

// Nothing is rounded to 8 bits here, since the file's values may be real ones that still lack their scale.
std::string exact_bytes(DType type, const NpyArray& array) {
  if (type == DType::e4m3 && array.type == "i1")
    throw InputError(
        "its int8 may be the values of e4m3, or their bits. Save values as floats, and bits as uint8.");
  if (type == DType::e4m3 && array.type.ends_with('1')) return encode(DType::u8, array.values);
  std::string bytes = encode(type, array.values);
  const std::vector<double> stored = decode(type, bytes);
  for (std::size_t i = 0; i < stored.size(); ++i) {
    if (stored[i] == array.values[i] || (std::isnan(stored[i]) && std::isnan(array.values[i]))) continue;
    throw InputError(
        fmt::format("it holds {}, which is no value of {}. Quantise it, or change the spec's types.",
                    array.values[i], name_of(type)));
  }
  return bytes;
}

std::string read_tensor(const Problem& p, const Tensor& tensor, const std::string& path,
                        const Array& wanted) {
  const bool has_own_flag = tensor.stage == 0 || tensor.has_pixels();
  const std::string flag = has_own_flag ? flag_of(tensor.name) : "--tensor " + tensor.name;
  const std::string described =
      fmt::format("shape [{}], which is {}", fmt::join(wanted.shape, ", "), wanted.axes);
  if (path.empty())
    throw InputError(fmt::format("the layer needs {}. Give it a .npy file of {}.", flag, described));
  const NpyArray array = read_npy(path);
  const bool is_scalar = tensor.quantizer && tensor.elements() == 1 && array.shape.empty();
  if (array.shape != wanted.shape && !is_scalar) {
    throw InputError(
        fmt::format("{} {} has shape [{}], but the layer needs {}. Change the array or the spec.", flag, path,
                    fmt::join(array.shape, ", "), described));
  }
  const std::string place = fmt::format("{} {}", flag, path);
  if (array.type == "V1" && tensor.type != DType::e4m3) {
    throw InputError(fmt::format(
        "{} holds raw bytes, as of an 8-bit float, but the layer takes {} there. Convert it with astype().",
        place, name_of(tensor.type)));
  }
  if (is_8_bit(tensor.type)) return at_place(place, [&] { return exact_bytes(tensor.type, array); });
  if (tensor.quantizer) {
    for (const double value : array.values)
      at_place(place, [&] { p.types().check_value(*tensor.quantizer, value); });
  } else if (array.type[0] != 'f') {
    // They may be the bits of floats, or lack their scale.
    throw InputError(
        fmt::format("{} holds integers, but the layer takes {} there. Convert it with astype('float32'), or "
                    "change the spec's types.",
                    place, name_of(tensor.type)));
  }
  std::string bytes = encode(tensor.type, array.values);
  const auto is_infinite = [](double value) { return std::isinf(value); };
  const auto overflowed = std::ranges::count_if(decode(tensor.type, bytes), is_infinite) -
                          std::ranges::count_if(array.values, is_infinite);
  if (overflowed > 0) {
    print_stderr("warning: {} values of {} are too large for {}, and became infinite.\n", overflowed, path,
                 name_of(tensor.type));
  }
  return bytes;
}

[[noreturn]] void refuse_for_chain(const Problem& chain, const std::string& name, const std::string& path) {
  std::vector<std::string> taken;
  for (const Tensor& tensor : chain.tensors) {
    if (tensor.role != Role::output) taken.push_back(tensor.name);
  }
  throw InputError(
      fmt::format("the chain has no tensor '{}' for {}. It reads {}: give each as --tensor NAME=FILE.npy.",
                  name, path, join(taken, ", ")));
}

}  // namespace

Options with_named_tensors(Options options, const Problem& p) {
  for (const std::string& given : options.named_tensors) {
    const auto equals = given.find('=');
    const std::string name = given.substr(0, equals);
    if (equals == std::string::npos)
      throw InputError(fmt::format("--tensor {0} names no file. Write {0}=FILE.npy.", name));
    const Tensor* tensor = p.find(name);
    if (tensor == nullptr || tensor->role == Role::output) {
      if (p.is_chain()) refuse_for_chain(p, name, given.substr(equals + 1));
      throw InputError(fmt::format("the layer reads no tensor '{}'. Leave out --tensor {}.", name, given));
    }
    std::string& path = options.tensor_files[name];
    if (!path.empty()) throw InputError(fmt::format("the tensor '{}' is given twice. Keep one.", name));
    path = given.substr(equals + 1);
  }
  for (const Tensor& tensor : p.tensors) options.tensor_files.try_emplace(tensor.name);
  return options;
}

std::string flag_of(std::string tensor) {
  std::ranges::replace(tensor, '_', '-');
  return tensor == "weights" ? "--weight" : "--" + tensor;
}

TensorBytes read_tensors(const Options& options, const Problem& p, WeightLayout weight_layout) {
  for (const auto& [name, path] : options.tensor_files) {
    if (path.empty() || p.find(name) != nullptr) continue;
    if (p.is_chain()) refuse_for_chain(p, name, path);
    const std::vector<StageStep> steps = steps_with_operands();
    const auto step = std::ranges::find(steps, name, operand_name);
    throw InputError(fmt::format("the layer would ignore {} {}. Leave it out, or give a spec with {}.",
                                 flag_of(name), path,
                                 step != steps.end()         ? to_spec(*step)
                                 : from_name<QuantKey>(name) ? name + "=1"
                                 : name == "gradient"        ? "the op wgrad"
                                                             : "the op conv or deconv"));
  }
  TensorBytes bytes;
  for (const Tensor& tensor : p.tensors) {
    if (tensor.role == Role::output) continue;
    const Array wanted = tensor.like == Like::weights ? weight_array(p.stage(tensor.stage), weight_layout)
                                                      : Array{tensor.shape(), axes_of(tensor, p)};
    bytes[tensor.name] = read_tensor(p, tensor, options.tensor_files.at(tensor.name), wanted);
  }
  return bytes;
}

std::string placed(const Tensor& tensor, std::string dense, const std::string& path) {
  if (tensor.is_dense()) return dense;
  const int size = size_of(tensor.type);
  std::string bytes(tensor.span_bytes(), '\xff');
  for (int64_t i = 0; i < tensor.elements(); ++i)
    bytes.replace(tensor.offset_of(i) * size, size, dense, i * size, size);
  if (gathered(tensor, bytes) != dense) {
    throw InputError(
        fmt::format("{} has different values for elements that share an address under {}_strides. "
                    "Make them equal, or change the strides.",
                    path, tensor.key_prefix()));
  }
  return bytes;
}

}  // namespace convtune::cli
