#pragma once

#include <functional>
#include <memory>

#include "runtime/handle_state.h"
#include "runtime/packing/pack_kernels.h"

namespace convtune {

// Device memory from the caller's allocator, aligned to 16 bytes.
using Allocate = std::function<Buffer(int64_t bytes)>;

// Where a Plan's packing kernel puts each weight, so that one kernel can pack for many Plans.
//
// A stored Plan has only that kernel's code. The map is read off what it makes of weights that spell their
// own positions, and is kept only if packing by it then gives the same bytes from random weights.
//
// Floats for a conv in e4m3 are quantised first, into room behind the packed weights, and are packed from
// there. If that would only reorder whole cells, quantising does it. For a deconv in e4m3, they are those of
// the conv after upsampling that it stands for.
class PackingMap {
 public:
  enum class Kind {
    identity,    // the source is packed already or by quantising, or the layer has none
    gather,      // each packed value is one weight, or zero
    own_kernel,  // anything else, such as a user's transform: the Plan's kernel must run
  };

  // For source weights of this type and layout. Waits for the stream.
  // The map of a chain's stage has a handle() that only packs. It is never the identity, since the chain
  // reads the weights of all its stages in one piece.
  PackingMap(const Handle& handle, DType type, WeightLayout layout,
             std::shared_ptr<const PackKernels> kernels, const Allocate& allocate, Stream stream,
             int stage = 0);

  Kind kind() const { return kind_; }
  bool serves(const Handle& handle) const { return state_of(handle).packing == state_of(handle_).packing; }
  const Handle& handle() const { return handle_; }
  const PackKernels& kernels() const { return *kernels_; }
  int64_t source_elements() const;
  // The room that packing needs.
  int64_t packed_bytes() const;
  // What the layer reads.
  const void* packed_weights(const void* source, void* packed) const;

  bool quantizes() const { return quantizes_; }
  // If so, this must be queued before start(). The layer's sums need its scales.
  Fp8WeightsJob quantizing(const void* source, void* packed) const;

  // Returns the job without its vectors. For `own_kernel` it has no tiles, and that kernel is queued now.
  PackJob start(const void* source, void* packed, Stream stream) const;

 private:
  void learn_gather(const Allocate& allocate, Stream stream, bool may_be_identity);
  int64_t tile_bytes() const;  // none for `identity`
  const void* gathered_from(const void* source, void* packed) const;

  Handle handle_;
  DType type_;  // with the next, of what the Plan's packing is given
  WeightLayout layout_;
  bool quantizes_;
  Fp8WeightsJob quantizing_;
  std::shared_ptr<const PackKernels> kernels_;
  Kind kind_ = Kind::own_kernel;
  Buffer table_;
  PackJob job_;
};

}  // namespace convtune
