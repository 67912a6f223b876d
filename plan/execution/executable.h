#pragma once

#include <array>
#include <memory>
#include <variant>
#include <vector>

#include "device/common/device.h"
#include "ops/chain/parts.h"
#include "plan/library_call.h"
#include "plan/plan.h"

namespace convtune {

// Device addresses for one run. Those that the layer lacks stay null.
struct Bindings {
  const void* input = nullptr;
  const void* packed_weights = nullptr;
  void* output = nullptr;
  void* workspace = nullptr;
  void* second_output = nullptr;
  const void* gradient = nullptr;
  using ByStep = std::array<const void*, step_key_count>;
  ByStep operands{};                                       // of the layer's steps, by StepKey
  std::array<const float*, quant_key_count> quantizers{};  // by QuantKey
  std::array<ByStep, most_stages> stage_operands{};        // of a chain

  const ByStep& operands_of(int stage) const { return stage == 0 ? operands : stage_operands[stage - 1]; }

  // The tensor of weights stands for the packed ones.
  void bind(const Tensor& tensor, const void* address);
  const void* address_of(const Tensor& tensor) const;
};

// The caller's weights, on the device.
struct SourceWeights {
  const void* data = nullptr;
  DType dtype = DType::f32;
  WeightLayout layout = WeightLayout::kcrs;
};

// Which of a run's kernels may start before the work ahead of them ends, if their steps allow it.
enum class Overlap {
  none,
  within_plan,  // not the first, so that a timed run holds no wait for anything else
  all,
};

// Throws BuildError if it is beyond what a GPU can launch.
LaunchShape launch_shape(const KernelStep& step, const ExtentValues& extents, int64_t shared_limit);

// A Plan loaded on a device, with its expressions evaluated for one layer. Running it does no allocation,
// locking or waiting of ours.
class Executable {
 public:
  using Modules = std::vector<std::shared_ptr<Module>>;
  // Throws BuildError, with the reason, if the Plan is unusable here. `host_files` supplies the kernel
  // sources on the host device, and may be null on a GPU. `modules` are the Plan's first, if loaded already.
  Executable(Plan plan, const Problem& problem, Device& device, const FileSet* host_files,
             Modules modules = {});
  // A size-generic Plan at another size, sharing the loaded kernels.
  Executable(const Executable& loaded, const Problem& problem);

  // With what the libraries filled in: this is the Plan to store.
  const Plan& plan() const;
  const Problem& problem() const { return problem_; }
  int64_t workspace_bytes() const { return workspace_bytes_; }
  // Of the kernel of ours that uses most registers.
  KernelUsage usage() const;

  // It starts as `within_plan`.
  void allow(Overlap overlap);

  // The stages of a chain are packed one by one, into the same memory.
  void pack_weights(const SourceWeights& weights, void* packed, Stream stream, int stage = 0) const;
  // Of a chain: that stage as a layer that can only pack. Its packed weights are those of the chain from the
  // stage's start to the next one's.
  Executable packer_of(int stage, Device& device) const;
  void run(const Bindings& bindings, Stream stream) const;
  void run_bare(const Bindings& bindings, Stream stream) const;

 private:
  struct Loaded;
  struct Address {
    Slot slot;
    int64_t offset_bytes;
  };
  struct Routed {
    ViewArgs sizes;
    Address input, weights, output;
    std::vector<StepKey> operands;
    int stage;
  };
  struct Mapped {
    BoxedTensor tensor;
    Address start;
  };
  using ReadyArgument = std::variant<Routed, Address, std::vector<int64_t>, Mapped, StageOperands>;
  struct ReadyStep {
    const Kernel* kernel = nullptr;
    const LibraryCall* library = nullptr;
    LaunchShape shape;
    bool waits = false;
    std::vector<ReadyArgument> arguments;
    std::size_t part = 0;
  };
  // A Plan that is not cut has one.
  struct ReadyPart {
    Problem problem;
    StageRange stages;
    int64_t weights_start = 0;
    Address input{Slot::input, 0}, output{Slot::output, 0};
    bool adds_input = false;  // its first stage has `residual=input`

    Bindings share_of(const Bindings& whole) const;
  };

  void find_parts();
  void evaluate_steps();
  ReadyArgument evaluated(const Argument& argument, const Problem& problem) const;
  bool packs(const ReadyStep& step, int stage) const;
  int64_t weights_start(int stage) const;
  void run_step(const ReadyStep& step, const Bindings& bindings, const SourceWeights* weights,
                Stream stream) const;

  std::shared_ptr<const Loaded> loaded_;
  Problem problem_;
  std::vector<ReadyPart> parts_;
  std::vector<ReadyStep> steps_, pack_steps_;
  int64_t library_workspace_offset_ = 0;
  int64_t workspace_bytes_ = 0;
};

// Of a library that Plans call, such as "9.19.0". Throws InputError if the library cannot be loaded.
std::string library_version(const std::string& library);

}  // namespace convtune
