// A rough time for a design of wgrad.fma, which picks its tile and orders its trials.
#include <algorithm>

#include "variants/common/costs.h"
#include "variants/wgrad/fma/design.h"

namespace convtune::wgrad_fma {
namespace {

// These and the factors below were fitted to trials on an H200.
constexpr double launch_cycles = 3000, join_cycles = 3400, barrier_cycles = 100;
constexpr double step_instructions = 35, tile_instructions = 40, copy_instructions = 8;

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

// Of a warp, in one step.
struct StepWork {
  double products, loads, others;  // instructions
  double load_cycles;
};

StepWork step_work(const Problem& p, const Params& params, const Design& design) {
  const FmaTiling& t = design.tiling;
  const auto window = [&](int a) {
    return (t.points[a] - 1) * (t.input.axes[depth_axis + a].spacing == 1 ? p.axes[a].stride : 1) +
           (t.taps[a] - 1) * p.axes[a].dilation + 1;
  };
  const double share = share_beside_padding(p, t), sums = real(params.sums());
  const double inputs = share * loads_of(t.input, params.channels, std::min(window(1), t.points.h * t.taps.h),
                                         window(2), t.points.w * t.taps.w);
  const double gradients = loads_of(t.gradient, params.filters, t.points.h, t.points.w, t.points.w);
  const double biases = p.bias_from == BiasFrom::gradient ? real(params.filters * t.points.volume()) : 0;
  // Where a warp has a step that is not whole, it goes through that point by point as well.
  double single_points = 0;
  for (int a = 1; a < 3; ++a) {
    const double of_warps =
        real(std::max<int64_t>(32 / t.panel_threads(), 1) * t.points[a]) / real(p.axes[a].out);
    single_points += std::min(of_warps, 1.0) * real(p.axes[a].out % t.points[a] * t.points[3 - a]);
  }
  const double single_loads = real(params.taps * params.channels / t.input.channel_run() + params.filters);
  return {.products = share * sums * real(t.points.volume()),
          .loads = inputs + gradients,
          .others = biases + single_points * (sums + single_loads + step_instructions),
          .load_cycles = inputs * design.input_load_cycles + gradients * design.gradient_load_cycles +
                         single_points * single_loads * 2};
}

// Of a block, for one tile.
struct Traffic {
  double copies = 0;  // of whole warps
  double bytes = 0;
  double runs = 0;  // of adjacent bytes

  void add(const Box& box, int64_t all_channels, int64_t row_pixels) {
    const BoxAxis &channels = box.axes[channel_axis], &row = box.axes[width_axis];
    const double elements = real(box.volume());
    int64_t run = box.is_planar() ? row.extent : channels.extent * box.axes[group_axis].extent;
    if (box.is_planar() && row.extent >= row_pixels) run *= box.axes[height_axis].extent;
    if (!box.is_planar() && run >= all_channels && row.spacing == 1) run *= row.extent;
    copies += elements / real(32 * box.move_width);
    bytes += 4 * elements;
    runs += elements / real(run);
  }
};

}  // namespace

double estimate_cycles(const Target& target, const Params& params, const Design& design) {
  const Problem& p = target.problem;
  const FmaTiling& t = design.tiling;
  const int64_t sms = target.device.sm_count, warps = t.block_threads() / 32;
  const int64_t on_sm = ceil_div(design.panels * design.splits, sms);
  const int64_t resident = std::min<int64_t>(on_sm, params.blocks);
  const double together = real(resident), rounds = real(ceil_div(t.tile_steps(), t.threads.slice));
  const StepWork step = step_work(p, params, design);
  Traffic traffic;
  traffic.add(t.input, p.c, p.w().in);
  traffic.add(t.gradient, p.k, p.w().out);

  // Of the busiest scheduler, for one block. Few warps leave gaps, and more so if they share their barriers.
  const double pace = (real(ceil_div(resident * warps, 4)) + 0.25) / together * (1 + 0.13 / together);
  const double issuing =
      pace * (rounds * (1.02 * step.products + 0.6 * step.loads + step.others + step_instructions) +
              tile_instructions + traffic.copies * copy_instructions / real(warps));
  const double loading = 0.7 * (real(warps) * rounds * step.load_cycles + 2 * traffic.copies +
                                traffic.bytes / shared_bytes_per_cycle);
  const double fetching = (traffic.bytes + 100 * traffic.runs) / 80;
  const double waiting =
      design.turns > 1 ? 0.4 * (memory_latency_cycles / together + fetching) / (params.stages - 1) : 0;
  const double tile = overlapped({issuing, loading, fetching, waiting}) + barrier_cycles / together;

  const double stored = 4 * real(params.sums() * t.panel_threads());
  const double ending =
      stored / 80 + (t.slice_pitch > 0 ? 2.2 * stored * real(t.threads.slice) / shared_bytes_per_cycle : 0);
  const double start = memory_latency_cycles / together +
                       0.55 * real(std::min<int64_t>(params.stages - 1, design.turns)) * fetching;
  const double per_byte = 1 / (memory_bytes_per_cycle * real(sms));
  const double read_bytes = 4 * real(p.input_elements() + p.n * p.out_pixels() * p.k);
  // The last tiles are multiplied when all else has come.
  const double memory =
      0.65 * read_bytes * per_byte * (1 + 60 * traffic.runs / traffic.bytes) + 0.6 * together * tile;
  // Later waves overlap the ends of earlier ones.
  double cycles = launch_cycles + (real(on_sm) + together) / 2 * (start + ending) +
                  overlapped({real(on_sm * design.turns) * tile, design.turns > 1 ? memory : 0});
  const bool sums_apart = p.bias_gradients() > 0 && t.bias_parts == 0;
  if (sums_apart) cycles += join_cycles + 4 * real(p.input_elements()) * per_byte;
  if (design.splits > 1 || sums_apart) cycles += join_cycles;
  if (design.splits > 1) cycles += 0.5 * 4 * real(design.splits * p.weight_elements()) * per_byte;
  return cycles;
}

}  // namespace convtune::wgrad_fma
