// The functions that AOTInductor's code calls for our ops. Each package has its own copy of this library.
#include <dlfcn.h>
#include <fmt/core.h>

#include <mutex>

#include "aoti/package.h"
#include "base/terminal_text.h"

namespace convtune::aoti {
namespace {

// A site is a literal in the package's own library, which lies beside its other files. It starts as "(7,".
Package::Site site_of(const char* text) {
  return {std::stoul(text + 1), [text] {
            Dl_info library{};
            dladdr(text, &library);
            return std::filesystem::path(library.dli_fname).parent_path();
          }};
}

// No exception may cross into C. PyTorch's own functions report theirs in this way too.
template <class Work>
int32_t reported(const Work& work) {
  try {
    work();
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "convtune: error: {}\n", printable_lines(error.what()));
    return 1;
  }
}

// The ops only queue work, so threads lose little by taking turns.
std::mutex turn;
std::optional<Package> package;

template <class Work>
int32_t in_package(const char* site_text, const Work& work) {
  return reported([&] {
    const std::scoped_lock lock(turn);
    const Package::Site site = site_of(site_text);
    if (!package) package.emplace(site.folder());
    work(*package, site);
  });
}

Handles listed(const AtenHandle* first, int64_t count) { return {first, static_cast<std::size_t>(count)}; }

}  // namespace

extern "C" {

int32_t aoti_torch_cpu_pack(AtenHandle first_input, const AtenHandle* constants, int64_t count,
                            const char* site_text, AtenHandle* token) {
  return in_package(site_text, [&](Package& ops, const Package::Site& site) {
    *token = ops.pack(site, AtenTensor(first_input), listed(constants, count)).release();
  });
}

int32_t aoti_torch_cpu_layer(AtenHandle input, const AtenHandle* sides, int64_t side_count,
                             const AtenHandle* constants, int64_t count, AtenHandle token,
                             const char* site_text, AtenHandle* result) {
  return in_package(site_text, [&](Package& ops, const Package::Site& site) {
    const Package::Call call{AtenTensor(input), listed(sides, side_count), listed(constants, count),
                             AtenTensor(token)};
    *result = ops.layer(site, call, nullptr).release();
  });
}

int32_t aoti_torch_cpu_layer_into(AtenHandle input, const AtenHandle* sides, int64_t side_count,
                                  const AtenHandle* constants, int64_t count, AtenHandle token,
                                  const char* site_text, AtenHandle buffer, void* /*no_result*/) {
  return in_package(site_text, [&](Package& ops, const Package::Site& site) {
    const Package::Call call{AtenTensor(input), listed(sides, side_count), listed(constants, count),
                             AtenTensor(token)};
    const AtenTensor into(buffer);
    ops.layer(site, call, &into);
  });
}

int32_t aoti_torch_cpu_put(AtenHandle buffer, AtenHandle part, int64_t axis, int64_t first,
                           void* /*no_result*/) {
  return reported([&] {
    const AtenTensor source(part);
    AtenTensor(buffer).narrowed(axis, first, source.memory().sizes[axis]).copy_from(source);
  });
}

int32_t aoti_torch_cpu_means(AtenHandle output, AtenHandle /*token*/, int64_t maker, AtenHandle* result) {
  return reported([&] {
    const std::scoped_lock lock(turn);
    *result = package.value().means(AtenTensor(output), maker).release();
  });
}

// AOTInductor names the device, but the tensors tell it too.
[[gnu::alias("aoti_torch_cpu_pack")]] decltype(aoti_torch_cpu_pack) aoti_torch_cuda_pack;
[[gnu::alias("aoti_torch_cpu_layer")]] decltype(aoti_torch_cpu_layer) aoti_torch_cuda_layer;
[[gnu::alias("aoti_torch_cpu_layer_into")]] decltype(aoti_torch_cpu_layer_into) aoti_torch_cuda_layer_into;
[[gnu::alias("aoti_torch_cpu_put")]] decltype(aoti_torch_cpu_put) aoti_torch_cuda_put;
[[gnu::alias("aoti_torch_cpu_means")]] decltype(aoti_torch_cpu_means) aoti_torch_cuda_means;
}

}  // namespace convtune::aoti
