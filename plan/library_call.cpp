#include "plan/library_call.h"

#include <fmt/core.h>

#include "base/error.h"
#include "plan/cublaslt/product.h"
#include "plan/cudnn/convolution.h"

namespace convtune {
namespace {

struct Library {
  std::string (*version)();
  std::unique_ptr<LibraryCall> (*load_call)(const std::string& record, const Device& device);
};

Library find_library(const std::string& name) {
  if (name == "cudnn") return {cudnn::version, cudnn::load_call};
  if (name == "cublaslt") return {cublaslt::version, cublaslt::load_call};
  throw BuildError(fmt::format("the Plan calls '{}', a library that this release does not know", name));
}

}  // namespace

std::unique_ptr<LibraryCall> load_library_call(const LibraryStep& step, Device& device) {
  const Library library = find_library(step.library);
  if (device.info().is_host()) throw BuildError(step.library + " does not run on the host device");
  return library.load_call(step.record, device);
}

std::string library_version(const std::string& library) { return find_library(library).version(); }

}  // namespace convtune
