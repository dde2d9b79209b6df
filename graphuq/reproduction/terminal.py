"""Results on the terminal."""

from rich import box
from rich.console import Console
from rich.table import Table

from .layout import Grid, grids, preamble
from .results import Results


def print_results(console: Console, results: Results) -> None:
    warning = " (quick mode: not comparable)" if results.plan.quick else ""
    for source, departures in results.departures.items():
        console.rule(source)
        for table in results.plan.tables.values():
            if table.source == source:
                console.print(f"\n{table.title}{warning}", style="bold")
                console.print(*filter(None, [table.note]), *map(_boxed, grids(results, table)))
        console.print("Departures", style="bold")
        bullets = Table.grid(padding=(0, 1))
        for departure in departures:
            bullets.add_row("-", departure)
        console.print(bullets, "")
    for paragraph in preamble(results):  # last, where the eye lands
        console.print(paragraph)


def _boxed(grid: Grid) -> Table:
    """The paper's figure goes under ours, so that six measures fit in 80 columns."""
    table = Table(box=box.SIMPLE_HEAD, padding=0, show_edge=False)
    table.add_column(grid.part, no_wrap=True)
    for column in grid.columns:
        table.add_column(column, justify="right", overflow="fold")
    for (model, variant), entries in grid.rows.items():
        table.add_row(f"{model}{variant and ', '}{variant}", *(entry.ours for entry in entries))
        if any(entry.paper for entry in entries):
            table.add_row("", *(entry.paper and f"({entry.paper})" for entry in entries), style="dim")
    table.add_row()
    return table
