#pragma once

#include "variants/kernel_variant.h"
#include "variants/patch/estimate.h"

namespace convtune::patch {

// What the patch variants share: everything but the way from the input to the tensor cores.
class PatchVariant : public KernelVariant<Params> {
 public:
  // `method` names the variant, its kernel file and its kernels.
  explicit PatchVariant(std::string method) : method_(std::move(method)) {}

  std::string name() const final { return "patch." + method_; }
  Support supports_layer(const Target& target) const final;

 protected:
  virtual Support supports_channels(const Problem& problem) const = 0;
  virtual std::optional<CostedPath> path_for(const Design& design) const = 0;

 private:
  Space<Params> space(const Target& target) const final;
  std::optional<double> estimate_us(const Target& target, const Params& params) const final;
  void describe(const Target& target, const Params& params, PlanBuilder& builder) const final;

  std::string method_;
};

// The mma.sync instructions of one job over `depth` steps; unrolling too many takes long to compile.
inline double products_over(const Design& design, double depth) {
  return depth * design.params.strip * design.products() *
         (design.problem().arithmetic == Arithmetic::f32 ? 4 : 1);
}

}  // namespace convtune::patch
