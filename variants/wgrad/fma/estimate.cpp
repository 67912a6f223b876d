// A rough time for a design of wgrad.fma, which picks its tile and orders its trials.
#include <algorithm>

#include "variants/common/costs.h"
#include "variants/wgrad/fma/design.h"

namespace convtune::wgrad_fma {
namespace {

constexpr double launch_cycles = 2500, join_cycles = 3000, barrier_cycles = 150;
constexpr double step_instructions = 25, tile_instructions = 110, copy_instructions = 6;

double real(int64_t count) { return static_cast<double>(count); }

// A thread's loads from a box, for one step.
double loads_of(const Box& box, int64_t channels, int64_t rows, int64_t length, int64_t most) {
  const int64_t in_row =
      box.is_planar() ? ceil_div(box.lead % box.use_width + length, box.use_width) : length;
  return real(channels / box.channel_run() * rows * std::min(in_row, most));
}

// Of a step's products, those that are made.
double share_beside_padding(const Problem& p, const FmaTiling& t) {
  double share = 1;
  for (int a = 1; a < 3; ++a) {
    if (t.spans_axis[a] == 0) continue;
    const Axis& axis = p.axes[a];
    int64_t inside = 0;
    for (int64_t i = 0; i < axis.out * axis.filter; ++i) {
      const int64_t position = i / axis.filter * axis.stride + i % axis.filter * axis.dilation - axis.pad;
      inside += position >= 0 && position < axis.in ? 1 : 0;
    }
    share *= real(inside) / real(axis.out * axis.filter);
  }
  return share;
}

}  // namespace

double estimate_cycles(const Target& target, const Params& params, const Design& design) {
  const Problem& p = target.problem;
  const FmaTiling& t = design.tiling;
  const int64_t sms = target.device.sm_count, warps = t.block_threads() / 32;
  const int64_t on_sm = ceil_div(design.panels * design.splits, sms);
  const int64_t together = std::min<int64_t>(on_sm, params.blocks);
  const double sums = real(int64_t{params.taps} * params.channels * params.filters);

  const auto window = [&](int a) {
    return (t.points[a] - 1) * (t.input.axes[depth_axis + a].spacing == 1 ? p.axes[a].stride : 1) +
           (t.taps[a] - 1) * p.axes[a].dilation + 1;
  };
  const double share = share_beside_padding(p, t);
  const double inputs = share * loads_of(t.input, params.channels, std::min(window(1), t.points.h * t.taps.h),
                                         window(2), t.points.w * t.taps.w);
  const double gradients = loads_of(t.gradient, params.filters, t.points.h, t.points.w, t.points.w);
  const double biases = p.bias_from == BiasFrom::gradient ? params.filters : 0;
  // Where a warp has a step that is not whole, it goes through that point by point as well.
  double single_points = 0;
  for (int a = 1; a < 3; ++a) {
    const double of_warps =
        real(std::max<int64_t>(32 / t.panel_threads(), 1) * t.points[a]) / real(p.axes[a].out);
    single_points += std::min(of_warps, 1.0) * real(p.axes[a].out % t.points[a] * t.points[3 - a]);
  }
  const double single_loads = real(params.taps * params.channels / t.input.channel_run() + params.filters);
  const double step = (1.08 * share * sums + biases) * real(t.points.volume()) + inputs + gradients +
                      step_instructions + single_points * (sums + single_loads + step_instructions);
  const double step_loads = inputs * design.input_load_cycles + gradients * design.gradient_load_cycles +
                            single_points * single_loads * 2;

  double copies = 0, bytes = 0, requested = 0;
  for (const Box* box : {&t.input, &t.gradient}) {
    int64_t elements = 1;
    for (const BoxAxis& axis : box->axes) elements *= axis.extent;
    const int64_t run = box->axes[box->vector_axis].extent * (box->is_planar() ? 1 : t.threads.group);
    copies += real(elements) / real(32 * box->move_width);
    bytes += 4 * real(elements);
    requested += 4 * real(elements) * (1 + 6 / real(run));
  }
  const double rounds = real(ceil_div(t.tile_steps(), t.threads.slice));
  // Of the busiest scheduler, for one block. A lone warp leaves gaps.
  const int64_t scheduled = ceil_div(together * warps, 4);
  const double pace = (real(scheduled) + 0.35) / real(together);
  const double issuing =
      pace * (rounds * step + tile_instructions + copies * copy_instructions / real(warps));
  const double loading = real(warps) * rounds * step_loads + 2 * copies + bytes / shared_bytes_per_cycle;
  const double fetching = requested / (1.5 * l2_bytes_per_cycle);
  const double waiting = (memory_latency_cycles / real(together) + fetching) / (params.stages - 1);
  const double tile = overlapped({issuing, 1.15 * loading, fetching, design.turns > 1 ? 0.8 * waiting : 0}) +
                      barrier_cycles / real(together);

  const double stored = 4 * sums * real(t.panel_threads());
  const double ending = stored / (0.6 * l2_bytes_per_cycle) +
                        (t.slice_pitch > 0 ? 3 * stored * real(t.threads.slice) / shared_bytes_per_cycle : 0);
  const double start = memory_latency_cycles / real(together) + requested / memory_bytes_per_cycle;
  const double alone = real(together) / real(on_sm);  // later waves overlap
  const double read_bytes = 4 * real(p.input_elements() + p.n * p.out_pixels() * p.k);
  const double per_byte = 1 / (memory_bytes_per_cycle * real(sms));
  double cycles = launch_cycles + real(on_sm) * (0.5 + 0.5 * alone) * (start + ending) +
                  overlapped({real(on_sm * design.turns) * tile, 0.9 * read_bytes * per_byte});
  const bool sums_apart = p.bias_gradients() > 0 && t.bias_parts == 0;
  if (sums_apart) cycles += join_cycles + 4 * real(p.input_elements()) * per_byte;
  if (design.splits > 1 || sums_apart) cycles += join_cycles;
  if (design.splits > 1) cycles += 4 * real(design.splits * p.weight_elements()) * per_byte;
  return cycles;
}

}  // namespace convtune::wgrad_fma
