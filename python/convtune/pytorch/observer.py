"""Runs the examples through a scratch copy of a model, and traces its modules as they are called."""

import contextlib
import copy
import functools
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import fx, nn

from convtune._core import InputError
from convtune.pytorch import nodes
from convtune.pytorch.catcher import Catcher, convolve
from convtune.pytorch.codegen import Function, Scope, function_of
from convtune.pytorch.pieces import in_pieces, suit_a_trace
from convtune.pytorch.purity import Untraceable
from convtune.pytorch.side_effects import SideEffects
from convtune.pytorch.tracer import MARK, Trace, trace, weight_norms

Example = tuple[tuple[Any, ...], Mapping[str, Any]]  # positional and keyword arguments

_MOST_TRACES = 8  # of one method, which is traced again for each value of a flag


def copy_of(model: nn.Module) -> nn.Module:
    """Returns a deep copy, without what an earlier `optimize` put in."""
    memo: dict[int, Any] = {}
    with torch.inference_mode(False):  # so that the copy's tensors count their changes
        for module in model.modules():
            for name, value in vars(module).items():
                if name == MARK:
                    memo[id(value)] = None
                elif isinstance(value, torch.Tensor) and not value.is_leaf:  # as weight norm leaves behind
                    memo[id(value)] = value.detach().clone()
        try:
            result = copy.deepcopy(model, memo)
        except (TypeError, copy.Error) as error:
            raise InputError(
                f"the model cannot be copied ({error}). Pass a submodule without that attribute."
            ) from error
    for module in result.modules():
        if MARK in vars(module):
            del vars(module)[MARK], vars(module)["forward"]
    return result


@torch.no_grad()
def _renew_normed_weights(model: nn.Module) -> None:
    """A trace runs no hook, and what a hook left last may be of another type or on another device."""
    for module in model.modules():
        for hook in weight_norms(module):
            hook(module, ())


def _note(runs: list[list[object]], index: int, value: object) -> None:
    if isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested:
        like = torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
        runs[index].append(nodes.Seen(like, value.device))
    else:
        runs[index].append(None if value is None else type(value))


def _noting(graph: fx.Graph) -> Function:
    """Returns the graph as a function that notes, in each node, what the node makes."""
    noting = fx.Graph()
    runs = noting.placeholder("runs")
    copies: dict[fx.Node, fx.Node] = {}
    for index, node in enumerate(graph.nodes):
        copies[node] = noting.node_copy(node, copies.__getitem__)
        if node.op != "output":
            noting.call_function(_note, (runs, index, copies[node]))
    function, lists = function_of(noting), [node.meta.get("seen") for node in graph.nodes]
    return lambda scope, *inputs: function(scope, lists, *inputs)


def _took_none_for_a_value(graph: fx.Graph) -> bool:
    """A stand-in is never None, so a test for None on one of these went the wrong way."""
    return any(
        None in node.meta["seen"]
        for node in graph.nodes
        if node.op == "call_module" or nodes.name_of(node) in ("getitem", "getattr")
    )


def _ignored_a_flag(graph: fx.Graph) -> bool:
    """Nor is it True or False, and `is` is the one test of a flag that leaves no node."""
    return any(not node.users and bool in node.meta.get("seen", ()) for node in graph.nodes)


def _could_convolve(module: nn.Module) -> bool:
    tensors = itertools.chain(module.parameters(), module.buffers())
    return any(nn.parameter.is_lazy(tensor) or tensor.dim() >= 3 for tensor in tensors)


def _holders(module: nn.Module) -> frozenset[str]:
    """Returns the attributes through which its forward method could reach a convolution's weights."""
    tensors = itertools.chain(
        module.named_parameters(remove_duplicate=False), module.named_buffers(remove_duplicate=False)
    )
    return frozenset(name.partition(".")[0] for name, tensor in tensors if tensor.dim() >= 3)


class Observer:
    """Traces start at the outermost modules that allow it, or only at `roots` if those are given.

    No trace goes through one of the `called` modules, so their hooks run.
    """

    def __init__(
        self,
        model: nn.Module,
        examples: Sequence[Example],
        roots: Collection[str] | None,
        called: Collection[str],
    ) -> None:
        self.traces: dict[str, list[Trace]] = {}
        self.refusals: dict[str, str] = {}
        self._runners: dict[int, tuple[Scope, Function]] = {}
        self._in_pieces: dict[nn.Module, Function | None] = {}
        self._model = copy_of(model)
        self._model.eval()  # an override of train() often returns nothing
        self._names = {module: name for name, module in self._model.named_modules()}
        self._called = [self._model.get_submodule(name) for name in called]
        self._given_numbers: set[Function] = set()
        for module, name in self._names.items():
            if isinstance(module, torch.jit.ScriptModule) or "forward" in vars(module):
                self.refusals[name] = "is scripted or has been replaced"
            elif _could_convolve(module) if roots is None else name in roots:
                vars(module).update({MARK: self, "forward": functools.partial(self._forward, module)})
        _renew_normed_weights(self._model)
        self.effects = SideEffects(self._model)
        with torch.no_grad(), self.effects:
            for example in examples:
                args, kwargs = _cloned(example)
                self._model(*args, **kwargs)
        for each in itertools.chain(*self.traces.values()):
            each.skips_numbers = each.method in self._given_numbers
            self._unmark_state(each)

    def _unmark_state(self, known: Trace) -> None:
        """What the model changes as it runs is no constant: torch.compile writes it only after the call."""
        for node in known.graph.nodes:
            source = node.meta.get("source")
            if source and self.effects.changed(known.modules[source[0]], *source[1:]):
                del node.meta["source"]

    def _forward(self, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        forward = type(module).forward
        try:
            return self._run_traced(forward, module, args, kwargs)
        except Untraceable as refusal:
            self.refusals[self._names[module]] = str(refusal)
        if isinstance(module, nn.modules.conv._ConvNd):
            with Catcher(module, self._convolve):
                return forward(module, *args, **kwargs)
        if module not in self._in_pieces:
            self._in_pieces[module] = in_pieces(forward, _holders(module))
        return (self._in_pieces[module] or forward)(module, *args, **kwargs)

    def run_piece(self, piece: Function, module: nn.Module, args: Sequence[Any]) -> Any:
        if suit_a_trace(args):
            with contextlib.suppress(Untraceable):
                return self._run_traced(piece, module, args, {}, self._in_pieces.get(module))
        else:
            self._given_numbers.add(piece)
        return piece(module, *args)

    def _convolve(self, module: nn.Module, *args: Any) -> Any:
        with contextlib.suppress(Untraceable):
            return self._run_traced(convolve, module, args, {})
        return convolve(module, *args)

    def _run_traced(
        self, method: Function, module: nn.Module, args: Any, kwargs: Any, caller: Function | None = None
    ) -> Any:
        traces = self.traces.setdefault(self._names[module], [])
        for known in (each for each in traces if each.method is method):
            if not isinstance(known.bind(self._runners[id(known)][0], *args, **kwargs), str):
                return self._run(known, traces, args, kwargs)
        if sum(each.method is method for each in traces) == _MOST_TRACES:
            raise Untraceable(f"is called in more than {_MOST_TRACES} ways")
        new = trace(method, module, args, kwargs, self._names, self._called)
        new.caller = caller
        scope = Scope([self._model.get_submodule(name) for name in new.modules.values()])
        self._runners[id(new)] = scope, _noting(new.graph)
        traces.append(new)
        return self._run(new, traces, args, kwargs)

    def _run(self, known: Trace, traces: list[Trace], args: Any, kwargs: Any) -> Any:
        scope, function = self._runners[id(known)]
        try:
            inputs = known.bind(scope, *args, **kwargs)
            if isinstance(inputs, str):
                raise Untraceable(f"cannot be relied on: {inputs}")
            result = function(scope, *inputs)
            if isinstance(change := known.bind(scope, *args, **kwargs), str):
                raise Untraceable(f"reads what changes as it runs: {change}")
            if _took_none_for_a_value(known.graph):
                raise Untraceable("is handed None by a submodule")
            if _ignored_a_flag(known.graph):
                raise Untraceable("compares with `is`")
        except Exception as error:  # if the example is at fault, the real forward method will say so
            traces.remove(known)
            if isinstance(error, Untraceable):
                raise
            raise Untraceable(f"fails as a graph ({type(error).__name__}: {error})") from error
        return result


def _cloned(value: Any) -> Any:
    """A model may overwrite its inputs."""
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    if type(value) in (tuple, list):
        return type(value)(map(_cloned, value))
    return {key: _cloned(item) for key, item in value.items()} if type(value) is dict else value
