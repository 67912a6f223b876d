// Two launches: prepare.cu copies the input to the workspace as copied.cu wants it, and that multiplies.
// Turning or rewriting a patch is repeated for each panel of columns, and takes shared memory's bandwidth
// from the products. So with many columns or few taps, one pass over the input costs less.
#include <algorithm>
#include <memory>

#include "variants/flat_width.h"
#include "variants/plan_builder.h"
#include "variants/registry.h"
#include "variants/wgmma/design/form.h"
#include "variants/wgmma/design/preparation.cuh"

namespace convtune::wgmma {
namespace {

constexpr auto orientation_key = "column_rows";
constexpr double launch_cycles = 2300;
constexpr int64_t most_turned = 64;  // values in a thread's registers

const Variant& multiplier(bool column_rows) {
  return find_variant(column_rows ? "wgmma.column_rows" : "wgmma.pixel_rows");
}

Target after_pass(Target target) {
  target.problem = with_prepared_input(target.problem);
  return target;
}

bool pads(const Problem& p) { return p.pad_mode != PadMode::zeros; }

// Of the copy.
std::array<Expr, 3> extents_of(const Problem& p, const Extents& e) {
  std::array<Expr, 3> extents = e.in;
  for (int a = 0; a < 3 && pads(p); ++a) extents[a] = (e.out[a] - 1) * p.axes[a].stride + p.axes[a].span();
  return extents;
}

Preparation preparation_of(const Target& target) {
  const Problem& p = target.problem;
  const int64_t cell = per_vector(p.factor_type());
  if (p.input().layout != Layout::nchw) return {flat_width(target, Like::input, cell), 1, 1};
  const int64_t plane = pads(p) ? 1 : target.sizing == Sizing::fixed ? p.in_pixels() : target.in_row_factor();
  const int64_t width =
      flat_width(target, Like::input, widest_dividing(plane, std::min(cell, most_turned / cell)));
  return {width, width, std::max<int64_t>(4, 2 * cell / width)};
}

// Its copy lies behind the workspace that the multiplier has taken.
Plan pass_of(const Target& target, const Expr& taken_bytes) {
  const Problem& p = target.problem;
  const Preparation pass = preparation_of(target);
  PlanBuilder builder(target, {});
  const Extents& e = builder.extents();
  builder.use_kernel_file("variants/wgmma/prepare.cu", pass);
  const auto [depth, height, width] = extents_of(p, e);
  const Expr pixels = depth * height * width;
  builder.reserve_workspace(taken_bytes);
  const BufferRef copy = builder.reserve_workspace(e.n * pixels * p.c * size_of(p.factor_type()));
  const Expr jobs = e.n * ceil_div(pixels, pass.pixel_lanes * pass.pixels) * pass.pixel_lanes *
                    (p.c / per_vector(p.factor_type()));
  builder.launch("wgmma_prepare", {.blocks = ceil_div(jobs, preparing_threads),
                                   .threads = preparing_threads,
                                   .overlaps = true,
                                   .arguments = {Routing{.output = copy}}});
  return std::move(builder).finish();
}

class Prepared final : public Variant {
 public:
  std::string name() const override { return "wgmma.prepared"; }
  std::string summary() const override {
    return "either wgmma variant, after a pass that turns nchw, takes the steps before the op and pads";
  }

  Support supports_layer(const Target& target) const override {
    Target with_zeros = target;
    with_zeros.problem.pad_mode = PadMode::zeros;
    const Problem& p = target.problem;
    const bool has_bytes = is_8_bit(p.factor_type());  // which no other kernel turns or gathers
    if (Support support = multiplier(false).supports(has_bytes ? after_pass(with_zeros) : with_zeros);
        !support)
      return support;
    if (p.input().layout == Layout::gnhwc) return Support::no("needs nhwc or nchw");
    if (pads(p) && p.taps() == 1) return Support::no("pads only for a filter above 1");
    if (!pads(p) && (has_bytes ? bool{multiplier(false).supports(target)} : Form(target, 0).is_copied()))
      return Support::no("needs an input that cannot be multiplied as it is");
    if (!p.is_transposed() && std::ranges::max(p.axes, {}, &Axis::stride).stride > BoxedTensor::longest_step)
      return Support::no("needs a stride of at most 8");
    const Target rest = after_pass(target);
    if (const Form form(rest, 0); !form.is_copied() || form.window_is_depth)
      return Support::no(
          "needs a multiple of 16 bytes of input channels, and with groups of 32 bytes in each");
    return multiplier(false).supports(rest);
  }

  ConfigList configs(const Target& target, Device* device) const override {
    const Target rest = after_pass(target);
    const auto moved_bytes =
        static_cast<double>((target.problem.count(Like::input) + 1) * rest.problem.input().span_bytes());
    const double pass_us = (launch_cycles + moved_bytes / (memory_bytes_per_cycle * target.device.sm_count)) /
                           target.cycles_per_us();
    std::vector<std::pair<double, Config>> both;
    for (const bool column_rows : {false, true}) {
      if (!multiplier(column_rows).supports(rest)) continue;
      ConfigList own = multiplier(column_rows).configs(rest, device);
      for (std::size_t i = 0; i < own.configs.size(); ++i) {
        own.configs[i][orientation_key] = int64_t{column_rows};
        own.configs[i].erase("loaders");
        both.emplace_back(pass_us + own.estimates_us[i], std::move(own.configs[i]));
      }
    }
    std::ranges::stable_sort(both, {}, &std::pair<double, Config>::first);
    both.resize(std::min(both.size(), most_configs));
    ConfigList list;
    for (auto& [estimate_us, config] : both) {
      list.estimates_us.push_back(estimate_us);
      list.configs.push_back(std::move(config));
    }
    return list;
  }

  Plan plan(const Target& target, const Config& given) const override {
    Config config = given;
    const bool column_rows = take_value<int64_t>(config, orientation_key) != 0;
    config["loaders"] = int64_t{1};
    Plan plan = multiplier(column_rows).plan(after_pass(target), config);
    const Plan pass = pass_of(target, plan.workspace_bytes);
    KernelStep first = std::get<KernelStep>(pass.steps[0]);
    reroute(plan.steps.at(0), Slot::input, std::get<Routing>(first.arguments[0]).output);
    if (pads(target.problem)) {
      // A size-generic Plan's extents are those of the caller's input.
      const auto extents = extents_of(target.problem, PlanBuilder(target, {}).extents());
      for (MapAxis& axis : std::get<InputMap>(std::get<KernelStep>(plan.steps[0]).arguments.at(1)).axes) {
        for (int a = 0; a < 3; ++a) axis.extent = axis.dim == spatial_dims[a] ? extents[a] : axis.extent;
      }
    }
    first.module = static_cast<int>(plan.modules.size());
    plan.modules.push_back(pass.modules[0]);
    plan.steps.insert(plan.steps.begin(), first);
    plan.guards.insert(plan.guards.end(), pass.guards.begin(), pass.guards.end());
    plan.spec = pass.spec;
    plan.workspace_bytes = pass.workspace_bytes;
    return plan;
  }

 private:
  Extras extras() const override { return {.pad_modes = true, .shuffled_vectors = true, .moments = true}; }
  Bytes bytes() const override { return Bytes::everything; }  // as far as the multiplier does
};

}  // namespace
}  // namespace convtune::wgmma

namespace convtune {

std::unique_ptr<Variant> make_wgmma_prepared() { return std::make_unique<wgmma::Prepared>(); }

}  // namespace convtune
