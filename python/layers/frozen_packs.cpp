#include "python/layers/frozen_packs.h"

#include <algorithm>

namespace convtune::python {
namespace {

namespace nb = nanobind;

nb::tuple memory_of(nb::handle tensor) {
  return nb::make_tuple(tensor.attr("data_ptr")(), tensor.attr("stride")());
}

// Lasting memory comes from another stream, and any stream may read it next.
void fill_for_all_streams(Packed& packed, const nb::object& arena) {
  const TorchTensor memory(arena);
  memory.synchronize_device();
  packed.fill(arena);
  memory.synchronize_device();
}

}  // namespace

void FrozenPacks::refresh(const nb::list& tensors) {
  tensors_.clear();
  for (const nb::handle tensor : tensors) tensors_.insert(tensor.ptr());
  if (packs_.empty()) return;
  nb::set present;
  for (const nb::handle tensor : tensors) present.add(memory_of(tensor));
  const auto is_present = [&](const Operand& source) { return present.contains(memory_of(source.tensor)); };
  // A copy, since waiting lets other threads in.
  for (const auto& [identity, packed] : std::map(packs_)) {
    if (std::ranges::all_of(packed->sources(), is_present)) {
      fill_for_all_streams(*packed, packed->arena());
    } else {
      packs_.erase(identity);
    }
  }
}

std::shared_ptr<const Packed> FrozenPacks::keep(const std::shared_ptr<Packed>& unfilled) {
  const auto is_frozen = [&](const Operand& source) { return tensors_.contains(source.tensor.ptr()); };
  if (!std::ranges::all_of(unfilled->sources(), is_frozen)) return nullptr;
  std::vector<const void*> identity = unfilled->identity();
  if (const auto kept = packs_.find(identity); kept != packs_.end()) return kept->second;
  const nb::object first = unfilled->sources()[0].tensor;
  if (TorchTensor(first).is_capturing()) return nullptr;
  unfilled->hold_memory_of_sources();
  fill_for_all_streams(*unfilled, allocate_(unfilled->arena_bytes(), first.attr("device")));
  return packs_.try_emplace(std::move(identity), unfilled).first->second;
}

}  // namespace convtune::python
