#include <algorithm>
#include <array>
#include <memory>

#include "variants/common/costs.h"
#include "variants/common/terms.h"
#include "variants/kernel_variant.h"
#include "variants/wgrad/depthwise/toeplitz_tiling.cuh"
#include "variants/wgrad/sums.h"

namespace convtune::wgrad {
namespace {

constexpr int64_t octet_bytes = 16, bank_octets = 8, most_products = 16, most_stride = 4;
constexpr int64_t most_stages = 8, bytes_in_flight = 64 << 10, most_planes = 256, most_copies = 64;
constexpr int64_t multiplier_registers = 24, mover_registers = 40, registers_per_pass = 3;

// Cycles, fitted on an H200.
constexpr double launch_cycles = 4400, join_cycles = 2800, turn_cycles = 120, tap_cycles = 1.6;
constexpr double product_cycles = 1.9, line_cycles = 0.7, narrow_copy_cycles = 2.2, landing_cycles = 1700;
constexpr double copy_issue_cycles = 12, transpose_issue_cycles = 23, filling_turns = 0.7,
                 cache_cycles = 1000;
constexpr double sector_share = 0.45, slow_row_cycles = 57;

struct Params {
  int channels, warp_channels, movers;
  int tap_planes, tap_rows;
  int across, runs, rows;
  int blocks;
};

int64_t strip_inputs(const Axis& row) { return (octet - 1) * row.stride + row.span(); }
int64_t products_for(int64_t columns) { return ceil_div(columns, 2 * octet); }

// Rows of the filter this far apart meet the same inputs.
int64_t row_step(const Problem& p) { return std::min(p.h().stride, p.h().filter); }

// All that follows from a config.
class Design {
 public:
  Design(const Target& target, const Params& params) : target_(target), p_(target.problem), params_(params) {
    t_.across = params.across;
    t_.row_step = row_step(p_);
    t_.row_panels = t_.row_step * ceil_div(ceil_div(p_.h().filter, t_.row_step), params.tap_rows);
    choose_strips();
    choose_vectors();
    lay_out_stage();
    panels_ = ceil_div(p_.c, params.channels) * t_.row_panels * ceil_div(p_.d().filter, params.tap_planes);
    tile_stages_ = ceil_div(walked_rows<int64_t>(p_.h().in, p_.h().out, p_.h().pad, params.tap_rows,
                                                 t_.row_panels == 1 && p_.h().stride == 1),
                            params.rows);
    const int64_t stages = ceil_div(p_.n, t_.items) * ceil_div(p_.d().out, t_.planes) *
                           ceil_div(p_.w().out, t_.gradient.columns) * tile_stages_;
    turns_ = ceil_div(stages, std::max<int64_t>(target.device.sm_count * params.blocks / panels_, 1));
    splits_ = ceil_div(stages, turns_);
    if (turns_ % tile_stages_ != 0) turns_ += ceil_div(params.tap_rows - 1, params.rows);
    choose_stages();
  }

  const ToeplitzTiling& tiling() const { return t_; }
  int64_t splits() const { return splits_; }
  int64_t blocks() const { return panels_ * splits_; }
  int threads() const { return 32 * (warps() + params_.movers); }

  bool fits() const {
    const int64_t registers = registers_per_thread(threads(), params_.blocks);
    const int64_t held = params_.warp_channels * (4 * products() + 4 + 2 * params_.runs * params_.tap_rows);
    const bool has_registers =
        std::max(held + multiplier_registers, registers_per_pass * passes() + mover_registers) <= registers;
    const bool has_movers = params_.movers * octet >= params_.channels && params_.movers <= warps();
    const bool compiles_fast = passes() * params_.rows <= most_copies &&
                               params_.warp_channels * products() * params_.runs * params_.rows <= 256;
    const bool fills_sms = params_.blocks == 1 || blocks() > target_.device.sm_count * (params_.blocks - 1);
    return has_registers && has_movers && compiles_fast && fills_sms && threads() <= 1024 &&
           t_.input.planes <= most_planes && t_.stages >= 2 && t_.shared_bytes <= room() &&
           blocks() <= INT32_MAX;
  }

  double cycles() const {
    const int64_t sms = target_.device.sm_count;
    const double on_sm = real(ceil_div(blocks(), sms)), together = std::min(on_sm, real(params_.blocks));
    const double turn = turn_on_sm(together), waves = std::ceil(on_sm / together);
    const double memory = real(compulsory_bytes(p_)) / (memory_bytes_per_cycle * real(sms));
    const double taps = real(params_.channels * params_.tap_planes * params_.tap_rows * t_.products);
    const double parts = real(splits_ * p_.weight_elements()) * 8 / (l2_bytes_per_cycle * real(sms));
    return waves * launch_cycles + std::max(on_sm * real(turns_) * turn, memory) +
           on_sm * (filling_turns * turn + taps * tap_cycles) + (splits_ > 1 ? parts + join_cycles : 0);
  }

 private:
  int warps() const { return params_.channels / params_.warp_channels; }
  int64_t products() const { return t_.products * params_.tap_planes * params_.tap_rows; }
  // A thread's pieces of a staged row.
  int64_t passes() const {
    const auto of = [&](const StagedRow& row) {
      return ceil_div(params_.channels * t_.items * row.planes * row.columns,
                      row.vector * 32 * params_.movers);
    };
    return of(t_.input) + of(t_.gradient);
  }
  int64_t stage_bytes() const { return params_.channels * t_.channel_pitch * octet_bytes; }
  int64_t room() const { return shared_room(target_.device, params_.blocks); }
  int64_t input_planes(int64_t planes) const {
    return (planes - 1) * p_.d().stride + (params_.tap_planes - 1) * p_.d().dilation + 1;
  }

  // The cycles that one stage of one block costs an SM that holds `together` blocks.
  double turn_on_sm(double together) const {
    const double rows = real(params_.channels * params_.rows), steps = rows * params_.runs;
    const double real_rows = std::min(1.0, real(p_.h().out) / real(tile_stages_ * params_.rows));
    double sectors = 0, cached = 0, lines = 0, copies = 0, waits = 0;
    for (const auto& [row, extent] : {std::pair(t_.input, p_.w().in), {t_.gradient, p_.w().out}}) {
      const double staged_rows = rows * real(t_.items * row.planes);
      const double bytes = 2 * staged_rows * real(std::min(row.columns, extent)) * real_rows;
      const double run = 2 * real(transposes_ ? params_.channels : std::min(row.columns, extent));
      const double own_copies = staged_rows * real(row.columns) / real(32 * row.vector);
      sectors += bytes * std::max(1.0, 32 / run);
      lines += bytes / std::min(run, 128.0) * line_cycles +
               (row.vector < octet ? own_copies * narrow_copy_cycles : 0);
      // Copies of under 16 bytes wait in lines of the L1 cache, which is what shared memory leaves.
      if (row.vector < octet) cached += bytes * (1 + 128 / run);
      if (row.vector == 1) waits += memory_latency_cycles;
      copies += own_copies;
    }
    const double cache_bytes =
        real(target_.device.shared_bytes_per_sm + (28 << 10)) - together * real(t_.shared_bytes);
    const double transposed = transposes_ ? real(stage_bytes()) / (32 * octet_bytes) : 0;
    const double matrices = steps * real(params_.tap_planes * t_.products) * real_rows;
    const double load_unit = 4 * matrices * real(conflicts(t_.input, p_.d().stride, p_.w().stride)) +
                             2 * steps + 8 * transposed + lines;
    const double schedulers = std::min(4.0, together * warps());
    const double multiplying = steps * (real(products()) * real_rows + 1) * product_cycles * 4 / schedulers +
                               params_.rows * (1 - real_rows) * slow_row_cycles;
    const double moving = (copies * copy_issue_cycles + transposed * transpose_issue_cycles) / params_.movers;
    return overlapped({multiplying, load_unit, moving / together, sector_share * sectors / l2_bytes_per_cycle,
                       cached / cache_bytes * cache_cycles,
                       landing_cycles / real(t_.stages - 1) / together}) +
           (waits + turn_cycles) / together;
  }

  // The items and planes that stage the least.
  void choose_strips() {
    const int64_t lines = product_strips / t_.across;
    const auto staged = [&](int64_t planes) {
      return round_up(p_.n, lines / planes) * ceil_div(p_.d().out, planes) * (planes + input_planes(planes));
    };
    t_.planes = 1;
    for (int64_t planes = 2; planes <= lines; planes *= 2) {
      if (staged(planes) < staged(t_.planes)) t_.planes = planes;
    }
    t_.items = lines / t_.planes;
  }

  // Along a row, narrower copies of the input are better than a product more.
  void choose_vectors() {
    const int64_t inputs = strip_inputs(p_.w());
    t_.products = products_for(inputs);
    t_.gradient.vector = widest_dividing(transposes_ ? p_.c : target_.out_row_factor(), octet);
    t_.input.vector = widest_dividing(transposes_ ? p_.c : target_.in_row_factor(), octet);
    for (; !transposes_; t_.input.vector /= 2) {
      t_.skew = -p_.w().pad & (t_.input.vector - 1);
      if (products_for(t_.skew + inputs) == t_.products || t_.input.vector == 2) break;
    }
    t_.products = products_for(t_.skew + inputs);
  }

  // How many of the eight strips that ldmatrix reads at once share their banks.
  int64_t conflicts(const StagedRow& row, int64_t plane_stride, int64_t column_stride) const {
    std::array<int64_t, bank_octets> strips{};
    for (int64_t number = 0; number < bank_octets; ++number) {
      const auto [item, plane, across] = t_.strip(number);
      ++strips.at(row.place(item, plane * plane_stride, across * column_stride) % bank_octets);
    }
    return std::ranges::max(strips);
  }

  // Returns where it ends. In nhwc the lines of an octet are adjacent, which needs no padding between them.
  int64_t lay_out(StagedRow& row, int64_t octets, int64_t planes) const {
    if (transposes_) {
      row.plane_pitch = 1, row.item_pitch = row.planes, row.octet_pitch = t_.items * row.planes;
      return row.start + octets * row.octet_pitch;
    }
    const int64_t lines = t_.items * planes, unit = std::max<int64_t>(bank_octets / lines, 1);
    row.octet_pitch = 1;
    row.plane_pitch = lines == 1 ? octets : (ceil_div(octets, unit) | 1) * unit;
    row.item_pitch = row.planes * row.plane_pitch;
    if (t_.items > 1) row.item_pitch += (planes - row.planes) * row.plane_pitch & (bank_octets - 1);
    return row.start + t_.items * row.item_pitch;
  }

  void lay_out_stage() {
    const int64_t octets = t_.across * params_.runs, last_strip = (octets - 1) * p_.w().stride;
    t_.input.planes = input_planes(t_.planes);
    t_.input.columns = last_strip * octet + t_.skew + strip_inputs(p_.w());
    t_.gradient.planes = t_.planes;
    t_.gradient.columns = octets * octet;
    t_.gradient.start = lay_out(t_.input, last_strip + 2 * t_.products, t_.planes);
    t_.row_pitch = round_up(lay_out(t_.gradient, octets, t_.planes), transposes_ ? 4 : 2);
    t_.channel_pitch = params_.rows * t_.row_pitch | (transposes_ ? 4 : 0);
  }

  void choose_stages() {
    const int64_t landed = round_up(stage_bytes(), 128);
    const int64_t transposed = round_up(transposes_ ? 2 * stage_bytes() : 1, 128);
    const int64_t wanted = ceil_div(bytes_in_flight, landed * params_.blocks) + 1;
    t_.stages =
        std::min({(room() - transposed) / landed, std::clamp<int64_t>(wanted, 3, most_stages), turns_ + 1});
    const int64_t diagonals = warps() * p_.w().filter * params_.tap_planes * params_.tap_rows * octet * 4;
    t_.shared_bytes = std::max(t_.stages * landed + transposed, round_up(diagonals, 128));
  }

  const Target& target_;
  const Problem& p_;
  const Params& params_;
  const bool transposes_ = p_.input().layout == Layout::nhwc;
  ToeplitzTiling t_{};
  int64_t panels_, tile_stages_, turns_, splits_;
};

class Toeplitz final : public KernelVariant<Params> {
 public:
  std::string name() const override { return "wgrad.toeplitz"; }
  std::string summary() const override {
    return "depthwise weight gradients on tensor cores; taps are the diagonals of a product";
  }

  Support supports_layer(const Target& target) const override {
    const Problem& p = target.problem;
    if (p.op != Op::wgrad) return Support::no("computes only wgrad");
    if (p.c != p.groups || p.k != p.groups)
      return Support::no("needs one input and one output channel a group");
    if (size_of(p.input().type) != 2) return Support::no("needs f16 or bf16");
    if (std::ranges::max(p.axes, {}, &Axis::stride).stride > most_stride)
      return Support::no("needs strides of at most 4");
    if (products_for(strip_inputs(p.w())) > most_products)
      return Support::no("needs 8 outputs of a row to span at most 256 inputs");
    if (p.h().filter > 1 && p.h().dilation > 1) return Support::no("takes no dilation in height");
    if (p.taps() <= 4 * p.d().stride * p.h().stride * p.w().stride)
      return Support::no("gains only where an input meets more than 4 taps");
    return Support::yes();
  }

 private:
  Extras extras() const override { return {.wgrad = true}; }

  Space<Params> space(const Target& target) const override {
    const Problem& p = target.problem;
    const bool is_nhwc = p.input().layout == Layout::nhwc;
    return {{"channels", &Params::channels, is_nhwc ? std::vector{8, 16, 32} : std::vector{2, 4, 8}},
            {"warp_channels", &Params::warp_channels, is_nhwc ? std::vector{1, 2} : std::vector{1}},
            {"movers", &Params::movers, is_nhwc ? std::vector{2, 4} : std::vector{1, 2, 4}},
            {"tap_planes", &Params::tap_planes, geometry::even_sizes(p.d().filter, {1, 3, 7})},
            {"tap_rows", &Params::tap_rows,
             geometry::even_sizes(ceil_div(p.h().filter, row_step(p)), {3, 8, 11})},
            {"across", &Params::across, {1, 2, 4, 8, 16}},
            {"runs", &Params::runs, p.h().out == 1 ? std::vector{1, 2, 3, 4, 5, 7, 8} : std::vector{1}},
            {"rows", &Params::rows, p.h().out == 1 ? std::vector{1} : std::vector{1, 2, 3, 4, 5, 6, 8}},
            {"blocks", &Params::blocks, {1, 2, 3, 4}}};
  }

  std::optional<double> estimate_us(const Target& target, const Params& params) const override {
    const Design design(target, params);
    if (!design.fits()) return {};
    return design.cycles() / target.cycles_per_us();
  }

  void describe(const Target& target, const Params& params, PlanBuilder& builder) const override {
    const Design design(target, params);
    const int64_t bias_parts = target.problem.bias_from == BiasFrom::gradient ? design.splits() : 0;
    const SplitSums sums = split_sums(target, design.splits(), bias_parts);
    require_short_sums(target.problem, design.splits() * octet, builder);  // a diagonal has that many sums
    builder.use_kernel_file("variants/wgrad/depthwise/toeplitz.cu", design.tiling(), sums);
    launch_and_finish_sums("wgrad_toeplitz",
                           {.blocks = design.blocks(),
                            .threads = design.threads(),
                            .shared_bytes = design.tiling().shared_bytes},
                           sums, builder);
  }
};

}  // namespace
}  // namespace convtune::wgrad

namespace convtune {

std::unique_ptr<Variant> make_wgrad_toeplitz() { return std::make_unique<wgrad::Toeplitz>(); }

}  // namespace convtune
