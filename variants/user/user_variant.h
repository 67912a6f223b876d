#pragma once

#include <string>
#include <vector>

#include "device/kernel_file.h"
#include "variants/user/declaration.h"
#include "variants/variant.h"

namespace convtune {

// The variant that a user's kernel file declares.
class UserVariant final : public Variant {
 public:
  // Throws InputError if the declaration is bad. So does any later call that finds a fault in it.
  explicit UserVariant(KernelFile file);

  const KernelFile& file() const { return file_; }

  std::string name() const override { return file_.variant; }
  std::string summary() const override;
  Support supports_layer(const Target& target) const override;
  ConfigList configs(const Target& target, Device* device) const override;
  Plan plan(const Target& target, const Config& config) const override;

 private:
  bool declares(const Config& config) const;

  KernelFile file_;
  user::Declaration declaration_;
  std::vector<Config> combinations_;
};

}  // namespace convtune
