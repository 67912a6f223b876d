#pragma once

#include <memory>
#include <span>

#include "device/common/device.h"
#include "runtime/packing/fp8_args.h"
#include "runtime/packing/pack_batch_args.h"

namespace convtune {

// pack_batch.cu on a device.
class PackKernels {
 public:
  explicit PackKernels(Device& device);

  // One launch, unless the jobs overflow its argument. Each job's `first_step` counts in `steps`.
  void launch(std::span<const PackJob> jobs, std::span<const VectorStep> steps, bool overlaps,
              Stream stream) const;
  void modulate(const ModulationArgs& args, bool overlaps, Stream stream) const;
  void quantize(std::span<const Fp8WeightsJob> jobs, bool overlaps, Stream stream) const;
  void find_scale(const Fp8InputArgs& args, bool overlaps, Stream stream) const;
  // It cuts the rows itself.
  void stream_input(Fp8StreamArgs args, bool overlaps, Stream stream) const;

 private:
  std::unique_ptr<Module> module_;
  const Kernel& few_layers_;
  const Kernel& many_layers_;
  const Kernel& modulation_;
  const Kernel& fp8_weights_;
  const Kernel& fp8_scale_;
  const Kernel& fp8_stream_;
  int64_t most_parts_;  // of an input: the blocks that can run at once
};

}  // namespace convtune
