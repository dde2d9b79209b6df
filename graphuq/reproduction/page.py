"""Results as a Markdown page, with its curves in a PNG beside it."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from urllib.parse import quote

from ..files import replacing
from .curves import draw_curves
from .layout import Entry, Grid, grids, preamble
from .results import Results

MARKER = "<!-- `graphuq reproduce` rewrites everything below this line. -->"


def write_page(results: Results, page: Path) -> None:
    """Whatever the page says above the marker stays."""
    own = page.read_text(encoding="utf-8").partition(MARKER)[0] if page.exists() else "# Reproduction"
    blocks = [own.rstrip(), MARKER, *preamble(results)]
    picture, figure = page.with_suffix(".png"), draw_curves(results)
    if figure:
        with replacing(picture) as draft:
            figure.savefig(draft, format="png", dpi=90)
    for source, departures in results.departures.items():
        blocks.append(f'## "{source}"')
        for table in results.plan.tables.values():
            if table.source != source:
                continue
            if figure and table.axes:
                blocks += ["### Curves", f"![The curves of the tables below]({quote(picture.name)})"]
                figure = None
            blocks += [f"### {table.title}", _escaped(table.note)]
            blocks += [
                "\n".join(_lines(list(alike))) for _, alike in groupby(grids(results, table), _columns)
            ]
        blocks += ["### Departures", "\n".join(f"- {_escaped(departure)}" for departure in departures)]
    with replacing(page) as draft:
        draft.write_text("\n\n".join(filter(None, blocks)) + "\n", encoding="utf-8")


def _columns(grid: Grid) -> list[str]:
    return grid.columns


def _lines(parts: Sequence[Grid]) -> Iterator[str]:
    """One table for parts with the same columns."""
    named = len(parts) > 1
    header = ["", "model"] if named else [parts[0].part or "model"]
    yield _line(*header, *parts[0].columns)
    yield _line(*["---"] * (len(header) + len(parts[0].columns)))
    for grid in parts:
        for place, (model, entries) in enumerate(grid.rows.items()):
            part = ["" if place else grid.part] if named else []
            yield _line(*part, f"`{model}`", *map(_cell, entries))


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _cell(entry: Entry) -> str:
    return (f"{entry.ours} ({entry.paper})" if entry.paper else entry.ours).replace("±", " ± ")


def _escaped(text: str) -> str:
    return text.replace("*", r"\*")
