#pragma once

#include <array>
#include <map>
#include <string>
#include <type_traits>
#include <typeinfo>
#include <vector>

#include "variants/common/layer_spec.cuh"
#include "variants/variant.h"

namespace convtune {

// Batch size and extents (depth, height, width): numbers for a fixed Plan, variables for a size-generic one.
struct Extents {
  Expr n;
  std::array<Expr, 3> in;
  std::array<Expr, 3> out;
  Expr in_spread, out_spread;  // see Extent

  Expr in_pixels() const { return in[0] * in[1] * in[2]; }
  Expr out_pixels() const { return out[0] * out[1] * out[2]; }
};

struct Launch {
  Expr blocks;
  int threads = 0;
  Expr shared_bytes = 0;
  int cluster = 1;
  bool overlaps = false;  // the kernel calls wait_for_earlier_kernels(): see device/kernel/overlap.cuh
  std::vector<Argument> arguments{Routing{}};
};

template <class T>
concept HasNoPadding = std::has_unique_object_representations_v<T>;

// Assembles a Plan. Every kernel file gets the layer's constants; see variants/common/layer.cuh.
class PlanBuilder {
 public:
  // The integer values of `config` reach kernels as `config::NAME`.
  PlanBuilder(const Target& target, Config config);

  const Extents& extents() const { return extents_; }

  // Adds the kernel file that later launches refer to. It reads each of the structs by FROM_HOST(Type): what
  // host and kernel must agree on, such as a tile's pitch, is computed once. See common/from_host.cuh.
  template <HasNoPadding... Structs>
  void use_kernel_file(const std::string& path, const Structs&... structs) {
    use_kernel_file(path, {});
    (add_struct(typeid(Structs), &structs, sizeof(Structs)), ...);
  }
  // For a user's kernel, which reads `derived::NAME`.
  void use_kernel_file(const std::string& path, const std::map<std::string, int64_t>& derived);
  void launch(const std::string& entry, const Launch& launch);
  // Launches a PACKING_KERNEL that fills `packed_bytes` of weights.
  void pack_weights(const std::string& entry, int64_t packed_bytes);
  // The same for one stage of a chain, whose number is the kernel's second argument. The stages come in
  // order, and each starts at a multiple of `stage_weights_alignment`.
  void pack_stage(const std::string& entry, int stage, int64_t start, int64_t packed_bytes);
  void call_library(LibraryStep step);
  // Adds the steps of a Plan without weights or workspace, which then reads `input`.
  void append(const Plan& plan, const BufferRef& input);

  // Reserves workspace, aligned to 256 bytes. The first reservation starts at `args.workspace`.
  BufferRef reserve_workspace(const Expr& bytes);
  // A condition on the sizes, checked when the Plan is loaded.
  void require(const Expr& condition);

  // For the fields that need no assembling: numerics, alignment, spreads_nan.
  Plan& plan() { return plan_; }
  Plan finish() && { return std::move(plan_); }

 private:
  void add_struct(const std::type_info& type, const void* fields, std::size_t bytes);

  Target target_;
  Config config_;
  Extents extents_;
  Plan plan_;
};

LayerSpec layer_spec(const Target& target);

// Whether kernels for this target get a 64-bit `Index`. Size-generic ones are guarded to sizes that need
// none.
bool needs_wide_index(const Problem& problem);

}  // namespace convtune
