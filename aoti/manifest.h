// What python/convtune/pytorch/deploying/manifest.py writes into a package.
#pragma once

#include <filesystem>

#include "convtune/dispatcher.h"
#include "runtime/layers/constants.h"
#include "runtime/layers/launch.h"

namespace convtune::aoti {

struct LayerRecord {
  std::string name;
  std::string spec, norm_spec;  // without the input's size. The second is empty if it has no norm
  layers::Constants constants;
  std::vector<ItemStep> modulation;
  layers::OutputRange range;
  std::optional<std::size_t> maker;  // the layer of its group that makes its input, and may give the moments

  std::string spec_at(std::span<const int64_t> size) const;
  std::string norm_spec_at(std::span<const int64_t> size) const;
};

struct Manifest {
  explicit Manifest(const std::filesystem::path& file);

  DispatcherOptions options;                     // but for the device
  std::vector<std::vector<LayerRecord>> groups;  // each is packed by one launch
};

}  // namespace convtune::aoti
