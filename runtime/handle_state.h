#pragma once

#include <array>
#include <memory>
#include <string>

#include "convtune/handle.h"
#include "plan/execution/executable.h"

namespace convtune {

// In the order of Weights::Type.
inline constexpr std::array weight_types{DType::f32, DType::f16, DType::bf16,
                                         DType::i8,  DType::u8,  DType::e4m3};

struct Handle::State {
  std::shared_ptr<Device> device;  // first, so that it outlives the kernels
  Executable layer;
  std::shared_ptr<const void> packing;  // the same for handles that can share packed weights
  Choice choice;
  std::string spec;
  std::string name;           // the caller's, or the spec
  std::size_t alignment = 0;  // that the caller promised
  bool overlap = true;        // as DispatcherOptions
  std::string nvtx_name;      // empty for no range
  bool has_pin = false;       // the layer that it was tuned for

  const Problem& problem() const { return layer.problem(); }
  int64_t packed_weight_bytes() const { return layer.plan().packed_weight_bytes; }

  void pack_weights(const SourceWeights& weights, void* packed, Stream stream) const;
  // As Handle::run(), with the caller vouching for the packed weights.
  void run(Bindings bindings, const Workspace* workspace, Stream stream) const;
};

// For front ends that run a candidate of the user's choice, with no database.
Handle untuned_handle(std::shared_ptr<Device> device, const Executable& executable, Choice choice);

}  // namespace convtune
