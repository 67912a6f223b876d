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
  int rows;  // of points, in a band
  int warpgroups;
};

constexpr int64_t most_channels = 128, most_filter = 32;
static_assert(16 * chain::weight_row_bytes % stage_weights_alignment == 0,
              "the stages' weights are adjacent");
constexpr int warpgroup_threads = 128;

// With this shift, a deconv's phases lack a tap only at the window's first position.
SizedWindow window_of(const Problem& stage, const Axis& axis) {
  const SizedWindow window(axis, stage.is_transposed());
  return stage.is_transposed() ? window.for_all_phases((axis.pad % axis.stride + axis.stride) % axis.stride)
                               : window;
}

// For one row. A narrow product takes no less than so many cycles.
int64_t tensor_cycles_of(const SlidingChain& d) {
  constexpr int64_t least_cycles = 16;
  return (d.first_steps() * d.first_products() + d.second_steps() * d.second_products()) *
         (std::max(d.width / 2, least_cycles) + 1);
}

// All but the bands.
SlidingChain shape_of(const Problem& chain) {
  const Problem& last = chain.stages[1];
  SlidingChain d{.h = window_of(last, last.h()),
                 .w = window_of(last, last.w()),
                 .chunks = ceil_div(chain.c, 8),
                 .hidden_chunks = last.c / 8};
  d.outputs = d.h.phases * d.w.phases * last.k, d.read_together = widest_dividing(d.outputs, 4);
  d.strips = d.w.tiles(chain.w().out, d.strip_points());
  SlidingChain best{};
  for (d.width = 8; d.width <= most_channels; d.width += 8) {
    if (best.width == 0 || tensor_cycles_of(d) < tensor_cycles_of(best)) best = d;
  }
  return best;
}

int64_t registers_of(const Problem& chain, const SlidingChain& d) {
  const int64_t vectors = std::ranges::count_if(chain.tensors, [](const Tensor& each) {
    return each.stage == 1 && each.step && declaration_of(*each.step).operand == Like::output_channels;
  });
  return (d.first_products() + d.second_products()) * d.width / 2 + 12 * d.first_steps() +
         4 * d.second_steps() + std::max<int64_t>(2 * vectors - 1, 0) * d.hidden_chunks + 30;
}

int64_t shared_bytes_of(const SlidingChain& d, const Params& params) {
  return d.buffers_start() + params.warpgroups * d.round_words() * 2 * size_of(DType::f32);
}

int64_t blocks_of(const Problem& chain, const SlidingChain& d, const Params& params) {
  return ceil_div(chain.n * d.bands * d.strips, params.warpgroups);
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
    if (!is_small || !design_for(target, {.rows = 1, .warpgroups = 1}))
      return Support::no("has more weights and sums than a warpgroup holds");
    return target.device.is_host() || target.device.compute_capability == 90 ? Support::yes()
                                                                             : Support::no("needs sm_90");
  }

 private:
  Extras extras() const override { return {.chains = true}; }

  // The rows that give each SM so many bands.
  Space<Params> space(const Target& target) const override {
    const Problem& p = target.problem;
    const SlidingChain d = shape_of(p);
    std::set<int> rows;
    for (const int64_t per_sm : {1, 2, 3, 4, 6, 8}) {
      const int64_t bands = std::max<int64_t>(per_sm * target.device.sm_count / (p.n * d.strips), 1);
      rows.insert(static_cast<int>(ceil_div(d.h.tiles(p.h().out, 1), bands)));
    }
    return {{"rows", &Params::rows, {rows.begin(), rows.end()}},
            {"warpgroups", &Params::warpgroups, {1, 2, 3, 4}}};
  }

  static std::optional<SlidingChain> design_for(const Target& target, const Params& params) {
    SlidingChain d = shape_of(target.problem);
    if (registers_of(target.problem, d) >
            registers_per_thread(int64_t{params.warpgroups} * warpgroup_threads, 1) ||
        shared_bytes_of(d, params) > shared_room(target.device, 1))
      return {};
    d.bands = d.h.tiles(target.problem.h().out, params.rows);
    return d;
  }

  std::optional<double> estimate_us(const Target& target, const Params& params) const override {
    constexpr double cycles_of_waiting = 150, cycles_of_an_instruction = 2.5;  // for a warp alone
    const std::optional<SlidingChain> d = design_for(target, params);
    if (!d) return {};
    const Problem& p = target.problem;
    const double instructions = 50 + real(3 * d->slot_columns() + 4 * d->outputs) +
                                4 * real(d->hidden_chunks) * (1 + chain::instructions_to_finish(p.stages[0]));
    const double tensor_cycles = real(tensor_cycles_of(*d));
    const double of_a_row =
        overlapped({params.warpgroups * (instructions + tensor_cycles),
                    cycles_of_waiting + tensor_cycles + cycles_of_an_instruction * instructions});
    const double waves = real(ceil_div(blocks_of(p, *d, params), target.device.sm_count));
    return chain::whole_us(
        target, waves * (2 * memory_latency_cycles + real(params.rows + d->h.taps - 1) * of_a_row));
  }

  void describe(const Target& target, const Params& params, PlanBuilder& builder) const override {
    const Problem& p = target.problem;
    const SlidingChain d = design_for(target, params).value();
    builder.use_kernel_file("variants/chain/sliding/sliding.cu", d, chain::stage_list(target));
    builder.launch("chain_sliding", {.blocks = blocks_of(p, d, params),
                                     .threads = params.warpgroups * warpgroup_threads,
                                     .shared_bytes = shared_bytes_of(d, params),
                                     .overlaps = true,
                                     .arguments = {Routing{}, chain::stage_operands(p)}});
    builder.pack_stage("chain_sliding_pack", 1, 0, d.first_bytes());
    builder.pack_stage("chain_sliding_pack", 2, d.first_bytes(), d.second_bytes());
  }
};

}  // namespace

std::unique_ptr<Variant> make_chain_sliding() { return std::make_unique<SlidingChainVariant>(); }

}  // namespace convtune
