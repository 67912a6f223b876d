#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/packing/packing_map.h"

namespace convtune {

// One step of the arithmetic on a layer's sums or its input, channel by channel, or an activation's vector.
struct ChannelStep {
  VectorOp op = VectorOp::add;
  std::optional<DType> type;  // of its vector; none if it has only `number`
  bool per_channel = false;   // otherwise the vector has one value
  float number = 0;
  std::string tensor{};  // if it has a name, it is that tensor of the layer, and `op` means nothing
  bool is_before = false;
};

// Layers whose weights and vectors one launch packs into the caller's memory, the arena. It holds no values,
// so it is safe from any number of threads and streams.
class PackedBatch {
 public:
  struct Layer {
    std::shared_ptr<const PackingMap> map;
    std::vector<ChannelStep> steps;
  };

  explicit PackedBatch(const std::vector<Layer>& layers);

  int64_t arena_bytes() const { return arena_bytes_; }

  // `sources` has, layer by layer, the weights if any, and then the vector of each step that has one. Weights
  // and the arena are aligned to 16 bytes.
  void pack(std::span<const void* const> sources, void* arena, Stream stream) const;

  // Runs a layer on what pack() made of `weights`. The handle may be of another size than the map's, and the
  // operands name no weights and no vectors. A chain's stages are the layers from `index` on.
  void run(std::size_t index, const Handle& handle, const void* weights, void* arena,
           const Operands& operands, Stream stream) const;

  // What pack() made of a layer's steps before its op; null if it has none. run() binds them, unless the
  // layer's are by item: then the caller makes those from them.
  struct ScaleAndShift {
    const float *scale, *shift;
  };
  ScaleAndShift vectors_before(std::size_t index, void* arena) const;

 private:
  // Steps that make one scale and one bias. A named tensor is such a scale.
  struct Vectors {
    int64_t offset, channels;
    std::vector<std::size_t> steps;
  };
  struct Placed {
    Layer layer;
    int64_t weights_offset;
    std::size_t first_source;
    std::vector<Vectors> vectors;  // those of the sum, those of the input, and then the named ones
  };

  void bind_vectors(std::size_t index, int stage, void* arena, Bindings& bindings) const;
  void quantize_weights(std::span<const void* const> sources, std::byte* arena, Stream stream) const;

  std::vector<Placed> placed_;
  std::size_t source_count_ = 0;
  int64_t arena_bytes_ = 0;
};

}  // namespace convtune
