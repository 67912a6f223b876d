"""Installs a model's entries, captures as much as Dynamo can, and notes each layer's sizes."""

import inspect
from collections import Counter
from typing import Any

from torch import Tensor, nn
from torch.jit import ScriptModule
from torch.nn.modules.conv import _ConvNd
from torch.utils._pytree import tree_leaves

from convtune.pytorch import entries
from convtune.pytorch.capture import Capture, is_one_item
from convtune.pytorch.optimizing.examples import Runner, doubled
from convtune.pytorch.running.calls import CONVOLUTIONS
from convtune.pytorch.running.owner import Owner, Use

_NAMES = {function.__name__ for function in CONVOLUTIONS}


def _convolving(kind: type) -> list[str]:
    """Returns the methods that name a convolution in their code, whether or not an example runs them."""
    if issubclass(kind, _ConvNd):
        return ["forward"]
    members = {name: each for base in kind.__mro__[::-1] for name, each in vars(base).items()}
    methods = {k: inspect.unwrap(v) for k, v in members.items() if inspect.isfunction(v) and k[:2] != "__"}
    return [name for name, method in methods.items() if not _NAMES.isdisjoint(method.__code__.co_names)]


def survey(runner: Runner, owner: Owner) -> Counter[Use]:
    """Returns how often the examples run each layer. PyTorch runs them all."""
    names = {module: name for name, module in runner.model.named_modules()}
    methods = {kind: _convolving(kind) for kind in set(map(type, names))}
    callers = runner.observer.callers | {(each, name) for each in names for name in methods[type(each)]}
    for module, method in callers:
        entries.install(module, owner, names[module], method, intercepts=True)
    if runner.trains:  # nothing folds then, so a graph would gain nothing
        return uses_of(runner, owner)
    intercepted = {module for module, _ in callers}

    def capture(module: nn.Module, method: str) -> None:
        binding = entries.install(module, owner, names[module], method, intercepts=False)
        binding.captures.setdefault(method, Capture(owner, names[module]))
        binding.on_failure = capture_parts

    def capture_parts(module: nn.Module) -> None:
        """All levels, since a part's `forward` may never be called, as when its parent calls `decode`."""
        for part in module.modules():
            has_forward = type(part).forward is not nn.Module.forward and part is not module
            convolves = not intercepted.isdisjoint(part.modules())
            if has_forward and convolves and not isinstance(part, _ConvNd | ScriptModule):
                capture(part, "forward")

    for module, method, *_ in runner.examples:
        capture(module, method)
    runner.run(again=lambda: None)  # a model that fills a cache in its first call needs a second graph
    for binding in entries.bindings(runner.model):
        binding.on_failure = None
        binding.captures = {name: each for name, each in binding.captures.items() if each.tried}
    return uses_of(runner, owner)


def uses_of(runner: Runner, owner: Owner, **keywords: Any) -> Counter[Use]:
    uses = Counter[Use]()
    owner.watch = lambda use, _: uses.update([use])
    try:
        runner.run(again=lambda: setattr(owner, "watch", lambda use, _: uses.setdefault(use, 0)), **keywords)
    finally:
        owner.watch = None
    return uses


def survey_batches(runner: Runner, owner: Owner) -> Counter[Use]:
    """A graph of one item serves no more, so this captures one of two, if the model takes them."""
    captures = [each for binding in entries.bindings(runner.model) for each in binding.captures.values()]
    images = [each for each in tree_leaves([e[2:] for e in runner.examples]) if isinstance(each, Tensor)]
    if not any(map(is_one_item, images)) or not all(each.is_dynamic for each in captures):
        return Counter()
    failures = [each.failure for each in captures]
    try:
        runner.run(again=lambda: None, change=doubled, mode=runner.observer)  # it may write other tensors now
        for capture in captures:
            capture.serves_batches = True
        return uses_of(runner, owner, change=doubled)
    except Exception:  # whatever a model raises of an input that it was not made for
        return Counter()
    finally:
        for capture, failure in zip(captures, failures, strict=True):
            capture.failure = failure
