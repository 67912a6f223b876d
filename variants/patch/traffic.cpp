#include "variants/patch/traffic.h"

#include <algorithm>
#include <numeric>

namespace convtune::patch {
namespace {

// The mean for a run of memory that starts on a multiple of `alignment` bytes.
Traffic run_traffic(int64_t bytes, int64_t alignment) {
  const int64_t common = std::gcd(bytes, alignment);
  const auto units = [&](int64_t unit) {
    return 1 + static_cast<double>(bytes - std::gcd(common, unit)) / unit;
  };
  return {units(128), units(32), std::min(units(32), 2 - std::gcd(common, 32) / 16.0)};
}

struct Tensor {
  Layout layout;
  int64_t element_bytes, channels, height, width;

  int64_t pixel_bytes() const { return (layout == Layout::nchw ? 1 : channels) * element_bytes; }
};

// A box that starts on a multiple of `step` pixels.
Traffic traffic_of(const Tensor& tensor, Box box, int64_t channels, int64_t step) {
  box = {box.d, std::min(box.h, tensor.height), std::min(box.w, tensor.width)};
  const int64_t pixel_bytes = tensor.pixel_bytes();
  if (tensor.layout != Layout::nchw && channels < tensor.channels)
    return run_traffic(channels * tensor.element_bytes, pixel_bytes) * box.volume();
  const bool joined = box.w == tensor.width;
  const int64_t run = (joined ? box.h : 1) * box.w;
  const int64_t alignment = joined ? tensor.height * tensor.width : std::gcd(step, tensor.width);
  return run_traffic(run * pixel_bytes, alignment * pixel_bytes) *
         (static_cast<double>(box.volume() * (tensor.layout == Layout::nchw ? channels : 1)) / run);
}

Tensor output_of(const Design& design) {
  const Problem& p = design.problem();
  return {p.output().layout, design.out_size(), p.k, design.windows.h.out, design.row().out};
}

// One store of a warp, straight from its fragments: eight strips, each with a quad of lanes.
Traffic direct_store_traffic(const Design& design) {
  const bool planar = design.problem().output().layout == Layout::nchw;
  const int64_t size = design.out_size(), pixel_bytes = output_of(design).pixel_bytes();
  const int64_t point_bytes = design.row().phases * pixel_bytes,
                strip_bytes = design.params.strip * point_bytes;
  const int64_t lane_bytes = design.stores.points * design.stores.columns * size;
  // A quad writes side by side, or to four channels or rows.
  const bool side_by_side = planar || design.columns.phases > 1
                                ? 2 * point_bytes >= 4 * lane_bytes && design.stores.points == 1
                                : true;
  const int64_t quad_bytes = side_by_side ? std::min(4 * lane_bytes, point_bytes) : lane_bytes;

  const int64_t strips = std::min<int64_t>(design.strips_per_row(), 8);
  const int64_t row_alignment =
      std::gcd(std::gcd(design.row().out, design.row().shift), design.box().w) * pixel_bytes;
  const Traffic together = run_traffic(strips * strip_bytes, row_alignment) * (8.0 / strips);
  const int64_t bundle_bytes = planar ? point_bytes : design.columns.bundle_outputs * size;
  const int64_t slice_bytes = design.columns.slices_per_bundle > 1 ? design.params.columns * size : 0;
  Traffic apart = run_traffic(quad_bytes, std::gcd(std::gcd(row_alignment, bundle_bytes), slice_bytes)) * 8;
  apart.lines = std::min(apart.lines, together.lines);
  apart.sectors = std::min(apart.sectors, together.sectors);
  apart.partial_sectors = design.stores.columns == 1 && side_by_side
                              ? apart.sectors
                              : std::min(apart.partial_sectors, apart.sectors);
  return (quad_bytes == strip_bytes ? together : apart) * (side_by_side ? 1 : 4);
}

}  // namespace

Traffic patch_traffic(const Design& design) {
  const Problem& p = design.problem();
  const Tensor input{p.input().layout, design.in_size(), p.c, design.windows.h.in, design.row().in};
  return traffic_of(input, design.patch(), design.columns.bundles_per_block * design.columns.bundle_inputs,
                    std::gcd(design.tile.w * design.row().step, design.row().origin));
}

Traffic box_traffic(const Design& design) {
  const Columns& columns = design.columns;
  const int64_t channels = columns.box_channels != 0
                               ? columns.box_channels
                               : ceil_div(design.params.columns * design.params.column_warps, columns.phases);
  return traffic_of(output_of(design), design.box(), channels, std::gcd(design.box().w, design.row().shift));
}

Traffic store_traffic(const Design& design) {
  const Params& params = design.params;
  if (params.staged == unstaged)
    return direct_store_traffic(design) *
           (design.jobs_per_tile() * params.column_warps * design.stores_per_job());
  Traffic traffic = box_traffic(design);
  if (params.staged == aligned_stage) {
    // A run that is not aligned loses a sector wherever one warp's pieces end and the next one's begin.
    const double stores = traffic.sectors / (design.stores.flush_width * design.out_size());
    traffic.lines = std::max(traffic.lines, stores);
    if (traffic.partial_sectors > 0 && (design.problem().output().layout == Layout::nchw ||
                                        design.columns.box_channels == design.problem().k))
      traffic.partial_sectors += 1.5 * stores;
  }
  return traffic;
}

double traffic_clocks(const Traffic& read, const Traffic& written) {
  return 1.4 * read.lines + 0.2 * read.sectors + 1.2 * written.lines + 0.3 * written.sectors +
         0.7 * written.partial_sectors;
}

}  // namespace convtune::patch
