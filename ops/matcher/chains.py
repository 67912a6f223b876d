"""Which layers make a chain. The tuner measures where to cut it, so this leaves out only what cannot gain."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from .graph import Node

MOST_STAGES = 12  # as in ops/problem.h
# For each element that a layer reads or writes. With more, its time is that of its products, of which a fused
# kernel has no fewer.
MOST_PRODUCTS = 256
_HEAD_KEYS = ("n", "c", "in", "dtype", "layout")
_TENSOR_KEYS = ("residual", "gate", "late_residual")
_STAGE_KEYS = {
    *("k", "filter", "stride", "pad", "dilation", "groups", "out_pad", "upsample", "shuffle"),
    *(
        "in_norm",
        "epsilon",
        "in_scale",
        "in_shift",
        "in_act",
        "scale",
        "bias",
        "residual_factor",
        "act",
        *_TENSOR_KEYS,
    ),
}


class Stage(NamedTuple):
    """A layer's spec."""

    op: str
    keys: Mapping[str, str]
    adds_input: bool = False  # as its residual

    def factor(self, key: str) -> int:
        return math.prod(map(int, self.keys.get(key, "1").split("x")))

    def is_norm(self) -> bool:
        return self.keys.get("in_norm") in ("layer", "rms")

    def is_depthwise(self) -> bool:
        return self.op == "conv" and self.factor("c") == self.factor("k") == self.factor("groups") > 1

    def may_give_means(self) -> bool:
        """Of its output's channels, as the last stage."""
        is_last = self.keys.get("out_layout", self.keys.get("layout", "nhwc")) == "nhwc"
        return self.is_depthwise() and is_last and self.keys.get("dtype") in ("f16", "bf16")

    def is_thin(self) -> bool:
        """False too if no fused kernel takes it."""
        keys, rank = self.keys, self.keys["in"].count("x") + 1
        is_plain = keys.keys() <= {*_HEAD_KEYS, "out_layout", *_STAGE_KEYS} and "item" not in keys.values()
        if self.op not in ("conv", "deconv") or rank > 2 or not is_plain:
            return rank <= 2 and is_plain and self.is_norm() and not self.adds_input
        c, k = self.factor("c"), self.factor("k")
        taps = math.prod([self.factor("filter")] * (1 if "x" in keys.get("filter", "") else rank))
        return c // self.factor("groups") * k * taps <= MOST_PRODUCTS * (c + k)

    def can_add_input(self) -> bool:
        """A residual has the layout of the output, and between stages that is nhwc."""
        return self.adds_input and {self.keys.get(key, "nhwc") for key in ("layout", "out_layout")} == {
            "nhwc"
        }

    def must_be_last(self) -> bool:
        tensors = sum(self.keys.get(key, "0") != "0" for key in _TENSOR_KEYS)
        phases = (
            self.factor("upsample") * self.factor("shuffle") * self.factor("stride") ** (self.op == "deconv")
        )
        return self.is_norm() or phases > 1 or tensors > self.can_add_input()


class Link(NamedTuple):
    """A layer in its graph."""

    stage: Stage
    input: Node
    result: Node
    others: Collection[Node]  # all else that it reads, but for a residual that is its input
    before: Collection[Node] = ()  # the nodes between its input and its op, which it takes in
    after: Collection[Node] = ()  # those from its op on


def all_chains(
    links: Iterable[Link],
    readers: Callable[[Node], Iterable[Node]],
    can_follow: Callable[[Link, Link], bool] = lambda *_: True,
) -> list[list[Link]]:
    """Takes the layers as they run. A tensor lies within a chain only if nothing else reads it."""
    runs: list[list[Link]] = []
    by_result: dict[Node, list[Link]] = {}
    for link in (each for each in links if each.stage.is_thin()):
        run = by_result.pop(link.input, [])
        own = {*link.before, *link.after, link.result}
        is_private = link.input not in link.others and all(
            own.issuperset(readers(node)) for node in (link.input, *link.before)
        )
        is_fit = link.stage.can_add_input() or not link.stage.adds_input
        has_room = 0 < len(run) < MOST_STAGES and (run[-1].stage.is_depthwise() or not link.stage.is_norm())
        if not (has_room and is_private and is_fit and can_follow(run[-1], link)):
            runs.append(run := [])
        run.append(link)
        if not link.stage.must_be_last():
            by_result[link.result] = run
    return [run for run in runs if len(run) > 1]


def head_keys(stages: Sequence[Stage]) -> dict[str, str]:
    first, last = stages[0].keys, stages[-1].keys
    head = {key: first[key] for key in _HEAD_KEYS if key in first}
    out_layout = last.get("out_layout", last.get("layout", "nhwc"))
    return head | ({} if out_layout == head.get("layout", "nhwc") else {"out_layout": out_layout})


def stages_text(stages: Sequence[Stage]) -> str:
    """Returns what follows the head in the chain's spec."""
    words = []
    for op, keys, adds_input in stages:
        own = {**keys, "residual": "input"} if adds_input else keys
        words += ["|", op, *(f"{key}={value}" for key, value in own.items() if key in _STAGE_KEYS)]
    return " ".join(words)
