#include "device/cuda/nvrtc_compiler.h"

#include <fmt/core.h>
#include <nvrtc.h>

#include <memory>

#include "base/error.h"

#define NVRTC_FUNCTION(name) CONVTUNE_SYMBOL(nvrtc_library(), name)
#define NVRTC_CALL(name, ...) check(NVRTC_FUNCTION(name)(__VA_ARGS__), #name)

namespace convtune {
namespace {

void check(nvrtcResult result, const char* call) {
  if (result != NVRTC_SUCCESS) {
    throw BuildError(fmt::format("{} failed: {}", call, NVRTC_FUNCTION(nvrtcGetErrorString)(result)));
  }
}

std::string log_of(nvrtcProgram program) {
  std::size_t size = 0;
  NVRTC_CALL(nvrtcGetProgramLogSize, program, &size);
  std::string log(size, '\0');
  NVRTC_CALL(nvrtcGetProgramLog, program, log.data());
  log.resize(size - 1);
  return log;
}

}  // namespace

const SharedLibrary& nvrtc_library() {
  static const SharedLibrary library("libnvrtc.so.13", cuda_libraries_remedy, {"libnvrtc-builtins.so.13"});
  return library;
}

std::string nvrtc_version() {
  int major = 0, minor = 0;
  NVRTC_CALL(nvrtcVersion, &major, &minor);
  return fmt::format("NVRTC {}.{}", major, minor);
}

std::vector<std::string> nvrtc_options(const std::string& architecture) {
  // --no-cache: we have a cache of our own, and NVRTC's would start the driver in every compiling process.
  return {"--gpu-architecture=" + architecture,
          "--std=c++20",
          "--device-as-default-execution-space",
          "--minimal",
          "--no-cache",
          "--ptxas-options=-v",
          "--diag-suppress=111,128,177,186,550"};
}

Compilation compile_with_nvrtc(const CompileJob& job) {
  std::vector<const char*> names, texts;
  for (const auto& [name, text] : job.files) {
    if (name == job.path) continue;
    names.push_back(name.c_str());
    texts.push_back(text.c_str());
  }
  nvrtcProgram program = nullptr;
  NVRTC_CALL(nvrtcCreateProgram, &program, job.files.at(job.path).c_str(), job.path.c_str(),
             static_cast<int>(names.size()), texts.data(), names.data());
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(
      &program, NVRTC_FUNCTION(nvrtcDestroyProgram));

  std::vector<std::string> options = nvrtc_options(job.architecture);
  if (job.line_info) options.emplace_back("--generate-line-info");
  std::vector<const char*> words;
  words.reserve(options.size());
  for (const std::string& option : options) words.push_back(option.c_str());
  const nvrtcResult result =
      NVRTC_FUNCTION(nvrtcCompileProgram)(program, static_cast<int>(words.size()), words.data());

  Compilation compilation{.log = log_of(program)};
  if (result != NVRTC_SUCCESS) {
    throw BuildError(
        fmt::format("{} does not compile for {}:\n{}", job.path, job.architecture, compilation.log));
  }
  std::size_t size = 0;
  NVRTC_CALL(nvrtcGetCUBINSize, program, &size);
  compilation.binary.resize(size);
  NVRTC_CALL(nvrtcGetCUBIN, program, compilation.binary.data());
  return compilation;
}

}  // namespace convtune
