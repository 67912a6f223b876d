#include "runtime/heuristic/last_resort.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "db/results/records.h"
#include "ops/spec.h"
#include "plan/cudnn/heuristic.h"

namespace convtune {
namespace {

// The one that needs least reordering comes first.
std::array<Layout, 2> layouts_to_try(const Problem& p) {
  if (p.input().layout == Layout::nchw && p.output().layout == Layout::nchw)
    return {Layout::nchw, Layout::nhwc};
  return {Layout::nhwc, Layout::nchw};
}

std::size_t element_alignment(const Problem& p) {
  const bool has_vectors = p.count(Like::output_channels) > 0;
  return has_vectors ? sizeof(float) : std::max(size_of(p.input().type), size_of(p.output().type));
}

std::string config_text(const cudnn::EngineConfig& engine) {
  Config config(engine.knobs.begin(), engine.knobs.end());
  config["engine"] = engine.engine;
  return to_text(config);
}

}  // namespace

Handle::State LastResort::choose(const Problem& problem, std::size_t alignment) {
  check_applies(problem, alignment);
  if (!kernels_) kernels_ = std::make_shared<PassKernels>(device_);
  std::string refusal = "it names no precompiled engine for this layer";
  for (const Layout layout : layouts_to_try(problem)) {
    if (auto handle = first_in_layout(problem, layout, alignment, refusal)) return std::move(*handle);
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
  if (alignment < element_alignment(problem)) {
    throw BuildError(fmt::format("the layer's values need an alignment of {} bytes, not {}",
                                 element_alignment(problem), alignment));
  }
  if (device_.info().is_host()) throw BuildError("cuDNN does not run on the host device");
}

std::optional<Handle::State> LastResort::first_in_layout(const Problem& problem, Layout layout,
                                                         std::size_t alignment, std::string& refusal) {
  const Problem bare = bare_convolution(problem, layout);
  const cudnn::Convolution convolution{bare, layout, layout, weight_layout_of(bare)};
  std::optional<Handle::State> handle;
  const auto take = [&](const cudnn::EngineConfig& engine) {
    const std::shared_ptr call = cudnn::load_call(cudnn::make_step(convolution, engine).record, device_);
    if (options_.deterministic && !call->facts().deterministic) {
      throw BuildError("its engines for this layer are not deterministic");
    }
    const AdaptedCall layer(problem, bare, alignment, call, kernels_);
    const auto workspace_bytes = static_cast<std::size_t>(layer.workspace_bytes());
    if (workspace_bytes > options_.max_workspace_bytes.value_or(SIZE_MAX)) {
      throw BuildError(fmt::format("it needs {} bytes of workspace, over the limit of {}", workspace_bytes,
                                   *options_.max_workspace_bytes));
    }
    handle = Handle::State{.layer = layer,
                           .packing = packing_of(problem, layout),
                           .packed_weight_bytes = layer.packed_weight_bytes(),
                           .choice = {.match = Choice::Match::heuristic,
                                      .variant = std::string(cudnn_variant),
                                      .config = config_text(engine)}};
  };
  cudnn::Heuristic heuristic(convolution, device_);
  while (!handle) {
    const std::optional<cudnn::EngineConfig> engine = heuristic.next();
    if (!engine) break;
    try {
      take(*engine);
    } catch (const BuildError& error) {
      refusal = error.what();
    }
  }
  return handle;
}

std::shared_ptr<const void> LastResort::packing_of(const Problem& problem, Layout layout) {
  std::shared_ptr<const void>& packing =
      packings_[fmt::format("{} {}", family_key(problem), name_of(layout))];
  if (!packing) packing = std::make_shared<char>();
  return packing;
}

}  // namespace convtune
