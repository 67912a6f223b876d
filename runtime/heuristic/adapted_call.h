#pragma once

#include <memory>
#include <optional>

#include "plan/executable.h"
#include "runtime/heuristic/pass.h"

namespace convtune {

// The layer's convolution alone, as a library takes it: one layout (nhwc or nchw) and one type throughout.
Problem bare_convolution(const Problem& layer, Layout layout);
// The order in which such a call reads its weights.
WeightLayout weight_layout_of(const Problem& bare);

// A whole layer from a call that computes its bare convolution. One pass before the call makes the input what
// it reads, and one after it applies the epilogue; each is left out where it would change nothing.
class AdaptedCall {
 public:
  // `alignment` is that of the caller's tensors.
  AdaptedCall(const Problem& layer, const Problem& bare, std::size_t alignment,
              std::shared_ptr<const LibraryCall> call, std::shared_ptr<const PassKernels> kernels);

  const Problem& problem() const { return layer_; }
  int64_t workspace_bytes() const { return call_offset_ + call_->facts().workspace_bytes; }
  int64_t packed_weight_bytes() const { return bare_.weight_elements() * size_of(bare_.input().type); }

  void pack_weights(const SourceWeights& weights, void* packed, Stream stream) const;
  void run(const Bindings& bindings, Stream stream) const;

 private:
  Problem layer_, bare_;
  std::shared_ptr<const LibraryCall> call_;
  std::shared_ptr<const PassKernels> kernels_;
  std::optional<PassArgs> before_, after_;  // without addresses
  // The workspace holds the call's input, its output and its own scratch memory, each only if it must.
  std::optional<int64_t> sums_offset_;
  int64_t call_offset_ = 0;
};

}  // namespace convtune
