#pragma once

#include <algorithm>

#include "runtime/layers/constants.h"

namespace convtune::layers {

// For each layer of a group, how its weights are packed. Null if no kernel runs it, or it has not run yet.
using Maps = std::vector<std::shared_ptr<const PackingMap>>;

// One call's weights and vectors, for a group of layers. A subclass keeps their memory alive.
class Packed {
 public:
  // What all calls with the same Maps share.
  struct Layout {
    Layout(Maps layer_maps, const std::vector<Constants>& layers);

    struct Member {
      std::size_t place_in_batch, first_source;
    };
    struct Source {
      std::size_t constant;  // counts through those of all the group's layers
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

  int64_t arena_bytes() const { return std::max<int64_t>(layout_->batch->arena_bytes(), 1); }
  bool serves(std::size_t layer, const PackingMap& map) const { return layout_->maps[layer].get() == &map; }
  void run(std::size_t layer, const Handle& handle, const Operands& operands, Stream stream) const;
  PackedBatch::ScaleAndShift vectors_before(std::size_t layer) const;

 protected:
  explicit Packed(std::shared_ptr<const Layout> layout);

  const Layout& layout() const { return *layout_; }
  // Each of the Layout's, in turn. A layer reads its weights from here if they need no packing.
  void add_source(const void* address) { addresses_.push_back(address); }
  void queue_packing(void* arena, Stream stream);

 private:
  std::shared_ptr<const Layout> layout_;
  std::vector<const void*> addresses_;
  void* arena_ = nullptr;
};

}  // namespace convtune::layers
