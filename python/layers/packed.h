#pragma once

#include <optional>

#include "python/layers/tensors.h"
#include "runtime/packing/packed_batch.h"

namespace convtune::python {

// A layer's constants: its weights if any, and then the vector of each step that has one.
struct Constants {
  std::optional<DType> weight_type;
  bool weights_channels_last = false;
  std::vector<ChannelStep> steps{};
};

// For each layer of a group, how its weights are packed. Null if PyTorch runs it, or it has not run yet.
using Maps = std::vector<std::shared_ptr<const PackingMap>>;

// One call's weights and vectors, for a group of layers.
class Packed {
 public:
  // What all calls with the same Maps share.
  struct Layout {
    Layout(Maps layer_maps, const std::vector<Constants>& layers);

    struct Member {
      std::size_t place_in_batch, first_source;
    };
    struct Source {
      std::size_t constant;
      DType type;
      int64_t elements;
      bool channels_last = false;
      std::size_t alignment = 1;
    };
    Maps maps;
    std::vector<Member> members;  // by layer; unused where the map is null
    std::vector<Source> sources;
    std::optional<PackedBatch> batch;
  };

  // `constants` are those of all the group's layers, in a row.
  Packed(std::shared_ptr<const Layout> layout, nanobind::handle constants, const TorchTensor& input);

  // A layer reads its weights from here if they need no packing.
  const std::vector<Operand>& sources() const { return sources_; }
  // Equal for two that pack the same tensors, in the same memory, for the same kernels.
  std::vector<const void*> identity() const;
  // Swaps them for aliases. While those are held, no other tensor can take an address and pass for one.
  void hold_memory_of_sources();

  int64_t arena_bytes() const { return std::max<int64_t>(layout_->batch->arena_bytes(), 1); }
  // Queues the packing into this tensor of bytes, on its current stream, and keeps it.
  void fill(const nanobind::object& arena);
  const nanobind::object& arena() const { return arena_.tensor; }

  bool serves(std::size_t layer, const PackingMap& map) const { return layout_->maps[layer].get() == &map; }
  void run(std::size_t layer, const Handle& handle, const Operands& operands, Stream stream) const;
  PackedBatch::ScaleAndShift vectors_before(std::size_t layer) const;

 private:
  std::shared_ptr<const Layout> layout_;
  std::vector<Operand> sources_;
  Operand arena_;
};

}  // namespace convtune::python
