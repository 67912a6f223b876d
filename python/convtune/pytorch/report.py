"""What `optimize` did with each layer, as a table."""

from collections.abc import Sequence
from typing import NamedTuple

_HEADINGS = ("layer", "input", "folded in", "runs", "µs", "PyTorch µs", "")


class Row(NamedTuple):
    layer: str
    input: str = ""
    folded: str = ""
    kernel: str | None = None  # None: PyTorch's own layer
    ours_us: float | None = None
    pytorch_us: float | None = None
    why: str = ""


def _cells(row: Row) -> tuple[str, ...]:
    times = ("" if time is None else f"{time:.1f}" for time in (row.ours_us, row.pytorch_us))
    name = row.layer if row.layer.isprintable() else ascii(row.layer)
    return (name or "model", row.input, row.folded, row.kernel or "PyTorch", *times, row.why)


def report(rows: Sequence[Row], tuned_now: int, db: str) -> str:
    if not rows:
        return "convtune: found no convolution in the model."
    table = [_HEADINGS, *map(_cells, rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = [
        "  ".join(
            cell.rjust(width) if heading.endswith("µs") else cell.ljust(width)
            for cell, width, heading in zip(cells, widths, _HEADINGS, strict=True)
        ).rstrip()
        for cells in table
    ]
    ours = sum(row.kernel is not None for row in rows)
    summary = f"convtune: runs {ours} of {len(rows)} layers, and leaves {len(rows) - ours} to PyTorch."
    return "\n".join([*lines, f"{summary} Newly tuned into {db}: {tuned_now}."])
