#pragma once

#include <string>
#include <utility>
#include <vector>

#include "base/files.h"
#include "tests/tuner/planted_fault.h"
#include "variants/plan_builder.h"
#include "variants/registry.h"

namespace convtune::test {

constexpr const char* planted_path = "tests/tuner/planted.cu";

inline FileSet planted_sources() {
  constexpr const char* header = "tests/tuner/planted_fault.h";
  return {{planted_path, read_file(planted_path)}, {header, read_file(header)}};
}

inline FileSet planted_files() {
  FileSet files = builtin_kernel_files();
  files.merge(planted_sources());
  return files;
}

// A variant with one config for each of the faults.
class PlantedVariant final : public Variant {
 public:
  explicit PlantedVariant(std::vector<Fault> faults, std::string name = "planted")
      : faults_(std::move(faults)), name_(std::move(name)) {}

  static Config config_of(Fault fault) { return {{"fault", static_cast<int64_t>(fault)}}; }

  std::string name() const override { return name_; }
  std::string summary() const override { return "has a planted fault"; }
  Support supports_layer(const Target& /*target*/) const override { return Support::yes(); }

  ConfigList configs(const Target& /*target*/, Device* /*device*/) const override {
    ConfigList list{.essential = static_cast<int>(faults_.size())};
    for (const Fault fault : faults_) list.configs.push_back(config_of(fault));
    return list;
  }

  Plan plan(const Target& target, const Config& config) const override {
    PlanBuilder builder(target, config);
    builder.use_kernel_file(planted_path);
    const Extents& e = builder.extents();
    builder.launch("planted",
                   {.blocks = ceil_div(e.n * e.out_pixels() * target.problem.k, 32), .threads = 32});
    builder.pack_weights("planted_pack",
                         target.problem.weight_elements() * size_of(target.problem.input().type));
    return std::move(builder).finish();
  }

 private:
  std::vector<Fault> faults_;
  std::string name_;
};

}  // namespace convtune::test
