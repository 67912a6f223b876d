#include "formats/overrides.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/print_stderr.h"
#include "formats/common/imported.h"
#include "formats/common/messages.h"
#include "ops/gradients.h"
#include "ops/spec.h"

namespace convtune {
namespace {

// Each returns the suffix for the layer's name. An output that differed from the input keeps its own value.
std::string set(Problem& p, int64_t batch) {
  p.n = batch;
  return fmt::format("n{}", batch);
}

// A layer that turns 8-bit gets the scales that models give it, and one that was 8-bit loses all that it had.
void requantize(Problem& p) {
  const DType type = p.factor_type();
  p.own_input_type = p.own_weight_type = std::nullopt;
  p.grains = {};
  if (!is_float(p.output().type)) p.output().type = type;
  if (is_8_bit(type)) p.grain(QuantKey::x_scale) = Grain::tensor, p.grain(QuantKey::w_scale) = Grain::channel;
  if (is_8_bit(p.output().type)) p.grain(QuantKey::y_scale) = Grain::tensor;
}

void change_arithmetic(Problem& p, Arithmetic dtype) {
  const DType type = stored_as(dtype), former = p.factor_type();
  const bool output_follows = p.output().type == p.input().type && type != former;
  if (output_follows && (is_float(type) || p.residuals() == 0)) p.output().type = type;
  p.arithmetic = dtype;
  if (type != former && (is_8_bit(type) || is_8_bit(former))) requantize(p);
}

// A model's norms, and its layers with steps before the op, cannot be quantised. They must not stop the rest.
std::string set(Problem& p, Arithmetic dtype) {
  Problem changed = p;
  change_arithmetic(changed, dtype);
  try {
    p = canonical(changed);
  } catch (const InputError& error) {
    if (!is_8_bit(stored_as(dtype))) throw;
    print_stderr("warning: --dtype {} leaves '{}' as it is: {}\n", name_of(dtype), to_spec(p), error.what());
  }
  return std::string(name_of(dtype));
}

std::string set(Problem& p, Layout layout) {
  const bool has_strides = !std::ranges::all_of(p.tensors, &Tensor::is_dense);
  if (has_strides && layout != p.input().layout) {
    throw InputError(
        fmt::format("its strides are those of {}. Write the layer for {} with strides of its own.",
                    name_of(p.input().layout), name_of(layout)));
  }
  if (p.output().layout == p.input().layout) p.output().layout = layout;
  p.input().layout = layout;
  return std::string(name_of(layout));
}

template <class Value>
void multiply(std::vector<Layer>& layers, const std::vector<Value>& given) {
  std::vector<Value> values;
  for (const Value value : given) {
    if (std::ranges::count(values, value) == 0) values.push_back(value);
  }
  if (values.empty()) return;
  check_layer_count(layers.size() * values.size());
  std::vector<Layer> copies;
  for (const Value value : values) {
    for (Layer layer : layers) {
      at_place("layer " + excerpt(layer.name), [&] {
        const std::string suffix = set(layer.problem, value);
        if (values.size() > 1) layer.name += "." + suffix;
        layer.problem = canonical(layer.problem);
      });
      copies.push_back(std::move(layer));
    }
  }
  layers = std::move(copies);
}

void add_gradients(std::vector<Layer>& layers) {
  check_layer_count(3 * layers.size());
  for (const Layer& layer : std::vector(layers)) {
    if (!layer.problem.has_weights() && !layer.problem.is_chain()) continue;
    const auto named = [&](const char* kind) { return layer.name.empty() ? kind : layer.name + "." + kind; };
    at_place("layer " + excerpt(layer.name), [&] {
      layers.push_back({named("dgrad"), layer.count, data_gradient(layer.problem)});
      layers.push_back({named("wgrad"), layer.count, weight_gradient(layer.problem)});
    });
  }
}

}  // namespace

std::vector<Layer> apply_overrides(std::vector<Layer> layers, const Overrides& overrides) {
  multiply(layers, overrides.batches);
  multiply(layers, overrides.dtypes);
  multiply(layers, overrides.layouts);
  if (overrides.training) add_gradients(layers);
  return layers;
}

}  // namespace convtune
