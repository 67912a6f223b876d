#pragma once

#include "runtime/layers/fp8_input.h"
#include "runtime/layers/item_vectors.h"
#include "runtime/layers/packed.h"

namespace convtune::layers {

constexpr std::size_t most_residuals = 3;  // the gate counts

// Where a layer's output lies in the tensor that it returns.
struct OutputRange {
  int64_t first_channel = 0, channels = 0;  // of that tensor; 0 if it holds nothing else
  int64_t earlier_frames = 0;               // that it has before the output, along the first spatial axis
};

// All that the size of a call settles.
struct Launch {
  // The tensors of one call, arranged as the Launch says.
  struct Tensors {
    const void* input = nullptr;
    void* result = nullptr;
    std::array<const void*, most_residuals> residuals{};
    std::array<TensorView, most_item_steps> modulation{};
    const void* input_moments = nullptr;  // if the layer that made the input gave them
    void* output_moments = nullptr;
    void* scratch = nullptr;  // aligned as a workspace
  };

  // With `quantizer` the layer is in e4m3, and the steps before its op are that one's: see Fp8Input.
  Launch(Handle layer, ItemVectors of_items, std::shared_ptr<const PackingMap> packing, OutputRange range,
         std::optional<Fp8Input::Quantizer> quantizer = {});

  int64_t scratch_bytes() const { return workspace_bytes + fp8_bytes() + item_vectors.bytes(); }
  int64_t fp8_bytes() const { return fp8_input ? fp8_input->bytes() : 0; }
  // Queues it, as layer number `index` of those in `packed`.
  void run(const Packed& packed, std::size_t index, const Tensors& tensors, Stream stream) const;

  Handle handle;
  ItemVectors item_vectors;
  std::optional<Fp8Input> fp8_input;
  std::shared_ptr<const PackingMap> map;
  Arrangement input, result;
  std::vector<std::pair<std::string_view, Arrangement>> residuals;  // by name
  int64_t output_offset_bytes;
  int64_t workspace_bytes;  // which the norm, the quantiser and the layer take in turn
  int64_t moments_bytes = 0;
};

}  // namespace convtune::layers
