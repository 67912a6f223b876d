#include "ops/gradients.h"

#include <utility>

#include "base/error.h"

namespace convtune {
namespace {

Problem op_alone(const Problem& layer) {
  if (layer.is_chain())
    throw InputError("a chain has no gradients. Leave out --training, or give its stages as layers.");
  if (layer.is_quantized())
    throw InputError("a quantised layer has no gradients. Leave out --training, or add --dtype bf16.");
  Problem p{as_written(layer)};
  p.before = p.after = {};
  p.moment_groups = 0;
  p.input().layout = layer.input().layout;
  p.output().layout = layer.output().layout;
  p.output().type = layer.input().type;
  const bool is_padded_apart = std::exchange(p.pad_mode, PadMode::zeros) != PadMode::zeros;
  for (int a = 0; a < 3; ++a) {
    Axis& axis = p.axes[a];
    if (layer.upsamples) axis.in *= layer.axes[a].stride;
    if (is_padded_apart) axis.in += std::exchange(axis.pad, 0) + std::exchange(axis.pad_after, 0);
  }
  return canonical(std::move(p));
}

}  // namespace

Problem data_gradient(const Problem& layer) {
  Problem p = op_alone(layer);
  p.op = p.is_transposed() ? Op::conv : Op::deconv;
  std::swap(p.c, p.k);
  std::swap(p.input().layout, p.output().layout);
  for (Axis& axis : p.axes) {
    std::swap(axis.in, axis.out);
    fit_output(axis, p.is_transposed(), axis.out);
  }
  return canonical(std::move(p));
}

Problem weight_gradient(const Problem& layer) {
  const bool is_swapped = layer.has_transposed_weights();
  Problem p = is_swapped ? data_gradient(layer) : op_alone(layer);
  p.op = Op::wgrad;
  p.input().layout = p.output().layout = layer.input().layout;
  if (layer.has(StepKey::bias)) p.bias_from = is_swapped ? BiasFrom::input : BiasFrom::gradient;
  return canonical(std::move(p));
}

}  // namespace convtune
