#include "runtime/last_resort.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "db/results/records.h"
#include "ops/spec.h"
#include "plan/adapter/adapter.h"
#include "plan/cudnn/heuristic.h"
#include "runtime/precompiled/kernels.h"

namespace convtune {
namespace {

// The one that needs least reordering comes first.
std::array<Layout, 2> layouts_to_try(const Problem& p) {
  if (p.input().layout == Layout::nchw && p.output().layout == Layout::nchw)
    return {Layout::nchw, Layout::nhwc};
  return {Layout::nhwc, Layout::nchw};
}

std::string config_text(const cudnn::EngineConfig& engine) {
  Config config(engine.knobs.begin(), engine.knobs.end());
  config["engine"] = engine.engine;
  return to_text(config);
}

}  // namespace

Handle::State LastResort::choose(const Problem& problem, std::size_t alignment) {
  check_applies(problem, alignment);
  if (!adapter_) adapter_ = device_.load(runtime_kernel_binary(adapter_kernel_path, device_.info()));
  const auto useful_alignment = static_cast<int>(std::min<std::size_t>(alignment, widest_vector_bytes));
  std::string refusal = "it names no precompiled engine for this layer";
  for (const Layout layout : layouts_to_try(problem)) {
    if (auto handle = first_in_layout(problem, layout, useful_alignment, refusal)) return std::move(*handle);
  }
  throw BuildError(refusal);
}

void LastResort::check_applies(const Problem& problem, std::size_t alignment) const {
  if (!options_.variant.empty() && !matches_glob(options_.variant, std::string(cudnn_variant))) {
    throw BuildError(fmt::format("the variants are restricted to '{}'", options_.variant));
  }
  if (options_.strict_nan) throw BuildError("strict_nan excludes it, since it is not verified");
  if (const auto obstacle = cudnn::obstacle(bare_convolution(problem, Layout::nhwc))) {
    throw BuildError("cuDNN " + *obstacle);
  }
  for (const Tensor& tensor : problem.tensors) {
    if (alignment < static_cast<std::size_t>(size_of(tensor.type))) {
      throw BuildError(fmt::format("the layer's values need an alignment of {} bytes, not {}",
                                   size_of(tensor.type), alignment));
    }
  }
  if (device_.info().is_host()) throw BuildError("cuDNN does not run on the host device");
}

std::optional<Handle::State> LastResort::first_in_layout(const Problem& problem, Layout layout, int alignment,
                                                         std::string& refusal) {
  const WeightLayout weights = layout == Layout::nchw ? WeightLayout::kcrs : WeightLayout::krsc;
  const cudnn::Convolution bare{bare_convolution(problem, layout), layout, layout, weights};
  cudnn::Heuristic heuristic(bare, device_);
  while (const std::optional<cudnn::EngineConfig> engine = heuristic.next()) {
    try {
      const BareCall call{bare.problem, weights, cudnn::make_step(bare, *engine)};
      const Executable layer(adapted_plan(problem, call, alignment, device_.info()), problem, {adapter_},
                             device_);
      if (options_.deterministic && !layer.plan().deterministic)
        throw BuildError("its engines for this layer are not deterministic");
      if (static_cast<std::size_t>(layer.workspace_bytes()) >
          options_.max_workspace_bytes.value_or(SIZE_MAX)) {
        throw BuildError(fmt::format("it needs {} bytes of workspace, over the limit of {}",
                                     layer.workspace_bytes(), *options_.max_workspace_bytes));
      }
      std::shared_ptr<const void>& packing =
          packings_[fmt::format("{} {}", family_key(problem), name_of(layout))];
      if (!packing) packing = std::make_shared<char>();
      return Handle::State{.layer = layer,
                           .packing = packing,
                           .choice = {.match = Choice::Match::heuristic,
                                      .variant = std::string(cudnn_variant),
                                      .config = config_text(*engine)}};
    } catch (const BuildError& error) {
      refusal = error.what();
    }
  }
  return std::nullopt;
}

}  // namespace convtune
