"""The chart of the docs: how many times as long each peer takes."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from . import headline
from .records import NAMES, Record, ratios
from .tables import graph, work

_MARKERS = {
    "tuned_torch": ("o", "#0072B2"),
    "embedding_bag": ("s", "#56B4E9"),
    "compacted": ("P", "#666666"),
    "compiled": ("D", "#009E73"),
    "torch_sparse": ("^", "#CC79A7"),
    "torch_scatter": ("v", "#E69F00"),
    "pyg_csr": ("s", "#D55E00"),
    "dgl": ("*", "#000000"),
    "pyg": ("x", "#D55E00"),
}


def draw(cases: list[Record], path: Path) -> None:
    """A row for each case behind the headline table; or for all that have peers, if there is none."""
    compared = [case for case in cases if ratios(case)]
    shown = [case for row in headline.MAIN for case in compared if row.counts(case)] or compared
    figure = Figure(figsize=(10, 1.4 + 0.27 * len(shown)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(1, color="black", linewidth=1, label="graphuq")
    for peer, (marker, colour) in _MARKERS.items():
        if points := [(ratios(case)[peer], row) for row, case in enumerate(shown) if peer in ratios(case)]:
            times, rows = zip(*points, strict=True)
            axes.scatter(times, rows, s=28, marker=marker, color=colour, label=NAMES[peer].strip("`"))
    axes.set_yticks(range(len(shown)), [f"{work(case)}: {graph(case)}" for case in shown], fontsize=8)
    axes.set(xscale="log", xlabel="time, as a multiple of graphuq's", ylim=(len(shown), -1), axisbelow=True)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.tick_params(which="minor", labelbottom=False)
    axes.grid(color="0.9")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=5, frameon=False, fontsize=8, handletextpad=0.2)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "graphuq"}):  # small, and repeatable
        figure.savefig(path, metadata={"Date": None})
