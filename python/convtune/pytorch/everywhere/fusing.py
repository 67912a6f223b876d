"""Brings our pass into what the user's plain torch.compile makes for inference."""

import contextlib
import copy
from typing import Any
from unittest import mock

import torch
from torch import fx

from convtune import _core
from convtune.pytorch.running.calls import CONVOLUTIONS
from convtune.pytorch.running.owner import Owner, Use


class _Folding(Owner):
    takes_turns, may_capture = True, False

    def handle(self, use: Use) -> _core.Handle | str:
        try:
            return super().handle(use)
        except _core.Error as error:  # the overrides will meet it too, and warn
            return str(error)

    def leave(self, *_: Any, **__: Any) -> None:
        """What a graph leaves to PyTorch reaches the overrides, which count it."""


class Fusing:
    def __init__(self, options: dict[str, Any], each_size: bool) -> None:
        self.owner, self._has_fused = _Folding("enable", options | {"verbose": False}), False
        self.owner.tunes_each_size = each_size
        wrapper: Any = torch._TorchCompileInductorWrapper
        as_ever = wrapper.__call__

        def compile(compiler: Any, module: fx.GraphModule, *rest: Any, **keywords: Any) -> Any:
            if type(compiler) is wrapper and self._can_fold(module):
                from convtune.pytorch import inductor  # imports Dynamo

                compiler, self._has_fused = copy.copy(compiler), True
                compiler.config = inductor.with_pass(compiler.config, self.owner)
            return as_ever(compiler, module, *rest, **keywords)

        self._patch = contextlib.ExitStack()
        self._patch.enter_context(mock.patch.object(wrapper, "__call__", compile))

    def remove(self) -> None:
        self._patch.close()
        if self._has_fused:
            self._has_fused = False
            torch._dynamo.reset_code_caches()

    def _can_fold(self, module: fx.GraphModule) -> bool:
        """Nothing folds into a layer that trains, and Inductor moves only PyTorch's to channels last."""
        results = [
            node.meta["example_value"]
            for part in module.modules()
            if isinstance(part, fx.GraphModule)
            for node in part.graph.nodes
            if node.op == "call_function" and node.target in CONVOLUTIONS
        ]
        is_served = any(self.owner.name_of(each.device) for each in results)
        return is_served and torch.backends.cudnn.enabled and not any(each.requires_grad for each in results)
