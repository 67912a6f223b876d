#include <memory>

#include "variants/common/costs.h"
#include "variants/kernel_variant.h"
#include "variants/norm/geometry.cuh"

namespace convtune {
namespace {

constexpr int most_lanes = 32, most_values = 128;  // the second of one thread

struct ChannelNormParams {
  int threads, lanes, pixels;
};

ChannelNormGeometry geometry_for(const Target& target, const ChannelNormParams& params) {
  const Problem& p = target.problem;
  const bool is_interleaved = p.input().layout == Layout::nhwc && p.output().layout == Layout::nhwc;
  const int64_t widest = std::min(per_vector(p.input().type), per_vector(p.output().type));
  const int64_t dense = is_interleaved ? widest_dividing(p.c, widest) : 1;
  const int64_t width = target.vector_width(Like::output, target.vector_width(Like::input, dense));
  return {width, ceil_div(p.c / width, params.lanes)};
}

class ChannelNormPass final : public KernelVariant<ChannelNormParams> {
 public:
  std::string name() const override { return "channel_norm"; }
  std::string summary() const override {
    return "a norm over each pixel's channels and its steps, in one pass";
  }

  Support supports_layer(const Target& target) const override {
    if (target.problem.in_norm == ChannelNorm::none)
      return Support::no("computes only bias_act with in_norm");
    return target.problem.c <= int64_t{most_lanes} * most_values ? Support::yes()
                                                                 : Support::no("needs at most 4096 channels");
  }

 private:
  Extras extras() const override { return {.in_norm = true}; }

  Space<ChannelNormParams> space(const Target& /*target*/) const override {
    return {{"threads", &ChannelNormParams::threads, {128, 256}},
            {"lanes", &ChannelNormParams::lanes, {1, 2, 4, 8, 16, most_lanes}},
            {"pixels", &ChannelNormParams::pixels, {1, 2, 4}}};
  }

  std::optional<double> estimate_us(const Target& target, const ChannelNormParams& params) const override {
    const Problem& p = target.problem;
    const auto [width, vectors] = geometry_for(target, params);
    const int64_t values = width * vectors * params.pixels;
    if (values > most_values || params.lanes >= 2 * p.c / width) return {};
    const int64_t run = p.input().layout == Layout::nhwc ? params.lanes * width : most_lanes / params.lanes;
    const double sectors = std::max(1.0, 32 / real(run * size_of(p.input().type)));
    const double idle = real(params.lanes * vectors * width) / real(p.c);
    // Each pixel of a thread shares the vectors of the steps, and many values leave room for few warps.
    const double crowding = 1 + 0.1 / params.pixels + 0.004 * real(values);
    constexpr double launch_cycles = 2300, value_cycles = 12;
    const double memory = real(compulsory_bytes(p)) / (memory_bytes_per_cycle * target.device.sm_count);
    return (launch_cycles + value_cycles * real(values) + memory * sectors * idle * crowding) /
           target.cycles_per_us();
  }

  void describe(const Target& target, const ChannelNormParams& params, PlanBuilder& builder) const override {
    const Extents& e = builder.extents();
    builder.use_kernel_file("variants/norm/channel_norm.cu", geometry_for(target, params));
    builder.launch("norm_channels",
                   {.blocks = e.n * ceil_div(e.in_pixels(), params.threads / params.lanes * params.pixels),
                    .threads = params.threads,
                    .overlaps = true});
  }
};

}  // namespace

std::unique_ptr<Variant> make_channel_norm() { return std::make_unique<ChannelNormPass>(); }

}  // namespace convtune
