"""Tables that read well both in a terminal and as Markdown."""

import re
from collections.abc import Iterable, Sequence


def table(heading: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    """The columns after the first `text_columns` hold numbers, and are aligned to the right."""
    body = [[*row, *[""] * (len(heading) - len(row))] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(heading, *body, strict=True)]
    rule = ["-" * (width - 1) + "-:"[index >= text_columns] for index, width in enumerate(widths)]

    def line(cells: Sequence[str]) -> str:
        padded = (
            cell.ljust(width) if index < text_columns else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(cells, widths, strict=True))
        )
        return f"| {' | '.join(padded)} |"

    return "\n".join(map(line, [heading, rule, *body]))


def whole(value: float) -> str:
    return f"{value:,.0f}"


def at_least(ratio: float, target: float | None) -> str:
    """A ratio, with its target if it has one."""
    if target is None:
        return f"{ratio:.2f}"
    return f"{ratio:.2f} ({'meets' if ratio >= target else 'misses'} {target:.3g})"


def at_most(ratio: float, target: float) -> str:
    return f"{ratio:.2f} ({'within' if ratio <= target else 'past'} {target:.3g})"


def without_targets(text: str) -> str:
    """Blanks what at_least and at_most add to a ratio. The columns keep their widths."""
    return re.sub(r" \((?:meets|misses|within|past) [\d.]+\)", lambda m: " " * len(m[0]), text)
