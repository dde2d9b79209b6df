"""Figures of how well uncertainty is measured, from plain tensors on any device.

Each function returns a matplotlib `Figure` that pyplot does not know of. `measures` maps a name to [N],
where higher is less sure; a measure's colour follows its place in the mapping. Names are drawn as typed.
"""

import math
import unicodedata
from collections.abc import Mapping, Sequence
from itertools import cycle, product
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator
from sklearn.manifold import TSNE
from sklearn.metrics import average_precision_score, precision_recall_curve, roc_auc_score, roc_curve
from torch import Tensor

from .calibration import confidence_bins, ece
from .core.checks import check_count, check_floats
from .core.class_checks import check_finite
from .diagnostics import pavpu

__all__ = ["accuracy_kept", "error_curves", "ood_curves", "pavpu_curves", "reliability", "tsne_maps"]

Measures = Mapping[str, Tensor]

_GREY = "#8a919c"
_GUIDE: dict[str, Any] = {"color": _GREY, "linewidth": 0.9, "linestyle": (0, (4, 3)), "zorder": 1}
_LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_COLOURS = [colormaps["tab20"](index) for index in (*range(0, 20, 2), *range(1, 20, 2))]
_CLASS_STYLES = list(product("o^s", _COLOURS))
_LONGEST_NAME = 36  # in Latin letters
_MAPS_PER_ROW = 4


def error_curves(correct: Tensor, measures: Measures) -> Figure:
    """ROC and precision-recall curves. The positives are the `correct` nodes, ranked by low uncertainty.

    Args:
        correct: bool [N], whether each node's prediction is right.
        measures: a name and [N] for each line, higher where the model is less sure.

    Example:
        >>> entropy = torch.rand(100)
        >>> correct = torch.rand(100) > entropy
        >>> figure = gq.plots.error_curves(correct, {"entropy": entropy})
    """
    values = _checked(measures, correct, "correct")
    return _curves(correct, "correct", {name: -scores for name, scores in values.items()})


def ood_curves(unseen: Tensor, measures: Measures) -> Figure:
    """ROC and precision-recall curves. The positives are the `unseen` nodes, ranked by high uncertainty.

    Args:
        unseen: bool [N], whether each node is of a class that the model was not trained on.
        measures: a name and [N] for each line, higher where the model is less sure.

    Example:
        >>> unseen = torch.arange(100) < 30
        >>> figure = gq.plots.ood_curves(unseen, {"vacuity": torch.rand(100) + 0.5 * unseen})
    """
    return _curves(unseen, "unseen", _checked(measures, unseen, "unseen"))


def _curves(positive: Tensor, name: str, rankings: Measures) -> Figure:
    if positive.all() or not positive.any():
        raise ValueError(f"{name} must hold both True and False, or there is nothing to tell apart")
    figure = _wide_figure()
    roc, precise = figure.subplots(1, 2)
    truth, legend = positive.cpu().numpy(), []
    for (measure, ranking), colour in zip(rankings.items(), cycle(_COLOURS)):
        scores = ranking.numpy()
        (line,) = roc.plot(*roc_curve(truth, scores)[:2], color=colour, lw=1.3)
        precision, recall, _ = precision_recall_curve(truth, scores)
        precise.plot(recall, precision, color=colour, lw=1.3, drawstyle="steps-post")
        auroc, aupr = roc_auc_score(truth, scores), average_precision_score(truth, scores)
        legend.append((line, f"{auroc:.1%} · {aupr:.1%} {_short(measure)}"))
    roc.plot([0, 1], [0, 1], **_GUIDE)
    precise.axhline(truth.mean(), **_GUIDE)
    _style(roc, "False positive rate", "True positive rate")
    _style(precise, "Recall", "Precision")
    _legend(
        figure, legend, loc="outside right center", title="AUROC · AUPR", title_fontsize=9, alignment="left"
    )
    return figure


def reliability(probs: Tensor, labels: Tensor, bins: int = 15) -> Figure:
    """Accuracy against confidence in each bin that `ece` uses, beside the share of nodes in the bin.

    Args:
        probs: [N, K], with rows that sum to 1.
        labels: [N], the true class of each row.
        bins: how many bins the confidences from 0 to 1 fall into.

    Example:
        >>> probs = torch.randn(500, 3).softmax(1)
        >>> figure = gq.plots.reliability(probs, torch.multinomial(probs, 1)[:, 0], bins=10)
    """
    counts, confidence, accuracy = map(Tensor.numpy, confidence_bins(probs, labels, bins))
    figure = _wide_figure()
    diagram, histogram = figure.subplots(1, 2)
    (line,) = diagram.plot(confidence, accuracy, color=_COLOURS[0], marker="o", markersize=4)
    (ideal,) = diagram.plot([0, 1], [0, 1], **_GUIDE)
    centres = (np.ceil(confidence * bins).clip(1, bins) - 0.5) / bins
    histogram.bar(centres, counts / counts.sum(), 0.9 / bins, color=_COLOURS[0])
    _style(diagram, "Confidence", "Accuracy")
    _style(histogram, "Confidence", "Share of nodes")
    _legend(diagram, [(line, f"ECE {ece(probs, labels, bins):.1%}"), (ideal, "calibrated")], loc="upper left")
    return figure


def accuracy_kept(correct: Tensor, measures: Measures) -> Figure:
    """The accuracy of the surest nodes against their share of all. Nodes that tie are kept together.

    Args:
        correct: bool [N], whether each node's prediction is right.
        measures: a name and [N] for each line, higher where the model is less sure.

    Example:
        >>> entropy = torch.rand(100)
        >>> correct = torch.rand(100) > entropy
        >>> figure = gq.plots.accuracy_kept(correct, {"entropy": entropy})
    """
    lines = {}
    for name, values in _checked(measures, correct, "correct").items():
        ranked, order = values.sort()
        kept = ranked.unique_consecutive(return_counts=True)[1].cumsum(0)
        lines[name] = kept / len(ranked), correct.cpu()[order].cumsum(0)[kept - 1] / kept
    return _against_accuracy(lines, correct, "Share of nodes kept, surest first", "Accuracy")


def pavpu_curves(correct: Tensor, measures: Measures) -> Figure:
    """`diagnostics.pavpu` of each measure, over thresholds from its lowest value to its highest.

    Args:
        correct: bool [N], whether each node's prediction is right.
        measures: a name and [N] for each line, higher where the model is less sure.

    Example:
        >>> entropy = torch.rand(100)
        >>> correct = torch.rand(100) > entropy
        >>> figure = gq.plots.pavpu_curves(correct, {"entropy": entropy})
    """
    cuts = torch.linspace(0, 1, 51)
    values = _checked(measures, correct, "correct")
    lines = {name: (cuts, pavpu(correct.cpu(), scores, cuts)) for name, scores in values.items()}
    return _against_accuracy(lines, correct, "Threshold, from least uncertainty to most", "PAvPU")


def _against_accuracy(lines: Mapping[str, tuple[Tensor, Tensor]], correct: Tensor, x: str, y: str) -> Figure:
    figure = _wide_figure()
    axes = figure.subplots()
    legend = [
        (axes.plot(*points, color=colour, lw=1.3)[0], _short(name))
        for (name, points), colour in zip(lines.items(), cycle(_COLOURS))
    ]
    legend.append((axes.axhline(float(correct.double().mean()), **_GUIDE), "accuracy of all nodes"))
    _style(axes, x, y)
    _legend(figure, legend, loc="outside right center")
    return figure


def tsne_maps(
    embedding: Tensor,
    labels: Tensor,
    measures: Measures,
    class_names: Sequence[str] | None = None,
    *,
    max_nodes: int = 2000,
    seed: int = 0,
) -> Figure:
    """One t-SNE map of the nodes, coloured by class and then by each measure.

    Args:
        embedding: [N, H], such as the last hidden layer.
        labels: [N], with −1 for none. Of more than 60 classes, the smallest share one colour.
        measures: a name and [N] for each further map.
        class_names: by default, the class numbers.
        max_nodes: of more nodes than this, a random sample is drawn.
        seed: draws that sample, and starts t-SNE.

    Example:
        >>> labels = torch.arange(20) % 2
        >>> embedding = torch.randn(20, 4) + 3 * labels[:, None]
        >>> figure = gq.plots.tsne_maps(embedding, labels, {"entropy": torch.rand(20)}, ["cat", "dog"])
    """
    check_floats("embedding", embedding, "nodes", "features")
    check_finite("embedding", embedding)
    check_count("max_nodes", max_nodes)
    if labels.shape != embedding.shape[:1] or labels.is_floating_point():
        raise ValueError(f"labels must hold an integer for each of the {len(embedding)} rows of embedding")
    values = _checked(measures, labels >= 0, "labels")
    if class_names is not None and int(labels.max()) >= len(class_names):
        raise ValueError(f"labels go up to {int(labels.max())}, but there are {len(class_names)} class names")
    sample = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))[:max_nodes]
    points, labels = _tsne(embedding.detach()[sample].cpu(), seed), labels.cpu()[sample]
    size = min(12_000 / len(points), 30)

    rows = math.ceil(len(values) / _MAPS_PER_ROW)
    columns = math.ceil(len(values) / rows)
    heights = [max(4.4, 0.11 * min(len(labels.unique()), len(_CLASS_STYLES))), 2.6 * rows]
    figure = _wide_figure(sum(heights))
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=heights)[:, 0]
    _class_map(top, points, labels, class_names, 2 * size)
    x, y = points.T
    for place, (name, scores) in enumerate(values.items(), 1):
        axes = _map_axes(bottom.add_subplot(rows, columns, place), _short(name))
        shown = scores[sample].numpy()
        low, high = np.quantile(shown, [0.02, 0.98])  # a few outliers would take the whole scale
        dots = axes.scatter(x, y, size / 2, shown, vmin=low, vmax=high, lw=0, rasterized=True)
        bar = bottom.colorbar(dots, location="bottom", shrink=0.7, pad=0.02, ticks=MaxNLocator(3))
        bar.ax.tick_params(labelsize=8, length=2)
        bar.ax.spines[:].set_visible(False)
    return figure


def _tsne(embedding: Tensor, seed: int) -> np.ndarray:
    offsets = embedding.double() - embedding[0]
    if not offsets.any():  # t-SNE would divide by their spread
        return np.zeros((len(offsets), 2))
    offsets = torch.nn.functional.pad(offsets / offsets.abs().max(), (0, 1))  # PCA needs two columns
    perplexity = min(30, len(offsets) / 3)
    return TSNE(perplexity=perplexity, angle=0.8, random_state=seed % 2**32).fit_transform(offsets.numpy())


def _class_map(
    figure: SubFigure, points: np.ndarray, labels: Tensor, names: Sequence[str] | None, size: float
) -> None:
    axes = _map_axes(figure.add_subplot(), "class")

    def dots(members: Tensor, marker: str, colour: Any, zorder: int = 1) -> Artist:
        x, y = points[members.numpy()].T
        return axes.scatter(x, y, size, color=colour, marker=marker, lw=0, zorder=zorder, rasterized=True)

    classes, counts = labels[labels >= 0].unique(return_counts=True)
    largest, smallest = classes[counts.argsort(descending=True, stable=True)].tensor_split(
        [len(_CLASS_STYLES)]
    )
    legend = [
        (dots(labels == label, *style), _short(label if names is None else names[label]))
        for label, style in zip(sorted(largest.tolist()), _CLASS_STYLES, strict=False)
    ]
    if len(smallest):
        legend.append((dots(torch.isin(labels, smallest), "D", "black", 0), f"{len(smallest)} more classes"))
    if (labels < 0).any():
        legend.append((dots(labels < 0, "o", "#e2e5ea", 0), "no label"))
    columns = 1 if len(legend) <= 20 else 2
    _legend(
        axes, legend, loc="center left", bbox_to_anchor=(1, 0.5), ncols=columns, markerscale=7 / size**0.5
    )


def _checked(measures: Measures, flags: Tensor, name: str) -> dict[str, Tensor]:
    """The measures as float64 on the CPU, each of the length of `flags`."""
    if not isinstance(flags, Tensor) or flags.dtype != torch.bool or flags.dim() != 1 or len(flags) == 0:
        raise ValueError(f"{name} must be a bool tensor [nodes], of at least one node")
    if not measures:
        raise ValueError("measures must hold at least one measure")
    for measure, values in measures.items():
        check_floats(f"the measure {measure!r}", values, "nodes")
        check_finite(f"the measure {measure!r}", values)
        if len(values) != len(flags):
            raise ValueError(f"the measure {measure!r} has {len(values)} nodes, but {name} has {len(flags)}")
    return {measure: values.detach().cpu().double() for measure, values in measures.items()}


def _wide_figure(height: float = 3.4) -> Figure:
    return Figure((10, height), layout="constrained")


def _style(axes: Axes, x: str, y: str) -> None:
    axes.set(xlabel=x, ylabel=y, xlim=(-0.01, 1.01), axisbelow=True)
    axes.grid(color="#e9ecf0")
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(_GREY)
    axes.tick_params(color=_GREY, labelsize=9)
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(lambda share, _: f"{round(100 * share, 6):g}%")


def _map_axes(axes: Axes, title: str) -> Axes:
    axes.set_axis_off()
    axes.set_title(title, fontsize=10, **_LITERAL)
    return axes


def _legend(owner: Figure | Axes, entries: Sequence[tuple[Artist, str]], **options: Any) -> None:
    """The texts go in afterwards, because matplotlib skips a label that starts with an underscore."""
    handles = [handle for handle, _ in entries]
    legend = owner.legend(handles, ["-"] * len(handles), frameon=False, fontsize=9, **options)
    for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=label, **_LITERAL)


def _short(name: object) -> str:
    """One line that SVG can hold. A long name loses its middle, since similar names differ at an end."""
    text = "".join(" " if unicodedata.category(letter) in ("Cc", "Cs") else letter for letter in str(name))
    wide = any(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    half = _LONGEST_NAME // (4 if wide else 2)
    return text if len(text) <= 2 * half else f"{text[:half]}…{text[1 - half :]}"
