#include "runtime/layers/fp8_input.h"

#include <cmath>

#include "base/error.h"
#include "device/cuda/driver.h"

namespace convtune::layers {
namespace {

// None of n values lies more than sqrt(n) deviations from their mean, which spares a pass over them. Up to
// this many, that scale still resolves a hundredth of a deviation.
constexpr int64_t most_normed_values = int64_t{1} << 22;

constexpr int64_t scale_bytes = workspace_alignment, parts_bytes = most_input_parts * sizeof(float);

}  // namespace

Fp8Input::Fp8Input(Handle quantizer, int64_t normed_values)
    : quantizer_(std::move(quantizer)),
      normed_largest_(normed_values <= most_normed_values ? std::sqrt(static_cast<float>(normed_values))
                                                          : 0) {
  if (problem().has_views() || problem().c % 16 != 0)
    throw InputError("fp8 needs a dense input with a multiple of 16 channels.");
}

int64_t Fp8Input::bytes() const {
  return scale_bytes + parts_bytes + round_up(problem().output().span_bytes(), workspace_alignment);
}

void Fp8Input::make(const PackKernels& kernels, PackedBatch::ScaleAndShift vectors,
                    PackedBatch::ScaleAndShift constants, std::byte* memory, Operands& operands,
                    Stream stream) const {
  const Problem& p = problem();
  const bool reads_input = normed_largest_ == 0;
  const auto [gains, shifts] = reads_input ? vectors : constants;
  auto* const scale = reinterpret_cast<float*>(memory);
  std::byte* const quantized = memory + scale_bytes + parts_bytes;
  const Handle::State& state = state_of(quantizer_);
  const ContextScope scope(state.device->context());
  kernels.find_scale({.input = reads_input ? operands.input : nullptr,
                      .elements = p.input_elements(),
                      .type = p.input().type,
                      .known_largest = normed_largest_,
                      .largest = reinterpret_cast<float*>(memory + scale_bytes),
                      .gains = gains,
                      .shifts = shifts,
                      .vector_length = p.c * (reads_input && p.varies_by_item() ? p.n : 1),
                      .scale = scale},
                     state.overlap, stream);
  Operands own{.input = operands.input,
               .output = quantized,
               .workspace = operands.workspace,
               .named = {{"y_scale", scale}}};
  if (p.has(StepKey::in_scale)) own.named.push_back({"in_scale", vectors.scale});
  if (p.has(StepKey::in_shift)) own.named.push_back({"in_shift", vectors.shift});
  quantizer_.run(own, stream);
  operands.input = quantized;
  operands.named.push_back({"x_scale", scale});
}

}  // namespace convtune::layers
