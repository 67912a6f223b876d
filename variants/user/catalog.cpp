#include "variants/user/catalog.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "variants/registry.h"
#include "variants/user/user_variant.h"

namespace convtune {

Catalog::Catalog() {
  for (const auto& variant : all_variants()) variants_.push_back(variant.get());
}

Catalog::Catalog(const std::vector<std::string>& kernel_paths) : Catalog() {
  if (kernel_paths.empty()) return;
  for (const std::string& path : kernel_paths) {
    KernelFile file = read_kernel_file(path);
    if (const KernelFile* namesake = file_of(file.variant)) {
      if (std::filesystem::equivalent(namesake->path(), path)) continue;
      throw InputError(fmt::format("{} and {} would both be the variant {}. Rename one of them.",
                                   namesake->path(), path, file.variant));
    }
    variants_.push_back(user_variants_.emplace_back(std::make_shared<UserVariant>(std::move(file))).get());
  }
  FileSet files = user_files();
  files.insert(builtin_kernel_files().begin(), builtin_kernel_files().end());
  files_ = std::make_shared<FileSet>(std::move(files));
}

const FileSet& Catalog::files() const { return files_ ? *files_ : builtin_kernel_files(); }

FileSet Catalog::user_files() const {
  FileSet files;
  for (const auto& variant : user_variants_)
    files.insert(variant->file().files.begin(), variant->file().files.end());
  return files;
}

const Variant* Catalog::find(std::string_view name) const {
  const auto found = std::ranges::find(variants_, name, &Variant::name);
  return found == variants_.end() ? nullptr : *found;
}

const KernelFile* Catalog::file_of(std::string_view variant) const {
  const auto found = std::ranges::find(user_variants_, variant, &UserVariant::name);
  return found == user_variants_.end() ? nullptr : &(*found)->file();
}

bool Catalog::lacks_file_of(std::string_view variant) const {
  return is_user_variant(variant) && file_of(variant) == nullptr;
}

std::string Catalog::with_paths(std::string message) const {
  for (const auto& variant : user_variants_) message = variant->file().with_paths(std::move(message));
  return message;
}

bool is_user_variant(std::string_view name) { return name.starts_with(user_variant_prefix); }

}  // namespace convtune
