#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/file_set.h"
#include "variants/variant.h"

namespace convtune {

struct KernelFile;
class UserVariant;

// The variants that one command knows: the built-in ones, then those of the user's kernel files.
// Copies share them.
class Catalog {
 public:
  Catalog();
  // Throws InputError.
  explicit Catalog(const std::vector<std::string>& kernel_paths);

  const std::vector<const Variant*>& variants() const { return variants_; }
  const Variant* find(std::string_view name) const;  // null if there is none
  // Null unless it is the variant of one of the user's files.
  const KernelFile* file_of(std::string_view variant) const;
  // Whether it is a user's variant whose file was not given.
  bool lacks_file_of(std::string_view variant) const;

  const FileSet& files() const;  // the sources of all its variants
  FileSet user_files() const;
  // A compiler's message, naming the user's files by their paths.
  std::string with_paths(std::string message) const;

 private:
  std::vector<const Variant*> variants_;
  std::vector<std::shared_ptr<const UserVariant>> user_variants_;
  std::shared_ptr<const FileSet> files_;  // null if they are the built-in ones
};

// Whether a variant's name, or a glob, is of users' variants alone.
bool is_user_variant(std::string_view name);

}  // namespace convtune
