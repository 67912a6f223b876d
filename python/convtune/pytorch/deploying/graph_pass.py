"""The pass for a graph that will run without Python: nothing can recompile it, or take over from a kernel."""

import functools

from torch import fx
from torch._inductor.custom_graph_pass import CustomGraphPass

from convtune import _core
from convtune.pytorch import inductor
from convtune.pytorch.aten.nodes import known, value
from convtune.pytorch.aten.state import MAY_GUARD
from convtune.pytorch.deploying.manifest import Manifest
from convtune.pytorch.folding import Fold
from convtune.pytorch.rewrite import rewrite
from convtune.pytorch.running.owner import Owner, Use

_ONE_SIZE = "its kernel serves only some of the sizes that the program allows"
_PROBES = 4  # a one-sided pad makes another layer for each rest of the extent by the stride


class PackageOwner(Owner):
    tunes_each_size = needs_tuner = True
    has_dynamic_sizes = False

    def with_moments(self, use: Use, plain: _core.Handle) -> _core.Handle:
        """The graph would rely on them, and another size may have no kernel that gives them."""
        return plain if self.has_dynamic_sizes else super().with_moments(use, plain)


def _other_sizes(fold: Fold) -> list[Use]:
    use, shape = fold.use(), value(fold.input).shape
    sizes = [
        tuple(n + more * (known(axis) is None) for n, axis in zip(use.size, shape))
        for more in range(1, _PROBES + 1)
    ]
    return [use._replace(size=size) for size in sizes if size != use.size]


class PackagePass(CustomGraphPass):
    def __init__(self, users_pass: object, owner: PackageOwner) -> None:
        self.users_pass, self.owner, self.manifest = users_pass, owner, Manifest(owner)
        self.other_sizes: list[Use] = []

    def __call__(self, graph: fx.Graph) -> None:
        if callable(self.users_pass):
            self.users_pass(graph)
        earlier = MAY_GUARD.set(False)
        try:
            rewrite(graph, self.owner, functools.partial(inductor.fastest, obstacle=self._obstacle))
        finally:
            MAY_GUARD.reset(earlier)
        self.manifest.add(graph)
        inductor.functionalize(graph)

    def __deepcopy__(self, _: object) -> "PackagePass":
        """Inductor copies its options, but the manifest must be this one's."""
        return self

    def uuid(self) -> None:
        """It keeps the graph out of the disk cache, since only a run of the pass makes the manifest."""

    def _obstacle(self, fold: Fold) -> str | None:
        others = _other_sizes(fold)
        self.owner.has_dynamic_sizes |= bool(others)
        if any(isinstance(self.owner.handle(each), str) for each in others):
            return _ONE_SIZE
        self.other_sizes += others
        return None
