"""The slides' plots, drawn from our runs."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from .results import Results
from .tables import PLOTTED, Table

_COLOURS = {model: f"C{place}" for place, model in enumerate(PLOTTED)}
_LAYERS: dict[str, Any] = {"layer 1": ":", "layer 2": "--", "layer 3": "-"}


def draw_curves(results: Results) -> Figure | None:
    """A panel for each table that is a curve; None where there is none."""
    tables = {name: table for name, table in results.plan.tables.items() if table.axes}
    if not tables:
        return None
    figure = Figure((1 + 3.3 * len(tables), 3.6), layout="constrained")
    panels = figure.subplots(1, len(tables), squeeze=False)[0]
    for (name, table), axes in zip(tables.items(), panels, strict=True):
        if name == "variation":
            _through_training(axes, results)
        else:
            _across_columns(axes, results, table)
        counts = {results.measured(cell).seeds for cell in table.cells}
        seeds = "–".join(map(str, sorted({min(counts), max(counts)})))
        axes.set_title(f"Cora, seeds: {seeds}" if max(counts) else "not measured", fontsize=10)
        assert table.axes
        axes.set(xlabel=table.axes[0], ylabel=f"{table.axes[1]}, %")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    legend = [Line2D([], [], color=colour, label=model) for model, colour in _COLOURS.items()]
    if "depth" in tables:
        legend.append(Line2D([], [], color="grey", ls="", marker="x", label="the slides"))
    if "variation" in tables:
        legend += [Line2D([], [], color="grey", ls=style, label=layer) for layer, style in _LAYERS.items()]
    figure.legend(handles=legend, loc="outside lower center", ncols=1 + 2 * len(tables), frameon=False)
    if results.plan.quick:
        figure.suptitle("Quick mode: not comparable")
    return figure


def _across_columns(axes: Axes, results: Results, table: Table) -> None:
    """Means, in a band of one standard deviation, and the slides' figures as crosses."""
    for model, colour in _COLOURS.items():
        cells = [cell for cell in table.cells if cell.experiment.model == model]
        columns = [cell.column for cell in cells]
        # What is not measured becomes NaN, which is not drawn.
        mean, std = 100 * np.array([(each.mean, each.std) for each in map(results.measured, cells)], float).T
        axes.plot(columns, mean, color=colour, marker="o", markersize=3)
        axes.fill_between(columns, mean - std, mean + std, color=colour, alpha=0.15, linewidth=0)
        if all(cell.paper for cell in cells):
            axes.plot(columns, [float(cell.paper or 0) for cell in cells], "x", color=colour, markersize=4)


def _through_training(axes: Axes, results: Results) -> None:
    for model, rows in results.variation_curves().items():
        if rows:
            epochs, *layers = np.array(rows).T
            for values, style in zip(layers, _LAYERS.values(), strict=True):
                axes.plot(epochs, 100 * values, style, color=_COLOURS[model])
