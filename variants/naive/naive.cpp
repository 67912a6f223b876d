#include <algorithm>
#include <memory>

#include "variants/kernel_variant.h"
#include "variants/wgrad/sums.h"

namespace convtune {
namespace {

struct Params {
  int threads;
};

class Naive final : public KernelVariant<Params> {
 public:
  std::string name() const override { return "naive"; }
  std::string summary() const override {
    return "one thread per output, in double precision; runs every layer but norms and moments";
  }
  Support supports_layer(const Target& target) const override {
    return target.problem.op == Op::norm_stats ? Support::no("computes no norm_stats") : Support::yes();
  }

 private:
  Extras extras() const override { return {.pad_modes = true, .shuffled_vectors = true, .wgrad = true}; }
  Bytes bytes() const override { return Bytes::everything; }

  Space<Params> space(const Target& /*target*/) const override {
    return {{"threads", &Params::threads, {128}}};
  }
  std::optional<double> estimate_us(const Target& target, const Params& /*params*/) const override {
    // About a cycle of an SM for each term. But a thread waits for each of its own, and only wgrad splits
    // them.
    constexpr double start_us = 2.5, cycles_of_a_wait = 80;
    const Problem& p = target.problem;
    const auto terms = static_cast<double>(terms_per_output(p));
    const double busy = terms * static_cast<double>(p.output_elements()) / target.device.sm_count;
    return start_us +
           std::max(busy, p.op == Op::wgrad ? 0 : cycles_of_a_wait * terms) / target.cycles_per_us();
  }

  void describe(const Target& target, const Params& params, PlanBuilder& builder) const override {
    const Problem& p = target.problem;
    if (p.op == Op::wgrad) return describe_wgrad(target, params, builder);
    const Extents& e = builder.extents();
    builder.use_kernel_file(p.is_quantized() ? "variants/naive/naive_quantized.cu"
                                             : "variants/naive/naive.cu");
    builder.launch("naive_layer", {.blocks = min(ceil_div(e.n * e.out_pixels() * p.k, params.threads),
                                                 64 * target.device.sm_count),
                                   .threads = params.threads,
                                   .overlaps = true});
    if (p.has_weights()) builder.pack_weights("naive_pack", p.weight_elements() * size_of(p.weight_type()));
    builder.plan().alignment = 4;
  }

  static void describe_wgrad(const Target& target, const Params& params, PlanBuilder& builder) {
    const Problem& p = target.problem;
    const int64_t splits =
        std::clamp<int64_t>(target.device.sm_count * target.device.max_threads_per_sm / p.weight_elements(),
                            1, p.n * p.d().out * p.h().out);
    const wgrad::SplitSums sums = wgrad::split_sums(target, splits);
    builder.use_kernel_file("variants/naive/naive_wgrad.cu", sums);
    builder.launch("naive_wgrad", {.blocks = ceil_div(splits * p.weight_elements(), params.threads),
                                   .threads = params.threads,
                                   .overlaps = true,
                                   .arguments = {wgrad::with_gradient()}});
    wgrad::finish_sums(sums, builder);
  }
};

}  // namespace

std::unique_ptr<Variant> make_naive() { return std::make_unique<Naive>(); }

}  // namespace convtune
