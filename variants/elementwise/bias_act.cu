// bias_act: the epilogue alone, as a flat pass over the tensor.
#include "variants/common/input.cuh"
#include "variants/elementwise/flat_pass.cuh"

// A thread's vectors then have the same channels, and reading their constants for each would take longer than
// reading the input.
constexpr bool shares_prologue = !layer::plain_input && !layer::has_add && runs_per_item == 1;
constexpr bool varies_by_item =
    layer::step<StepKey::in_scale>.by_item || layer::step<StepKey::in_shift>.by_item;

// Quantising a norm and its SiLU step by step takes as long as moving the tensor. The quantiser's own SiLU
// rounds nothing on the way, and shares the division.
constexpr bool quantizes_silu =
    shares_prologue && is_8_bit(layer::out_type) && layer::has<StepKey::in_scale> &&
    layer::has<StepKey::in_shift> && act_of<StepKey::in_act> == Act::silu &&
    count_earlier(StepKey::end, [](int code) -> bool { return layer::spec.steps[code].present; }) == 0;
using Held = Select<quantizes_silu, float, In>;

struct Inputs {
  template <int N>
  static INLINE Vector<Held, N> load(const KernelArgs& args, Index element, bool valid) {
    const InOffset offset = offset_of_input(extents_of(args), element);
    const auto loaded = shares_prologue ? load_global<N>(input_of(args) + offset_in(offset), valid)
                                        : load_input<N>(args, offset, valid);
    if constexpr (quantizes_silu) {
      Vector<float, N> widened;
      UNROLL
      for (int i = 0; i < N; ++i) widened.words[i] = __float_as_uint(loaded[i]);
      return widened;
    } else {
      return loaded;
    }
  }

  template <int N>
  requires quantizes_silu static INLINE Vector<Out, N> finish(const OutputQuantizer& quantize,
                                                              float (&values)[N]) {
    return quantize.of_silu(values);
  }

  template <int N, int count>
  requires shares_prologue static INLINE void prepare(const KernelArgs& args,
                                                      Vector<Held, N> (&inputs)[count], Index first,
                                                      Index step, Index end) {
    const Extents e = extents_of(args);
    const Index item_elements = e.in.volume() * layer::c;
    Prologue<N> prologue;
    UNROLL
    for (int v = 0; v < count; ++v) {
      const Index element = first + v * step;
      // Its last element may lie in a later item than its first.
      const bool enters_item =
          varies_by_item && e.n > 1 && (element - step) / item_elements != (element + N - 1) / item_elements;
      if (v == 0 || (enters_item && element < end)) {
        prologue = Prologue<N>([&]<StepKey key>() {
          return load_by_channel<key, N, layer>(args, offset_in(offset_of_input(e, element)), true);
        });
      }
      float values[N];
      UNROLL
      for (int i = 0; i < N; ++i)
        values[i] = quantizes_silu ? fmaf(inputs[v][i], prologue.scales[i], prologue.shifts[i])
                                   : prologue.apply(i, inputs[v][i]);
      inputs[v] = Vector<Held, N>::from(values);
    }
  }
};

KERNEL(bias_act, threads, 1) { flat_pass<Inputs>(args); }
