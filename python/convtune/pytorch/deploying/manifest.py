"""Notes a compiled graph's layers for aoti/manifest.h, and numbers its ops in place of their sites."""

import json
from pathlib import Path
from typing import Any

from torch import fx

from convtune.pytorch.aten.basics import aten
from convtune.pytorch.aten.nodes import hints, value
from convtune.pytorch.running import ops
from convtune.pytorch.running.form import Form, spec_text
from convtune.pytorch.running.owner import Owner, Use

_OF_THE_SIZE = ("n", "in")


class Manifest:
    def __init__(self, owner: Owner) -> None:
        self.owner = owner
        self.groups: list[list[dict[str, Any]]] = []
        self.uses: list[Use] = []  # of all the groups, in a row

    def add(self, graph: fx.Graph) -> None:
        for conv in graph.find_nodes(op="call_function", target=ops.CONVOLUTION):
            conv.target, conv.args = aten.convolution.default, conv.args[:9]
            self.owner.leave(
                conv.meta["layer_name"], "no kernel takes its types, its strides, or weights of varying size"
            )
        for pack in graph.find_nodes(op="call_function", target=ops.PACK):
            self._add_group(pack)

    def write(self, path: Path, deterministic: bool) -> None:
        options = self.owner.options
        kernels = list(map(str, options["kernel"])) if options["device"] == "host" else []
        data = {name: options[name] for name in ("cache", "overlap")}
        data |= {"deterministic": deterministic, "host_kernels": kernels, "groups": self.groups}
        path.write_text(json.dumps(data))

    def _add_group(self, pack: Any) -> None:
        for name, cause in ops.parse(pack.args[2])[2]:
            self.owner.leave(name, cause)
        pack.update_arg(2, repr((len(self.groups),)))
        first = len(self.uses)
        for means in [each for each in pack.users if each.target is ops.MEANS]:
            means.update_arg(2, first + means.args[2])
        layers: Any = [each for each in pack.users if each.target in (ops.LAYER, ops.LAYER_INTO)]
        for layer in sorted(layers, key=lambda each: ops.parse(each.args[4])[3]):
            _, name, form, _ = ops.parse(layer.args[4])
            # The site becomes a literal in C++, so the user's names stay out of it.
            layer.update_arg(4, repr((len(self.uses), None, form)))
            x = value(layer.args[0])
            self.uses.append(Use(name, Form(*form), hints(x.shape), x.device))
        self.groups.append([self._record(use) for use in self.uses[first:]])

    def _record(self, use: Use) -> dict[str, Any]:
        form, handle = use.form, self.owner.handle(use)
        assert not isinstance(handle, str), "the pass keeps only layers that have a kernel"
        moments = form.next_norm[0] if form.next_norm and self.owner.gives_moments(use) else 0
        op, keys = form.spec_keys(use.size, moments)
        keys["dtype"] = "tf32" if " dtype=tf32" in handle.spec else form.dtype
        sized = (*_OF_THE_SIZE, "out_strides") if form.earlier_frames else _OF_THE_SIZE
        norm_keys = form.norm_keys(use.size)
        fields = ("weight_dtype", "weights_channels_last", "steps", "modulation", "first_channel", "maker")
        return {name: getattr(form, name) for name in (*fields, "earlier_frames")} | {
            "name": use.name,
            "spec": _without(sized, op, keys),
            "norm_spec": _without(_OF_THE_SIZE, "norm_stats", norm_keys) if norm_keys else "",
            "channels": form.pitches[1] if form.pitches else 0,
        }


def _without(names: tuple[str, ...], op: str, keys: dict[str, Any]) -> str:
    return spec_text(op, {name: each for name, each in keys.items() if name not in names})
