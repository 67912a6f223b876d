#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/print_stderr.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/commands/named_candidate.h"
#include "cli/options/tuner_options.h"
#include "convtune/dispatcher.h"
#include "formats/npy/array_file.h"
#include "ops/convert.h"
#include "ops/spec.h"
#include "variants/registry.h"

namespace convtune::cli {
namespace {

using Shape = std::vector<int64_t>;

// One .npy file that a layer may take.
struct OperandFile {
  std::string_view flag;
  std::string path;
  bool needed;
  std::string_view needed_by;  // what a spec must hold to take it
  Shape shape;
  std::string axes;
  DType dtype;
};

std::string activation_axes(Layout layout, std::string_view extents, std::string_view channels) {
  if (layout == Layout::nchw) return fmt::format("[n, {}, {}...]", channels, extents);
  if (layout == Layout::gnhwc) return fmt::format("[groups, n, {}..., {}/groups]", extents, channels);
  return fmt::format("[n, {}..., {}]", extents, channels);
}

OperandFile weight_file(const Options& options, const Problem& p, WeightLayout layout) {
  Shape shape = weight_shape(p);
  std::vector<std::string> axes{"k", "c/groups", "filter..."};
  if (p.is_transposed()) axes = {"c", "k/groups", "filter..."};
  const auto reorder = [layout](auto& list) {
    if (layout == WeightLayout::krsc) std::rotate(list.begin() + 1, list.begin() + 2, list.end());
    if (layout == WeightLayout::rsck) {
      std::swap(list[0], list[1]);
      std::rotate(list.begin(), list.begin() + 2, list.end());
    }
  };
  if (p.has_weights()) reorder(shape);
  reorder(axes);
  return {"--weight",      options.weight,
          p.has_weights(), "the op conv or deconv",
          shape,           fmt::format("[{}] with --weight-layout {}", join(axes, ", "), name_of(layout)),
          p.input().type};
}

// The file's values as the device holds them; empty for an operand that the layer lacks.
std::string read_operand(const OperandFile& file) {
  if (!file.needed && file.path.empty()) return {};
  if (!file.needed) {
    throw InputError(fmt::format("the layer would ignore {} {}. Leave it out, or give a spec with {}.",
                                 file.flag, file.path, file.needed_by));
  }
  const std::string wanted = fmt::format("shape [{}], which is {}", fmt::join(file.shape, ", "), file.axes);
  if (file.path.empty()) {
    throw InputError(fmt::format("the layer needs {}. Give it a .npy file of {}.", file.flag, wanted));
  }
  const NpyArray array = read_npy(file.path);
  if (array.shape != file.shape) {
    throw InputError(
        fmt::format("{} {} has shape [{}], but the layer needs {}. Change the array or the spec.", file.flag,
                    file.path, fmt::join(array.shape, ", "), wanted));
  }
  std::string bytes = encode(file.dtype, array.values);
  const auto is_infinite = [](double value) { return std::isinf(value); };
  const auto overflowed = std::ranges::count_if(decode(file.dtype, bytes), is_infinite) -
                          std::ranges::count_if(array.values, is_infinite);
  if (overflowed > 0) {
    print_stderr("warning: {} values of {} are too large for {}, and became infinite.\n", overflowed,
                 file.path, name_of(file.dtype));
  }
  return bytes;
}

struct OperandBytes {
  std::string input, add, weights, scale, bias, residual, slopes;
};

OperandBytes read_operands(const Options& options, const Problem& p, WeightLayout weight_layout) {
  const std::string in_axes =
      p.is_reduce() ? "[n, in..., k, filter...]" : activation_axes(p.input().layout, "in", "c");
  const auto per_channel = [&](std::string_view flag, const std::string& path, bool needed,
                               std::string_view key) {
    return read_operand({flag, path, needed, key, {p.k}, "one value for each output channel", DType::f32});
  };
  return {
      .input = read_operand({"--input", options.input, true, "", input_shape(p), in_axes, p.input().type}),
      .add = read_operand(
          {"--add", options.add, p.has(StepKey::add), "add=1", input_shape(p), in_axes, p.input().type}),
      .weights = read_operand(weight_file(options, p, weight_layout)),
      .scale = per_channel("--scale", options.scale, p.has(StepKey::scale), "scale=1"),
      .bias = per_channel("--bias", options.bias, p.has(StepKey::bias), "bias=1"),
      .residual =
          read_operand({"--residual", options.residual, p.has(StepKey::residual), "residual=1",
                        output_shape(p), activation_axes(p.output().layout, "out", "k"), p.output().type}),
      .slopes = per_channel("--slopes", options.slopes, p.find("slopes") != nullptr, "act=prelu")};
}

Weights describe_weights(const void* data, DType dtype, WeightLayout layout) {
  constexpr std::array layouts{Weights::Layout::kcrs, Weights::Layout::krsc, Weights::Layout::rsck};
  const auto type = dtype == DType::f16    ? Weights::Type::f16
                    : dtype == DType::bf16 ? Weights::Type::bf16
                                           : Weights::Type::f32;
  return {data, type, layouts.at(static_cast<std::size_t>(layout))};
}

NpyArray run_layer(const Handle& handle, const Problem& p, const OperandBytes& bytes,
                   WeightLayout weight_layout, Device& device) {
  Stream stream = device.stream();
  std::vector<Buffer> buffers;
  const auto upload = [&](const std::string& data) -> void* {
    if (data.empty()) return nullptr;
    void* address = buffers.emplace_back(device.allocate(std::ssize(data))).get();
    device.upload(address, data, stream);
    return address;
  };
  PackedWeights weights;
  if (p.has_weights())
    weights = handle.pack(describe_weights(upload(bytes.weights), p.input().type, weight_layout), stream);
  const Workspace workspace = handle.allocate_workspace();
  const int64_t output_bytes = p.output_elements() * size_of(p.output().type);
  const Buffer output = device.allocate(output_bytes);
  device.fill(output.get(), 0xff, output_bytes, stream);  // NaN in every type, so an unwritten output shows

  handle.run({.input = upload(bytes.input),
              .add = upload(bytes.add),
              .weights = p.has_weights() ? &weights : nullptr,
              .scale = static_cast<float*>(upload(bytes.scale)),
              .bias = static_cast<float*>(upload(bytes.bias)),
              .residual = upload(bytes.residual),
              .slopes = static_cast<float*>(upload(bytes.slopes)),
              .output = output.get(),
              .workspace = &workspace},
             stream);
  return {output_shape(p), decode(p.output().type, device.download(output.get(), output_bytes, stream))};
}

Handle from_database(const Options& options, const Problem& problem) {
  const Dispatcher dispatcher(options.db,
                              {.device = options.device,
                               .cache = options.cache,
                               .max_workspace_bytes = options.max_workspace,
                               .deterministic = options.deterministic,
                               .strict_nan = options.strict_nan,
                               .nvtx = true,
                               .host_kernel_files = &builtin_kernel_files(),
                               .host_user_kernels = {options.kernels.begin(), options.kernels.end()}});
  return dispatcher.resolve(to_spec(problem), {.alignment = 256});
}

}  // namespace

int run_command(const Options& options) {
  if (options.output.empty()) throw InputError("run needs --output. Give it the .npy file to write.");
  const Problem problem = parse_spec(options.sources.at(0));
  const auto weight_layout = from_name<WeightLayout>(options.weight_layout);
  if (!weight_layout) {
    throw InputError(fmt::format("'{}' is not a weight layout. Use one of {}.", options.weight_layout,
                                 all_names<WeightLayout>()));
  }
  const Selection selection = selection_of(options);
  const OperandBytes operands = read_operands(options, problem, *weight_layout);

  const std::shared_ptr<Device> device = open_device(options.device);
  device->bind_thread();
  const bool named = !options.variant.empty() || !options.config.empty() || options.size_generic;
  const Handle handle =
      named ? first_named_candidate(options, selection, problem, device) : from_database(options, problem);
  write_npy(options.output, run_layer(handle, problem, operands, *weight_layout, *device));

  const Choice& choice = handle.choice();
  print_stderr("ran {}: {}\n", trim(choice.variant + " " + choice.config), choice.reason);
  return 0;
}

}  // namespace convtune::cli
