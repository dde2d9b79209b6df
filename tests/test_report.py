import math
import re
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from matplotlib import rc_context

from graphuq import plots
from graphuq.evaluation.page import ReportInputs, render
from graphuq.evaluation.page.by_class import by_class
from graphuq.evaluation.page.inputs import Judged, Reason, Reasons
from graphuq.evaluation.page.markup import picture
from graphuq.evaluation.page.verdict import verdict

CORRECT = torch.tensor([True, True, False, True, False])
DOUBT = {"doubt": torch.tensor([0.0, 0.2, 0.2, 0.6, 1.0])}
AWKWARD = ["$5 to $\\frac{", "_hidden", "<script>alert(1)</script>", "机器学习", "نظرية", "a & b --> c"]


class Page(HTMLParser):
    """The texts under each tag, and every attribute."""

    def __init__(self, markup):
        super().__init__()
        self.texts, self.attributes, self.tag = defaultdict(list), [], None
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tag = tag
        self.texts[tag].append("")
        self.attributes += attributes

    def handle_endtag(self, tag):
        self.tag = None

    def handle_data(self, text):
        if self.tag:
            self.texts[self.tag][-1] += text


def legend(figure):
    (box,) = figure.legends or [figure.axes[0].get_legend()]
    return [text.get_text() for text in box.get_texts()]


def test_errors_are_ranked_by_low_uncertainty_and_unseen_classes_by_high():
    errors, unseen = plots.error_curves(CORRECT, DOUBT), plots.ood_curves(~CORRECT, DOUBT)
    assert legend(errors) == [f"75.0% · {(1 + 2 / 3 + 3 / 4) / 3:.1%} doubt"]
    assert legend(unseen) == ["75.0% · 75.0% doubt"]
    for figure in errors, unseen:
        x, y = figure.axes[0].lines[0].get_data()
        assert (np.diff(x) * (y[1:] + y[:-1]) / 2).sum() == pytest.approx(0.75)


def test_accuracy_kept_does_not_split_ties(device):
    figure = plots.accuracy_kept(CORRECT.to(device), {"doubt": DOUBT["doubt"].to(device)})
    expected = [[0.2, 1], [0.6, 2 / 3], [0.8, 0.75], [1, 0.6]]
    np.testing.assert_allclose(figure.axes[0].lines[0].get_xydata(), expected, rtol=1e-6)


def test_pavpu_ends_at_the_accuracy():
    points = plots.pavpu_curves(CORRECT, DOUBT).axes[0].lines[0].get_xydata()
    np.testing.assert_allclose(points[[0, 40, 50]], [[0, 0.6], [0.8, 0.8], [1, 0.6]], rtol=1e-6)


def test_reliability_shows_the_bins():
    probs = torch.tensor([[1.0, 0.0], [0.8, 0.2], [0.1, 0.9], [0.4, 0.6]])
    diagram, histogram = plots.reliability(probs, torch.tensor([0, 1, 1, 1]), bins=4).axes
    np.testing.assert_allclose(diagram.lines[0].get_xydata(), [[0.6, 1], [0.9, 2 / 3]], rtol=1e-6)
    bars = [(bar.get_center()[0], bar.get_height()) for bar in histogram.patches]
    np.testing.assert_allclose(bars, [(0.625, 0.25), (0.875, 0.75)])


def test_maps_share_one_seeded_sample():
    embedding, labels = torch.randn(500, 1), torch.arange(500) % 2
    first, second = (plots.tsne_maps(embedding, labels, {"odd": labels.float()}, max_nodes=20) for _ in "ab")
    (even, odd), (coloured,) = (axes.collections for axes in first.axes[:2])
    assert len(even.get_offsets()) + len(odd.get_offsets()) == 20
    np.testing.assert_array_equal(coloured.get_offsets()[coloured.get_array() == 1], odd.get_offsets())
    np.testing.assert_array_equal(coloured.get_offsets(), second.axes[1].collections[0].get_offsets())


@pytest.mark.filterwarnings("error")
@pytest.mark.slow
def test_many_long_names_stay_apart_and_fit():
    labels = torch.cat([torch.arange(-1, 70), torch.arange(10, 70)])
    names = [f"{'long ' * 200}\n\0{index}" for index in range(70)]
    figure = plots.tsne_maps(torch.ones(131, 2), labels, {"flat": torch.zeros(131)}, names)
    shown = legend(figure)
    assert [name.split()[-1] for name in shown[:60]] == [str(index) for index in range(10, 70)]
    assert shown[60:] == ["10 more classes", "no label"]
    assert "\0" not in picture(figure)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plots.error_curves(CORRECT | True, DOUBT), "both True and False"),
        (lambda: plots.ood_curves(CORRECT.long(), DOUBT), "bool tensor"),
        (lambda: plots.accuracy_kept(CORRECT[:3], DOUBT), "'doubt' has 5 nodes"),
        (lambda: plots.pavpu_curves(CORRECT, {}), "at least one measure"),
        (lambda: plots.pavpu_curves(CORRECT, {"a": torch.full((5,), math.nan)}), "'a' must be finite"),
        (lambda: plots.tsne_maps(torch.ones(5, 2), torch.arange(5), DOUBT, ["a"]), "1 class names"),
        (lambda: replace(inputs([0, 1]), ids=["a"]), "ids has 1 entries"),
        (lambda: replace(inputs([0, 1]), measures={}), "lack error_score"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def inputs(labels, **changes):
    """Generated: class 0 of five is always predicted; error_score rises with the node and ood_score falls."""
    count = len(labels)
    fields = {
        "title": "Title",
        "summary": [],
        "ids": [f"n{node}" for node in range(count)],
        "class_names": list("abcde"),
        "probs": torch.tensor([0.6, 0.1, 0.1, 0.1, 0.1]).expand(count, 5),
        "predicted": torch.zeros(count, dtype=torch.long),
        "labels": torch.tensor(labels),
        "held_out": torch.ones(count, dtype=torch.bool),
        "measures": {"error_score": torch.arange(count) / 1.0, "ood_score": -torch.arange(count) / 1.0},
        "embedding": torch.randn(count, 3),
    }
    return ReportInputs(**fields | changes)


@pytest.fixture(scope="module")
def page():
    labels = [5, 6, 0, 0, 0, 0, 0, 1, 2, 3, 4, -1, -1, 1]
    plain = inputs(labels, held_out=torch.arange(14) < 13, class_names=AWKWARD)
    awkward = replace(
        plain,
        title="</title><i>",
        summary=["<img src=x>"],
        ids=[f"<u>{node}" for node in range(14)],
        byline="<q>",
        sets=torch.tensor([[True, False, True, False, False]] * 12 + [[False] * 5] * 2),
        explain=lambda nodes, _: [Reasons([Reason("<s>", 0.25)], [Reason("&amp;", -0.012)])] * len(nodes),
        measures={**plain.measures, "_$x^$<a>": torch.zeros(14)},
    )
    with rc_context({"text.usetex": True, "svg.image_inline": False}):
        return Page(render(awkward))


def test_headlines_judge_only_held_out_nodes(page):
    assert page.texts["b"][:4] == ["14", "55.6%", "55.6%", "0.0%"]
    assert page.texts["b"][-3:] == ["4.4%", "100.0%", "100.0%"]
    assert len(page.texts["svg"]) == 6


def test_users_text_stays_text(page):
    assert not {"script", "i", "img", "u", "s", "a", "q"} & set(page.texts)
    assert page.texts["title"] == page.texts["h1"] == ["</title><i>"]
    assert "<img src=x>" in page.texts["p"]
    assert {*AWKWARD[:5], f"{AWKWARD[5]} (unseen)", "unseen class", "_$x^$<a>"} <= set(page.texts["text"])


def test_the_page_loads_nothing(page):
    links = [value for name, value in page.attributes if re.search("href|src", name)]
    assert links
    assert all(link.startswith(("#", "data:image/png")) for link in links)


def test_review_tables_rank_the_unlabelled_nodes(page):
    cells = page.texts["td"][-20:]
    assert cells[:3] == ["<u>12", AWKWARD[0], "(empty)"]
    assert cells[::5] == ["<u>12", "<u>11", "<u>11", "<u>12"]
    assert cells[7] == f"{AWKWARD[0]}, {AWKWARD[2]}"
    assert page.texts["b"][4:6] == ["+25", "−1.2"] and page.texts["span"][-2:] == ["<s>", "&amp;"]


def test_the_verdict_comes_first_and_the_plots_last(page):
    assert page.texts["h2"] == ["Class by class", "To review", "For specialists"]
    assert page.texts["h3"][0] == "The model is not clearly better than guessing the commonest class"
    assert page.texts["h3"][-1] == "Where is the model unsure?"


def judged(labels, predicted, **changes):
    predicted, classes = torch.tensor(predicted), max(labels) + 1
    probs = torch.nn.functional.one_hot(predicted, classes) * 0.5 + 0.5 / classes
    names = [f"c{label}" for label in range(classes)]
    return Judged(inputs(labels, predicted=predicted, probs=probs, class_names=names, **changes))


@pytest.mark.parametrize(
    ("predicted", "words"),
    [
        (
            [0] * 80 + [1] * 20,
            ["is clearly better", "right for 100.0% of 100", "“c0” would be right for 80.0%"],
        ),
        ([0] * 98 + [1] * 2, ["is not clearly better", "It finds only 10% of the nodes of “c1”"]),
        ([1] * 100, ["is worse than", "right for 20.0%"]),
    ],
)
def test_the_verdict_is_against_the_commonest_class(predicted, words):
    text = verdict(judged([0] * 80 + [1] * 20, predicted))
    assert all(part in text for part in words), text


def test_the_figures_of_each_class():
    sets = torch.tensor([[1, 0], [1, 1], [0, 1], [0, 1], [1, 0]]).bool()
    _, figures, confusion, coverage = map(Page, by_class(judged([1, 1, 1, 0, 0], [1, 1, 0, 0, 0], sets=sets)))
    assert figures.texts["td"] == [
        "c1",
        "3",
        "66.7%",
        "100.0%",
        "83.3%",
        "c0",
        "2",
        "100.0%",
        "66.7%",
        "83.3%",
    ]
    assert confusion.texts["td"] == ["2", "1", "", "2"]
    assert coverage.texts["td"] == ["c1", "3", "66.7%", "1.33", "c0", "2", "50.0%", "1.00"]


def test_the_rarer_of_many_classes_share_a_row_of_the_confusion_matrix():
    labels = [*range(60), *range(50)]
    confusion = Page(list(by_class(judged(labels, labels)))[2])
    assert confusion.texts["th"][-1] == "51 · other classes" and confusion.texts["td"][-1] == "10"
    assert sum(int(count or 0) for count in confusion.texts["td"]) == len(labels)


@pytest.mark.parametrize(
    ("labels", "reasons", "pictures"),
    [
        ([-1, -1, -1], ["no held-out node has a label", "a map needs at least 10 nodes"], 0),
        ([5, 5, 7], ["every held-out node is of an unseen class"], 0),
        ([0, 0, 0], ["every held-out answer is right", "no held-out node is of an unseen class"], 3),
        ([1], ["every held-out answer is wrong"], 3),
    ],
)
def test_sections_that_cannot_be_made_say_why(labels, reasons, pictures):
    texts = Page(render(inputs(labels))).texts
    assert {f"Not shown: {reason}." for reason in reasons} <= set(texts["p"])
    assert len(texts["svg"]) == pictures
    assert next(cell for cell in texts["td"] if cell.startswith("n")) == f"n{len(labels) - 1}"
    assert ("Label" in texts["th"]) == (labels[0] >= 0)


@pytest.mark.slow
def test_plotting_libraries_load_only_on_demand_and_pyplot_never():
    script = """
import sys, graphuq.scores, graphuq.calibration
assert not {"matplotlib", "sklearn"} & set(sys.modules)
import graphuq.evaluation.page
assert "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
