#include "device/compiler.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "device/cuda/nvrtc_compiler.h"
#include "device/host/host_compiler.h"
#include "device/kernel_cache.h"
#include "device/kernel_file.h"

namespace convtune {
namespace {

constexpr std::string_view constants_file = "constants.h";

// Includes are written from the project's root, so a path names one file wherever it stands.
void collect_includes(std::string_view path, const FileSet& from, FileSet& into) {
  if (path == constants_file || into.contains(path)) return;
  const auto found = from.find(path);
  if (found == from.end()) {
    throw BuildError(
        fmt::format("there is no kernel source {}{}", path,
                    path.starts_with(user_variant_prefix)
                        ? ". Give its file with --kernel, or in DispatcherOptions::host_user_kernels"
                        : ""));
  }
  into.insert(*found);

  const std::string_view text = found->second;
  constexpr std::string_view directive = "#include \"";
  for (auto at = text.find(directive); at != std::string_view::npos; at = text.find(directive, at + 1)) {
    if (at > 0 && text[at - 1] != '\n') continue;
    const auto start = at + directive.size();
    collect_includes(text.substr(start, text.find('"', start) - start), from, into);
  }
}

bool is_identifier(std::string_view name) {
  const auto allowed = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  return !name.empty() && std::all_of(name.begin(), name.end(), allowed);
}

std::string constants_header(const KernelSource& source) {
  std::string text = "#pragma once\n";
  for (const auto& [name, value] : source.constants) {
    // Names come from stored Plans too, and must not bring code with them.
    const auto parts = split(name, '.');
    if (parts.size() != 2 || !is_identifier(parts[0]) || !is_identifier(parts[1])) {
      throw BuildError(fmt::format("'{}' cannot name a kernel constant", name));
    }
    const bool fits_int =
        value >= std::numeric_limits<int>::min() && value <= std::numeric_limits<int>::max();
    text += fmt::format("namespace {} {{ constexpr {} {} = {}; }}\n", parts[0],
                        fits_int ? "int" : "long long", parts[1], value);
  }
  for (const auto& [name, fields] : source.structs) {
    if (!is_identifier(name)) throw BuildError(fmt::format("'{}' cannot name a kernel's struct", name));
    text += fmt::format("#define FIELDS_OF_{} {}\n", name, fmt::join(fields, ", "));
  }
  return text;
}

std::string hash_of(const FileSet& files) {
  std::string digests;
  for (const auto& [name, text] : files) digests.append(name).append(content_hash(text));
  return content_hash(digests);
}

}  // namespace

CompileJob make_job(const KernelSource& source, const FileSet& files, const std::string& architecture) {
  CompileJob job{.path = source.path, .architecture = architecture};
  collect_includes(source.path, files, job.files);
  job.files.emplace(constants_file, constants_header(source));
  return job;
}

std::string source_hash(const std::string& path, const FileSet& files) {
  FileSet used;
  collect_includes(path, files, used);
  return hash_of(used);
}

const std::string& compiler_version(const std::string& architecture) {
  if (architecture == "host") {
    static const std::string version = host_compiler_version();
    return version;
  }
  static const std::string version = nvrtc_version();
  return version;
}

std::string job_hash(const CompileJob& job) {
  const auto options = job.architecture == "host" ? host_compiler_options() : nvrtc_options(job.architecture);
  return content_hash(
      join({job.path, hash_of(job.files), join(options, " "), compiler_version(job.architecture)}, "\n"));
}

Compilation compile_uncached(const CompileJob& job) {
  return job.architecture == "host" ? compile_for_host(job) : compile_with_nvrtc(job);
}

std::string compile(const CompileJob& job) {
  const auto binary = [&] { return compile_uncached(job).binary; };
  return job.line_info ? binary() : cached_kernel(job_hash(job), binary);
}

}  // namespace convtune
