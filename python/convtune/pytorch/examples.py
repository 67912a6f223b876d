"""Runs a model on its examples without leaving a trace in it, and compares what two runs return."""

import collections
import contextlib
import copy
import inspect
import traceback
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from convtune._core import InputError
from convtune.pytorch import entries

_CONTAINERS = (dict, collections.OrderedDict, list, set, collections.deque)


def _has_memory(value: Any) -> bool:
    return type(value) in (Tensor, nn.Parameter) and value.layout == torch.strided and not value.is_meta


def _has_method(module: object, name: str) -> bool:
    return inspect.isfunction(inspect.getattr_static(type(module), name, None))


class _Observer(TorchDispatchMode):
    """Notes which methods call a convolution, and saves each of the model's tensors before it is written."""

    def __init__(self, model: nn.Module, tensors: list[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.callers: set[tuple[nn.Module, str]] = set()
        self.originals: list[tuple[Any, Any]] = []
        self._modules = {id(module): module for module in model.modules()}
        self._unwritten = {each.untyped_storage().data_ptr() for each in tensors}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for frame, _ in traceback.walk_stack(None) if func.__name__.startswith("conv") else ():
            module, method = self._modules.get(id(frame.f_locals.get("self"))), frame.f_code.co_name
            if module is not None and _has_method(module, method) and not method.startswith("_"):
                self.callers.add((module, method))
                break
        for number, each in enumerate(func._schema.arguments):  # batch norm's does not say that it writes
            given = args[number] if number < len(args) else (kwargs or {}).get(each.name)
            may_write = each.is_write or each.name.startswith("running_")
            for tensor in filter(_has_memory, tree_leaves(given) if may_write else ()):
                if (memory := tensor.untyped_storage()).data_ptr() in self._unwritten:
                    self._unwritten.remove(memory.data_ptr())
                    self.originals.append((memory, memory.clone()))
        return func(*args, **(kwargs or {}))


class Runner:
    """Each run starts from the attributes, tensors, inputs and random numbers that the first one had."""

    def __init__(self, model: nn.Module, example_input: Any, methods: Mapping[str, Any] | None) -> None:
        self.model, modules = model, dict(model.named_modules(remove_duplicate=False))
        self.examples: list[tuple[nn.Module, str, Any, Any]] = []  # a module, its method and the arguments
        named = {} if methods and example_input is None else {"forward": example_input}
        for path, given in (named | dict(methods or {})).items():
            whole = f"{path}.forward" if path in modules and path != "forward" else path
            name, _, method = whole.rpartition(".")
            if not _has_method(modules.get(name), method):
                raise InputError(f"the model has no method or submodule {path!r}. Name one such as 'decode'.")
            if isinstance(given, list) and not given:
                raise InputError("the list of examples is empty. Give at least one input of the model.")
            for each in given if isinstance(given, list) else [given]:
                args = () if isinstance(each, Mapping) else each if type(each) is tuple else (each,)
                kwargs = dict(each) if isinstance(each, Mapping) else {}
                self.examples.append((modules[name], method, args, kwargs))
        values = [each for module in model.modules() for each in vars(module).values()]
        tensors = list(filter(_has_memory, (*values, *model.parameters(), *model.buffers())))
        self._tensors = [(each, each.data) for each in tensors]
        self._containers = [(each, copy.copy(each)) for each in values if type(each) in _CONTAINERS]
        self._attributes = {module: dict(vars(module)) for module in model.modules()}
        self._gpus = list({each.device for each in tensors if each.is_cuda})
        self.observer = _Observer(model, tensors)
        self.run(again=lambda: None, mode=self.observer)

    def run(self, again: Any = None, change: Any = Tensor.clone, mode: Any = None) -> list[Tensor]:
        """Returns the tensors of all results. With `again`, it then calls that, and runs each once more."""
        try:
            with torch.no_grad(), torch.random.fork_rng(self._gpus), mode or contextlib.nullcontext():
                self.model.eval()
                outputs = [each.clone() for example in self.examples for each in _call(*example, change)]
                if again:
                    again()
                    for example in self.examples:
                        _call(*example, change)
            return outputs
        finally:
            attributes = [(vars(m), saved | entries.installed(m)) for m, saved in self._attributes.items()]
            for container, content in attributes + self._containers:
                container.clear()
                (container.update if isinstance(container, dict | set) else container.extend)(content)
            for memory, content in self.observer.originals:
                memory.copy_(content)
            for tensor, data in self._tensors:
                tensor.data = data


def _call(module: nn.Module, method: str, args: Any, kwargs: Any, change: Any) -> list[Tensor]:
    args, kwargs = tree_map_only(Tensor, change, (args, kwargs))
    result = (module if method == "forward" else getattr(module, method))(*args, **kwargs)
    return [each for each in tree_leaves(result) if isinstance(each, Tensor)]


def difference(outputs: list[Tensor], expected: list[Tensor]) -> float | None:
    """Returns the largest relative error of a floating-point output, or None if none can be compared."""
    pairs = [(a, b) for a, b in zip(outputs, expected) if b.is_floating_point() and a.shape == b.shape]
    norms = [[each.where(b.isfinite(), 0).double().norm() for each in (a - b, b)] for a, b in pairs]
    return max((float(gap.nan_to_num(torch.inf) / (size + 1e-30)) for gap, size in norms), default=None)


def nudged(tensor: Tensor) -> Tensor:
    """Moves each value by about one rounding of 16 bits."""
    noise = torch.randn(tensor.shape, generator=torch.Generator().manual_seed(0), device="cpu").to(tensor)
    return tensor + tensor * noise * 2**-8 if tensor.is_floating_point() else tensor.clone()
