#include <memory>

#include "variants/common/costs.h"
#include "variants/kernel_variant.h"
#include "variants/quantized/family.h"

namespace convtune::quantized {
namespace {

struct Params {
  int warp_rows, warp_columns, warps_down, warps_across, stages, merged;
};

// As in mma_tile.cuh.
struct Tiling {
  Source source;
  int64_t threads, rows, columns, runs, run_columns, column_tiles, steps, shared_bytes;

  Tiling(const Target& target, const Params& params)
      : source(source_for(target, target.problem.c_per_group() * params.merged, widest_vector_bytes)),
        threads(32 * params.warps_down * params.warps_across),
        rows(params.warps_down * params.warp_rows),
        columns(params.warps_across * params.warp_columns),
        runs(target.problem.groups / params.merged),
        run_columns(target.problem.k_per_group() * params.merged),
        column_tiles(ceil_div(run_columns, columns)),
        steps(ceil_div(target.problem.taps() * source.run_bytes, stage_depth)),
        shared_bytes(std::min<int64_t>(params.stages, steps) * (rows + columns) * stage_depth) {}
};

// The zeros between merged groups would spread a NaN, and the inputs that w_zero multiplies are one group's.
bool may_merge(const Problem& p, int merged) {
  constexpr int64_t widest_run = 32;
  return merged == 1 || (is_integer(p.factor_type()) && !p.has(QuantKey::w_zero) && p.groups % merged == 0 &&
                         merged * std::min(p.c_per_group(), p.k_per_group()) <= widest_run);
}

class Mma final : public KernelVariant<Params> {
 public:
  std::string name() const override { return "quantized.mma"; }
  std::string summary() const override { return "8-bit products of pixels by channels, by mma.sync"; }
  Support supports_layer(const Target& target) const override { return multiplies_8_bits(target.problem); }

 private:
  Extras extras() const override { return {.pad_modes = true}; }
  Bytes bytes() const override { return Bytes::everything; }

  Space<Params> space(const Target& /*target*/) const override {
    return {{"warp_rows", &Params::warp_rows, {16, 32, 64}},
            {"warp_columns", &Params::warp_columns, {8, 16, 32, 64}},
            {"warps_down", &Params::warps_down, {1, 2, 4}},
            {"warps_across", &Params::warps_across, {1, 2}},
            {"stages", &Params::stages, {2, 3, 4}},
            {"merged", &Params::merged, {1, 2, 4, 8, 16}}};
  }

  std::optional<double> estimate_us(const Target& target, const Params& params) const override {
    const Problem& p = target.problem;
    if (!may_merge(p, params.merged)) return {};
    const Tiling t(target, params);
    if (t.columns >= 2 * round_up(t.run_columns, 8) || params.stages > t.steps + 1 || t.threads < 64)
      return {};

    const double warps = real(t.threads) / 32, registers = 64 + params.warp_rows * params.warp_columns / 24.0;
    const double resident =
        std::floor(std::min({65536 / (registers * real(t.threads)),
                             real(target.device.shared_bytes_per_sm) / real(t.shared_bytes + 1024),
                             real(target.device.max_threads_per_sm) / real(t.threads)}));
    // Cycles of an SM for one step of one block. e4m3 is multiplied as f16.
    const double products =
        real(t.rows * t.columns) * stage_depth / (is_integer(p.factor_type()) ? 2500 : 1100);
    const double shared = (warps * (params.warp_rows + params.warp_columns) + real(t.rows + t.columns)) *
                          stage_depth / shared_bytes_per_cycle;
    const double fetches = real(t.rows + t.columns) * stage_depth / l2_bytes_per_cycle;
    const double addresses = 0.12 * real(t.rows * stage_depth) / real(t.source.piece);
    const double busy =
        real(t.steps) * overlapped({products, shared, fetches, addresses}) + 0.08 * real(t.rows * t.columns);
    const double waiting = memory_latency_cycles * (2 + real(t.steps) / 2 / (params.stages - 1));

    const double blocks = real(ceil_div(p.n * p.out_pixels(), t.rows)) * real(t.runs * t.column_tiles);
    const double of_an_sm = std::ceil(blocks / target.device.sm_count);
    const double memory = real(compulsory_bytes(p)) / (memory_bytes_per_cycle * target.device.sm_count);
    return (start_cycles(target, t.source) +
            overlapped({of_an_sm * busy, std::ceil(of_an_sm / std::max(resident, 1.0)) * waiting, memory})) /
           target.cycles_per_us();
  }

  void describe(const Target& target, const Params& params, PlanBuilder& builder) const override {
    const Tiling t(target, params);
    const Extents& e = builder.extents();
    const std::vector<Argument> arguments = prepare_input(target, t.source, builder);
    builder.use_kernel_file("variants/quantized/mma.cu", t.source,
                            stores_for(target, t.run_columns, params.warp_columns / 4));
    builder.launch("quantized_mma",
                   {.blocks = ceil_div(e.n * e.out_pixels(), t.rows) * t.runs * t.column_tiles,
                    .threads = static_cast<int>(t.threads),
                    .shared_bytes = t.shared_bytes,
                    .overlaps = true,
                    .arguments = arguments});
    const int64_t sum_bytes =
        target.problem.has(QuantKey::x_zero) ? target.problem.k * size_of(DType::i32) : 0;
    builder.pack_weights("quantized_mma_pack",
                         t.runs * t.column_tiles * t.steps * t.columns * stage_depth + sum_bytes);
  }
};

}  // namespace
}  // namespace convtune::quantized

namespace convtune {

std::unique_ptr<Variant> make_quantized_mma() { return std::make_unique<quantized::Mma>(); }

}  // namespace convtune
