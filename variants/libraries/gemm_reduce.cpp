// gemm_reduce: a cuBLASLt product [pixels, c] x [c, k * taps] into workspace, then a reduce variant.
// Should win where the product is small beside the input: few output channels, or a deconv whose filter is
// about as large as its stride. Should lose elsewhere, since it writes and reads taps times the output.
#include <fmt/core.h>

#include <algorithm>

#include "plan/cublaslt/product.h"
#include "variants/libraries/library_variant.h"
#include "variants/registry.h"

namespace convtune {
namespace {

constexpr std::array reduce_names{"reduce.thread_per_output", "reduce.tiled", "reduce.warp_per_channel"};
constexpr double most_intermediate_gib = 4;
constexpr std::size_t most_configs_per_reduce = 48;

// In double, because it can overflow where the layer's own tensors do not.
double intermediate_gib(const Problem& p, DType type) {
  return static_cast<double>(p.n * p.in_pixels()) * static_cast<double>(p.k * p.taps()) * size_of(type) *
         0x1p-30;
}

// The smallest first. In f16 the product of one tap could overflow where the layer's result does not.
std::vector<DType> intermediate_types(const Problem& p) {
  std::vector<DType> types{DType::f32};
  if (p.input().type == DType::bf16) types.insert(types.begin(), p.input().type);
  std::erase_if(types, [&](DType type) { return intermediate_gib(p, type) > most_intermediate_gib; });
  return types;
}

// With channels last, the items' pixels follow each other, and make one product.
cublaslt::Product product_of(const Problem& p, DType intermediate) {
  const Tensor& input = p.input();
  const bool has_gaps = !input.is_dense();
  const bool channels_first = input.layout == Layout::nchw && (has_gaps || (p.c > 1 && p.in_pixels() > 1));
  const bool by_item = channels_first || (has_gaps && !input.is_contiguous(Dim::n, Dim::w));
  return {.items = by_item ? p.n : 1,
          .pixels = p.in_pixels() * (by_item ? 1 : p.n),
          .channels = p.c,
          .columns = p.k * p.taps(),
          .channels_first = channels_first,
          .dtype = p.arithmetic,
          .out_dtype = intermediate,
          .pitch = has_gaps ? input.stride(channels_first ? Dim::channel : Dim::w) : 0,
          .item_stride = input.stride(Dim::n)};
}

Target reduce_target(const Target& layer, DType intermediate) {
  Problem p = layer.problem;
  p.op = p.is_transposed() ? Op::deconv_reduce : Op::conv_reduce;
  p.c = p.k;
  p.input().view = {};
  p.arithmetic = arithmetic_of(intermediate);
  p.input().layout = p.output().layout = p.output().layout == Layout::nchw ? Layout::nchw : Layout::nhwc;
  return {canonical(p), layer.device};
}

// A config, and how far it is from the first choices of the reduce variant, cuBLASLt and the types.
struct Ranked {
  std::size_t distance;
  Config config;
};

void add_configs(const Target& target, DType intermediate, std::size_t type_rank, int algorithms,
                 std::vector<Ranked>& list) {
  const Target second_stage = reduce_target(target, intermediate);
  for (const char* name : reduce_names) {
    const Variant& reduce = find_variant(name);
    if (!reduce.supports(second_stage)) continue;
    std::vector<Config> configs = reduce.configs(second_stage, nullptr).configs;
    for (std::size_t i = 0; i < std::min(configs.size(), most_configs_per_reduce); ++i) {
      configs[i]["reduce"] = name;
      configs[i]["intermediate"] = std::string(name_of(intermediate));
      for (int rank = 0; rank < algorithms; ++rank) {
        configs[i]["algorithm"] = int64_t{rank};
        list.push_back({i + rank + type_rank, configs[i]});
      }
    }
  }
}

class GemmReduce final : public Variant {
 public:
  std::string name() const override { return "gemm_reduce"; }
  std::string summary() const override {
    return "a cuBLASLt product over the channels, then a reduce variant";
  }

  Support supports_layer(const Target& target) const override {
    const Problem& p = target.problem;
    if (!p.has_weights()) return Support::no("computes only conv and deconv");
    if (p.groups != 1) return Support::no("needs groups=1: it makes one product of all channels");
    if (!p.has_plain_input()) return Support::no("takes no step before the op");
    if (p.input().view.alignment < widest_vector_bytes || p.input().may_overlap() ||
        !p.input().is_contiguous(Dim::d, Dim::w))
      return Support::no("needs an input that is a matrix: aligned, and with evenly spaced pixels");
    if (intermediate_types(p).empty()) {
      const DType smallest = p.input().type == DType::bf16 ? DType::bf16 : DType::f32;
      return Support::no(fmt::format("its product would take {:.3g} GiB, and the limit is {} GiB",
                                     intermediate_gib(p, smallest), most_intermediate_gib));
    }
    return library_support(target, cublaslt::library);
  }

  ConfigList configs(const Target& target, Device* device) const override {
    if (device == nullptr) return {};
    std::vector<Ranked> ranked;
    const std::vector<DType> types = intermediate_types(target.problem);
    for (std::size_t i = 0; i < types.size(); ++i) {
      const int algorithms = cublaslt::algorithm_count(product_of(target.problem, types[i]), *device);
      add_configs(target, types[i], i, algorithms, ranked);
    }
    std::ranges::stable_sort(ranked, {}, &Ranked::distance);

    ConfigList list{.essential = static_cast<int>(std::ranges::count(ranked, 0U, &Ranked::distance))};
    for (Ranked& entry : ranked) list.configs.push_back(std::move(entry.config));
    return list;
  }

  Plan plan(const Target& target, const Config& config) const override {
    const Problem& p = target.problem;
    Config reduce_config = config;
    const Variant& reduce = find_variant(take_value<std::string>(reduce_config, "reduce"));
    const auto intermediate = stored_as(take_named<Arithmetic>(reduce_config, "intermediate"));
    if (intermediate == DType::f16) throw BuildError("an intermediate in f16 could overflow; use f32");
    const auto rank = take_value<int64_t>(reduce_config, "algorithm");
    const Target second_stage = reduce_target(target, intermediate);

    PlanBuilder builder = start_library_plan(target, "pack_columns");
    LibraryStep product = cublaslt::make_step(product_of(p, intermediate), rank);
    product.routing.output =
        builder.reserve_workspace(second_stage.problem.input_elements() * size_of(intermediate));
    builder.call_library(product);
    builder.append(reduce.plan(second_stage, reduce_config), product.routing.output);
    if (size_of(intermediate) == 2) builder.plan().numerics.partial_roundoff = unit_roundoff(intermediate);
    return std::move(builder).finish();
  }
};

}  // namespace

std::unique_ptr<Variant> make_gemm_reduce() { return std::make_unique<GemmReduce>(); }

}  // namespace convtune
