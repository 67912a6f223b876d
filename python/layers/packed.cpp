#include "python/layers/packed.h"

#include "base/error.h"

namespace convtune::python {

namespace nb = nanobind;

Packed::Packed(std::shared_ptr<const Layout> of_group, nb::handle constants, const TorchTensor& input)
    : layers::Packed(std::move(of_group)) {
  sources_.reserve(layout().sources.size());
  for (const Layout::Source& source : layout().sources) {
    const nb::object given = constants[source.constant];
    const TorchTensor tensor(given);
    // Dynamo's guards miss what `.data` or Module.to() does to a parameter.
    if (!tensor.memory().holds(source.elements, source.type) || !tensor.memory().is_beside(input.memory())) {
      throw Error(
          "a parameter or buffer has changed its type, size or device since the model was compiled, and "
          "torch.compile has not noticed. Call torch.compiler.reset() after such a change.");
    }
    add_source(sources_.emplace_back(tensor.operand(source.channels_last, source.alignment)).data);
  }
}

std::vector<const void*> Packed::identity() const {
  std::vector<const void*> words{&layout()};
  for (const Operand& source : sources_) words.insert(words.end(), {source.tensor.ptr(), source.data});
  return words;
}

void Packed::hold_memory_of_sources() {
  for (Operand& source : sources_) source.tensor = source.tensor.attr("detach")();
}

void Packed::fill(const nb::object& arena) {
  const TorchTensor memory(arena);
  arena_ = arena;
  queue_packing(memory.data(), memory.current_stream());
}

}  // namespace convtune::python
