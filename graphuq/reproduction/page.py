"""Results as a Markdown page, with its curves in a PNG beside it."""

import os
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from urllib.parse import quote

from ..core.files import is_stream, writing
from .curves import draw_curves
from .layout import Entry, Grid, grids, preamble
from .results import Results

MARKER = "<!-- `graphuq reproduce` rewrites everything below this line. -->"


def own_text(page: Path) -> bytes:
    """What the page says above the marker, in whatever encoding its author chose."""
    if is_stream(page) or not page.exists():
        return b"# Reproduction"
    return page.read_bytes().partition(MARKER.encode())[0].rstrip()


def write_page(results: Results, page: Path) -> None:
    """Whatever the page says above the marker stays."""
    blocks = [MARKER, *preamble(results)]
    picture, figure = page.with_suffix(".png"), draw_curves(results)
    if figure:
        with writing(picture) as file:
            figure.savefig(file, format="png", dpi=90)
    for source, departures in results.departures.items():
        blocks.append(f'## "{source}"')
        for table in results.plan.tables.values():
            if table.source != source:
                continue
            if figure and table.axes:
                link = quote(os.fsencode(picture.name))
                blocks += ["### Curves", f"![The curves of the tables below]({link})"]
                figure = None
            blocks += [f"### {table.title}", _escaped(table.note)]
            blocks += [
                "\n".join(_lines(list(alike))) for _, alike in groupby(grids(results, table), _columns)
            ]
        blocks += ["### Departures", "\n".join(f"- {_escaped(departure)}" for departure in departures)]
    parts = [own_text(page), *(block.encode() for block in blocks)]
    with writing(page) as file:
        file.write(b"\n\n".join(filter(None, parts)) + b"\n")


def _columns(grid: Grid) -> list[str]:
    return grid.columns


def _lines(parts: Sequence[Grid]) -> Iterator[str]:
    """One table for parts with the same columns."""
    named = len(parts) > 1
    header = ["", "model"] if named else [parts[0].part or "model"]
    yield _line(*header, *parts[0].columns)
    yield _line(*["---"] * (len(header) + len(parts[0].columns)))
    for grid in parts:
        for place, ((model, variant), entries) in enumerate(grid.rows.items()):
            part = ["" if place else grid.part] if named else []
            yield _line(*part, f"`{model}`{variant and ', '}{variant}", *map(_cell, entries))


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _cell(entry: Entry) -> str:
    return (f"{entry.ours} ({entry.paper})" if entry.paper else entry.ours).replace("±", " ± ")


def _escaped(text: str) -> str:
    return text.replace("*", r"\*")
