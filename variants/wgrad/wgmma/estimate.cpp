// The constants are fitted to timings on an H200.
#include <algorithm>
#include <cmath>

#include "variants/common/costs.h"
#include "variants/wgrad/wgmma/design.h"

namespace convtune::wgrad::hopper {
namespace {

constexpr double launch_cycles = 3600, cluster_cycles = 900, join_cycles = 2800, padding_cycles = 3000;
constexpr double tile_cycles = 60, batch_cycles = 130, least_product_cycles = 14;
constexpr double copy_bytes_per_cycle = 60, row_cycles = 0.8, copy_latency_cycles = 1000;
constexpr double remote_bytes_per_cycle = 22, store_bytes_per_cycle = 28, operand_bytes_per_cycle = 118,
                 summed_cycles = 250;

double real(int64_t count) { return static_cast<double>(count); }

}  // namespace

double estimate_cycles(const Target& target, const Params& params, const Design& design) {
  const Problem& p = target.problem;
  const Tiling& t = design.tiling;
  const int64_t splits = design.parts * params.cluster, element_bytes = size_of(p.input().type);
  const double sms = target.device.sm_count, turns = real(ceil_div(design.tiles, splits));
  const double waves = real(ceil_div(design.panels * splits, resident_blocks(target.device, params.cluster)));

  double bytes = 0, rows = 0;
  for (const Slabs& slabs : {t.patch, t.gradient}) {
    bytes += real(slabs.count * slabs.landing_bytes);
    rows += real(slabs.count * slabs.landing_bytes / slabs.row_bytes);
  }
  const double copying = std::max(bytes / copy_bytes_per_cycle, rows * row_cycles);
  const double products = real(t.steps * t.strip * params.products * params.warpgroups);
  const double own_loads = real(t.loads() * params.products);
  const double product = std::max(params.columns / 2.0, least_product_cycles);
  const double gathering =
      (p.input().layout == Layout::nchw && element_bytes == 2 ? 32 : 16) * design.conflicts;
  const double summed_bytes =
      p.bias_from == BiasFrom::gradient ? real(t.points() * t.bias_channels * element_bytes) : 0;
  const double sharing = (products * params.columns * 32 + own_loads * params.warpgroups * gathering * 128 +
                          bytes + summed_bytes) /
                         operand_bytes_per_cycle;
  const double alone = real(ceil_div(t.loads(), t.batch)) * batch_cycles + own_loads * gathering;
  const double summing = std::ceil(summed_bytes / (4 * 16 * bias_threads)) * summed_cycles;
  const double waiting = (copy_latency_cycles + copying) / real(std::max<int64_t>(t.stages - 1, 1));
  const double multiplying = std::max({products * product, sharing, alone, summing}) + tile_cycles;
  const double tile = overlapped({multiplying, copying, turns > real(t.stages) ? waiting : 0});

  const double sum_bytes = 4 * real(t.channels * t.taps() * params.columns);
  const double stored_bytes =
      sum_bytes / params.cluster * (design.parts > 1 ? 1 : real(size_of(p.output().type)) / 4);
  const double ending = 2 * sum_bytes / shared_bytes_per_cycle + stored_bytes / store_bytes_per_cycle +
                        (params.cluster > 1 ? cluster_cycles + sum_bytes * (params.cluster - 1) /
                                                                   params.cluster / remote_bytes_per_cycle
                                            : 0);
  const bool joins_bias = p.bias_from == BiasFrom::input && design.tap_boxes > 1;
  const double joining = design.parts > 1 ? join_cycles + 4 * real(design.parts * p.weight_elements()) /
                                                              (memory_bytes_per_cycle * sms)
                                          : (joins_bias ? join_cycles : 0);

  const double input_bytes = real(p.input_elements() * element_bytes),
               gradient_bytes = real(p.n * p.out_pixels() * p.k * element_bytes);
  const double memory = (input_bytes + gradient_bytes) / (memory_bytes_per_cycle * sms);
  double padding = 0;
  for (const auto& [tensor, size] : {std::pair(Like::input, input_bytes), {Like::gradient, gradient_bytes}}) {
    if (row_factor(target, tensor) * element_bytes % 16 != 0)
      padding += padding_cycles + 2 * size / (memory_bytes_per_cycle * sms);
  }
  return launch_cycles + padding + overlapped({waves * (turns - 1) * tile, memory}) +
         waves * (copy_latency_cycles + copying + multiplying + ending) + joining;
}

}  // namespace convtune::wgrad::hopper
