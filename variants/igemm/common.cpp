#include "variants/igemm/common.h"

#include <algorithm>

#include "variants/plan_builder.h"

namespace convtune::igemm {

Support supports_tensor_cores(const Problem& problem) {
  if (!problem.has_weights()) return Support::no("computes only conv and deconv");
  if (problem.input().layout == Layout::gnhwc || problem.output().layout == Layout::gnhwc)
    return Support::no("needs nhwc or nchw");
  if (needs_wide_index(problem)) return Support::no("needs tensors that 32-bit offsets can address");
  if (problem.groups > 1 && problem.c_per_group() < 4)
    return Support::no("needs at least 4 input channels in a group to fill a tensor core");
  if (problem.arithmetic == Arithmetic::f32 && terms_per_output(problem) < fewest_f32_terms)
    return Support::no("meets the f32 error bound only in sums of at least 32 terms");
  return Support::yes();
}

int64_t adjacent_channels(const Target& target) {
  const Problem& problem = target.problem;
  if (problem.input().layout == Layout::nchw) return 1;
  return target.vector_width(Like::input,
                             widest_dividing(problem.c_per_group(), per_vector(problem.input().type)));
}

PixelLoads pixel_loads(const Target& target) {
  const Problem& problem = target.problem;
  int64_t channels = adjacent_channels(target);
  const int64_t c = problem.c_per_group();
  // Wide loads pad the channels further, which costs too much when each step is three products.
  if (problem.arithmetic == Arithmetic::f32 && channels == 4 && round_up(c, 16) > round_up(c, 8))
    channels = 2;
  return {channels, ceil_div(round_up(c, 4 * channels), step_channels(problem)), 1};
}

int64_t register_limit(int64_t warps_per_sm) {
  return std::min<int64_t>(255, 512 / ceil_div(warps_per_sm, 4) / 8 * 8);
}

int64_t resident_blocks(const DeviceInfo& device, int64_t warps, int64_t registers, int64_t shared_bytes) {
  constexpr int64_t reserved_shared_bytes = 1024;
  if (registers > 255 || shared_bytes > device.shared_bytes_per_block) return 0;
  return std::min({512 / round_up(registers, 8) * 4 / warps, device.max_threads_per_sm / (32 * warps),
                   device.shared_bytes_per_sm / (shared_bytes + reserved_shared_bytes)});
}

}  // namespace convtune::igemm
