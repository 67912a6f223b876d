#include "variants/depthwise/register_tile/tile.h"

#include <numeric>

namespace convtune::depthwise {
namespace {

constexpr int most_weight_registers = 128;
// These bound the compile time.
constexpr int most_instructions = 1900;
constexpr int most_input_rows = 64;
constexpr int most_row_values = 192;

bool is_planar(const Problem& problem) { return problem.input().layout == Layout::nchw; }
bool has_planar_output(const Problem& problem) { return problem.output().layout == Layout::nchw; }

// In nchw, splitting a dilated row by residue gives up vectors, so it is for rows that have none to lose.
bool spreads(const Target& target, int axis) {
  const Axis& width = target.problem.w();
  if (axis != 2 || !is_planar(target.problem)) return true;
  return target.in_row_factor() % 4 != 0 || width.span() > 64;
}

bool is_legal_vector(const Target& target, int channels) {
  const Problem& problem = target.problem;
  const int64_t multiplier = problem.k_per_group();
  if (!allows_vector(target, Like::input, ceil_div(channels, multiplier))) return false;
  if (!has_planar_output(problem) && !allows_vector(target, Like::output, channels)) return false;
  return problem.k % channels == 0 && (multiplier % channels == 0 || channels % multiplier == 0);
}

void choose_vectors(const Target& target, RegisterTile& tile) {
  const Problem& problem = target.problem;
  const AxisTile& width = tile.axes.width;
  if (width.input_step > 1) return;
  const bool is_alone = target.sizing == Sizing::fixed && width.tiles(width.out_extent) == 1;
  const Int advance = is_alone ? 0 : width.first_input(width.outputs) - width.first_input(Int{0});
  if (is_planar(problem))
    tile.load_columns = widest_vector(target, Like::input, std::gcd(advance, target.in_row_factor()));
  if (has_planar_output(problem))
    tile.store_columns =
        widest_vector(target, Like::output, std::gcd(width.outputs, target.out_row_factor()));
}

// Fills in the tile's costs, and says whether it is small enough to compile.
bool count_work(const Target& target, RegisterTile& tile) {
  const Problem& problem = target.problem;
  const auto& [depth, height, width] = tile.axes;
  const int size = size_of(problem.input().type);
  const Int in_channels = ceil_div(tile.channels, problem.k_per_group());
  const Int row_outputs = width.outputs * tile.channels;
  if (depth.inputs() * width.inputs() * in_channels > most_row_values) return false;
  if (height.inputs() > most_input_rows || depth.outputs * row_outputs * height.outputs > 512) return false;

  const Int row_products = count_products(width) * tile.channels;
  const Int tile_rows = depth.outputs * height.outputs;
  const double row_pairs = 1.0 * count_products(depth) * count_products(height);

  const Int row_values = count_read(width) * in_channels;
  const Int row_loads = count_read(width) / tile.load_columns + (tile.load_columns > 1 ? 1 : 0);
  const double loaded_rows = tile.whole_filter ? count_read(depth) * count_read(height) : row_pairs;
  const double weights = static_cast<double>(problem.taps()) * tile.channels;
  const double outputs = static_cast<double>(tile_rows * row_outputs);
  tile.loads = loaded_rows * row_loads;
  tile.stores =
      1.0 * tile_rows * width.outputs / tile.store_columns * (has_planar_output(problem) ? tile.channels : 1);
  tile.input_bytes = loaded_rows * row_values * size;
  const double conversions = size == 2 ? loaded_rows * row_values + weights : 0;
  tile.instructions = 70 + row_pairs * row_products + conversions + 2 * (tile.loads + tile.stores) +
                      weights * size / 16 + outputs * epilogue_instructions(problem);

  const Int row_words = std::max(row_loads, row_values * size / 4);
  if (tile.whole_filter) {
    const Int open_rows =
        std::min(height.outputs, height.transposed ? height.filter : ceil_div(height.filter, height.stride));
    tile.registers = static_cast<int>(
        20 + weights + static_cast<double>(open_rows * depth.outputs * row_outputs) +
        count_read(depth) * (tile.prefetch * row_words + (size == 2 ? row_values / 2.0 : 0)));
    tile.round_trips = std::max(1.0, 1.0 * count_read(height) / tile.prefetch);
  } else {
    tile.registers = static_cast<int>(24 + width.filter * tile.channels + outputs + row_words + row_values);
    tile.round_trips = 1 + depth.filter * height.filter / 4.0;
  }
  const Int trips = tile.whole_filter ? 1 : depth.filter * height.filter;
  return compiles_quickly(target, tile.instructions / trips, most_instructions);
}

}  // namespace

Support supports_register_tile(const Problem& problem) {
  if (Support family = supports_family(problem); !family) return family;
  if (problem.w().filter > 64 || problem.h().filter > most_input_rows || problem.d().filter > 16)
    return Support::no("needs a filter of at most 16x64x64, to keep a row of it in registers");
  return Support::yes();
}

std::vector<int> tile_sizes(const Target& target, int axis) {
  const Problem& problem = target.problem;
  const int64_t extent =
      problem.rank == 1 && axis == 1 ? problem.n : tiled_extent(target, axis, spreads(target, axis));
  if (axis == 0) return useful_sizes({1, 2, 3, 4}, extent);
  if (axis == 1) return useful_sizes({1, 2, 3, 4, 5, 7, 8, 10, 14, 16}, extent);
  if (!is_planar(problem) && !has_planar_output(problem))
    return useful_sizes({1, 2, 3, 4, 5, 7, 8, 16}, extent);
  std::vector<int> sizes = {1, 2, 4, 5, 7, 8, 10, 14, 16};
  std::erase_if(sizes, [&](int size) { return size >= extent; });
  // A tile of a whole short row knows where its padding is.
  if (extent <= 20) sizes.push_back(static_cast<int>(extent));
  return sizes;
}

std::optional<RegisterTile> register_tile(const Target& target, const TileShape& shape, bool batch_as_rows) {
  const Problem& problem = target.problem;
  if (!is_legal_vector(target, shape.channels) || shape.channels * size_of(problem.input().type) > 16)
    return std::nullopt;
  RegisterTile tile;
  tile.axes = {tile_axis(target, 0, shape.planes, true), tile_axis(target, 1, shape.rows, true),
               tile_axis(target, 2, shape.columns, spreads(target, 2))};
  tile.channels = shape.channels;
  tile.whole_filter = problem.taps() * shape.channels <= most_weight_registers;
  tile.held_taps = tile.whole_filter ? problem.taps() : problem.w().filter;
  tile.held_pieces = ceil_div(tile.held_taps * tile.channels * size_of(problem.input().type), 16);
  tile.batch_as_rows = batch_as_rows && problem.rank == 1;
  AxisTile& height = tile.axes.height;
  if (tile.batch_as_rows) height = tile_batch(target, shape.rows);
  tile.prefetch = std::min<Int>(shape.prefetch, tile.whole_filter ? height.inputs() : 1);
  if (shape.prefetch > least_prefetch && tile.prefetch <= least_prefetch) return std::nullopt;  // a duplicate
  choose_vectors(target, tile);
  if (!count_work(target, tile)) return std::nullopt;
  return tile;
}

double store_sector_use(const Problem& problem, const RegisterTile& tile, double adjacent_lanes) {
  const AxisTile& width = tile.axes.width;
  const double per_sector = 32.0 / size_of(problem.output().type);
  if (!has_planar_output(problem)) return std::max(1.0, per_sector / (adjacent_lanes * tile.channels));
  if (width.output_step > 1) return std::max(1.0, per_sector / adjacent_lanes);
  return per_sector / std::clamp(per_sector / width.outputs, 1.0, adjacent_lanes) / tile.store_columns;
}

}  // namespace convtune::depthwise
