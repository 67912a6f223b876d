#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "base/file_set.h"

namespace convtune {

// No built-in variant's name starts so.
constexpr std::string_view user_variant_prefix = "user.";

// A user's kernel file, with the files that it includes.
//
// The compiler and stored Plans know them as "user.STEM/FILE", so that neither the working folder nor a
// checkout's place changes a hash.
struct KernelFile {
  std::string variant;   // "user.STEM"
  std::string source;    // its own name in `files`
  std::string declared;  // its text, with the `param` lines that `files` leaves blank
  FileSet files;
  std::map<std::string, std::string> paths;  // of `files`, as the user would write them

  const std::string& path() const { return paths.at(source); }
  // A compiler's message, naming the files by their paths.
  std::string with_paths(std::string message) const;
};

bool opens_declaration(std::string_view line);

// Throws InputError.
KernelFile read_kernel_file(const std::filesystem::path& path);

}  // namespace convtune
