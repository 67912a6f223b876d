#include "variants/direct/fma_shape.h"

#include "variants/common/terms.h"
#include "variants/flat_width.h"

namespace convtune::direct {
namespace {

using namespace geometry;

constexpr int64_t most_sums = 128, most_registers = 232;
constexpr int64_t most_unrolled_fmas =
    1600;  // bounds compile time, and keeps the loop in the instruction cache
constexpr int64_t widest_chunk = 16;

// Whether tiles of `size` leave more than a quarter of their work unused.
bool wastes(int64_t extent, int64_t size) { return 3 * round_up(extent, size) > 4 * extent; }

bool suits_channels(const Target& target, const FmaParams& f) {
  const Problem& p = target.problem;
  if (target.vector_width(Like::input, f.vector) != f.vector) return false;
  if (f.vector > 1 && (p.input().layout == Layout::nchw || p.c_per_group() % f.vector != 0)) return false;
  return !wastes(p.c_per_group(), f.vector * f.split) && !wastes(p.k_per_group(), f.filters);
}

WindowShape window_shape(const Problem& p, const Axis& axis, int64_t size, int64_t most_terms,
                         bool all_phases) {
  const int64_t count = all_phases ? axis.filter : terms(p, axis);
  const int64_t chunk = all_phases ? count : even_size(count, most_terms);
  const int64_t own_phases = all_phases ? phases(p, axis) : 1;
  const int64_t input_step = axis.dilation / (p.is_transposed() ? std::gcd(axis.stride, axis.dilation) : 1);
  const int64_t reach =
      all_phases ? floor_div(axis.span() - 1 - axis.pad, axis.stride) - floor_div(-axis.pad, axis.stride)
                 : (chunk - 1) * input_step;
  const int64_t range = (size - 1) * (p.is_transposed() ? 1 : axis.stride) + reach + 1;
  return {.size = size,
          .chunk = chunk,
          .chunks = ceil_div(count, chunk),
          .slots = std::min(range, size * chunk),
          .dense = range <= size * chunk,
          .all_phases = all_phases,
          .own_phases = own_phases,
          .phase_groups = phases(p, axis) / own_phases};
}

// A window holds all filter rows if registers and the unrolling limit allow, else one.
bool choose_windows(const Problem& p, const FmaParams& f, FmaShape& s) {
  s.sums = f.rows * f.columns * f.phases * f.filters;
  if (s.sums > most_sums) return false;
  s.d = window_shape(p, p.d(), 1, 1, false);
  s.w = window_shape(p, p.w(), f.columns, widest_chunk, f.phases > 1);
  for (const int64_t chunk : {terms(p, p.h()), int64_t{1}}) {
    s.h = window_shape(p, p.h(), f.rows, chunk, f.phases > phases(p, p.w()));
    s.step_inputs = s.h.slots * s.w.slots * f.vector;
    s.step_fmas = s.h.chunk * s.w.chunk * f.vector * f.rows * f.columns * f.filters;
    s.registers = s.sums + s.step_inputs + 36;
    if (s.registers <= most_registers && s.step_fmas <= most_unrolled_fmas && s.h.chunk * s.w.chunk <= 128)
      return true;
  }
  return false;
}

// `filter_threads` and `threads` are limits; the block is the smallest that needs no more blocks.
bool choose_block(const Problem& p, const FmaParams& f, FmaShape& s) {
  s.banks = ceil_div(p.k_per_group(), f.filters) * p.groups * s.d.phase_groups * s.h.phase_groups *
            s.w.phase_groups;
  s.tiles = p.n * s.d.tiles(p.d().out) * s.h.tiles(p.h().out) * s.w.tiles(p.w().out);
  if (f.filter_threads >= 2 * s.banks) return false;
  s.filter_threads = even_size(s.banks, f.filter_threads);
  const int64_t room = f.threads / (f.split * s.filter_threads);
  if (room == 0) return false;
  s.pixel_threads = s.tiles > 8 * room ? room : even_size(s.tiles, room);
  s.threads = f.split * s.filter_threads * s.pixel_threads;
  s.blocks = s.bank_blocks() * ceil_div(s.tiles, s.pixel_threads);
  s.pixels_first = (p.c > 1 ? p.input().layout : p.output().layout) == Layout::nchw;
  return (f.threads == 64 || 2 * s.threads > f.threads) && s.registers * round_up(s.threads, 128) <= 65536;
}

// Vectors along a row need its length to keep them aligned.
void choose_vectors(const Target& target, const FmaParams& f, FmaShape& s) {
  const Problem& p = target.problem;
  const bool whole_cells = s.w.phase_groups == 1;
  const bool planar_input = p.input().layout == Layout::nchw || p.c == 1;
  const bool known_origin = s.w.chunks == 1 && (!p.is_transposed() || f.phases > 1);

  s.row_vector =
      planar_input && known_origin && s.w.dense
          ? std::gcd(std::gcd(s.tile_inputs(p, f), target.in_row_factor()), 16 / size_of(p.input().type))
          : 1;
  s.row_vector = flat_width(target, Like::input, s.row_vector);

  s.planar_output = p.output().layout == Layout::nchw || p.k == 1;
  const int64_t adjacent = !s.planar_output ? std::gcd(f.filters, p.k_per_group())
                           : whole_cells    ? std::gcd(s.w.outputs(), target.out_row_factor())
                                            : 1;
  s.run = flat_width(target, Like::output, std::gcd(adjacent, 16 / size_of(p.output().type)));
  // Shorter runs give more of a split sum's threads something to join.
  while (s.run > 1 && 2 * s.sums / s.run <= f.split) s.run /= 2;
}

void lay_out_memory(const Problem& p, const FmaParams& f, FmaShape& s) {
  s.steps = ceil_div(p.c_per_group(), f.vector * f.split) * s.d.chunks * s.h.chunks * s.w.chunks;
  const int64_t row_weights = s.w.chunk * f.vector * f.filters;
  s.piece = row_weights > 2 ? 4 : row_weights;
  s.row_pieces = ceil_div(row_weights, s.piece);
  s.step_pieces = s.h.chunk * s.row_pieces;
  s.block_weights = round_up(s.steps * s.step_pieces * s.filter_threads * f.split * s.piece, 4);
  s.sums_pitch = (s.sums / s.run | 1) * s.run;  // an odd number of runs avoids bank conflicts
  s.shared_bytes = (f.staged != 0 ? 4 * s.block_weights : 0) +
                   (f.split > 1 ? round_up(4 * s.threads * s.sums_pitch, 16) : 0);
}

// Keeps as many steps in flight as fit in the registers that the wanted occupancy leaves: all of a small grid
// resident, or 16 warps an SM.
void choose_depth(const DeviceInfo& device, const FmaParams& f, FmaShape& s) {
  const int64_t lanes = round_up(s.threads, 32);
  const int64_t wanted = std::min(ceil_div(s.blocks, device.sm_count), ceil_div(512, lanes));
  const auto registers_at = [&](int64_t blocks) { return 65536 / round_up(blocks * lanes, 128) / 8 * 8; };
  s.blocks_per_sm = wanted;
  while (s.blocks_per_sm > 1 && registers_at(s.blocks_per_sm) < s.registers) --s.blocks_per_sm;

  const int64_t spare = std::min(registers_at(s.blocks_per_sm), most_registers) - s.registers;
  const int64_t step_weights = f.staged != 0 ? 0 : s.step_pieces * s.piece;
  s.depth = std::clamp<int64_t>(
      std::min(1 + spare / (s.step_inputs + step_weights / 2), most_unrolled_fmas / s.step_fmas), 1, 16);
  s.depth = even_size(s.steps, s.depth);
  s.registers +=
      std::min((s.depth - 1) * s.step_inputs + s.depth * step_weights, std::max<int64_t>(spare, 0));
}

}  // namespace

std::optional<FmaShape> fma_shape(const Target& target, const FmaParams& params) {
  const Problem& p = target.problem;
  FmaShape s{};
  if (!suits_channels(target, params) || !choose_windows(p, params, s) || !choose_block(p, params, s))
    return std::nullopt;
  choose_vectors(target, params, s);
  lay_out_memory(p, params, s);
  if (s.shared_bytes > target.device.shared_bytes_per_block) return std::nullopt;
  if (s.block_weights * s.bank_blocks() >= int64_t{1} << 31) return std::nullopt;
  choose_depth(target.device, params, s);
  return s;
}

}  // namespace convtune::direct
