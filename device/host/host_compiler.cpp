#include "device/host/host_compiler.h"

#include <fmt/core.h>

#include <cstdlib>

#include "base/error.h"
#include "base/files.h"
#include "base/process.h"

namespace convtune {
namespace {

std::string compiler_program() {
  const char* chosen = std::getenv("CONVTUNE_HOST_CXX");
  return chosen != nullptr && *chosen != 0 ? chosen : "c++";
}

}  // namespace

std::string host_compiler_version() {
  const ProcessResult result = run_process({compiler_program(), "--version"});
  if (result.status != 0) {
    throw InputError(
        fmt::format("`{} --version` fails, and the host device needs a C++20 compiler. "
                    "Install g++, or set CONVTUNE_HOST_CXX.",
                    compiler_program()));
  }
  return result.output.substr(0, result.output.find('\n'));
}

std::vector<std::string> host_compiler_options() {
  return {"-std=c++20", "-O1", "-shared", "-fPIC", "-pipe", "-fno-strict-aliasing", "-fno-threadsafe-statics",
          // The few library functions that kernels call are found in the program; linking them takes longer.
          "-nostdlib",
          // Otherwise two loaded configs of one kernel share their statics.
          "-fvisibility=hidden",
          // A GPU faults on a misaligned access, and a CPU would let it pass.
          "-fsanitize=alignment,bounds", "-fsanitize-undefined-trap-on-error", "-Wno-unknown-pragmas"};
}

Compilation compile_for_host(const CompileJob& job) {
  const TemporaryFolder folder;
  for (const auto& [name, text] : job.files) {
    std::filesystem::create_directories((folder.path() / name).parent_path());
    // Messages should name the file as its author knows it, and not the copy.
    write_file(folder.path() / name, fmt::format("#line 1 \"{}\"\n{}", name, text));
  }
  const auto output = folder.path() / "kernel.so";
  std::vector<std::string> command = host_compiler_options();
  command.insert(command.begin(), compiler_program());
  command.insert(command.end(), {"-I", folder.path(), "-x", "c++", folder.path() / job.path, "-o", output});

  const ProcessResult result = run_process(command);
  if (result.status != 0)
    throw BuildError(fmt::format("{} does not compile for the host:\n{}", job.path, result.errors));
  return {read_file(output), result.errors};
}

}  // namespace convtune
