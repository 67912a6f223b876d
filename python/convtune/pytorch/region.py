"""Gives a module a forward method that runs tuned layers whenever a trace's guards hold."""

import copy
import inspect
import types
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import fx, nn

from convtune import _core
from convtune.pytorch import nodes
from convtune.pytorch.catcher import Catcher, convolve
from convtune.pytorch.codegen import Function, Scope, define_forward, function_of, when_compiling
from convtune.pytorch.folding import Fold
from convtune.pytorch.layer import LAYERS, TunedLayer
from convtune.pytorch.pieces import suit_a_trace
from convtune.pytorch.tracer import MARK


@dataclass
class Version:
    """A method as it runs for one kind of call."""

    method: Function
    scope: Scope
    bind: Function
    function: Function
    caller: Function | None  # as in Trace
    skips_numbers: bool  # likewise


def rewritten(graph: fx.Graph, scope: Scope, layers: Sequence[tuple[Fold, TunedLayer]]) -> Function:
    """Returns the graph as a function in which each fold is one call of its layer, which `scope` is given."""
    folds = {node: fold for fold, _ in layers for node in fold.members}
    keys = {fold.members[-1]: f"layer{index}" for index, (fold, _) in enumerate(layers)}
    vars(scope).update({keys[fold.members[-1]]: layer for fold, layer in layers})
    result = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    for node in graph.nodes:
        if node in keys:
            operands = filter(None, (folds[node].input, folds[node].residual))
            copies[node] = result.call_module(keys[node], tuple(copies[each] for each in operands))
        elif node in folds:
            copies[node] = copies[folds[node].input]  # only its rank is asked for
        else:
            copies[node] = result.node_copy(node, copies.__getitem__)
    for node in reversed(graph.nodes):
        if node not in folds and nodes.is_constant(node) and not copies[node].users:
            result.erase_node(copies[node])
    return function_of(result)


@when_compiling
def _warn(key: str, name: str, cause: str) -> None:
    if cause.endswith("training is no longer False"):
        cause, remedy = "it is in training mode", "For inference, call model.eval()"
    else:
        remedy = "Call convtune.optimize again, with an example of this call"
    message = f"PyTorch runs {name} and any module in the same case, because {cause}. {remedy}."
    LAYERS[key].kernels.warn_once(cause.rpartition(".")[2], message)


@when_compiling
def _is_exporting() -> bool:
    """Where torch.compile reads this call itself, it takes the answer to be True."""
    return torch.compiler.is_exporting()


def is_being_transformed() -> bool:
    """Exporters, torch.jit.trace, torch.func and dispatch modes must see PyTorch's own ops."""
    if torch.compiler.is_compiling():
        return _is_exporting()
    return (
        torch._C._get_tracing_state() is not None
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    )


class Region:
    def __init__(
        self, name: str, forward: Function, versions: Sequence[Version], layers: Sequence[TunedLayer]
    ) -> None:
        self._name = f"'{name}'" if name else "the model"
        self._forward = forward
        self._whole = [each for each in versions if each.method is forward]
        self._pieces = [each for each in versions if each.caller]
        self._in_pieces = self._pieces[0].caller if self._pieces else None
        self._caught = [each for each in versions if each.method is convolve]
        self.layers = list(layers)

    def run(self, module: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        forward = type(module).forward
        if is_being_transformed():
            return forward(module, *args, **kwargs)
        if torch.is_grad_enabled() and not torch.compiler.is_compiling():
            for layer in self.layers:  # this call may train their weights by a branch that has none of them
                if layer.needs_gradients():
                    layer.forget_weights()
        for version in self._whole:
            inputs = version.bind(version.scope, *args, **kwargs)
            if not isinstance(inputs, str):
                return version.function(version.scope, *inputs)
        if self._caught:
            with Catcher(module, self._convolve):
                return forward(module, *args, **kwargs)
        if self._in_pieces is not None and forward is self._forward:
            return self._in_pieces(module, *args, **kwargs)
        self._leave_to_pytorch(inputs if self._whole else "its forward method has been replaced")
        return forward(module, *args, **kwargs)

    def run_piece(self, piece: Function, module: nn.Module, args: Sequence[Any]) -> Any:
        inputs = None
        for version in self._pieces:
            if version.method is piece:
                if version.skips_numbers and not suit_a_trace(args):
                    break
                inputs = version.bind(version.scope, *args)
                if not isinstance(inputs, str):
                    return version.function(version.scope, *inputs)
        if inputs is not None:
            self._leave_to_pytorch(inputs)
        return piece(module, *args)

    def _leave_to_pytorch(self, cause: str) -> None:
        _warn(self.layers[0].key, self._name, cause)
        for layer in self.layers:
            layer.forget_weights()

    def _convolve(self, module: nn.Module, *args: Any) -> Any:
        for version in self._caught:
            inputs = version.bind(version.scope, *args)
            if not isinstance(inputs, str):
                return version.function(version.scope, *inputs)
        _warn(self.layers[0].key, self._name, inputs)
        return convolve(module, *args)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Region":
        result = memo[id(self)] = object.__new__(Region)
        vars(result).update(copy.deepcopy(vars(self), memo))
        return result

    def __reduce__(self) -> NoReturn:
        raise _core.InputError(
            "an optimized model cannot be pickled, since it holds loaded kernels. "
            "Save its state_dict(), and call convtune.optimize after loading."
        )


def _refresh(module: nn.Module, _: object) -> None:
    for each in module.modules():
        for layer in getattr(vars(each).get(MARK), "layers", ()):
            layer.refresh()


def install(module: nn.Module, region: Region) -> None:
    """The module keeps its class, its submodules and its state_dict."""
    # torch.compile allows each code object only a few compilations, so each module gets its own.
    source = f"def forward(self, /, *args, **kwargs): return self.{MARK}.run(self, args, kwargs)"
    forward: Any = define_forward(source, {})
    forward.__signature__ = inspect.signature(type(module).forward)
    vars(module).update({MARK: region, "forward": types.MethodType(forward, module)})
    if _refresh not in module._load_state_dict_post_hooks.values():
        module.register_load_state_dict_post_hook(_refresh)  # type: ignore[no-untyped-call]
