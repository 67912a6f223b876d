// The cold path of kernels on tensor cores, which keeps an Inf or NaN to the outputs that read it.
//
// A zero that pads the weights turns an Inf beside an output's taps into NaN, and the three products of f32
// overflow before their sum does. So a kernel watches its sums, and where one was not finite, it goes over
// its stored outputs again. It does so at its very end, when the registers of the main loop are free.
#pragma once

#include "device/kernel/warp.cuh"
#include "variants/common/epilogue.cuh"
#include "variants/common/sum_of_terms.cuh"

constexpr bool three_products = layer::arithmetic == Arithmetic::f32;

INLINE float infinity() { return __uint_as_float(0x7f800000); }
INLINE bool is_finite(float value) { return fabsf(value) < infinity(); }

// Watches two sums an instruction. Sums beyond 2^64 can raise a false alarm, which costs only time.
class Witness {
 public:
  INLINE void watch(float sum, float other) { value_ = fmaf(sum, other, value_); }
  INLINE bool is_alarmed() const { return !is_finite(value_); }

 private:
  float value_ = 0;
};

// blockIdx.x and threadIdx.x, in a form that the assembler cannot see through. Otherwise it keeps in
// registers, all through the main loop, whatever the cold path shares with the kernel's start.
struct ColdThread {
  u32 block = blockIdx.x ^ blockIdx.z, thread = threadIdx.x ^ blockIdx.z;  // grids are 1-D

  INLINE u32 warp() const { return thread / warp_size; }
  INLINE u32 lane() const { return thread % warp_size; }
};

class Repairer {
 public:
  // A kernel may pass its own sizes and strides, in which it has merged axes that the filter ignores.
  INLINE Repairer(const KernelArgs& args, const Sizes& sizes, const InStrides& from, const OutStrides& to)
      : args_(args), sizes_(sizes), from_(from), to_(to) {}
  INLINE Repairer(const KernelArgs& args, const Extents& extents)
      : Repairer(args, extents, input_strides(extents), output_strides(extents)) {}

  // Computes a stored output again if it may be wrong; a barrier must lie between its store and this, unless
  // this thread stored it. Elements outside the output are ignored.
  // `weight_index` is as for sum_of_terms().
  template <class WeightIndex>
  INLINE void repair(const OutputElement& element, WeightIndex weight_index) const {
    const auto& [item, at, channel] = element;
    const Dims size = sizes_.out;
    if (item >= sizes_.n || channel >= layer::k) return;
    if (!inside(at.d, size.d) || !inside(at.h, size.h) || !inside(at.w, size.w)) return;
    const OutOffset offset = element.offset(to_);
    if (!may_be_wrong(load_stored<1>(output_of(args_) + offset_in(offset))[0])) return;
    const float sum = sum_of_terms(args_, sizes_.in, from_, element, weight_index);
    store_outputs<1>(args_, offset, &sum, Epilogue<1>(args_, channel));
  }

 private:
  // Every activation keeps a NaN, but some hide an overflow.
  static INLINE bool may_be_wrong(float output) {
    if constexpr (!three_products) return output != output;
    if constexpr (layer::has_last_steps) return true;
    const auto results_from = [&](float sum) {
      return output == to_float(from_float<Out>(take_step<StepKey::act, Out>(sum, 1.0f)));
    };
    return !is_finite(output) || results_from(infinity()) || results_from(-infinity());
  }

  const KernelArgs& args_;
  Sizes sizes_;
  InStrides from_;
  OutStrides to_;
};
