#include "python/layers/weight_gradient.h"

namespace convtune::python {

namespace nb = nanobind;

WeightGradient::WeightGradient(const BoundHandle& handle)
    : handle_(handle), input_(handle.problem.input()), gradient_(*handle.problem.find("gradient")) {}

void WeightGradient::run(nb::handle x, nb::handle gradient, nb::handle of_weights, nb::handle of_bias) const {
  const TorchTensor tensor(x);
  const Operand input = tensor.operand(input_), second = TorchTensor(gradient).operand(gradient_);
  const auto bytes = static_cast<int64_t>(handle_.handle.workspace_bytes());
  const Operand scratch = tensor.scratch(bytes);
  const Workspace workspace(scratch.data, bytes);
  Operands operands{.input = input.data,
                    .output = TorchTensor(of_weights).data(),
                    .workspace = &workspace,
                    .named = {{"gradient", second.data}}};
  if (!of_bias.is_none()) operands.named.push_back({"bias_gradient", TorchTensor(of_bias).data()});
  const Stream stream = tensor.current_stream();
  const auto released = release_gil_to_run(handle_);
  handle_.handle.run(operands, stream);
}

}  // namespace convtune::python
