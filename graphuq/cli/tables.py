"""Evaluation figures as text."""

from collections.abc import Mapping

from rich import box
from rich.console import Console
from rich.table import Table

from ..evaluation.metrics import COVERAGE
from ..models.prediction import SCORES
from ..ops.uncertainty import MEASURES

Summary = Mapping[str, Mapping[str, float]]

_TASKS = {
    "misclassification_auroc": "errors\nAUROC",
    "misclassification_aupr": "errors\nAUPR",
    "ood_auroc": "unseen\nAUROC",
    "ood_aupr": "unseen\nAUPR",
}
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


def print_summary(console: Console, summary: Summary, spread: bool) -> None:
    def percent(key: str) -> str:
        if key not in summary:
            return ""
        return f"{100 * summary[key]['mean']:.1f}" + (f" ± {100 * summary[key]['std']:.1f}" if spread else "")

    if "accuracy" in summary:
        console.print(f"accuracy: {percent('accuracy')} %")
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
