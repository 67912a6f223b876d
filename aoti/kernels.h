#pragma once

#include <map>

#include "aoti/aten_tensor.h"
#include "aoti/manifest.h"
#include "runtime/layers/packing_maps.h"

namespace convtune::aoti {

// A package's kernels on one device.
class Kernels {
 public:
  Kernels(const std::filesystem::path& database, const DispatcherOptions& options,
          const layers::TensorView& input);

  // Waits for the stream. Throws if the package has no kernel for an input of this size.
  layers::Launch load(const LayerRecord& layer, const AtenTensor& input);

 private:
  Handle resolve(const std::string& spec, const std::string& name);

  Dispatcher dispatcher_;
  std::optional<layers::PackingMaps> packing_maps_;
  bool has_warned_ = false;
};

}  // namespace convtune::aoti
