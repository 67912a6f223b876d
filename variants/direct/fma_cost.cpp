// A rough time for a config of direct.fma, which orders its trials. Its constants started from the
// hardware's rates and were adjusted to trials on an H200.
#include <algorithm>
#include <cmath>

#include "variants/direct/fma_shape.h"

namespace convtune::direct {
namespace {

// How many different values of each thread coordinate one warp holds.
struct WarpSpread {
  double parts, banks, tiles;

  WarpSpread(const FmaParams& f, const FmaShape& s) {
    const auto fit = [](int64_t count, double before) { return std::clamp(32 / before, 1.0, 1.0 * count); };
    double& first = s.pixels_first ? tiles : parts;
    double& last = s.pixels_first ? parts : tiles;
    first = fit(s.pixels_first ? s.pixel_threads : f.split, 1);
    banks = fit(s.filter_threads, first);
    last = fit(s.pixels_first ? f.split : s.pixel_threads, first * banks);
  }
};

// One access of a warp, as `segments` separate stretches of `bytes` each.
struct Access {
  double segments, bytes;

  double sectors() const { return segments * std::ceil(bytes / 32); }
  double l1_cycles(double lane_bytes) const {
    return std::max(
        {1.0, lane_bytes * 0.16, segments * std::ceil(bytes / 128) * 0.69, segments * bytes * 0.0073});
  }
};

Access input_access(const Problem& p, const FmaParams& f, const FmaShape& s, const WarpSpread& warp) {
  const double size = size_of(p.input().type), tile_inputs = s.tile_inputs(p, f);
  const double groups = std::clamp(warp.banks * f.filters / p.k_per_group(), 1.0, 1.0 * p.groups);
  if (p.input().layout == Layout::nchw || p.c == 1) {
    const double in_row = std::min<double>(warp.tiles, s.w.tiles(p.w().out));
    return {warp.parts * groups * warp.tiles / in_row, in_row * tile_inputs * size};
  }
  const double bytes = (warp.parts * f.vector + (groups - 1) * p.c_per_group()) * size;
  const double tile_bytes = tile_inputs * p.c * size;
  return tile_bytes < 128 ? Access{1, warp.tiles * tile_bytes} : Access{warp.tiles, bytes};
}

double store_sectors(const Problem& p, const FmaParams& f, const FmaShape& s, const WarpSpread& warp) {
  const double run_bytes = s.run * size_of(p.output().type);
  const double tile_run = s.planar_output ? s.w.outputs() : f.filters;
  const double joined = std::min(warp.parts * s.run, tile_run);
  // Neighbouring tiles or banks continue a stretch only if this one covers its own share of it.
  const double neighbours = !s.planar_output ? warp.banks : s.w.phase_groups == 1 ? warp.tiles : 1;
  const double stretch = joined * size_of(p.output().type) * (joined == tile_run ? neighbours : 1);
  return Access{32 * run_bytes / stretch, stretch}.sectors();
}

// What one warp does in its life.
struct WarpWork {
  double instructions, l1_cycles, code, l2_bytes;
};

WarpWork warp_work(const Problem& p, const FmaParams& f, const FmaShape& s) {
  const WarpSpread warp(f, s);
  const double loads = s.h.slots * (s.row_vector > 1 ? ceil_div(s.w.slots, s.row_vector) + 0.5 : s.w.slots);
  const double conversions = size_of(p.input().type) == 2 ? s.step_inputs : 0;
  const double step = s.step_fmas + 1.0 * loads + 0.38 * s.step_inputs + conversions + 0.99 * s.step_pieces;
  const Access load = input_access(p, f, s, warp);
  const double load_cycles = load.l1_cycles(f.vector * s.row_vector * size_of(p.input().type));
  const double piece_cycles = std::max(s.piece * 0.35, warp.parts * warp.banks * s.piece / 32);

  const double runs = ceil_div(s.sums / s.run, f.split), joins = f.split > 1 ? runs * f.split : 0;
  const double ending = 71.0 + runs * (3 * s.run + (f.split > 1 ? 14.0 : 4)) + joins * (s.run + 2);
  const double sectors = store_sectors(p, f, s, warp) * s.sums / s.run / f.split;
  const double copies = f.staged != 0 ? s.block_weights / 4.0 / s.threads : 0;
  return {.instructions = s.steps * (step + 10.0 / s.depth) + ending + 3 * copies,
          .l1_cycles = s.steps * (loads * load_cycles + s.step_pieces * piece_cycles) + 0.71 * joins * s.run +
                       0.5 * sectors + 5.6 * copies,
          .code = s.depth * step + ending,
          .l2_bytes = 17.0 * sectors + 2.0 * s.steps * loads * load.sectors()};
}

// The input that a block's tiles read. L1 serves most of what they share.
double block_input_bytes(const Problem& p, const FmaParams& f, const FmaShape& s) {
  const double in_row = std::min(s.pixel_threads, s.w.tiles(p.w().out)), tile_rows = s.pixel_threads / in_row;
  const double step_w = f.columns * (p.is_transposed() ? 1 : p.w().stride);
  const double step_h = f.rows * (p.is_transposed() ? 1 : p.h().stride);
  const double width = std::min<double>((in_row - 1) * step_w + s.w.slots * s.w.chunks, p.w().in);
  const double height = (tile_rows - 1) * step_h + std::min(s.h.slots + s.h.chunks - 1, p.h().in);
  const double groups = std::clamp(1.0 * s.filter_threads * f.filters / p.k_per_group(), 1.0, 1.0 * p.groups);
  return width * height * s.d.chunks * groups * p.c_per_group() * size_of(p.input().type);
}

}  // namespace

double fma_time_us(const Target& target, const FmaParams& f, const FmaShape& s) {
  const Problem& p = target.problem;
  const DeviceInfo& device = target.device;
  const WarpWork work = warp_work(p, f, s);
  const int64_t warps = ceil_div(s.threads, 32), per_sm = ceil_div(s.blocks, device.sm_count);
  const int64_t resident = std::clamp<int64_t>(
      std::min({device.max_threads_per_sm / (32 * warps), 2048 / (warps * round_up(s.registers, 8)),
                device.shared_bytes_per_sm / (s.shared_bytes + 1024)}),
      1, 32);

  const double issue_us = ceil_div(per_sm * warps, 4) * work.instructions / target.cycles_per_us();
  const double l1_us = per_sm * warps * work.l1_cycles / target.cycles_per_us();
  const double block_bytes =
      0.44 * block_input_bytes(p, f, s) + 2.6 * s.block_weights + warps * work.l2_bytes;
  const double l2_us = per_sm * block_bytes / 36 / target.cycles_per_us();
  const double dram_us = 0.79 * static_cast<double>(compulsory_bytes(p)) / 4.5e6;

  // A wave waits for each round of loads, and for each further batch of weights that registers cannot hold.
  const double weight_wait_us = f.staged != 0 ? 0.065 : 0.0017 * s.steps * s.step_pieces * s.piece;
  const double wave_us = 0.12 + 0.2 * ceil_div(s.steps, s.depth) + weight_wait_us +
                         (f.split > 1 ? 0.048 : 0) + work.instructions / target.cycles_per_us();
  const double latency_us = std::max(1.0, 1.0 * per_sm / resident) * wave_us;

  // The limits overlap, though never perfectly, and nothing hides the fetching of code.
  const double limits = std::hypot(std::hypot(issue_us, l1_us), std::hypot(l2_us, dram_us), latency_us);
  return 0.77 + 0.00015 * work.code + 0.0045 * per_sm + 0.2 * wave_us + 0.17 * l1_us + 0.084 * l2_us +
         0.14 * issue_us + limits;
}

}  // namespace convtune::direct
