// bias_act: the epilogue alone, as a flat pass over the tensor.
#include "variants/common/input.cuh"
#include "variants/elementwise/flat_pass.cuh"

// A thread's vectors then have the same channels, and reading their constants for each would take longer than
// reading the input.
constexpr bool shares_prologue = !layer::plain_input && !layer::has_add && runs_per_item == 1 && vectors > 1;
constexpr bool varies_by_item =
    layer::step<StepKey::in_scale>.by_item || layer::step<StepKey::in_shift>.by_item;

struct Inputs {
  template <int N>
  static INLINE Vector<In, N> load(const KernelArgs& args, Index element, bool valid) {
    const InOffset offset = offset_of_input(extents_of(args), element);
    if constexpr (shares_prologue) return load_global<N>(input_of(args) + offset_in(offset), valid);
    return load_input<N>(args, offset, valid);
  }

  template <int N, int count>
  requires shares_prologue static INLINE void prepare(const KernelArgs& args, Vector<In, N> (&inputs)[count],
                                                      Index first, Index step, Index end) {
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
      for (int i = 0; i < N; ++i) values[i] = prologue.apply(i, inputs[v][i]);
      inputs[v] = Vector<In, N>::from(values);
    }
  }
};

KERNEL(bias_act, threads, 1) { flat_pass<Inputs>(args); }
