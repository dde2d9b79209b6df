import json
import math
import re
import statistics
from dataclasses import replace

import numpy as np
import pytest

import graphuq as gq
from graphuq.evaluation.metrics import score
from graphuq_kernels.cpu import library

from .ops.generated import communities
from .predicting.tables import FILES, QUICK, QUICK_OPTIONS, generate, write

SHORT = "--set epochs=3 --set teacher_epochs=3 --set samples=4"
MEASURES = ("vacuity", "dissonance", "aleatoric", "epistemic", "entropy", "differential_entropy")


@pytest.fixture(autouse=True)
def generated_graph(tmp_path):
    data = communities(classes=4, sparse=False)
    masks = {f"{part}_masks": getattr(data, f"{part}_mask")[None] for part in ("train", "val", "test")}
    np.savez(
        tmp_path / "graph.npz",
        edges=data.graph.edge_index.t(),
        node_features=data.x,
        node_labels=data.y,
        **masks,
    )


def figures_of(graphuq, options):
    status, out, _ = graphuq(f"evaluate graph.npz --json {SHORT} {options}")
    assert status == 0
    return json.loads(out)


def test_json_holds_the_librarys_figures_over_the_seeds(graphuq, device):
    figures = figures_of(
        graphuq, f"--model s-bgcn-t-k --seeds 2 --set lr=0.002 --set bias=no --device {device}"
    )
    most = {"brier": 2, "nll": math.inf, "set_size": 4}  # the others are fractions
    for key, figure in figures.items():
        assert set(figure) == {"mean", "std"} and 0 <= figure["mean"] <= most.get(key, 1), key
    assert {"accuracy", *(f"misclassification_aupr/{name}" for name in MEASURES)} <= set(figures)
    assert not any(key.startswith(("ood", "drop_rate")) for key in figures)

    data, runs = gq.load("graph.npz").to(device), []
    for seed in range(2):
        model = gq.fit(data, "s-bgcn-t-k", seed=seed, epochs=3, teacher_epochs=3, lr=0.002, bias=False)
        runs.append(score(model.predict(data, samples=4, seed=seed), data))
    for key in ("accuracy", "misclassification_aupr/vacuity"):
        values = [run[key] for run in runs]
        assert figures[key] == pytest.approx(
            {"mean": statistics.fmean(values), "std": statistics.pstdev(values)}
        )


def test_leaving_classes_out_adds_ood_figures_for_the_models_own_measures(graphuq):
    figures = figures_of(graphuq, "--model gcn-bbgdc --seeds 1 --leave-out 0,2 --set layers=3")
    for task in ("ood_auroc", "ood_aupr"):
        assert {name for name in MEASURES if f"{task}/{name}" in figures} == {
            "aleatoric",
            "epistemic",
            "entropy",
        }
    assert [key for key in figures if key.startswith("drop_rate")] == [f"drop_rate/{n}" for n in (1, 2, 3)]


def test_the_default_recipe_on_tables_with_a_class_left_out_by_name(graphuq):
    write(*generate(600, classes=("ant", "cat", "dog", "fox"), alike=0.5, signal=1, labelled=1))
    status, out, _ = graphuq(f"evaluate {FILES} {QUICK_OPTIONS} --seeds 1 --leave-out cat --json")
    figures = {key: figure["mean"] for key, figure in json.loads(out).items()}
    ranked = {f"{task}_{curve}" for task in ("misclassification", "ood") for curve in ("auroc", "aupr")}
    assert status == 0 and set(figures) >= {
        *("accuracy", "ece", "brier", "nll", "coverage", "set_size"),
        *(f"{prefix}/{name}" for prefix in ranked for name in ("error_score", "ood_score", *MEASURES)),
    }
    assert 0.89 <= figures["coverage"] <= 0.92 and 1 < figures["set_size"] < 3


@pytest.mark.parametrize("last", ["test", ""])
def test_a_split_column_decides_which_nodes_are_judged(graphuq, last):
    nodes, edges = generate(signal=1, alike=0.5, labelled=1)
    write(nodes.assign(split=np.repeat(["train", "val", last], 40)), edges)
    figures = json.loads(graphuq(f"evaluate {FILES} {QUICK_OPTIONS} --seeds 1 --json").out)
    data = gq.read_graph(nodes.assign(split=np.repeat(["train", "val", "test"], 40)), edges)
    # read_graph gives half of the validation nodes to calibration, and evaluate does not.
    data = replace(data, val_mask=data.val_mask | data.calibration_mask, calibration_mask=None)
    expected = score(gq.fit(data, **QUICK).predict(data, seed=0), data)
    assert {key: figure["mean"] for key, figure in figures.items()} == pytest.approx(expected)


def test_the_table_shows_the_same_figures_in_percent(graphuq):
    options = "--model s-bgcn --seeds 2 --leave-out 3"
    figures, (status, table, _) = (
        figures_of(graphuq, options),
        graphuq(f"evaluate graph.npz {SHORT} {options}"),
    )

    def cell(key):
        return f"{100 * figures[key]['mean']:.1f} ± {100 * figures[key]['std']:.1f}"

    assert status == 0 and f"accuracy: {cell('accuracy')} %" in table
    for name in MEASURES:
        assert re.search(rf"^ *{name} .*{cell(f'ood_auroc/{name}')} +{cell(f'ood_aupr/{name}')}", table, re.M)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("absent.npz", "'absent.npz' is neither a file"),
        ("graph.npz --model gnn", "there is no model 'gnn'"),
        ("graph.npz --set epochs", "--set takes KEY=VALUE"),
        ("graph.npz --set epoch=3", "did you mean 'epochs'"),
        ("graph.npz --set epochs=many", "epochs must be a whole number"),
        ("graph.npz --set bias=perhaps", "bias must be true or false"),
        ("graph.npz --set dropout=2", "dropout must be a probability"),
        ("graph.npz --leave-out 1-3", "--leave-out takes class names, or numbers"),
        ("graph.npz --leave-out 9", "cannot leave out class 9"),
        ("graph.npz --leave-out 0,1,2", "fewer than two"),
        ("graph.npz --device tpu", "device must be one of"),
        ("graph.npz --model gcn --set lr=1e30", "diverged"),
    ],
)
def test_mistakes_end_in_one_line(graphuq, options, message):
    status, out, _ = graphuq(f"evaluate {options}")
    assert status.startswith("graphuq: ") and message in status and "\n" not in status and not out


def test_the_demo_learns_digits_and_doubts_unseen_ones(graphuq):
    status, out, _ = graphuq("demo")
    assert status == 0 and float(re.search(r"accuracy: ([\d.]+) %", out)[1]) > 90
    assert out.count("never seen") >= 5  # three classes in ten are hidden


def test_info_names_the_back_end(graphuq):
    status, out, _ = graphuq("info")
    assert status == 0 and f"cpu: native C++ kernels, {library.current()}" in out and "cuda" in out
    assert out.startswith(f"graphuq {gq.__version__}, torch")
