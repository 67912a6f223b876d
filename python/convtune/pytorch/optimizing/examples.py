"""Runs a model on its examples without leaving a trace in it, and compares what two runs return."""

import contextlib
import inspect
import traceback
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.checkpoint import CheckpointFunction

from convtune._core import InputError
from convtune._snapshot import Snapshot
from convtune.pytorch import entries
from convtune.pytorch.aten.state import PASSING_ON

# The tuner has held each kernel to a tight bound. This one is for a wrong capture or fold. A model that
# magnifies one rounding of its input may err so many times as much as that does.
_MOST_DIFFERENCE, _MOST_NUDGES = 0.05, 10


def _has_memory(value: Any) -> bool:
    return type(value) in (Tensor, nn.Parameter) and value.layout == torch.strided and not value.is_meta


def _has_method(module: object, name: str) -> bool:
    return inspect.isfunction(inspect.getattr_static(type(module), name, None))


@contextlib.contextmanager
def _gradients(are_needed: bool) -> Iterator[None]:
    """No backward pass runs, since its hooks may step an optimizer. So no checkpoint may hide its layers."""
    inline = mock.patch.object(CheckpointFunction, "apply", lambda function, _, *args: function(*args))
    with torch.set_grad_enabled(are_needed), inline if are_needed else contextlib.nullcontext():
        yield


class _Observer(TorchDispatchMode):
    """Notes which methods call a convolution, and saves each of the model's tensors before it is written."""

    supports_higher_order_operators = True
    ignore_compile_internals = classmethod(lambda _: True)

    def __init__(self, model: nn.Module, tensors: list[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.callers: set[tuple[nn.Module, str]] = set()
        self.originals: dict[int, tuple[Any, Any]] = {}  # by address
        self._modules = {id(module): module for module in model.modules()}
        self._unwritten = {each.untyped_storage().data_ptr() for each in tensors}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for frame, _ in traceback.walk_stack(None) if func.__name__.startswith("conv") else ():
            first = next((frame.f_locals.get(name) for name in frame.f_code.co_varnames[:1]), None)
            module, method = self._modules.get(id(first)), frame.f_code.co_name
            if module is not None and _has_method(module, method) and not method.startswith("_"):
                self.callers.add((module, method))
                break
        # A batch norm that trains does not say that it writes its statistics.
        for number, each in enumerate(func._schema.arguments if hasattr(func, "_schema") else ()):
            given = args[number] if number < len(args) else (kwargs or {}).get(each.name)
            may_write = each.is_write or (each.name.startswith("running_") and any(a is True for a in args))
            for tensor in filter(_has_memory, tree_leaves(given) if may_write else ()):
                if (address := (memory := tensor.untyped_storage()).data_ptr()) in self._unwritten:
                    self._unwritten.remove(address)
                    self.originals[address] = memory, memory.clone()
        return func(*args, **(kwargs or {}))


class Runner:
    """Each run starts from the attributes, tensors, inputs and random numbers that the first one had."""

    def __init__(
        self, model: nn.Module, example_input: Any, methods: Mapping[str, Any] | None, trains: bool = False
    ) -> None:
        self.model, self.trains, modules = model, trains, dict(model.named_modules(remove_duplicate=False))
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
        self._snapshot = Snapshot([model, self.examples], opaque=(Tensor, torch.Generator, torch.fx.Graph))
        tensors = list(filter(_has_memory, self._snapshot.opaque))
        self._tensors = [(each, each.data) for each in tensors]
        self._generators = {g: g.get_state() for g in self._snapshot.opaque if isinstance(g, torch.Generator)}
        self._gpus = list({each.device for each in tensors if each.is_cuda})
        self.written: set[int] = set()  # the ids of the tensors that the model writes
        self.observer = _Observer(model, tensors)
        self.run(again=lambda: None, mode=self.observer)

    def run(self, again: Any = None, change: Any = lambda each: each, mode: Any = None) -> list[Tensor]:
        """Returns the tensors of all results. With `again`, it then calls that, and runs each once more."""
        try:
            with (
                PASSING_ON,
                _gradients(self.trains),
                torch.random.fork_rng(self._gpus),
                mode or contextlib.nullcontext(),
            ):
                self.model.train() if self.trains else self.model.eval()
                outputs = [y.detach().clone() for example in self.examples for y in _call(*example, change)]
                if again:
                    again()
                    for example in self.examples:
                        _call(*example, change)
            return outputs
        finally:
            self.restore()

    def restore(self) -> None:
        self._snapshot.restore({id(vars(each)): entries.installed(each) for each in self.model.modules()})
        for memory, content in self.observer.originals.values():
            if memory.size() != content.size():  # that of a loaded program refuses even its own size
                memory.resize_(content.size())
            memory.copy_(content)
        for generator, state in self._generators.items():
            generator.set_state(state)
        for tensor, data in self._tensors:
            if not tensor.is_set_to(data) or data.untyped_storage().data_ptr() in self.observer.originals:
                tensor.data = data
                self.written.add(id(tensor))

    def is_too_far(self, error: float | None, expected: list[Tensor], plainly: Any = None) -> bool:
        """`error` is that of our outputs. The model must be plain, or be so within `plainly`."""
        if not error or error <= _MOST_DIFFERENCE:
            return False
        with plainly or contextlib.nullcontext():
            return error > _MOST_NUDGES * (difference(self.run(change=nudged), expected) or 0)


def _call(module: nn.Module, method: str, args: Any, kwargs: Any, change: Any) -> list[Tensor]:
    args, kwargs = tree_map_only(Tensor, change, (args, kwargs))
    result = (module if method == "forward" else getattr(module, method))(*args, **kwargs)
    return [each for each in tree_leaves(result) if isinstance(each, Tensor) and each.layout == torch.strided]


def difference(outputs: list[Tensor], expected: list[Tensor]) -> float | None:
    """Returns the largest relative error of a floating-point output, or None if none can be compared."""
    pairs = [(a, b) for a, b in zip(outputs, expected) if b.is_floating_point() and a.shape == b.shape]
    norms = [[each.where(b.isfinite(), 0).double().norm() for each in (a - b, b)] for a, b in pairs]
    return max(
        (float(gap.nan_to_num(torch.inf, torch.inf) / (size + 1e-30)) for gap, size in norms), default=None
    )


def closeness(error: float | None) -> str:
    """Says what `difference` has returned."""
    verdict = "cannot be compared with" if error is None else f"are within {error:.1e} of"
    return f"Outputs {verdict} PyTorch's."


def nudged(tensor: Tensor) -> Tensor:
    """Moves each value by about one rounding of 16 bits."""
    noise = torch.randn(tensor.shape, generator=torch.Generator().manual_seed(0), device="cpu").to(tensor)
    return tensor + tensor * noise * 2**-8 if tensor.is_floating_point() else tensor


def after_a_draw(tensor: Tensor) -> Tensor:
    """Leaves it as it is, but what runs next gets other random numbers."""
    torch.rand(1, device=tensor.device)
    return tensor


def doubled(tensor: Tensor) -> Tensor:
    """Makes a batch of one item a batch of two, in the same memory format."""
    if tensor.dim() == 0 or len(tensor) != 1:
        return tensor
    item = torch.empty_like(tensor[0])
    return item.new_empty_strided((2, *item.shape), (item.numel(), *item.stride())).copy_(tensor)
