#include <algorithm>
#include <memory>
#include <numeric>

#include "variants/common/costs.h"
#include "variants/common/terms.h"
#include "variants/kernel_variant.h"
#include "variants/wgrad/depthwise/thread_tiling.cuh"
#include "variants/wgrad/sums.h"

namespace convtune::wgrad {
namespace {

constexpr int64_t most_taps = 64, most_unrolled = 1200, spare_registers = 26;

// Cycles, fitted on an H200.
constexpr double launch_cycles = 2600, join_cycles = 3000, sum_cycles = 0.9, load_latency_cycles = 750;
constexpr double tile_instructions = 15, load_instructions = 4.5, issue_cycles = 0.25, line_cycles = 0.5;
constexpr double code_cycles = 0.7, halo_share = 0.15, idle_warps = 1.1, run_overhead_bytes = 3;

struct Params {
  int vector;
  int rows, columns;
  int channel_lanes, threads;
};

TileAxis tile_axis(const Axis& axis, int64_t points) {
  const int64_t common = std::gcd(axis.stride, axis.dilation), advance = axis.stride / common;
  return {points, points > 1 ? axis.dilation / common : 1, advance, (points - 1) * advance + axis.filter};
}

std::vector<int> tile_sizes(const Axis& axis, const std::vector<int>& limits) {
  return geometry::even_sizes(ceil_div(axis.out, tile_axis(axis, 2).spacing), limits);
}

// All that follows from a config.
class Design {
 public:
  Design(const Target& target, const Params& params) : target_(target), p_(target.problem), params_(params) {
    const auto along_row = [&](int64_t factor) {
      return is_nhwc_ ? 1 : widest_dividing(factor, params.vector);
    };
    t_ = {.height = tile_axis(p_.h(), params.rows),
          .width = tile_axis(p_.w(), params.columns),
          .channels = is_nhwc_ ? params.vector : 1,
          .input_vector = along_row(target.in_row_factor()),
          .gradient_vector = along_row(target.out_row_factor()),
          .point_lanes = params.threads / params.channel_lanes};
    t_.shared_bytes = sums() * (params.threads + 1) * 4;
    t_.blocks = std::min({65536 / (params.threads * round_up(registers(), 8)), int64_t{1024} / params.threads,
                          target.device.shared_bytes_per_sm / (t_.shared_bytes + 1024)});
    panels_ = ceil_div(p_.k, params.channel_lanes * t_.channels);
    tiles_ = p_.n * p_.d().out * t_.height.tiles(p_.h().out) * t_.width.tiles(p_.w().out);
    const int64_t filling = std::max<int64_t>(target.device.sm_count * t_.blocks / panels_, 1);
    turns_ = ceil_div(tiles_, filling * t_.point_lanes);
    splits_ = std::min(filling, ceil_div(tiles_, turns_ * t_.point_lanes));
  }

  const ThreadTiling& tiling() const { return t_; }
  int64_t splits() const { return splits_; }
  int64_t blocks() const { return panels_ * splits_; }

  bool fits() const {
    const bool uses_vector = is_nhwc_ || (params_.columns % params_.vector == 0 &&
                                          std::max(t_.input_vector, t_.gradient_vector) == params_.vector);
    return uses_vector && registers() <= 255 && t_.blocks > 0 && points() * sums() <= most_unrolled &&
           t_.shared_bytes <= target_.device.shared_bytes_per_block && blocks() <= INT32_MAX;
  }

  double cycles() const {
    const int64_t sms = target_.device.sm_count;
    const double on_sm = real(ceil_div(blocks(), sms)), together = std::min(on_sm, real(t_.blocks));
    const double warps = params_.threads / 32.0, planes = real(p_.d().filter);
    const double elements =
        (planes * real(t_.height.inputs * t_.width.inputs) + real(points())) * real(t_.channels);
    const double loads =
        planes * real(t_.height.inputs * (ceil_div(t_.width.inputs - 1, t_.input_vector) + 1)) +
        real(points()) / real(t_.gradient_vector);
    const double instructions =
        real(points() * sums()) + (size_ == 2 ? elements : 0) + load_instructions * loads + tile_instructions;
    // The L1 cache looks up each line that a warp's load touches.
    const double run = real(size_ * (is_nhwc_ ? params_.channel_lanes * t_.channels : p_.w().in));
    const double lane_bytes = real(size_ * (is_nhwc_ ? t_.channels : params_.columns * t_.width.advance));
    const double lines = loads * std::min(32 * lane_bytes * (1 / run + 1.0 / 128), 32.0);
    const double warp_tiles = on_sm * warps * real(tiles_) / real(splits_ * t_.point_lanes);
    const double of_one_warp =
        (instructions + load_latency_cycles * (1 + planes) / 2) * real(turns_) * std::ceil(on_sm / together);
    const double bytes = real(compulsory_bytes(p_)) * (1 + run_overhead_bytes / run);
    const double work =
        overlapped({warp_tiles * instructions * issue_cycles, warp_tiles * lines * line_cycles, of_one_warp,
                    halo_share * warp_tiles * 32 * real(size_) * elements / l2_bytes_per_cycle,
                    bytes / (memory_bytes_per_cycle * real(std::min(sms, blocks())))});
    const double parts = real(splits_ * p_.weight_elements()) * 8 / (l2_bytes_per_cycle * real(sms));
    return launch_cycles + instructions * code_cycles + work * (1 + idle_warps / (together * warps)) +
           on_sm * warps * real(sums()) * sum_cycles + (splits_ > 1 ? parts + join_cycles : 0);
  }

 private:
  int64_t points() const { return params_.rows * params_.columns; }
  int64_t sums() const { return t_.channels * (p_.taps() + 1); }

  // A plane's loads are in flight together. Values of 16 bits are then widened a few rows at a time.
  int64_t registers() const {
    const auto words = [&](int64_t columns, int64_t vector) {
      return vector == 1 ? columns * ceil_div(t_.channels * size_, 4) : ceil_div(columns * size_, 4);
    };
    const int64_t widened = size_ == 2 ? (p_.h().filter - 1) * t_.width.inputs * t_.channels : 0;
    return spare_registers + sums() + widened + t_.height.inputs * words(t_.width.inputs, t_.input_vector) +
           params_.rows * words(params_.columns, t_.gradient_vector);
  }

  const Target& target_;
  const Problem& p_;
  const Params& params_;
  const bool is_nhwc_ = p_.input().layout == Layout::nhwc;
  const int64_t size_ = size_of(p_.input().type);
  ThreadTiling t_{};
  int64_t panels_, tiles_, turns_, splits_;
};

class Depthwise final : public KernelVariant<Params> {
 public:
  std::string name() const override { return "wgrad.depthwise"; }
  std::string summary() const override {
    return "depthwise weight gradients of small filters; a thread keeps all taps in registers";
  }

  Support supports_layer(const Target& target) const override {
    const Problem& p = target.problem;
    if (p.op != Op::wgrad) return Support::no("computes only wgrad");
    if (p.c != p.groups) return Support::no("needs one input channel a group");
    if (p.taps() > most_taps) return Support::no("needs a filter of at most 64 taps");
    const bool is_plain =
        std::ranges::all_of(p.axes, [](const Axis& a) { return a.stride * a.dilation == 1; });
    const bool has_pairs = size_of(p.input().type) == 2 && p.input().layout == Layout::nhwc && p.c % 2 == 0;
    if (is_plain && has_pairs && p.k == p.c && p.taps() > most_taps / 2)
      return Support::no("leaves over 32 taps in 16 bits to the tensor cores");
    return Support::yes();
  }

 private:
  Extras extras() const override { return {.wgrad = true}; }

  Space<Params> space(const Target& target) const override {
    const Problem& p = target.problem;
    const bool is_nhwc = p.input().layout == Layout::nhwc;
    const bool has_vectors = is_nhwc ? p.k == p.c : p.w().dilation == 1;
    const int64_t widest = has_vectors ? widest_dividing(is_nhwc ? p.c : 0, per_vector(p.input().type)) : 1;
    std::vector<int> vectors, lanes = is_nhwc ? std::vector<int>{} : std::vector{1, 2, 4, 8};
    for (int vector = 1; vector <= widest; vector *= 2) {
      vectors.push_back(vector);
      if (!is_nhwc) continue;
      for (const int count : geometry::even_sizes(p.k / vector, {4, 8, 16, 32, 64})) {
        if (std::ranges::count(lanes, count) == 0) lanes.push_back(count);
      }
    }
    return {{"vector", &Params::vector, vectors},
            {"rows", &Params::rows, tile_sizes(p.h(), {1, 2, 3, 4, 8})},
            {"columns", &Params::columns,
             is_nhwc || !has_vectors ? tile_sizes(p.w(), {1, 2, 3, 4, 8}) : std::vector{1, 2, 4, 8, 16}},
            {"channel_lanes", &Params::channel_lanes, lanes},
            {"threads", &Params::threads, {128, 256, 512}}};
  }

  std::optional<double> estimate_us(const Target& target, const Params& params) const override {
    const Design design(target, params);
    if (!design.fits()) return {};
    return design.cycles() / target.cycles_per_us();
  }

  void describe(const Target& target, const Params& params, PlanBuilder& builder) const override {
    const Design design(target, params);
    const int64_t bias_parts = target.problem.bias_from == BiasFrom::gradient ? design.splits() : 0;
    const SplitSums sums = split_sums(target, design.splits(), bias_parts);
    builder.use_kernel_file("variants/wgrad/depthwise/depthwise.cu", design.tiling(), sums);
    launch_and_finish_sums(
        "wgrad_depthwise",
        {.blocks = design.blocks(), .threads = params.threads, .shared_bytes = design.tiling().shared_bytes},
        sums, builder);
  }
};

}  // namespace
}  // namespace convtune::wgrad

namespace convtune {

std::unique_ptr<Variant> make_wgrad_depthwise() { return std::make_unique<wgrad::Depthwise>(); }

}  // namespace convtune
