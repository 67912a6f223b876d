#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/print_stderr.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/options/output_file.h"
#include "cli/options/tuner_options.h"
#include "convtune/dispatcher.h"
#include "db/results/ranking.h"
#include "device/open_device.h"
#include "formats/npy/array_file.h"
#include "ops/convert.h"
#include "ops/spec.h"
#include "runtime/handle_state.h"
#include "tuner/verify/verifier.h"
#include "variants/registry.h"

namespace convtune::cli {
namespace {

// The bytes of each tensor that a layer reads, without the gaps of a view, by name.
using TensorBytes = std::map<std::string, std::string>;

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
  if (tensor.role == Role::constant)
    return fmt::format("one value for each {}{} channel", tensor.axes.size() > 1 ? "item and " : "",
                       is_input ? "input" : "output");
  if (is_input && p.is_reduce()) return "[n, in..., k, filter...]";
  const std::string_view extents = is_input ? "in" : "out", channels = is_input ? "c" : "k";
  if (tensor.layout == Layout::nchw) return fmt::format("[n, {}, {}...]", channels, extents);
  if (tensor.layout == Layout::gnhwc) return fmt::format("[groups, n, {}..., {}/groups]", extents, channels);
  return fmt::format("[n, {}..., {}]", extents, channels);
}

// Spreads a file's elements over the view, with NaN in its gaps.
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

std::string read_tensor(const Tensor& tensor, const std::string& path, const Array& wanted) {
  const std::string flag = flag_of(tensor.name);
  const std::string described =
      fmt::format("shape [{}], which is {}", fmt::join(wanted.shape, ", "), wanted.axes);
  if (path.empty())
    throw InputError(fmt::format("the layer needs {}. Give it a .npy file of {}.", flag, described));
  const NpyArray array = read_npy(path);
  if (array.shape != wanted.shape) {
    throw InputError(
        fmt::format("{} {} has shape [{}], but the layer needs {}. Change the array or the spec.", flag, path,
                    fmt::join(array.shape, ", "), described));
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

TensorBytes read_tensors(const Options& options, const Problem& p, WeightLayout weight_layout) {
  for (const auto& [name, path] : options.tensor_files) {
    if (path.empty() || p.find(name) != nullptr) continue;
    const std::vector<StageStep> steps = steps_with_operands();
    const auto step = std::ranges::find(steps, name, operand_name);
    throw InputError(fmt::format("the layer would ignore {} {}. Leave it out, or give a spec with {}.",
                                 flag_of(name), path,
                                 step != steps.end()  ? to_spec(*step)
                                 : name == "gradient" ? "the op wgrad"
                                                      : "the op conv or deconv"));
  }
  TensorBytes bytes;
  for (const Tensor& tensor : p.tensors) {
    if (tensor.role == Role::output) continue;
    const Array wanted = tensor.like == Like::weights ? weight_array(p, weight_layout)
                                                      : Array{tensor.shape(), axes_of(tensor, p)};
    bytes[tensor.name] = read_tensor(tensor, options.tensor_files.at(tensor.name), wanted);
  }
  return bytes;
}

Weights describe_weights(const void* data, DType dtype, WeightLayout layout) {
  constexpr std::array layouts{Weights::Layout::kcrs, Weights::Layout::krsc, Weights::Layout::rsck};
  const auto type = dtype == DType::f16    ? Weights::Type::f16
                    : dtype == DType::bf16 ? Weights::Type::bf16
                                           : Weights::Type::f32;
  return {data, type, layouts.at(static_cast<std::size_t>(layout))};
}

NpyArray run_layer(const Options& options, const Handle& handle, const Problem& p, TensorBytes bytes,
                   WeightLayout weight_layout, Device& device) {
  Stream stream = device.stream();
  const Tensor& output = p.output();
  const Workspace workspace = handle.allocate_workspace();
  PackedWeights weights;
  Operands operands{.weights = p.has_weights() ? &weights : nullptr, .workspace = &workspace};
  std::vector<Buffer> buffers;
  for (const Tensor& tensor : p.tensors) {
    std::byte* const address = buffers.emplace_back(device.allocate(tensor.span_bytes())).get();
    if (tensor.role == Role::output) {
      device.fill(address, 0xff, tensor.span_bytes(),
                  stream);  // NaN in every type, so an unwritten output shows
    } else {
      // Only now, so that a view too large for the device is refused in the device's words.
      std::string& own = bytes[tensor.name];
      own = placed(tensor, std::move(own), options.tensor_files.at(tensor.name));
      device.upload(address, own, stream);
    }
    if (tensor.like == Like::weights) {
      weights = handle.pack(describe_weights(address, tensor.type, weight_layout), stream);
    } else {
      operands.named.push_back({tensor.name, address});
    }
  }
  handle.run(operands, stream);
  return {output.shape(),
          decode(output.type,
                 gathered(output, device.download(buffers.back().get(), output.span_bytes(), stream)))};
}

// A flaw seldom depends on the config, and a kernel may have thousands.
constexpr int most_flawed = 24;

std::string flaw_of(const Executable& executable, Device& device) {
  if (!calls_library(executable.plan()) && !executable.plan().spreads_nan) return {};
  const Findings findings = Verifier(device, executable.problem()).check(executable);
  return findings.fault.value_or(findings.flaw);
}

// The first candidate of the selection that meets the restrictions, compiled now. One that can be flawed is
// verified first, and serves only if no sound one follows.
Handle first_named_candidate(const Options& options, const Selection& selection, const Problem& problem,
                             const std::shared_ptr<Device>& device) {
  const Target target{problem, device->info(), options.size_generic ? Sizing::generic : Sizing::fixed};
  std::vector<SearchSpace> spaces = search_spaces(selection, target);
  complete_spaces(spaces, selection,
                  [&](const Variant& variant) { return variant.configs(target, device.get()); });
  require_candidates(spaces, problem);

  std::vector<Handle> flawed;
  for (const auto& [variant, config] : in_turns(spaces, std::nullopt)) {
    Plan plan = plan_of(*variant, target, config);
    try {
      compile_modules(plan, selection.catalog.files());
    } catch (const BuildError& error) {
      throw BuildError(selection.catalog.with_paths(error.what()));
    }
    const Executable executable(std::move(plan), problem, *device, &selection.catalog.files());
    const Trial needs{.workspace_bytes = executable.workspace_bytes(),
                      .deterministic = executable.plan().deterministic};
    if (!allows({options.max_workspace, options.deterministic}, needs)) continue;
    const std::string flaw = flaw_of(executable, *device);
    const std::string reason =
        "the first matching candidate" + (flaw.empty() ? "" : ", though it is flawed: " + flaw);
    Handle handle = untuned_handle(device, executable,
                                   {.variant = variant->name(), .config = to_text(config), .reason = reason});
    if (flaw.empty()) return handle;
    flawed.push_back(std::move(handle));
    if (flawed.size() == most_flawed) break;
  }
  if (!flawed.empty() && !options.strict_nan) return flawed.front();
  throw InputError(
      fmt::format("no matching candidate for '{}' meets --max-workspace, --deterministic and --strict-nan. "
                  "Loosen them, or widen --variant or --config.",
                  to_spec(problem)));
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

std::string flag_of(std::string tensor) {
  std::ranges::replace(tensor, '_', '-');
  return tensor == "weights" ? "--weight" : "--" + tensor;
}

int run_command(const Options& options) {
  if (options.output.empty()) throw InputError("run needs --output. Give it the .npy file to write.");
  const Problem problem = parse_spec(options.sources.at(0));
  if (problem.second_output() != nullptr) {
    throw InputError(fmt::format("run writes one array. Leave {} out of the spec.",
                                 problem.op == Op::wgrad ? "bias_from" : "moments"));
  }
  const auto weight_layout = from_name<WeightLayout>(options.weight_layout);
  if (!weight_layout) {
    throw InputError(fmt::format("'{}' is not a weight layout. Use one of {}.", options.weight_layout,
                                 all_names<WeightLayout>()));
  }
  const Selection selection = selection_of(options);
  TensorBytes bytes = read_tensors(options, problem, *weight_layout);

  const std::shared_ptr<Device> device = open_device(options.device);
  device->bind_thread();
  const bool named = !options.variant.empty() || !options.config.empty() || options.size_generic;
  const Handle handle =
      named ? first_named_candidate(options, selection, problem, device) : from_database(options, problem);
  write_output(options.output,
               to_npy(run_layer(options, handle, problem, std::move(bytes), *weight_layout, *device)));

  const Choice& choice = handle.choice();
  print_stderr("ran {}: {}\n", trim(choice.variant + " " + choice.config), choice.reason);
  return 0;
}

}  // namespace convtune::cli
