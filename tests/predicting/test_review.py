"""The review loop: which nodes to label, which labels to doubt, and why a node was predicted as it was."""

import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import graphuq as gq
from graphuq.evaluation.occlusion import Occlusion
from graphuq.evaluation.reasons import explain

from ..test_report import Page
from .tables import FILES, QUICK_OPTIONS, generate, write


def with_labels(data, y):
    nothing = torch.zeros_like(data.train_mask)
    return gq.Dataset(data.graph, data.x, y, y >= 0, nothing, nothing)


def labelled_at(data, nodes):
    return with_labels(data, torch.full_like(data.y, -1).index_put((nodes,), data.y[nodes]))


def flipped(y, classes):
    generator = torch.Generator().manual_seed(0)
    is_wrong = (torch.rand(len(y), generator=generator) < 0.1) & (y >= 0)
    return torch.where(is_wrong, (y + torch.randint(1, classes, y.shape, generator=generator)) % classes, y)


@pytest.fixture(scope="module")
def communities():
    return gq.synthetic_graph(600, 9000, 16, 6)


def test_suggestions_cover_the_classes_and_then_those_that_lack_a_label(communities):
    empty = with_labels(communities, torch.full_like(communities.y, -1))
    first = gq.suggest(empty, 6, seed=0)
    assert sorted(communities.y[first].tolist()) == list(range(6))
    assert torch.equal(first, gq.suggest(empty, 6, seed=0))
    some = labelled_at(communities, first[:4])
    for model in (None, gq.fit(some, "gcn", seed=0, epochs=20)):
        assert set(communities.y[gq.suggest(some, 2, model, seed=0)].tolist()) == set(
            communities.y[first[4:]].tolist()
        )


@pytest.mark.parametrize("case", ["no edges", "no features", "all alike"])
def test_every_unlabelled_node_can_be_suggested_once(case):
    nodes, edges = generate(30, labelled=0.5)
    nodes = {"no features": nodes[["id", "label"]], "all alike": nodes.assign(f0=1, f1=1, f2=1)}.get(
        case, nodes
    )
    data = gq.read_graph(nodes, edges[: 0 if case == "no edges" else None])
    assert gq.suggest(data, 15).sort().values.tolist() == (data.y < 0).nonzero()[:, 0].tolist()
    with pytest.raises(ValueError, match="only 15 nodes have no label"):
        gq.suggest(data, 16)


def test_the_loop_from_the_command_line(graphuq):
    nodes, edges = generate(labelled=1, signal=4, ids=["=1+1"])
    write(nodes.drop(columns="label"), edges)
    assert graphuq(f"suggest {FILES} -n 9 --random 30 -o next.csv").status == 0
    asked = pd.read_csv("next.csv").replace("'=1+1", "=1+1")
    assert asked.id.is_unique and asked.split.tolist() == ["train"] * 9 + ["calibration"] * 30
    nodes = nodes.merge(asked, how="left")
    write(nodes.assign(label=nodes.label.where(nodes.split.notna())), edges)
    assert (
        "9 to train, 0 to validate and 30 to calibrate"
        in graphuq(f"fit {FILES} {QUICK_OPTIONS} -o model").out
    )
    assert graphuq(f"suggest {FILES} --model model -n 81 -o next.csv").status == 0
    assert set(pd.read_csv("next.csv").id.str.lstrip("'")) == set(nodes.id) - set(asked.id)
    assert "one of the inputs" in graphuq(f"suggest {FILES} -o nodes.csv").status


def test_the_command_says_that_coverage_needs_random_labels(tmp_path, monkeypatch):
    from graphuq.cli.suggest import suggest

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.stderr", said := io.StringIO())
    write(*generate(labelled=0))
    suggest(nodes=[Path("nodes.csv")], edges=[Path("edges.csv")], output=Path("next.csv"))
    assert "no random sample" in said.getvalue() and "--random" in said.getvalue()


def test_wrong_labels_are_found_though_the_model_learnt_them(communities):
    y = flipped(communities.y, 6).where(torch.arange(600) < 500, -1)
    data = with_labels(communities, y)
    result = gq.fit(data, "gcn", seed=0, epochs=5).predict(data)
    scores, frame = result.label_error_score, result.to_frame()
    assert roc_auc_score((y != communities.y)[:500], scores[:500]) > 0.95 and not scores[500:].any()
    assert frame.given_label[:500].tolist() == y[:500].tolist() and frame.iloc[500:, -2:].isna().all(
        axis=None
    )
    assert torch.equal(pickle.loads(pickle.dumps(result)).label_error_score, scores)


def test_no_expert_trains_on_the_label_that_it_judges():
    """Nodes that are known by their ids could learn any label by heart."""
    nodes, edges = generate(300, classes=("a", "b"), labelled=1)
    data = gq.read_graph(nodes[["id"]].assign(label=np.random.default_rng(1).integers(2, size=300)), edges)
    assert gq.fit(data, "gcn", epochs=2).predict(data).label_error_score.mean() > 0.47


def test_a_class_of_one_node_is_all_doubt(communities):
    data = with_labels(communities, communities.y.index_fill(0, torch.tensor([7]), 9))
    model = gq.fit(communities, "gcn", epochs=2)
    with torch.inference_mode():
        assert model.predict(data).label_error_score[7] == 1


@pytest.mark.parametrize("layout", [torch.strided, torch.sparse_csr])
def test_an_effect_is_what_the_probability_loses(layout):
    x = torch.tensor([[1.0, 3, 0], [2, 0, 0], [4, 0, 0], [2, 0, 5], [2, 0, 0]])
    graph, nothing = gq.Graph([[0, 0, 3], [1, 2, 4]], undirected=True), torch.zeros(5, dtype=torch.bool)
    data = gq.Dataset(
        graph, x if layout == torch.strided else x.to_sparse_csr(), nothing.long(), *[nothing] * 3
    )

    def probe(x, graph):
        own = x.to_dense()
        return own.sum(1, keepdim=True) + 10 * gq.ops.aggregate(graph, own[:, :1])

    first, second = Occlusion(probe, data, np.array([0, 1, 2]))([0, 3], [0, 0])
    assert (dict(first[0]), dict(first[1])) == ({1: 20, 2: 40}, {0: -1, 1: 3})
    assert second == ([(4, 20)], [(2, 5)])


@pytest.mark.parametrize("recipe", ["auto", "s-bgcn"])
def test_the_reasons_name_the_column_and_the_neighbour_that_decide(recipe):
    """Even nodes are told by their plan, and each odd one only by its one neighbour."""
    rng = np.random.default_rng(0)
    plan = rng.choice(["free", "plus", "Pro"], 200).repeat(2)
    nodes = pd.DataFrame(
        {"id": range(400), "plan": np.where(np.arange(400) % 2, "none", plan), "noise": rng.normal(size=400)}
    )
    edges = pd.DataFrame({"source": range(0, 400, 2), "target": range(1, 400, 2)})
    given = gq.read_graph(nodes.assign(label=plan == "Pro"), edges)
    model, node = gq.fit(given, recipe, seed=0, epochs=60), int((plan == "Pro").argmax())
    pair, labels = torch.tensor([node, node + 1]), torch.tensor([given.class_names.index(True)] * 2)
    even, odd = explain(model, given, model.aligned(given), str, 0, pair, labels)
    assert even.columns[0].text == "plan = Pro" and even.columns[0].effect > 0
    assert odd.neighbours[0].text == str(node) and odd.neighbours[0].effect > 0.2


@pytest.mark.slow
def test_the_report_names_the_model_the_date_and_a_wrong_label(graphuq):
    nodes, edges = generate(signal=5, alike=1)
    write(nodes.assign(label=nodes.label.where(nodes.id != "n3", "dog")), edges)
    graphuq(f"fit {FILES} {QUICK_OPTIONS} -o pets"), graphuq(f"report pets {FILES}")
    page = Page(Path("report.html").read_text(encoding="utf-8"))
    assert page.texts["p"][0].startswith("Model: “pets”, graphuq's default recipe")
    assert f"{pd.Timestamp.today():%B %Y}" in page.texts["p"][0]
    assert page.texts["h3"][0] == "The model is clearly better than guessing the commonest class"
    assert page.texts["td"][-5:-2] == ["n3", "dog", "cat"]


@pytest.mark.slow
def test_on_cora(data_folder):
    cora = gq.load("cora")
    data = labelled_at(cora, gq.suggest(labelled_at(cora, torch.arange(0)), 21, seed=0))
    model = gq.fit(data, seed=0)
    assert (model.predict(data, samples=1).label == cora.y)[cora.test_mask].float().mean() >= 0.7
    y = flipped(cora.y, 7)
    assert (
        roc_auc_score(y != cora.y, model.predict(with_labels(cora, y), samples=1).label_error_score) >= 0.95
    )
