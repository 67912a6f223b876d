#include <memory>

#include "variants/depthwise/register_tile/tile.h"
#include "variants/flat_width.h"

namespace convtune {
namespace depthwise {
namespace {

struct Params : TileShape {
  int threads = 0, steps = 0, stages = 0;
};

struct Staging : Runs {
  RegisterTile tile;
  int64_t blocks = 0;
};

// A buffer for the longest range of any run, which may start and end within a 16-byte piece.
template <class Length>
int64_t capacity(const Staging& staging, DType type, Length length) {
  // Runs in the middle of a long image are all alike, so only the starts near its ends are tried.
  const int64_t starts = staging.bands.per_image(), near = staging.bands_per_step + 2;
  const int64_t padding_bands =
      std::abs(staging.bands.axis.pad) + staging.bands.axis.filter * staging.bands.axis.dilation;
  int64_t longest = 0;
  for (int64_t first = 0; first < starts; ++first) {
    if (first == near + padding_bands) first = std::max(first, starts - near - padding_bands);
    longest = std::max<int64_t>(longest,
                                length(first, std::min(first + staging.bands_per_step, staging.band_count)));
  }
  const int piece = 16 / size_of(type);
  return round_up(longest + piece - 1, piece);
}

std::optional<Staging> stage(const Target& target, const Params& params) {
  if (params.stages > params.steps || (params.stages == 1 && params.steps > 1)) return std::nullopt;
  const auto tile = register_tile(target, params, false);
  if (!tile) return std::nullopt;

  const Problem& problem = target.problem;
  const bool planar = problem.input().layout == Layout::nchw;
  const auto& [depth, height, width] = tile->axes;
  const AxisTile& slowest = problem.rank == 3 ? depth : problem.rank == 2 ? height : width;
  const int64_t images = planar ? problem.n * problem.c : problem.n;
  Staging staging{{{slowest, problem.input_elements() / images / slowest.in_extent,
                    problem.output_elements() / images / slowest.out_extent}},
                  *tile};
  const Bands& bands = staging.bands;
  staging.band_count = images * bands.per_image();
  staging.tiles_per_band =
      count_tiles(problem, *tile, problem.n, {problem.d().out, problem.h().out, problem.w().out}) /
      staging.band_count;
  staging.bands_per_step =
      std::clamp<int64_t>(params.threads / staging.tiles_per_band, 1, staging.band_count);
  const int64_t all_steps = ceil_div(staging.band_count, staging.bands_per_step);
  if (params.steps >= 2 * all_steps || staging.tiles_per_band > 16 * params.threads) return std::nullopt;
  staging.blocks = ceil_div(all_steps, params.steps);

  staging.in_piece = flat_width(target, Like::input, 16 / size_of(problem.input().type));
  staging.out_piece = flat_width(target, Like::output, 16 / size_of(problem.output().type));
  staging.input_capacity = capacity(staging, problem.input().type, [&](unsigned first, unsigned end) {
    return bands.input_end(end - 1) - bands.input_begin(first);
  });
  if (!changes_layout(problem)) {
    staging.output_capacity = capacity(staging, problem.output().type, [&](unsigned first, unsigned end) {
      return bands.output_begin(end) - bands.output_begin(first);
    });
  }
  const int64_t input_bytes = staging.input_capacity * size_of(problem.input().type);
  // The copies are unrolled.
  if (staging.input_capacity > 64 * staging.in_piece * params.threads ||
      staging.output_capacity > 256 * staging.out_piece * params.threads)
    return std::nullopt;
  staging.shared_bytes =
      params.stages * input_bytes + staging.output_capacity * size_of(problem.output().type);
  return staging;
}

// The passes that shared memory needs for one load of the first warp: the most words in one bank.
double load_passes(const Problem& problem, const Staging& staging) {
  const RegisterTile& tile = staging.tile;
  const int size = size_of(problem.input().type);
  const int words = static_cast<int>(ceil_div(tile.load_columns * tile.channels * size, 4));
  if (problem.input().layout == Layout::nhwc) return words;
  const AxisTile& width = tile.axes.width;
  std::array<int, 32> words_in_bank{};
  int64_t previous = -1;
  for (int lane = 0; lane < 32; ++lane) {
    const int64_t band = lane / staging.tiles_per_band, per_image = staging.bands.per_image();
    const int64_t line = band / per_image * staging.bands.axis.in_extent +
                         band % per_image * staging.bands.axis.band_outputs() * staging.bands.axis.stride;
    const int64_t column = width.first_output(lane % staging.tiles_per_band) * width.stride;
    const int64_t word = (line * staging.bands.in_line + column) * size / 4;
    for (int i = 0; i < words && word != previous; ++i) ++words_in_bank[(word + i) % 32];
    previous = word;
  }
  return std::ranges::max(words_in_bank);
}

// Outputs in the other layout leave from registers. A warp covers one pixel's channels first, or one image.
void add_direct_stores(const Problem& problem, const Params& params, const Staging& staging, Cost& cost) {
  const int64_t apart = problem.input().layout == Layout::nhwc
                            ? problem.k / params.channels
                            : staging.tiles_per_band * staging.bands.per_image();
  const double lines = std::min(32.0, static_cast<double>(apart));
  const auto passes =
      ceil_div(staging.bands_per_step * staging.tiles_per_band, params.threads) * params.steps;
  cost.l1_cycles += static_cast<double>(passes) * staging.tile.stores * lines;
  cost.l2_bytes += static_cast<double>(problem.output_elements() * size_of(problem.output().type)) *
                   store_sector_use(problem, staging.tile, 32 / lines);
}

class Staged : public KernelVariant<Params> {
 public:
  std::string name() const override { return "depthwise.staged"; }
  std::string summary() const override {
    return "depthwise: register tiles over runs of rows that cp.async pipelines through shared memory";
  }

  Support supports_layer(const Target& target) const override {
    const Problem& problem = target.problem;
    if (Support tile = supports_register_tile(problem); !tile) return tile;
    if (target.sizing == Sizing::generic)
      return Support::no("needs fixed sizes: its buffers hold whole rows");
    if (needs_wide_index(problem)) return Support::no("needs tensors that 32-bit offsets can address");
    if (problem.input().layout == Layout::nchw && problem.k != problem.c)
      return Support::no("needs a channel multiplier of 1 in nchw");
    if (!estimate_us(target, {{}, 256, 1, 1})) return Support::no("needs rows short enough for one block");
    return Support::yes();
  }

 private:
  Space<Params> space(const Target& target) const override {
    const Problem& problem = target.problem;
    Space<Params> space = {
        {"rows", &Params::rows, problem.rank == 1 ? std::vector{1} : tile_sizes(target, 1)},
        {"columns", &Params::columns, tile_sizes(target, 2)},
        {"threads", &Params::threads, {64, 128, 256}},
        {"steps", &Params::steps, {1, 2, 4, 8}},
        {"stages", &Params::stages, {1, 2, 3}}};
    if (problem.input().layout == Layout::nhwc) space.push_back({"channels", &Params::channels, {1, 2, 4}});
    return space;
  }

  std::optional<double> estimate_us(const Target& target, const Params& params) const override {
    const auto staging = stage(target, params);
    if (!staging) return std::nullopt;
    const Problem& problem = target.problem;
    const RegisterTile& tile = staging->tile;
    const auto passes =
        static_cast<double>(ceil_div(staging->bands_per_step * staging->tiles_per_band, params.threads));
    const auto step_bytes = static_cast<double>(staging->input_capacity * size_of(problem.input().type) +
                                                staging->output_capacity * size_of(problem.output().type));
    const double pieces = (1.0 * staging->input_capacity / staging->in_piece +
                           1.0 * staging->output_capacity / staging->out_piece) /
                          params.threads;
    const auto blocks = static_cast<double>(staging->blocks);
    Cost cost{
        .blocks = blocks,
        .threads = params.threads,
        .registers = tile.registers + 12,
        .shared_bytes = staging->shared_bytes,
        .instructions = params.steps * (70 + passes * tile.instructions + 4 * pieces),
        .l1_cycles = params.steps *
                     (passes * (tile.loads + tile.stores) * load_passes(problem, *staging) + 8 * pieces),
        .l2_bytes = blocks * params.steps * step_bytes,
        .round_trips = 1.5 + (params.steps - 1.0) / params.stages,
        .parts = 1.0 * params.steps};
    if (changes_layout(problem)) add_direct_stores(problem, params, *staging, cost);
    return depthwise::estimate_us(target, cost);
  }

  void describe(const Target& target, const Params& params, PlanBuilder& builder) const override {
    const Staging staging = stage(target, params).value();
    use_register_tile<Runs>(target.problem, staging.tile, "variants/depthwise/register_tile/staged.cu",
                            staging, builder);
    builder.launch("depthwise_staged", {.blocks = staging.blocks,
                                        .threads = params.threads,
                                        .shared_bytes = staging.shared_bytes,
                                        .overlaps = true});
  }
};

}  // namespace
}  // namespace depthwise

std::unique_ptr<Variant> make_depthwise_staged() { return std::make_unique<depthwise::Staged>(); }

}  // namespace convtune
