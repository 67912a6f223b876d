"""Recognises an activation by its values, since models, exporters and compilers spell each in many ways."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .activations import ACTIVATIONS
from .graph import Array, Call, Graph, Node

_MOST_NODES = 16
_POINTS = [n / 16 for n in range(129)] + [10.0**n for n in range(-38, 39)]  # the bends, and all of f32
_TOLERANCE = 1e-7  # tight enough to tell gelu from its tanh form
_EPSILON = 1e-6  # a smaller number only keeps a quotient finite

# Calls, where an argument (i,) stands for a value: first the source, then the vectors, then each result.
Formula = tuple[Call, ...]


class Found(NamedTuple):
    name: str  # as in a spec
    source: Node
    members: tuple[Node, ...]  # in the graph's order
    vector: Node = None


def activation_after(graph: Graph, source: Node, like: Node, taken: set[Node]) -> Found | None:
    """Returns the longest run of nodes that is an activation of `source`, with steps read by nothing else."""
    best, calls, waiting = None, dict[Node, Call](), set(graph.readers(source))
    while waiting and len(calls) < _MOST_NODES and (node := min(waiting)) not in taken:
        if not (call := graph.elementwise(node, like)):
            break
        if not all(
            each == source or each in calls or graph.is_vector(each, like) for each in graph.inputs(call)
        ):
            break
        calls[node] = call
        waiting.remove(node)
        if not waiting and graph.is_like(node, like):
            best = _recognised(graph, source, calls, like) or best
        waiting.update(graph.readers(node))
    return best


def activation_before(graph: Graph, readers: set[Node], result: Node, taken: set[Node]) -> Found | None:
    """Returns the activation that makes `result` for these readers alone."""
    calls, waiting = dict[Node, Call](), {result}
    while waiting and len(calls) < _MOST_NODES and (node := max(waiting)) not in taken:
        if not (call := graph.elementwise(node, result)) or not set(graph.readers(node)) <= {
            *readers,
            *calls,
        }:
            break
        calls = {node: call} | calls
        waiting.remove(node)
        # A tensor of one pixel has the shape of a vector.
        waiting.update(
            e for e in graph.inputs(call) if graph.is_like(e, result) or not graph.is_vector(e, result)
        )
        is_whole = len(waiting) == 1 and graph.is_like(source := min(waiting), result)
        if is_whole and (found := _recognised(graph, source, calls, result)):
            return found
    return None


def _recognised(graph: Graph, source: Node, calls: Mapping[Node, Call], like: Node) -> Found | None:
    """Several vectors must all follow from one: by nodes of the graph, or by their stored values."""
    read = (each for call in calls.values() for each in graph.inputs(call))
    vectors = sorted({graph.origin(each, like) for each in read if each != source and each not in calls})
    for vector in vectors or [None]:
        name = None
        if formula := _formula(graph, source, [vector] * bool(vectors), calls, like):
            name = _name(formula, (_trial_vector(formula),) * bool(vectors), _TOLERANCE)
        elif all(
            stored := list(map(graph.stored, ordered := sorted(vectors, key=lambda each: each != vector)))
        ):
            values, errors = zip(*filter(None, stored), strict=True)
            formula = _formula(graph, source, ordered, calls, like)
            name = _name(formula, tuple(map(tuple, values)), 4 * max(_TOLERANCE, *errors))
        if name:
            return Found(name, source, tuple(calls), vector)
    return None


def _formula(
    graph: Graph, source: Node, vectors: list[Node], calls: Mapping[Node, Call], like: Node
) -> Formula:
    """Is empty if the calls read anything that cannot be computed from the source and these vectors."""
    places, formula = {node: (place,) for place, node in enumerate([source, *vectors])}, list[Call]()

    def add(node: Node, call: Call | None, depth: int = 0) -> bool:
        if not call or depth > _MOST_NODES:
            return False
        for each in (each for each in graph.inputs(call) if each not in places):
            origin = graph.origin(each, like)
            if origin not in places and not add(origin, graph.elementwise(origin, like), depth + 1):
                return False
            places[each] = places[origin]
        arguments = (places[each] if isinstance(each, graph.node_type) else each for each in call.arguments)
        formula.append(call._replace(arguments=tuple(arguments)))
        places[node] = (len(vectors) + len(formula),)
        return True

    return tuple(formula) if all(add(node, call) for node, call in calls.items()) else ()


def _numbers(formula: Formula) -> list[float]:
    """Returns those that it names, which is where it may bend."""
    return [float(each) for call in formula for each in call.arguments if isinstance(each, int | float)]


def _trial_vector(formula: Formula) -> tuple[float, ...]:
    bends = sorted({each for each in map(abs, _numbers(formula)) if _EPSILON <= each < np.inf})
    return (0.25, -3.0, 2.0, *(each * k for each in bends for k in (0.5, -0.5, 2, -2)))


@functools.cache
@np.errstate(all="ignore")
def _name(formula: Formula, vectors: tuple[tuple[float, ...], ...], tolerance: float) -> str | None:
    """The first vector is the activation's parameter."""
    rows = [np.array([each]) for each in vectors]

    def evaluate(x: Array) -> Array:
        values = [each.copy() for each in np.broadcast_arrays(x, *rows)]
        for function, arguments, keywords in formula:
            given = [values[each[0]] if type(each) is tuple else each for each in arguments]
            values.append(function(*given, **dict(keywords)))
        return np.asarray(values[-1], np.float64)

    named = _numbers(formula)
    x = np.array([[each * k] for k in (1, -1, 1.001, 0.999) for each in (np.nan, np.inf, *named, *_POINTS)])
    values = evaluate(x)
    for name, activation in ACTIVATIONS.items():
        parameter: Any = rows[0] if rows else None
        if rows and not activation.vector:
            continue
        if not rows and activation.minus_number_at is not None:
            parameter = -evaluate(np.array([[activation.minus_number_at]], float)).item()
            name += f":{parameter!r}"
            if not 1e-30 < abs(parameter) < 1e30:  # a spec's number is an f32
                continue
        elif not rows and activation.vector:
            continue
        for function in filter(None, (activation.values, activation.guarded)):
            known, ours = np.broadcast_arrays(function(x, parameter), values)
            # Zeros must be exact: a model may add an epsilon to keep a quotient finite.
            if np.allclose(ours, known, tolerance, _TOLERANCE, equal_nan=True) and not ours[known == 0].any():
                return None if np.allclose(ours, x, 0, 0, equal_nan=True) else name
    return None
