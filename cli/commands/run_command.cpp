#include <fmt/format.h>

#include <algorithm>

#include "base/print_stderr.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/options/output_file.h"
#include "cli/options/tensor_files.h"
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

Weights describe_weights(const void* data, DType dtype, WeightLayout layout) {
  constexpr std::array layouts{Weights::Layout::kcrs, Weights::Layout::krsc, Weights::Layout::rsck};
  const auto type = static_cast<Weights::Type>(std::ranges::find(weight_types, dtype) - weight_types.begin());
  return {data, type, layouts.at(static_cast<std::size_t>(layout))};
}

NpyArray run_layer(const Options& options, const Handle& handle, const Problem& p, TensorBytes bytes,
                   WeightLayout weight_layout, Device& device) {
  Stream stream = device.stream();
  const Tensor& output = p.output();
  const Workspace workspace = handle.allocate_workspace();
  PackedWeights weights;
  Operands operands{.weights = p.count(Like::weights) > 0 ? &weights : nullptr, .workspace = &workspace};
  std::vector<Buffer> buffers;
  std::vector<Weights> sources;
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
      sources.push_back(describe_weights(address, tensor.type, weight_layout));
    } else {
      operands.named.push_back({tensor.name, address});
    }
  }
  if (p.has_weights()) weights = handle.pack(sources.front(), stream);
  if (p.is_chain()) weights = handle.pack_stages(sources, stream);
  handle.run(operands, stream);
  return {output.shape(),
          decode(output.type,
                 gathered(output, device.download(buffers.back().get(), output.span_bytes(), stream))),
          npy_type_of(output.type)};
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

int run_command(const Options& given) {
  if (given.output.empty()) throw InputError("run needs --output. Give it the .npy file to write.");
  const Problem problem = parse_spec(given.sources.at(0));
  const Options options = with_named_tensors(given, problem);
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
