#include "variants/user/layer_symbols.h"

namespace convtune::user {
namespace {

// Each enum has a range of its own, so that `dtype == nhwc` is never true.
int64_t code_of(Op op) { return 100 + static_cast<int>(op); }
int64_t code_of(DType dtype) { return 200 + static_cast<int>(dtype); }
int64_t code_of(Layout layout) { return 300 + static_cast<int>(layout); }

struct Table {
  std::vector<Symbol> symbols;
  std::vector<Expr> values;

  void add(std::string_view name, const Expr& value, bool is_size = false) {
    symbols.push_back({std::string(name), {.uses_sizes = is_size}});
    values.push_back(value);
  }

  template <class Enum>
  void add_words() {
    for (const std::string_view word : enum_names(Enum{})) add(word, code_of(from_name<Enum>(word).value()));
  }
};

Table table_of(const Problem& p, const DeviceInfo& device, const Sizes& sizes) {
  Table table;
  table.add("n", sizes[0], true);
  for (int a = 0; a < 3; ++a) {
    const std::string suffix{'_', "dhw"[a]};
    table.add("in" + suffix, sizes[1 + a], true);
    table.add("out" + suffix, sizes[4 + a], true);
    table.add("filter" + suffix, p.axes[a].filter);
    table.add("stride" + suffix, p.axes[a].stride);
    table.add("dilation" + suffix, p.axes[a].dilation);
    table.add("pad" + suffix, p.axes[a].pad);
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
           {"dtype", code_of(p.dtype)},
           {"out_dtype", code_of(p.out_dtype)},
           {"layout", code_of(p.layout)},
           {"out_layout", code_of(p.out_layout)},
           {"dtype_bytes", size_of(p.dtype)},
           {"out_dtype_bytes", size_of(p.out_dtype)},
           {"sm_count", device.sm_count},
           {"compute_capability", device.compute_capability}}) {
    table.add(name, value);
  }
  table.add_words<Op>();
  table.add_words<DType>();
  table.add_words<Layout>();
  return table;
}

}  // namespace

std::vector<Symbol> layer_symbols() { return table_of({}, {}, {}).symbols; }

std::vector<Expr> layer_values(const Problem& problem, const DeviceInfo& device, const Sizes& sizes) {
  return table_of(problem, device, sizes).values;
}

}  // namespace convtune::user
