#pragma once

#include <array>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "device/common/tensor_map.h"
#include "device/compiler.h"
#include "ops/problem.h"
#include "plan/expr.h"
#include "plan/kernel_args.h"

namespace convtune {

constexpr int64_t workspace_alignment = 256;
// Of each stage's start in a chain's packed weights. The kernel that packs many layers writes so much at
// once.
constexpr int64_t stage_weights_alignment = 512;

// The buffers that a step can be given. The last are the operands of the layer's steps.
enum class Slot {
  input,
  output,
  workspace,
  packed_weights,
  source_weights,
  second_output,
  gradient,
  operands
};
constexpr Slot slot_of(StepKey key) {
  return static_cast<Slot>(static_cast<int>(Slot::operands) + static_cast<int>(key));
}

// As an argument, an address.
struct BufferRef {
  Slot slot;
  Expr offset_bytes = 0;
};

std::vector<StepKey> all_step_keys();

// As an argument, a KernelArgs with these buffers.
struct Routing {
  BufferRef input{Slot::input};
  BufferRef weights{Slot::packed_weights};
  BufferRef output{Slot::output};
  // The order of KernelArgs::operands that its kernel was compiled for. A later release may have more steps.
  std::vector<StepKey> operands = all_step_keys();
  int stage = 0;  // in a chain, whose sizes, operands and source weights it takes
};

// As an argument, a struct of addresses: the operands of these stages and steps of a chain.
struct StageOperands {
  std::vector<std::pair<int, StepKey>> of_stages;
};

// As an argument, an integer, or a struct of 64-bit integers.
using Integers = std::vector<Expr>;

struct MapAxis {
  Dim dim;  // the input's axis whose stride it has
  Expr extent;
  int box = 1, step = 1;
};

// As an argument, a tensor map of the layer's input or gradient: see BoxedTensor. In the workspace it is of
// with_prepared_input()'s input, or for a wgrad of a copy whose rows are padded to multiples of 16 bytes.
struct InputMap {
  std::array<MapAxis, BoxedTensor::rank> axes;
  bool is_swizzled = true;
  BufferRef buffer{Slot::input};
};

// As an argument, a tensor map of the packed weights, which is the same at all sizes.
struct WeightMap {
  std::array<int64_t, BoxedTensor::rank> extents, strides;  // in elements
  std::array<int64_t, BoxedTensor::rank> box;
};

using Argument = std::variant<Routing, BufferRef, Integers, InputMap, WeightMap, StageOperands>;

struct KernelModule {
  KernelSource source;
  std::string source_hash;
  std::string binary;  // a cubin once compiled. Host code is never stored: it is compiled again on loading
};

struct KernelStep {
  int module = 0;
  std::string entry;
  std::array<Expr, 3> grid{1, 1, 1};
  std::array<int, 3> block{1, 1, 1};
  Expr shared_bytes = 0;
  int cluster = 1;
  bool overlaps = false;  // its kernel waits for earlier ones by itself, so it may start before they end
  std::vector<Argument> arguments{Routing{}};
};

// A call into cuDNN or cuBLASLt. Loading it fills in the version and the workspace, and completes the record.
struct LibraryStep {
  std::string library;  // "cudnn" or "cublaslt"
  std::string record;   // JSON that only the library's own code reads
  std::string version;
  int64_t workspace_bytes = 0;  // placed after the Plan's own workspace
  Routing routing;
};

using Step = std::variant<KernelStep, LibraryStep>;

// Has the step take `buffer` in place of the layer's input or output.
void reroute(Step& step, Slot replaced, const BufferRef& buffer);

// So many of the next stages of a chain, and the steps that run them. To those steps the part is the whole
// layer: they name its input, output, weights and operands.
struct PlanPart {
  int stages = 0, steps = 0, pack_steps = 0;
  int64_t weights_start = 0;
  BufferRef output{Slot::output};  // the next part reads it
};

// Everything needed to run a candidate, as data. It runs without the variant that made it.
struct Plan {
  std::string spec;          // the layer that it was made for
  std::string architecture;  // as DeviceInfo::architecture()
  bool size_generic = false;
  bool serves_any_rest = false;  // see is_other_size_of()
  std::vector<Expr> guards;      // all must be non-zero at the sizes where it runs

  std::vector<KernelModule> modules;
  std::vector<Step> steps;
  std::vector<KernelStep> pack_steps;  // from the caller's weights to the packed ones
  // How many leading steps make a library's bare convolution, without the epilogue; 0 if none do.
  int bare_steps = 0;
  std::vector<PlanPart> parts;  // of a chain that is cut

  Expr workspace_bytes = 0;
  int64_t packed_weight_bytes = 0;
  int alignment = 16;  // of the caller's tensors and vectors, in bytes, unless a view says less

  Numerics numerics;
  bool deterministic = true;
  // A user's declaration that one Inf may make NaN of outputs that never read it. 0.1.0 flagged others too.
  bool spreads_nan = false;
};

// The stored form: versioned CBOR. deserialize() throws BuildError on damage or a later version.
std::string serialize(const Plan& plan);
Plan deserialize(std::string_view bytes);

// Compiles the modules that have no binary, in this process.
void compile_modules(Plan& plan, const FileSet& files);

ExtentValues extent_values(const Problem& problem);
OuterStrides outer_strides(const Tensor& tensor);

// Whether `layer` is `tuned` at another batch size or other extents, so that a size-generic Plan that was
// verified for `tuned` can be trusted with it. A family is wider: it leaves out the far-side pad and out_pad.
// With `any_rest`, so are two data gradients of one strided conv, though their out_pad differs.
bool is_other_size_of(const Problem& layer, const Problem& tuned, bool any_rest);
bool is_strided_data_gradient(const Problem& problem);

// Whether it was made for this layer, or is size-generic for its family and its guards hold.
bool serves(const Plan& plan, const Problem& problem);

}  // namespace convtune
