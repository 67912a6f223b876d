#include "tuner/prediction/features.h"

#include <algorithm>
#include <cmath>

#include "bench/floor.h"
#include "variants/common/costs.h"

namespace convtune {

int64_t rounded(double value) { return std::llround(std::min(value, 1e18)); }

double ideal_us(const Target& target) {
  constexpr double empty_launch_us = 1.3;
  const Problem& p = target.problem;
  const double bytes_per_us = memory_bytes_per_cycle * target.device.sm_count * target.cycles_per_us();
  return empty_launch_us + std::max(flops(p) / peak_flops(target.device, p.arithmetic) * 1e6,
                                    real(compulsory_bytes(p)) / bytes_per_us);
}

Config features_of(const Target& target) {
  const Problem& p = target.problem;
  const int64_t vector = per_vector(p.input().type), sms = target.device.sm_count;
  return {{"card.compute_capability", target.device.compute_capability},
          {"layer.transposed", p.is_transposed()},
          {"layer.wgrad", p.op == Op::wgrad},
          {"layer.f32", p.arithmetic == Arithmetic::f32},
          {"layer.element_bytes", size_of(p.input().type)},
          {"layer.planar_input", p.input().layout == Layout::nchw},
          {"layer.planar_output", p.output().layout == Layout::nchw},
          {"layer.rank", p.rank},
          {"layer.groups", p.groups},
          {"layer.c", p.c_per_group()},
          {"layer.k", p.k_per_group()},
          {"layer.c_vector", widest_dividing(p.c, vector)},
          {"layer.k_vector", widest_dividing(p.k, vector)},
          {"layer.row_vector", widest_dividing(p.w().in, vector)},
          {"layer.row", p.w().out},
          {"layer.taps", p.taps()},
          {"layer.stride", p.w().stride},
          {"layer.dilation", p.w().dilation},
          {"layer.terms", terms_per_output(p)},
          {"layer.steps_before", std::ssize(p.before)},
          {"layer.residuals", p.residuals()},
          {"layer.pixels_per_sm", p.n * p.out_pixels() / sms},
          {"layer.outputs_per_sm", p.output_elements() / sms},
          {"layer.flops_per_byte", rounded(flops(p) / real(compulsory_bytes(p)))},
          {"layer.ideal_ns", rounded(1e3 * ideal_us(target))}};
}

}  // namespace convtune
