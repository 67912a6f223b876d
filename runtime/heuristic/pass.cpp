#include "runtime/heuristic/pass.h"

#include <algorithm>

#include "runtime/precompiled/kernels.h"

namespace convtune {
namespace {

// A few waves of blocks, so that the last one, which leaves SMs idle, is short.
constexpr int64_t blocks_per_sm = 32;

bool continues(const PassAxis& faster, const PassAxis& slower) {
  return slower.source_stride == faster.extent * faster.source_stride &&
         slower.channel_stride == faster.extent * faster.channel_stride;
}

// Tensors are dense, so with such an axis every other stride is a multiple of the vector too.
bool moves_vectors(const PassArgs& args) {
  const std::array<const void*, 7> addresses{args.source, args.add,      args.scale,      args.bias,
                                             args.slopes, args.residual, args.destination};
  const auto aligned = [](const void* address) {
    return reinterpret_cast<std::uintptr_t>(address) % 16 == 0;
  };
  return args.axes[0].extent % pass_vector == 0 && args.axes[0].source_stride == 1 &&
         std::ranges::all_of(addresses, aligned);
}

}  // namespace

void set_axes(PassArgs& args, const std::array<PassAxis, pass_axes>& axes) {
  args.count = 1;
  args.rank = 0;
  for (const PassAxis& axis : axes) {
    args.count *= axis.extent;
    if (axis.extent == 1) continue;
    if (args.rank > 0 && continues(args.axes[args.rank - 1], axis)) {
      args.axes[args.rank - 1].extent *= axis.extent;
    } else {
      args.axes[args.rank++] = axis;
    }
  }
}

PassKernels::PassKernels(Device& device)
    : module_(device.load(runtime_kernel_binary(pass_kernel_path, device.info()))),
      elements_(module_->kernel("pass_elements")),
      vectors_(module_->kernel("pass_vectors")),
      most_blocks_(blocks_per_sm * device.info().sm_count) {}

void PassKernels::launch(const PassArgs& args, Stream stream) const {
  const bool vectors = moves_vectors(args);
  const int64_t per_block = int64_t{pass_threads} * (vectors ? pass_vector : 1);
  const auto blocks = static_cast<unsigned>(std::min(ceil_div(args.count, per_block), most_blocks_));
  (vectors ? vectors_ : elements_)
      .launch({.grid = {blocks, 1, 1}, .block = {pass_threads, 1, 1}}, &args, stream);
}

}  // namespace convtune
