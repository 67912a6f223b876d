#include "variants/user/layer_symbols.h"

#include <algorithm>

#include "ops/spec.h"

namespace convtune::user {
namespace {

// Each enum has a range of its own, so that `dtype == nhwc` is never true.
int64_t code_of(Op op) { return 100 + static_cast<int>(op); }
int64_t code_of(Arithmetic dtype) { return 200 + static_cast<int>(dtype); }
int64_t code_of(Layout layout) { return 300 + static_cast<int>(layout); }

template <class Enum>
void add_words(Symbols& symbols) {
  for (const std::string_view word : enum_names(Enum{}))
    symbols[std::string(word)] = {code_of(from_name<Enum>(word).value())};
}

}  // namespace

Symbols layer_symbols(const Problem& p, const DeviceInfo& device, const Sizes& sizes) {
  constexpr Makeup size{.uses_sizes = true};
  Symbols symbols{{"n", {sizes[0], size}}};
  for (int a = 0; a < 3; ++a) {
    const std::string suffix{'_', "dhw"[a]};
    symbols["in" + suffix] = {sizes[1 + a], size};
    symbols["out" + suffix] = {sizes[4 + a], size};
    symbols["filter" + suffix] = {p.axes[a].filter};
    symbols["stride" + suffix] = {p.axes[a].stride};
    symbols["dilation" + suffix] = {p.axes[a].dilation};
    symbols["pad" + suffix] = {p.axes[a].pad};
  }
  for (const auto& [name, value] : std::initializer_list<std::pair<const char*, int64_t>>{
           {"rank", p.rank},
           {"c", p.c},
           {"k", p.k},
           {"groups", p.groups},
           {"c_per_group", p.c_per_group()},
           {"k_per_group", p.k_per_group()},
           {"taps", p.taps()},
           {"op", code_of(p.op)},
           {"dtype", code_of(p.arithmetic)},
           {"out_dtype", code_of(out_dtype_of(p))},
           {"layout", code_of(p.input().layout)},
           {"out_layout", code_of(p.output().layout)},
           {"dtype_bytes", size_of(p.input().type)},
           {"out_dtype_bytes", size_of(p.output().type)},
           {"sm_count", device.sm_count},
           {"compute_capability", device.compute_capability}}) {
    symbols[name] = {value};
  }
  add_words<Op>(symbols);
  add_words<Arithmetic>(symbols);
  add_words<Layout>(symbols);
  return symbols;
}

Symbols view_symbols(const Problem& p) {
  const auto vector_bytes = [&](Like side) {
    int64_t bytes = widest_vector_bytes;
    for (const Tensor& tensor : p.tensors) {
      if (tensor.like == side && tensor.is_view())
        bytes = std::min(bytes, int64_t{tensor.vector_width()} * size_of(tensor.type));
    }
    return Symbol{bytes};
  };
  return {{"in_vector_bytes", vector_bytes(Like::input)}, {"out_vector_bytes", vector_bytes(Like::output)}};
}

}  // namespace convtune::user
