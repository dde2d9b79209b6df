"""Evaluation figures as text."""

from collections.abc import Mapping
from functools import partial

from rich import box
from rich.console import Console
from rich.table import Table

from ..data.names import listing
from ..evaluation.classes import COVERAGE
from ..models.prediction import SCORES
from ..ops.uncertainty import MEASURES

Summary = Mapping[str, Mapping[str, float]]

_TASKS = {
    "misclassification_auroc": "errors\nAUROC",
    "misclassification_aupr": "errors\nAUPR",
    "ood_auroc": "unseen\nAUROC",
    "ood_aupr": "unseen\nAUPR",
}
_BY_CLASS = {
    "class_share": "share",
    "class_recall": "recall",
    "class_auroc": "AUROC",
    "class_average_precision": "average\nprecision",
    "class_coverage": "covered\nby sets",
}
_NAME_WIDTH = 24
_SERIES = {
    "pavpu": "PAvPU by threshold",
    "drop_rate": "drop rate by layer",
    "total_variation": "total variation by layer",
}


def plain_console() -> Console:
    """Prints names and paths as they are."""
    return Console(markup=False, highlight=False, emoji=False)


def new_table(first: str, *others: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD)
    table.add_column(first, no_wrap=True)
    for title in others:
        table.add_column(title, justify="right", no_wrap=True)
    return table


def _percent(summary: Summary, spread: bool, key: str) -> str:
    if key not in summary:
        return ""
    return f"{100 * summary[key]['mean']:.1f}" + (f" ± {100 * summary[key]['std']:.1f}" if spread else "")


def print_classes(console: Console, summary: Summary, spread: bool) -> None:
    percent = partial(_percent, summary, spread)
    names = [key.partition("/")[2] for key in summary if key.startswith("class_share/")]
    figures = [figure for figure in _BY_CLASS if any(f"{figure}/{name}" in summary for name in names)]
    console.print(
        f"Always answering the commonest class would be right for {percent('majority_accuracy')} %."
    )
    table = new_table("class, %", *(_BY_CLASS[figure] for figure in figures))
    for name in names:
        table.add_row(_short(name), *(percent(f"{figure}/{name}") for figure in figures))
    console.print(table)
    if missed := [name for name in names if summary[f"class_recall/{name}"]["mean"] == 0]:
        console.print(
            f"No node of {listing(missed)} was recognised. To find a rare class, sort by its p_ column, or "
            "use the prediction sets.",
            soft_wrap=True,
        )


def _short(name: str) -> str:
    """So that the figures keep their room, and a name cannot steer the terminal."""
    text = "".join(letter if letter.isprintable() else " " for letter in name)
    return text if len(text) <= _NAME_WIDTH else f"{text[: _NAME_WIDTH - 3]}..."


def print_summary(console: Console, summary: Summary, spread: bool) -> None:
    percent = partial(_percent, summary, spread)
    if "accuracy" in summary:
        console.print(f"accuracy: {percent('accuracy')} %")
        print_classes(console, summary, spread)
    tasks = [task for task in _TASKS if f"{task}/entropy" in summary]
    table = new_table("measure, %", *(_TASKS[task] for task in tasks))
    for measure in (*SCORES, *MEASURES):
        if any(cells := [percent(f"{task}/{measure}") for task in tasks]):
            table.add_row(measure, *cells)
    if tasks:
        console.print(table)
    if "ece" in summary:
        brier, nll = summary["brier"]["mean"], summary["nll"]["mean"]
        console.print(f"ECE {percent('ece')} %, Brier score {brier:.3f}, NLL {nll:.3f}")
    if "coverage" in summary:
        size = summary["set_size"]["mean"]
        console.print(
            f"{COVERAGE:.0%} sets cover {percent('coverage')} % of known classes, with {size:.2f} labels each"
        )
    for prefix, title in _SERIES.items():
        keys = [key for key in summary if key.startswith(f"{prefix}/")]
        if cells := [f"{key.partition('/')[2]}: {100 * summary[key]['mean']:.1f}" for key in keys]:
            console.print(f"{title}, %  {'  '.join(cells)}")
