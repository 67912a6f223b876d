#include "tuner/verify/verifier_kernels.h"

#include <future>

#include "device/compiler.h"
#include "variants/registry.h"

namespace convtune {

const FileSet& verifier_kernel_files();

VerifierBinaries compile_verifier(const Problem& layer, const std::string& architecture) {
  FileSet files = builtin_kernel_files();
  files.insert(verifier_kernel_files().begin(), verifier_kernel_files().end());
  const auto start = [&](const std::string& name, const decltype(KernelSource::constants)& constants) {
    return std::async(std::launch::async, [job = make_job({"tuner/verify/kernels/" + name, constants}, files,
                                                          architecture)] { return compile(job); });
  };
  // Each file gets only the constants that it reads, so that more layers share it.
  const auto flag = [](bool holds) -> int64_t { return holds ? 1 : 0; };
  decltype(KernelSource::constants) constants{{"layer.is_quantized", flag(layer.is_quantized())}};
  std::future<std::string> tensors = start("tensors.cu", constants);

  constants.insert({{"layer.dtype", static_cast<int>(layer.is_quantized() ? DType::f32 : layer.input().type)},
                    {"layer.plain_input", flag(layer.has_plain_input() && !layer.is_chain())},
                    {"layer.upsamples", flag(layer.upsamples)},
                    {"layer.shuffles", flag(layer.shuffles)}});
  if (layer.is_chain()) {
    std::future<std::string> reference = start("chain_reference.cu", constants);
    return {tensors.get(), reference.get()};
  }

  constants.insert({{"layer.has_in_norm", flag(layer.in_norm != ChannelNorm::none)},
                    {"layer.is_wgrad", flag(layer.op == Op::wgrad)},
                    {"layer.is_norm", flag(layer.op == Op::norm_stats)},
                    {"layer.by_tiles", 0}});
  std::future<std::string> reference = start("reference.cu", constants);
  constants["layer.by_tiles"] = 1;
  const std::string by_tiles =
      layer.has_weights() && layer.op != Op::wgrad ? start("reference.cu", constants).get() : "";
  return {tensors.get(), reference.get(), by_tiles};
}

}  // namespace convtune
