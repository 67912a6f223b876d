#include "variants/registry.h"

#include <fmt/core.h>

#include "base/error.h"

namespace convtune {

// One line a variant, in the order that `convtune variants` shows.
#define CONVTUNE_VARIANTS(X)  \
  /* Baselines */             \
  X(naive)                    \
  /* Libraries */             \
  X(cudnn)                    \
  X(gemm_reduce)              \
  /* Reduce */                \
  X(bias_act)                 \
  X(reduce_thread_per_output) \
  X(reduce_tiled)             \
  X(reduce_warp_per_channel)  \
  /* Norms */                 \
  X(channel_norm)             \
  X(norm_stats)               \
  /* Direct */                \
  X(direct_fma)               \
  /* Depthwise */             \
  X(depthwise_slide)          \
  X(depthwise_row)            \
  X(depthwise_staged)         \
  X(depthwise_pairs)          \
  X(depthwise_toeplitz)       \
  /* Patch */                 \
  X(patch_shifted)            \
  X(patch_folded)             \
  /* Implicit GEMM */         \
  X(igemm_pointwise)          \
  X(igemm_product_reduce)     \
  X(igemm_tiled)              \
  /* Hopper */                \
  X(wgmma_column_rows)        \
  X(wgmma_pixel_rows)         \
  X(wgmma_prepared)           \
  /* 8-bit products */        \
  X(quantized_mma)            \
  X(quantized_depthwise)      \
  X(quantized_quads)          \
  X(quantized_squares)        \
  X(quantized_toeplitz)       \
  /* Weight gradients */      \
  X(wgrad_fma)                \
  X(wgrad_depthwise)          \
  X(wgrad_toeplitz)           \
  X(wgrad_wgmma)              \
  X(wgrad_patches)            \
  /* Chains */                \
  X(chain_apart)              \
  X(chain_cut)                \
  X(chain_depthwise)          \
  X(chain_fma)                \
  X(chain_sliding)            \
  X(chain_tiled)

#define DECLARE_FACTORY(name) std::unique_ptr<Variant> make_##name();
CONVTUNE_VARIANTS(DECLARE_FACTORY)

const std::vector<std::unique_ptr<Variant>>& all_variants() {
  static const auto variants = [] {
    std::vector<std::unique_ptr<Variant>> list;
#define ADD_VARIANT(name) list.push_back(make_##name());
    CONVTUNE_VARIANTS(ADD_VARIANT)
    return list;
  }();
  return variants;
}

const Variant& find_variant(std::string_view name) {
  for (const auto& variant : all_variants()) {
    if (variant->name() == name) return *variant;
  }
  throw InputError(fmt::format("there is no variant '{}'. `convtune variants` lists them.", name));
}

}  // namespace convtune
