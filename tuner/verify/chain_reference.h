#pragma once

#include <memory>
#include <string>
#include <vector>

#include "device/common/device.h"
#include "ops/problem.h"
#include "tuner/verify/kernels/kernel_arguments.h"

namespace convtune {

// Works out what a chain's outputs should be, one stage after another.
class ChainReference {
 public:
  // `binary` is that of chain_reference.cu.
  ChainReference(Device& device, const std::string& binary) : device_(device), module_(device.load(binary)) {}

  // What expect() allocates while it runs; 0 for a single layer.
  static int64_t scratch_bytes(const Problem& chain);

  // It fills in the `inputs`, `outputs` and `residuals` of each stage.
  void expect(const Problem& chain, std::vector<ChainStageArgs> stages) const;

 private:
  Device& device_;
  std::unique_ptr<Module> module_;
};

}  // namespace convtune
