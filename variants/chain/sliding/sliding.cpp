#include <memory>
#include <set>

#include "ops/chain/parts.h"
#include "variants/chain/common/stage_list.h"
#include "variants/chain/common/work.h"
#include "variants/chain/sliding/geometry.cuh"
#include "variants/common/sized_window.h"
#include "variants/kernel_variant.h"

namespace convtune {
namespace {

using chain::SlidingChain;

struct Params {
  int rows;  // of points, in a block
  int threads;
  int blocks;  // that share an SM
};

constexpr int64_t most_channels = 128, most_filter = 32, word_row_bytes = 4 * 32;

// With this shift, a deconv's phases lack a tap only at the window's first position.
SizedWindow window_of(const Problem& stage, const Axis& axis) {
  const SizedWindow window(axis, stage.is_transposed());
  return stage.is_transposed() ? window.for_all_phases((axis.pad % axis.stride + axis.stride) % axis.stride)
                               : window;
}

// All but the blocks.
SlidingChain shape_of(const Problem& chain) {
  const Problem& last = chain.stages[1];
  SlidingChain d{.h = window_of(last, last.h()),
                 .w = window_of(last, last.w()),
                 .chunks = ceil_div(chain.c, 8),
                 .hidden_chunks = last.c / 8};
  d.outputs = d.h.phases * d.w.phases * last.k;
  d.weights_start = round_up(d.first_words() * word_row_bytes, stage_weights_alignment);
  return d;
}

int64_t registers_of(const SlidingChain& d) {
  return d.first_words() + d.second_words() + 4 * d.h.taps * d.column_tiles() + 6 * d.chunks +
         4 * d.hidden_chunks + 30;
}

int64_t shared_bytes_of(const SlidingChain& d, const Params& params) {
  return 2 * d.h.taps * (params.threads / 2) * d.pitch() * size_of(DType::f32);
}

class SlidingChainVariant final : public KernelVariant<Params> {
 public:
  std::string name() const override { return "chain.sliding"; }
  std::string summary() const override {
    return "a pointwise stage and one with few outputs, row after row in registers";
  }
  Support supports_layer(const Target& target) const override {
    if (Support support = chain::supports_fusing(target); !support) return support;
    const Problem& p = target.problem;
    const Problem &first = p.stages.front(), &last = p.stages.back();
    if (p.stages.size() != 2 || !chain::is_plain_pointwise(first) || last.groups != 1)
      return Support::no("takes only a pointwise stage and a dense one");
    if (size_of(p.factor_type()) != 2) return Support::no("takes only f16 and bf16");
    if (p.input().layout != Layout::nhwc || p.c % 2 != 0 || last.c % 8 != 0)
      return Support::no(
          "needs nhwc with an even number of channels, and a multiple of 8 between the stages");
    if (adds_own_input(first) || adds_own_input(last)) return Support::no("takes no residual=input");
    if (!last.before.empty()) return Support::no("takes steps before the op only in the first stage");
    for (const Axis& axis : last.axes) {
      if (axis.dilation != 1 || (axis.stride != 1 && !last.is_transposed()))
        return Support::no("takes no dilation, and a stride only in a deconv");
    }
    const bool is_small = std::max({p.c, last.c, last.k}) <= most_channels &&
                          std::ranges::all_of(last.axes, [](const Axis& axis) {
                            return std::max(axis.filter, axis.stride) <= most_filter;
                          });
    return is_small && registers_of(shape_of(p)) <= registers_per_thread(1, 1)
               ? Support::yes()
               : Support::no("has more weights and sums than a thread's registers hold");
  }

 private:
  Extras extras() const override { return {.chains = true}; }

  // The rows that give each SM so many blocks, for each width of a block.
  Space<Params> space(const Target& target) const override {
    const Problem& p = target.problem;
    const SlidingChain d = shape_of(p);
    const std::vector threads{64, 128, 256, 512};
    std::set<int> rows;
    for (const int count : threads) {
      const int64_t strips = p.n * d.w.tiles(p.w().out, std::max<int64_t>(count / 2 - d.w.taps + 1, 1));
      for (const int64_t per_sm : {1, 2, 4, 8}) {
        const int64_t bands = std::max<int64_t>(per_sm * target.device.sm_count / strips, 1);
        rows.insert(static_cast<int>(ceil_div(d.h.tiles(p.h().out, 1), bands)));
      }
    }
    return {{"rows", &Params::rows, {rows.begin(), rows.end()}},
            {"threads", &Params::threads, threads},
            {"blocks", &Params::blocks, {1, 2, 4}}};
  }

  static std::optional<SlidingChain> design_for(const Target& target, const Params& params) {
    SlidingChain d = shape_of(target.problem);
    if (params.threads / 2 < 2 * d.w.taps ||
        registers_of(d) > registers_per_thread(params.threads, params.blocks) ||
        shared_bytes_of(d, params) > shared_room(target.device, params.blocks))
      return {};
    d.bands = d.h.tiles(target.problem.h().out, params.rows);
    d.strips = d.w.tiles(target.problem.w().out, params.threads / 2 - d.w.taps + 1);
    return d;
  }

  std::optional<double> estimate_us(const Target& target, const Params& params) const override {
    const std::optional<SlidingChain> d = design_for(target, params);
    if (!d) return {};
    const Problem& p = target.problem;
    const int64_t per_sm = ceil_div(p.n * d->bands * d->strips, target.device.sm_count),
                  warps = params.threads / 32;
    const double waves = real(ceil_div(per_sm, params.blocks)),
                 products = real(d->first_words() + d->second_words()) * 0.55;
    const chain::Job row{
        .instructions = 30 + products +
                        4 * real(d->hidden_chunks) * (1 + chain::instructions_to_finish(p.stages[0])) +
                        real(8 * d->column_tiles() + 8 * d->outputs),
        .products = products,
        .shared_cycles = 12 * real(d->column_tiles())};
    const double rows =
        chain::cycles_of(row, warps * (params.rows + d->h.taps - 1), warps, real(per_sm) / waves);
    return chain::whole_us(target, waves * (2 * memory_latency_cycles + rows));
  }

  void describe(const Target& target, const Params& params, PlanBuilder& builder) const override {
    const Problem& p = target.problem;
    const SlidingChain d = design_for(target, params).value();
    builder.use_kernel_file("variants/chain/sliding/sliding.cu", d, chain::stage_list(target));
    builder.launch("chain_sliding", {.blocks = p.n * d.bands * d.strips,
                                     .threads = params.threads,
                                     .shared_bytes = shared_bytes_of(d, params),
                                     .overlaps = true,
                                     .arguments = {Routing{}, chain::stage_operands(p)}});
    builder.pack_stage("chain_sliding_pack", 1, 0, d.first_words() * word_row_bytes);
    builder.pack_stage("chain_sliding_pack", 2, d.weights_start, d.second_words() * word_row_bytes);
  }
};

}  // namespace

std::unique_ptr<Variant> make_chain_sliding() { return std::make_unique<SlidingChainVariant>(); }

}  // namespace convtune
