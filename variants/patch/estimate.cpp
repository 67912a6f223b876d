#include "variants/patch/estimate.h"

#include <algorithm>
#include <cmath>

namespace convtune::patch {
namespace {

int64_t registers_of(const Design& design, const Feed& feed) {
  const Problem& p = design.problem();
  const int64_t lane_columns = 2 * design.products();
  const int64_t held_steps = design.params.weights == in_registers ? feed.passes * feed.pass_steps
                             : design.params.weights == streamed   ? feed.pass_steps + 1
                                                                   : 0;
  const int64_t splits = p.dtype == DType::f32 ? 2 : 1;
  const int64_t held = lane_columns * (held_steps * splits + p.bias + p.scale + p.has_slopes());
  const int64_t multiplying = 2 * lane_columns * design.params.strip +
                              splits * (feed.fragment_registers + (held_steps == 0 ? 2 * lane_columns : 0));
  return round_up(
      18 + 16 * splits + (design.fixed() ? 0 : 12) + held + std::max(multiplying, feed.load_registers), 8);
}

double activation_instructions(Act act) {
  switch (act) {
    case Act::none: return 0;
    case Act::relu: return 1;
    case Act::relu6:
    case Act::prelu:
    case Act::prelu_per_channel: return 2;
    case Act::hardswish: return 3;
    default: return 10;
  }
}

// The 32-byte sectors that one direct store of a warp touches.
double sectors_per_store(const Design& design) {
  const Problem& p = design.problem();
  const bool planar = p.out_layout == Layout::nchw;
  const int64_t pixel_bytes = (planar ? 1 : p.k) * design.out_size();
  const int64_t point_bytes = design.row().phases * pixel_bytes,
                strip_bytes = design.params.strip * point_bytes;
  const int64_t lane_bytes = design.stores.columns * design.out_size();
  const double ragged = design.row().out * pixel_bytes % 32 == 0 && design.row().shift == 0 ? 0 : 0.7;
  // The lanes of a quad write to different rows or channels, or else side by side.
  if (planar && lane_bytes == point_bytes) return 4 * std::min(8.0, std::ceil(strip_bytes / 4.0) + ragged);
  if (point_bytes < 4 * lane_bytes && design.columns.phases > 1)
    return 4 * std::min(8.0, std::ceil(strip_bytes / 4.0) + ragged);
  const int64_t quad_bytes = 4 * std::max(lane_bytes, 2 * design.out_size());
  const bool aligned =
      point_bytes % 32 == 0 && (planar || design.columns.bundle_outputs * design.out_size() % 32 == 0);
  return std::min(8 * (std::ceil(quad_bytes / 32.0) + (aligned || quad_bytes < 32 ? 0 : 0.5)),
                  planar ? 32 : strip_bytes / 4.0 + 1);
}

// The sectors under a box of a tensor with `all_channels`.
double sectors_of(const Box& box, int64_t channels, int64_t all_channels, int64_t size, Layout layout) {
  const int64_t run = layout == Layout::nchw     ? box[2]
                      : channels == all_channels ? box[2] * channels
                                                 : channels;
  const double runs = static_cast<double>(volume(box) * channels) / run;
  return runs * (run * size / 32.0 + (run * size % 32 == 0 ? 0.1 : 0.9));
}

// What one tile takes of each of an SM's parts.
struct Demand {
  double products;      // mma.sync over a full step
  double wavefronts;    // of shared memory and L1
  double instructions;  // of all warps
  double read_sectors, written_sectors;
};

Demand demand_of(const Design& design, const Feed& feed) {
  const Problem& p = design.problem();
  const Params& params = design.params;
  const Columns& columns = design.columns;
  const double jobs = design.jobs_per_tile() * params.column_warps;
  const double products = feed.depth * params.strip * design.products();
  const double outputs = 4.0 * params.strip * design.products();
  const double stores = outputs / (design.stores.points * design.stores.columns);
  const double weight_wavefronts = params.weights == in_registers ? 0 : 2 * feed.depth * design.products();
  const bool split = p.dtype == DType::f32;

  Demand demand{};
  demand.products = jobs * products * (split ? 3 : 1);
  demand.wavefronts =
      jobs * (feed.fragment_wavefronts + weight_wavefronts) + 2 * feed.patch_loads + feed.patch_bytes / 128.0;
  demand.instructions = jobs * (products * (split ? 7 : 1) + feed.fragment_loads + weight_wavefronts / 4 +
                                (split ? 3 * (feed.fragment_wavefronts + weight_wavefronts) : 0) +
                                outputs * (2 + activation_instructions(p.act.kind)) + 2 * stores + 40) +
                        feed.patch_instructions + 50.0 * design.warps();
  demand.read_sectors = sectors_of(feed.patch, columns.bundles_per_block * columns.bundle_inputs, p.c,
                                   design.in_size(), p.layout);
  if (params.weights == streamed)
    demand.read_sectors += 4 * weight_wavefronts * jobs / std::sqrt(params.pixel_warps);

  if (params.staged != 0) {
    const double pieces = volume(design.box()) * columns.box_channels / (32.0 * design.stores.flush_width);
    demand.wavefronts += jobs * stores + 2 * pieces + design.stores.stage_bytes / 64.0;
    demand.instructions += 5 * pieces + 20.0 * design.warps();
    demand.written_sectors =
        sectors_of(design.box(), columns.box_channels, p.k, design.out_size(), p.out_layout);
  } else {
    demand.written_sectors = jobs * stores * sectors_per_store(design);
    demand.wavefronts += demand.written_sectors / 2;
  }
  return demand;
}

// Parts that work at once hide each other, but never wholly.
double overlapped(std::initializer_list<double> clocks) {
  double sum = 0;
  for (const double part : clocks) sum += part * part * part;
  return std::cbrt(sum);
}

}  // namespace

std::optional<Occupancy> occupancy_of(const Design& design, const Feed& feed) {
  const DeviceInfo& device = design.target.device;
  const Params& params = design.params;
  Occupancy o{};
  o.slice_bytes = feed.passes * feed.pass_steps * design.products() * 256;
  o.stage_offset = (feed.asynchronous ? params.stages : 1) * feed.patch_bytes;
  o.weights_offset = o.stage_offset + round_up(design.stores.stage_bytes, 128);
  o.shared_bytes = o.weights_offset + (params.weights == in_shared ? params.column_warps * o.slice_bytes : 0);
  const int64_t registers = registers_of(design, feed);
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
  if (params.stages > 2 && !(feed.asynchronous && design.tiles > 2 * o.blocks_per_column))
    return std::nullopt;
  if (params.weights == streamed && feed.passes == 1) return std::nullopt;
  return o;
}

double estimate_us(const Design& design, const Feed& feed, const Occupancy& occupancy) {
  const DeviceInfo& device = design.target.device;
  const Params& params = design.params;
  const Demand demand = demand_of(design, feed);
  const int64_t blocks = std::min(design.tiles, occupancy.blocks_per_column) * design.columns.blocks;
  const double blocks_per_sm = ceil_div(blocks, device.sm_count);
  const double resident = std::min<double>(blocks_per_sm, occupancy.blocks_per_sm);
  const double tiles_per_sm =
      std::max<double>(ceil_div(design.tiles * design.columns.blocks, device.sm_count),
                       blocks_per_sm * (design.tiles / occupancy.blocks_per_column));
  const double rounds =
      ceil_div(design.tiles, occupancy.blocks_per_column) * std::ceil(blocks_per_sm / resident);

  // In clocks. An SM's four schedulers are evenly loaded only by a multiple of four warps.
  const double warps = resident * design.warps(), uneven = 4 * std::ceil(warps / 4) / warps;
  const double memory = static_cast<double>(compulsory_bytes(design.problem())) / (18.0 * device.sm_count);
  const double weight_bytes = params.weights == streamed ? 0 : params.column_warps * occupancy.slice_bytes;
  const double traffic = tiles_per_sm * (0.8 * demand.read_sectors + 1.2 * demand.written_sectors);
  const double throughput =
      overlapped({memory, traffic, tiles_per_sm * demand.products * 1.7 * uneven,
                  tiles_per_sm * demand.wavefronts, tiles_per_sm * demand.instructions * 0.3 * uneven});

  // What a block takes for a tile if it has the SM to itself.
  const double loading = feed.asynchronous ? 1 : std::max(1.0, feed.patch_loads / design.warps() / 24);
  const double alone =
      (2.5 * demand.instructions + 5 * demand.products) / design.warps() +
      (params.stages > 1 ? (feed.asynchronous ? 100 : 700 * loading + 0.8 * demand.read_sectors)
                         : 1000 * loading + 0.8 * demand.read_sectors) +
      200 * params.staged;
  const double start =
      2500 + 0.3 * alone + blocks_per_sm * weight_bytes / 50 + 0.3 * throughput / tiles_per_sm;
  return (start + overlapped({throughput, rounds * alone})) / 1755;
}

}  // namespace convtune::patch
