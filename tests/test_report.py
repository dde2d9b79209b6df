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
from graphuq.evaluation.report import ReportInputs, render
from graphuq.evaluation.report_html import picture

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
        sets=["<s>|&amp;"] * 12 + [""] * 2,
        measures={**plain.measures, "_$x^$<a>": torch.zeros(14)},
    )
    with rc_context({"text.usetex": True, "svg.image_inline": False}):
        return Page(render(awkward))


def test_headlines_judge_only_held_out_nodes(page):
    assert page.texts["b"] == ["14", "55.6%", "4.4%", "100.0%", "100.0%"]
    assert len(page.texts["svg"]) == 6


def test_users_text_stays_text(page):
    assert not {"script", "i", "img", "u", "s", "a"} & set(page.texts)
    assert page.texts["title"] == page.texts["h1"] == ["</title><i>"]
    assert "<img src=x>" in page.texts["p"]
    assert {*AWKWARD[:5], f"{AWKWARD[5]} (unseen)", "unseen class", "_$x^$<a>"} <= set(page.texts["text"])


def test_the_page_loads_nothing(page):
    links = [value for name, value in page.attributes if re.search("href|src", name)]
    assert links
    assert all(link.startswith(("#", "data:image/png")) for link in links)


def test_review_tables_rank_the_unlabelled_nodes(page):
    cells = page.texts["td"]
    assert cells[:6] == ["<u>12", AWKWARD[0], "(empty)", "60.0%", "12.0", "-12.0"]
    assert cells[::6] == ["<u>12", "<u>11", "<u>11", "<u>12"]
    assert cells[8] == "<s>|&amp;"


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
    assert texts["td"][0] == f"n{len(labels) - 1}"
    assert ("Label" in texts["th"]) == (labels[0] >= 0)


@pytest.mark.slow
def test_plotting_libraries_load_only_on_demand_and_pyplot_never():
    script = """
import sys, graphuq.scores, graphuq.calibration
assert not {"matplotlib", "sklearn"} & set(sys.modules)
import graphuq.evaluation.report
assert "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
