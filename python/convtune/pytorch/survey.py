"""Installs a model's entries, captures as much as Dynamo can, and notes each layer's sizes."""

from collections import Counter

from torch import nn
from torch.nn.modules.conv import _ConvNd

from convtune.pytorch import entries
from convtune.pytorch.capture import Capture
from convtune.pytorch.examples import Runner
from convtune.pytorch.owner import Owner, Use


def survey(runner: Runner, owner: Owner) -> Counter[Use]:
    """Returns how often the examples run each layer. PyTorch runs them all."""
    names = {module: name for name, module in runner.model.named_modules()}
    callers = runner.observer.callers | {(each, "forward") for each in names if isinstance(each, _ConvNd)}
    for module, method in callers:
        entries.install(module, owner, names[module], method, intercepts=True)
    intercepted, uses = {module for module, _ in callers}, Counter[Use]()

    def capture(module: nn.Module, method: str) -> None:
        binding = entries.install(module, owner, names[module], method, intercepts=False)
        binding.captures.setdefault(method, Capture(owner, names[module]))
        binding.on_failure = capture_parts

    def capture_parts(module: nn.Module) -> None:
        for part in module.children():
            if type(part).forward is nn.Module.forward:  # a list or a dict of modules
                capture_parts(part)
            elif not intercepted.isdisjoint(part.modules()) and not isinstance(part, _ConvNd):
                capture(part, "forward")

    def count_by(step: int) -> None:
        owner.watch = lambda use, _: uses.update({use: step})

    for module, method, *_ in runner.examples:
        capture(module, method)
    runner.run(again=lambda: None)  # a model that fills a cache in its first call needs a second graph
    for binding in entries.bindings(runner.model):
        binding.on_failure = None
    count_by(1)
    runner.run(again=lambda: count_by(0))
    owner.watch = None
    return uses
