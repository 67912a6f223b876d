"""Tables for a terminal."""

from collections.abc import Sequence


def _as_text(text: str) -> str:
    """Names come from users, and must not reach the terminal as escapes."""
    return text if text.isprintable() else ascii(text)


def aligned(rows: Sequence[Sequence[str]], notes: Sequence[str]) -> str:
    """The first row has the headings. Columns of microseconds are aligned to the right."""
    cells = [[_as_text(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = [str.rjust if heading.endswith("µs") else str.ljust for heading in rows[0]]
    lines = [
        "  ".join(side(c, width) for c, width, side in zip(row, widths, sides, strict=True)) for row in cells
    ]
    return "\n".join([*map(str.rstrip, lines), *map(_as_text, notes)])
