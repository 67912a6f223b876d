// The constants are fitted to timings of some five hundred configs on an H200.
#include <algorithm>
#include <cmath>

#include "variants/common/costs.h"
#include "variants/wgrad/wgmma/design.h"

namespace convtune::wgrad::hopper {
namespace {

constexpr double launch_cycles = 2200, block_cycles = 2400, cluster_cycles = 650,
                 further_launch_cycles = 2400;
// Of a copy: a row costs more if it straddles the lines of the cache.
constexpr double copy_bytes_per_cycle = 116, row_cycles = 0.76, straddling_share = 2.5,
                 copy_latency_cycles = 1000;
constexpr double column_cycles = 0.4, least_product_cycles = 11.5, operand_bytes_per_cycle = 81;
// For each fragment: in shared memory, and to issue.
constexpr double matrix_cycles = 16, gather_cycles = 33;
constexpr double matrix_issue_cycles = 27, gather_issue_cycles = 35, bias_issue_cycles = 18;
constexpr double batch_cycles = 90, tile_cycles = 40, drain_cycles = 100, summing_cycles = 300;
constexpr double staged_bytes_per_cycle = 92, reordering_share = 3, remote_bytes_per_cycle = 30;
constexpr double store_bytes_per_cycle = 32, join_bytes_per_cycle = 62, read_bytes_per_cycle = 22.4;
constexpr double rereading_share = 0.05, cluster_reading_share = 1.13;

// Within a tile, activities overlap better than overlapped() says.
double interleaved(std::initializer_list<double> cycles) {
  double sum = 0;
  for (const double value : cycles) sum += value * value * value * value * value * value;
  return std::cbrt(std::sqrt(sum));
}

class Estimate {
 public:
  Estimate(const Target& target, const Params& params, const Design& design)
      : target_(target), params_(params), design_(design) {}

  double cycles() const {
    const int64_t splits = design_.parts * params_.cluster;
    const double turns = real(ceil_div(design_.tiles, splits));
    const double waves =
        real(ceil_div(design_.panels * splits, resident_blocks(target_.device, params_.cluster)));
    const double copy = copying(t_.patch, p_.c_per_group(), t_.channels) +
                        copying(t_.gradient, p_.k_per_group(), params_.columns);
    const double wait = turns > real(t_.stages) ? (copy_latency_cycles + copy) / real(t_.stages - 1) : 0;
    const double products = multiplying();
    const double tiles = waves * ((turns - 1) * interleaved({products, copy, wait}) + products);
    return launch_cycles + std::hypot(tiles, reading()) + waves * (block_cycles + copy + ending()) +
           other_launches();
  }

 private:
  double copying(const Slabs& slabs, int64_t channels, int64_t panel_channels) const {
    const auto fills_rows = [&](int64_t count) { return count * element_bytes_ % slabs.row_bytes == 0; };
    const bool straddles =
        !is_planar_ && !(fills_rows(channels) && (panel_channels >= channels || fills_rows(panel_channels)));
    return real(slabs.count * slabs.landing_bytes) *
           (1 / copy_bytes_per_cycle +
            row_cycles * (straddles ? straddling_share : 1) / real(slabs.row_bytes));
  }

  double multiplying() const {
    const double products = real(t_.steps * t_.strip * params_.products * params_.warpgroups);
    const double own_fragments = real(t_.loads() * params_.products);
    const double summed_bytes =
        p_.bias_from == BiasFrom::gradient ? real(t_.points() * t_.bias_channels * element_bytes_) : 0;
    const double fragment =
        (is_planar_ && element_bytes_ == 2 ? gather_cycles : matrix_cycles) * design_.conflicts;
    const double issuing = own_fragments * ((is_planar_ ? gather_issue_cycles : matrix_issue_cycles) +
                                            (t_.sums(BiasFrom::input) ? bias_issue_cycles : 0));
    // A tile of a single load has no other to hide it.
    return tile_cycles / params_.warpgroups + (t_.loads() == 1 ? drain_cycles : 0) +
           interleaved({products * std::max(params_.columns * column_cycles, least_product_cycles),
                        (products * params_.columns * 32 + summed_bytes) / operand_bytes_per_cycle +
                            own_fragments * params_.warpgroups * fragment,
                        issuing * params_.warpgroups,
                        issuing + real(ceil_div(t_.loads(), t_.batch)) * batch_cycles,
                        std::ceil(summed_bytes / (bias_cells_at_once * 16 * bias_threads)) * summing_cycles});
  }

  double reading() const {
    const double copied = real(design_.panels) * real(design_.tiles) * real(t_.landing_bytes());
    return (bytes_of(Like::input) + bytes_of(Like::gradient) + rereading_share * copied) /
           (read_bytes_per_cycle * sms_) * (params_.cluster > 1 ? cluster_reading_share : 1);
  }

  double ending() const {
    const bool has_parts = design_.parts > 1, stores_kcrs = !has_parts && p_.output().layout == Layout::nchw;
    const double sums = real(t_.channels * t_.taps() * params_.columns);
    const int64_t stored_bytes = has_parts ? 4 : size_of(p_.output().type);
    double cycles = sums * real(stored_bytes) / params_.cluster / store_bytes_per_cycle;
    if (params_.cluster > 1 || is_planar_ || stores_kcrs || stored_bytes < 4)
      cycles += 4 * sums / staged_bytes_per_cycle *
                (stores_kcrs != is_planar_ && t_.taps() > 1 ? reordering_share : 1);
    if (params_.cluster > 1)
      cycles += cluster_cycles + 4 * sums * (params_.cluster - 1) / params_.cluster / remote_bytes_per_cycle;
    return cycles;
  }

  double other_launches() const {
    const auto pass = [&](double bytes) {
      return further_launch_cycles + bytes / (memory_bytes_per_cycle * sms_);
    };
    double cycles = 0;
    for (const Like tensor : {Like::input, Like::gradient}) {
      if (row_factor(target_, tensor) * element_bytes_ % 16 != 0) cycles += pass(2 * bytes_of(tensor));
    }
    const bool sums_apart = !t_.sums(p_.bias_from);
    if (sums_apart) cycles += pass(bytes_of(Like::input));
    if (design_.parts > 1)
      cycles += 4 * real(design_.parts) * real(p_.weight_elements()) / (join_bytes_per_cycle * sms_);
    if (design_.parts > 1 || sums_apart || (t_.sums(BiasFrom::input) && design_.tap_boxes > 1))
      cycles += further_launch_cycles;
    return cycles;
  }

  double bytes_of(Like tensor) const {
    return real((tensor == Like::input ? p_.input_elements() : p_.n * p_.out_pixels() * p_.k) *
                element_bytes_);
  }

  const Target& target_;
  const Params& params_;
  const Design& design_;
  const Problem& p_ = target_.problem;
  const Tiling& t_ = design_.tiling;
  const bool is_planar_ = p_.input().layout == Layout::nchw;
  const int64_t element_bytes_ = size_of(p_.input().type);
  const double sms_ = target_.device.sm_count;
};

}  // namespace

double estimate_cycles(const Target& target, const Params& params, const Design& design) {
  return Estimate(target, params, design).cycles();
}

}  // namespace convtune::wgrad::hopper
