#include "variants/patch/estimate.h"

#include <algorithm>
#include <cmath>

#include "variants/patch/traffic.h"

namespace convtune::patch {
namespace {

int64_t registers_of(const Design& design, const CostedPath& path) {
  const Problem& p = design.problem();
  const int64_t lane_columns = 2 * design.products(), splits = p.arithmetic == Arithmetic::f32 ? 2 : 1;
  const double held_steps = design.params.weights == in_registers ? path.depth
                            : design.params.weights == streamed   ? path.pass_steps + 1
                                                                  : 0;
  const auto held = static_cast<int64_t>(
      lane_columns * (held_steps * std::sqrt(path.live_share) * splits + p.count(Like::output_channels)));
  const int64_t multiplying = 2 * lane_columns * design.params.strip +
                              splits * (path.fragment_registers + (held_steps == 0 ? 2 * lane_columns : 0));
  const int64_t addressing =
      14 + 18 * splits + (design.fixed() ? 0 : 12) + (design.params.staged == ragged_stage ? 16 : 0);
  return round_up(addressing + held + std::max(multiplying, path.load_registers), 8);
}

// What one tile takes of each of an SM's parts.
struct Demand {
  double products;      // mma.sync over a full step
  double wavefronts;    // of shared memory and L1
  double instructions;  // of all warps
  Traffic read, written;
};

Demand demand_of(const Design& design, const CostedPath& path) {
  const Problem& p = design.problem();
  const Params& params = design.params;
  const Columns& columns = design.columns;
  const double jobs = design.jobs_per_tile() * params.column_warps;
  const double products = path.depth * path.live_share * params.strip * design.products();
  const double outputs = 4.0 * params.strip * design.products();
  const double stores = design.stores_per_job();
  const double weight_wavefronts =
      params.weights == in_registers ? 0 : 2 * path.depth * std::sqrt(path.live_share) * design.products();
  const bool split = p.arithmetic == Arithmetic::f32;

  Demand demand{};
  demand.products = jobs * products * (split ? 3 : 1);
  demand.wavefronts =
      jobs * (path.fragment_wavefronts + weight_wavefronts) + 2 * path.patch_loads + path.patch_bytes / 128.0;
  demand.instructions = jobs * (products * (split ? 7 : 1) + path.fragment_loads + weight_wavefronts / 4 +
                                (split ? 3 * (path.fragment_wavefronts + weight_wavefronts) : 0) +
                                outputs * (2 + traits_of(p.act().kind).instructions) + 2 * stores + 40) +
                        path.patch_instructions + 50.0 * design.warps();
  demand.read = patch_traffic(design);
  if (params.weights == streamed)
    demand.read.sectors += 4 * weight_wavefronts * jobs / std::sqrt(params.pixel_warps);
  demand.written = store_traffic(design);

  if (params.staged != unstaged) {
    const bool ragged = params.staged == ragged_stage;
    const double pieces =
        ragged ? demand.written.sectors / 16 + demand.written.partial_sectors / 2
               : design.box().volume() * columns.box_channels / (32.0 * design.stores.flush_width);
    demand.wavefronts += jobs * stores + 2 * pieces + design.stores.stage_bytes / 64.0;
    demand.instructions += (ragged ? 18 : 5) * pieces + 20.0 * design.warps();
  }
  return demand;
}

// Parts that work at once hide each other, but never wholly.
double overlapped(std::initializer_list<double> clocks) {
  double sum = 0;
  for (const double part : clocks) sum += part * part;
  return std::sqrt(sum);
}

// What a tile takes in a block that has its SM to itself.
double clocks_alone(const Design& design, const CostedPath& path, const Demand& demand) {
  const Params& params = design.params;
  const double working =
      (0.8 * demand.instructions + 1.7 * demand.products + 1.5 * demand.wavefronts) / design.warps();
  const double batches = std::max(1.0, path.patch_loads / design.warps() / 24);
  const double latency = path.asynchronous ? 500 : 650 * batches;
  const double loading = path.asynchronous && params.stages > 1 ? 80 : latency + 0.05 * demand.read.sectors;
  const double streaming = params.weights == streamed ? 240.0 * path.passes * params.jobs : 0;
  return working + loading + streaming + (params.staged == unstaged ? 0 : 70);
}

}  // namespace

std::optional<Residence> occupancy_of(const Design& design, const CostedPath& path) {
  const DeviceInfo& device = design.target.device;
  const Params& params = design.params;
  Residence o{};
  // As `Shared` in shared.cuh.
  o.shared_bytes = (path.asynchronous ? params.stages : 1) * path.patch_bytes +
                   round_up(design.stores.stage_bytes, 128) +
                   (params.weights == in_shared ? params.column_warps * slice_bytes(design, path) : 0);
  const int64_t registers = registers_of(design, path);
  if (o.shared_bytes > device.shared_bytes_per_block || registers > 248) return std::nullopt;

  // Each quarter of an SM has 512 registers a lane, and each block costs 1 KiB of shared memory.
  o.blocks_per_sm = std::min({512 / registers * 4 / design.warps(),
                              std::max<int64_t>(device.shared_bytes_per_sm / (o.shared_bytes + 1024), 1),
                              device.max_threads_per_sm / (warp_size * design.warps()), int64_t{16}});
  if (o.blocks_per_sm == 0) return std::nullopt;
  o.blocks_per_column = std::max<int64_t>(o.blocks_per_sm * device.sm_count / design.columns.blocks, 1);
  o.persistent = !design.fixed() || design.tiles > o.blocks_per_column;
  if (!o.persistent)
    o.blocks_per_sm =
        std::min(o.blocks_per_sm, ceil_div(design.tiles * design.columns.blocks, device.sm_count));

  if (params.stages > 1 && !o.persistent) return std::nullopt;
  if (params.stages > 2 && !(path.asynchronous && design.tiles > 2 * o.blocks_per_column))
    return std::nullopt;
  if (params.weights == streamed && path.passes == 1) return std::nullopt;
  return o;
}

double estimate_us(const Design& design, const CostedPath& path, const Residence& occupancy) {
  const DeviceInfo& device = design.target.device;
  const Params& params = design.params;
  const Demand demand = demand_of(design, path);
  const int64_t blocks = std::min(design.tiles, occupancy.blocks_per_column) * design.columns.blocks;
  const double blocks_per_sm = ceil_div(blocks, device.sm_count);
  const double resident = std::min<double>(blocks_per_sm, occupancy.blocks_per_sm);
  const int64_t whole_rounds = design.tiles / occupancy.blocks_per_column;
  const double tiles_per_sm = std::max<double>(
      ceil_div(design.tiles * design.columns.blocks, device.sm_count), blocks_per_sm * whole_rounds);
  const double rounds =
      ceil_div(design.tiles, occupancy.blocks_per_column) * std::ceil(blocks_per_sm / resident);

  // In clocks, with factors fitted to trials on an H200. Only a multiple of four warps loads the four
  // schedulers evenly.
  const double warps = resident * design.warps(), uneven = 4 * std::ceil(warps / 4) / warps;
  const double memory = 0.046 * static_cast<double>(compulsory_bytes(design.problem())) / device.sm_count;
  const double shared = 0.85 * demand.wavefronts + 0.3 * (demand.read.lines + demand.written.lines);
  const double per_tile =
      overlapped({memory / tiles_per_sm, traffic_clocks(demand.read, demand.written), shared,
                  1.6 * demand.products * uneven, 0.2 * demand.instructions * uneven});
  const double alone = clocks_alone(design, path, demand);
  const double weights = blocks_per_sm * params.column_warps * slice_bytes(design, path) *
                         (params.weights == in_shared      ? 0.023
                          : params.weights == in_registers ? 0.006 * params.pixel_warps
                                                           : 0);
  // The first loads and the last stores of the resident blocks overlap with nothing.
  const double ends = 2600 + 0.06 * alone + weights + (0.12 + 0.08 * resident) * per_tile;
  return (ends + overlapped({tiles_per_sm * per_tile, rounds * alone})) / design.target.cycles_per_us();
}

}  // namespace convtune::patch
