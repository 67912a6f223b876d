#include "runtime/last_resort.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "db/results/records.h"
#include "ops/spec.h"
#include "plan/adapter/adapter.h"
#include "runtime/precompiled/kernels.h"

namespace convtune {

Handle::State LastResort::choose(const Problem& problem, std::size_t alignment) {
  check_applies(problem, alignment);
  if (!adapter_) adapter_ = device_.load(runtime_kernel_binary(adapter_kernel_path, device_.info()));
  std::string refusal = "it names no precompiled engine for this layer";
  // The one that needs least reordering comes first.
  std::array layouts{Layout::nhwc, Layout::nchw};
  if (problem.input().layout == Layout::nchw && problem.output().layout == Layout::nchw)
    std::ranges::reverse(layouts);
  for (const Layout layout : layouts) {
    const cudnn::Convolution bare{bare_convolution(problem, layout), layout, layout,
                                  layout == Layout::nchw ? WeightLayout::kcrs : WeightLayout::krsc};
    std::optional<Handle::State> handle;
    cudnn::offer_heuristic_choices(bare, device_, [&](const cudnn::EngineConfig& engine) {
      try {
        handle = load(problem, bare, engine, alignment);
      } catch (const BuildError& error) {
        refusal = error.what();
      }
      return handle.has_value();
    });
    if (handle) return std::move(*handle);
  }
  throw BuildError(refusal);
}

void LastResort::check_applies(const Problem& problem, std::size_t alignment) const {
  if (!options_.variant.empty() && !matches_glob(options_.variant, std::string(cudnn_variant))) {
    throw BuildError(fmt::format("the variants are restricted to '{}'", options_.variant));
  }
  if (options_.strict_nan) throw BuildError("strict_nan excludes it, since it is not verified");
  if (problem.is_chain()) throw BuildError("it runs no chain");
  if (problem.is_written_as_conv()) throw BuildError("it takes no upsampling and no shuffle");
  if (problem.is_quantized()) throw BuildError("it takes no 8-bit tensor");
  if (problem.op == Op::wgrad) throw BuildError("it computes no wgrad");
  if (problem.moment_groups > 0) throw BuildError("it gives no moments");
  if (problem.pad_mode != PadMode::zeros) throw BuildError("it pads only with zeros");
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

Handle::State LastResort::load(const Problem& problem, const cudnn::Convolution& bare,
                               const cudnn::EngineConfig& engine, std::size_t alignment) {
  const BareCall call{bare.problem, bare.weight_layout, cudnn::make_step(bare, engine)};
  const auto useful_alignment = static_cast<int>(std::min<std::size_t>(alignment, widest_vector_bytes));
  const Executable layer(adapted_plan(problem, call, useful_alignment, device_.info()), problem, device_,
                         nullptr, {adapter_});
  if (options_.deterministic && !layer.plan().deterministic)
    throw BuildError("its engines for this layer are not deterministic");
  if (static_cast<std::size_t>(layer.workspace_bytes()) > options_.max_workspace_bytes.value_or(SIZE_MAX)) {
    throw BuildError(fmt::format("it needs {} bytes of workspace, over the limit of {}",
                                 layer.workspace_bytes(), *options_.max_workspace_bytes));
  }
  std::shared_ptr<const void>& packing = packings_[{family_key(problem), bare.weight_layout}];
  if (!packing) packing = std::make_shared<char>();
  Config config(engine.knobs.begin(), engine.knobs.end());
  config["engine"] = engine.engine;
  return {.layer = layer,
          .packing = packing,
          .choice = {.match = Choice::Match::heuristic,
                     .variant = std::string(cudnn_variant),
                     .config = to_text(config)}};
}

}  // namespace convtune
