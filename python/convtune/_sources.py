"""Turns the sources of `tune` and `query` into the program's arguments."""

import csv
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from convtune._core import InputError, canonical_spec

StrPath = str | os.PathLike[str]
Row = tuple[str, str, int]  # a layer's name, spec and count
Source = StrPath | Iterable[StrPath | Row]


class WorkloadLayer(NamedTuple):
    """A distinct layer of a model, named after the first module that has it."""

    name: str
    spec: str
    count: int  # type: ignore[assignment]  # how often the examples run it


def distinct(layers: Iterable[Row]) -> list[WorkloadLayer]:
    found: dict[str, tuple[str, int]] = {}
    for name, spec, count in layers:
        first_name, before = found.get(spec, (name, 0))
        found[spec] = first_name, before + count
    return [WorkloadLayer(name, spec, max(count, 1)) for spec, (name, count) in found.items()]


def workload_file(layers: Sequence[Row], folder: Path, name: str) -> Path:
    """The database names a workload after its file, and many models have one name, so a hash is added."""
    digest = hashlib.sha256(repr([tuple(layer) for layer in layers]).encode()).hexdigest()
    path = folder / f"{name}-{digest[:8]}.csv"
    rows = []
    for name, spec, count in layers:
        head, _, stages = canonical_spec(spec).partition(" | ")
        op, *keys = head.split()
        rows.append({"op": op, "name": name, "count": count, **dict(key.split("=") for key in keys)})
        rows[-1] |= {"stages": stages} if stages else {}
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows(rows)
    return path


def _is_row(item: object) -> bool:
    return isinstance(item, tuple) and len(item) == 3 and isinstance(item[1], str)


def source_arguments(sources: Iterable[Source], folder: Path) -> Iterator[str]:
    """A list of layers becomes a file in the folder."""
    for source in sources:
        items = list(source) if isinstance(source, Iterable) and not isinstance(source, str) else [source]
        if not all(isinstance(item, str | os.PathLike) or _is_row(item) for item in items):
            raise InputError(
                f"{source!r} is not a source. Give a file, suite or spec, or a list of those or of "
                "(name, spec, count) tuples."
            )
        if not items:
            raise InputError("a source is an empty list. Give at least one file, suite, spec or layer.")
        yield from (os.fspath(item) for item in items if not isinstance(item, tuple))
        if layers := [item for item in items if isinstance(item, tuple)]:
            yield str(workload_file(layers, folder, "layers"))
