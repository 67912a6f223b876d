#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/integers.h"
#include "device/common/compile_job.h"

namespace convtune {

// A kernel file with its compile-time constants. "config.rows" = 4 becomes `config::rows` in the kernel.
struct KernelSource {
  std::string path;
  std::map<std::string, int64_t> constants;
  // The fields of structs, in order. Those of "Tile" become the macro FIELDS_OF_Tile.
  std::map<std::string, std::vector<int64_t>> structs;

  bool operator==(const KernelSource&) const = default;
};

// Throws BuildError if `files` lacks the kernel or one of its includes.
CompileJob make_job(const KernelSource& source, const FileSet& files, const std::string& architecture);

// Covers the text of the kernel file and all that it includes.
std::string source_hash(const std::string& path, const FileSet& files);

// "NVRTC 13.0", or the host compiler's version line. Throws InputError if there is no compiler.
const std::string& compiler_version(const std::string& architecture);

// Covers sources, constants, options, architecture and compiler version.
std::string job_hash(const CompileJob& job);

// Compiles in this process. Throws BuildError with the compiler's messages.
Compilation compile_uncached(const CompileJob& job);

// The binary, through the disk cache.
std::string compile(const CompileJob& job);

}  // namespace convtune
