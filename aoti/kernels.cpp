#include "aoti/kernels.h"

#include <fmt/core.h>

#include <utility>

#include "base/terminal_text.h"

namespace convtune::aoti {
namespace {

DispatcherOptions on_device_of(const layers::TensorView& input, DispatcherOptions options) {
  options.device = input.is_on_gpu() ? fmt::format("cuda:{}", input.device_index) : "host";
  return options;
}

}  // namespace

Kernels::Kernels(const std::filesystem::path& database, const DispatcherOptions& options,
                 const layers::TensorView& input)
    : dispatcher_(database, on_device_of(input, options)) {}

Handle Kernels::resolve(const std::string& spec, const std::string& name) {
  Handle handle = dispatcher_.resolve(spec, {.name = name});
  if (!handle.choice().verified && !std::exchange(has_warned_, true)) {
    fmt::print(stderr, "convtune: warning: '{}', and any layer in the same case: {}\n", printable(name),
               handle.choice().reason);
  }
  return handle;
}

layers::Launch Kernels::load(const LayerRecord& layer, const AtenTensor& input) {
  const std::span<const int64_t> size = input.memory().sizes;
  const Handle handle = resolve(layer.spec_at(size), layer.name);
  std::optional<Handle> norm;
  if (!layer.norm_spec.empty()) norm = resolve(layer.norm_spec_at(size), layer.name);

  if (!packing_maps_) packing_maps_.emplace(*state_of(handle).device);
  const Allocate from_pytorch = [&](int64_t bytes) {
    const auto memory = std::make_shared<AtenTensor>(input.bytes(bytes));
    return Buffer(static_cast<std::byte*>(memory->data()), [memory](std::byte*) {});
  };
  return {handle, layers::ItemVectors(state_of(handle).problem(), norm, layer.modulation),
          packing_maps_->of(handle, layer.constants, from_pytorch, input.current_stream()), layer.range};
}

}  // namespace convtune::aoti
