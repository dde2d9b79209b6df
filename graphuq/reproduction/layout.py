"""Results as words and grids of text, which the terminal and the page both show."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .experiments import DENSE, QUICK_LIMITS
from .results import Measured, Results
from .tables import Cell, Table

NOT_MEASURED = "not measured"


class Entry(NamedTuple):
    ours: str = ""
    paper: str = ""


class Grid(NamedTuple):
    """One part of a table."""

    part: str
    columns: list[str]
    rows: dict[tuple[str, str], list[Entry]]  # by model and variant


def preamble(results: Results) -> Iterator[str]:
    if results.plan.quick:
        yield (
            f"QUICK MODE: NOT COMPARABLE with the papers. Each model trains for {QUICK_LIMITS['epochs']} "
            f"epochs and draws {QUICK_LIMITS['samples']} samples, only to show that everything runs."
        )
    yield (
        "Percentages on held-out nodes, as mean ± standard deviation over seeds from 0, with the paper's "
        "figure in brackets. Seed counts that vary are given by column. D. entropy is differential entropy."
    )
    status = f"{results.finished:,} of {results.planned:,} runs have finished"
    if results.finished:
        setups = (
            f"graphuq {setup.get('graphuq')} and torch {setup.get('torch')} on {setup.get('device')}"
            for setup in results.environments
        )
        status += f", in {results.seconds / 60:,.1f} minutes of processor time, with {'; '.join(setups)}"
    missing = f" Not measured: {', '.join(results.not_measured)}." if results.not_measured else ""
    yield f"{status}.{missing}"


def grids(results: Results, table: Table) -> Iterator[Grid]:
    parts: dict[str, dict[tuple[str, str], dict[str, Cell]]] = {}
    for cell in table.cells:
        parts.setdefault(cell.part, {}).setdefault(cell.row, {})[cell.column] = cell
    for part, models in parts.items():
        columns = list(dict.fromkeys(column for cells in models.values() for column in cells))
        # Random splits differ by more than models do, so say how well the mean is known.
        resplit = any(cell.experiment.dataset in DENSE for cell in table.cells if cell.part == part)
        rows = {}
        for name, cells in models.items():
            measured = {column: results.measured(cell) for column, cell in cells.items()}
            entries = {column: Entry(_ours(measured[column]), cells[column].paper or "") for column in cells}
            row = [*(entries.get(column, Entry()) for column in columns), _seeds(list(measured.values()))]
            rows[name] = [*row, _standard_errors(list(measured.values()))] if resplit else row
        yield Grid(part, [*columns, "seeds", *(["standard error"] if resplit else [])], rows)


def _ours(measured: Measured) -> str:
    if measured.mean is None:
        return NOT_MEASURED
    return f"{100 * measured.mean:.1f}" + ("" if measured.std is None else f"±{100 * measured.std:.1f}")


def _seeds(row: Sequence[Measured]) -> Entry:
    counts = [str(measured.seeds) for measured in row]
    return Entry(counts[0] if len(set(counts)) == 1 else ", ".join(counts))


def _standard_errors(row: Sequence[Measured]) -> Entry:
    errors = (measured.standard_error for measured in row)
    return Entry(", ".join("–" if error is None else f"{100 * error:.1f}" for error in errors))
