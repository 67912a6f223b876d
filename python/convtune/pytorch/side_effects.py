"""What running the examples does to a model's own tensors, and with them, that a trace would not repeat."""

from typing import Any

import torch
from torch import fx, nn
from torch.overrides import TorchFunctionMode

from convtune.pytorch.tracer import weight_norms


class SideEffects(TorchFunctionMode):
    """Watches a model while it is entered. Modules go by their names, and stores are as in a Source."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        # The modules whose weight is read from where their weight norm's hook leaves it.
        self.need_their_hooks: set[str] = set()
        self._modules = dict(model.named_modules())
        self._data_used: dict[int, torch.Tensor] = {}  # by id
        self._at_first = {
            (module_name, store, name): (tensor, tensor._version)
            for module_name, module in self._modules.items()
            for store in ("_parameters", "_buffers")
            for name, tensor in getattr(module, store).items()
            if tensor is not None and not nn.parameter.is_lazy(tensor)
        }
        self._normed = {
            id(weight): (name, weight)
            for name, module in self._modules.items()
            for weight in (getattr(module, hook.name) for hook in weight_norms(module))
        }

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__self__", None) is torch.Tensor.data:
            self._data_used[id(args[0])] = args[0]
        if self._normed:
            fx.node.map_aggregate((args, kwargs), self._note_operand)
        return func(*args, **(kwargs or {}))

    def _note_operand(self, value: Any) -> None:
        if id(value) in self._normed:
            self.need_their_hooks.add(self._normed[id(value)][0])

    def _tensor(self, module: str, store: str, name: str) -> Any:
        return getattr(self._modules[module], store).get(name)

    def used_data_of(self, module: str, store: str, name: str) -> bool:
        """PyTorch counts no write through `.data`."""
        return id(self._tensor(module, store, name)) in self._data_used

    def changed(self, module: str, store: str, name: str) -> bool:
        tensor, version = self._at_first.get((module, store, name), (None, 0))
        return tensor is None or tensor is not self._tensor(module, store, name) or tensor._version != version
