"""`graphuq fit`, `predict` and `report`, from files to files."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import graphuq as gq
from graphuq.cli.files import Files

from ..test_report import AWKWARD, Page
from .tables import FILES, QUICK, QUICK_OPTIONS, SMALL_JOB, contents, generate, rows_of, shuffled, write

FIT, PREDICT = f"fit {FILES} {QUICK_OPTIONS} -o model", f"predict model {FILES} -o out.csv"
COLUMNS = (
    "id prediction confidence prediction_set error_score ood_score "
    "vacuity dissonance aleatoric epistemic entropy differential_entropy "
    "ood_p_value anomaly_score p_cat p_dog p_fox given_label label_error_score"
)


def news(outcome):
    """The warnings, less those that ten epochs and a hundred nodes always bring."""
    return [warning for warning in outcome.warnings if not re.match(SMALL_JOB, warning)]


def succeeds(outcome):
    assert (outcome.status, news(outcome)) == (0, [])
    return outcome.out


def test_two_commands_equal_four_lines_of_python(graphuq):
    nodes, edges = generate(signal=4)
    write(nodes.assign(note="text"), edges)
    said = succeeds(graphuq(f"fit {FILES} -o model"))
    assert "Numbers: 'f0', 'f1', 'f2'." in said and "'note' (one value)" in said and "standardised" in said
    assert "54 to train, 18 to validate and 18 to calibrate" in said
    succeeds(graphuq(PREDICT))

    data = gq.read_graph("nodes.csv", "edges.csv")
    gq.fit(data, seed=0).predict(data, seed=0).save("python.csv")
    assert Path("python.csv").read_bytes() == Path("out.csv").read_bytes()

    out = pd.read_csv("out.csv")
    assert list(out) == COLUMNS.split() and list(out.id) == list(nodes.id)
    assert (out.prediction == ["cat", "dog", "fox"] * 40)[nodes.label.isna()].mean() >= 0.9
    assert out.given_label.fillna("").tolist() == nodes.label.fillna("").tolist()
    assert out.pop("label_error_score").notna().equals(nodes.label.notna())
    assert out.confidence.between(1 / 3, 1).all() and np.isfinite(out.select_dtypes("number")).all(axis=None)


def test_ids_and_labels_come_back_as_typed_in_the_tables_order(graphuq):
    ids = ("007", "7", "NA", "nan", "1e5", "1.50", "-1", "True", "北京", "نظرية", 'a,"b"', "9" * 25)
    classes = ("007", "NA", "-1", "1.50", "猫")
    nodes, edges = generate(classes=classes, ids=ids, signal=6, alike=1)
    write(nodes := shuffled(nodes), edges)
    assert ["is taken for a class" in warning for warning in news(graphuq(FIT))] == [True, True]  # NA and -1
    succeeds(graphuq(PREDICT))
    rows = rows_of("out.csv")
    assert [row["id"] for row in rows] == list(nodes.id)
    assert {row["prediction"] for row in rows} == set(classes)
    agree = [row["prediction"] == label for row, label in zip(rows, nodes.label, strict=True) if label]
    assert np.mean(agree) >= 0.9


@pytest.mark.parametrize("form", ["columns", "matrix", "lists", "none"])
def test_the_order_of_rows_changes_neither_fitting_nor_predicting(graphuq, form):
    def save(nodes, edges):
        x = nodes[["f0", "f1", "f2"]].to_numpy()
        np.save("x.npy", x)
        words = {name: np.flatnonzero(row > 1).tolist() for name, row in zip(nodes.id, x, strict=True)}
        Path("x.json").write_text(json.dumps(words))
        write(nodes[["id", "label"]] if form == "none" else nodes, edges)

    def run(*lines):
        for line in lines:
            succeeds(
                graphuq(line + {"matrix": " --features x.npy", "lists": " --features x.json"}.get(form, ""))
            )
        return {row["id"]: row for row in rows_of("out.csv")}

    nodes, edges = generate()
    save(nodes, edges)
    expected = run(FIT, PREDICT)
    save(shuffled(nodes), shuffled(edges).rename(columns={"source": "target", "target": "source"}))
    assert run(PREDICT) == expected == run(FIT, PREDICT)


def test_predict_remembers_how_fit_read_the_files(graphuq):
    nodes, edges = generate()
    nodes = nodes.rename(columns={"id": "who", "label": "kind"}).assign(postcode=range(120))
    edges = edges.drop_duplicates().set_axis(["a", "b"], axis=1)
    edges["w"] = 1.0 + edges.index % 3
    write(nodes, edges)
    options = "--id who --label kind --column f0 --column f2 --source a --target b --weight w --directed"
    succeeds(graphuq(f"{FIT} {options}"))
    write(nodes[["f2", "postcode", "who", "f0"]], edges[["w", "b", "a"]])  # without labels, too
    succeeds(graphuq(PREDICT))

    names = {"id": "who", "label": "kind", "source": "a", "target": "b", "weight": "w"}
    data = gq.read_graph(nodes, edges, columns=["f0", "f2"], directed=True, **names)
    model = gq.fit(data, **QUICK)
    model.predict(gq.read_graph(nodes.drop(columns="kind"), edges, like=model), seed=0).save("python.csv")
    assert rows_of("out.csv") == rows_of("python.csv")


@pytest.mark.parametrize("change", ["grown", "rewired", "feature", "other"])
def test_another_graph_warns_unless_it_has_the_calibration_nodes(graphuq, saved, change):
    nodes, edges = generate()
    nodes, edges = {
        "grown": (pd.concat([nodes, nodes[:1].assign(id="a newcomer", label="owl")]), edges),
        "rewired": (nodes, edges[5:]),
        "feature": (nodes.assign(f0=nodes.f0.where(nodes.index > 0, 9.0)), edges),
        "other": generate(30, ids=range(30), labelled=0),
    }[change]
    write(nodes, edges)
    outcome = graphuq(PREDICT)
    assert outcome.status == 0
    assert ["calibration no longer applies" in warning for warning in news(outcome)] == [True] * (
        change == "other"
    )
    assert [row["id"] for row in rows_of("out.csv")] == list(map(str, nodes.id))


def test_a_whole_graphs_file_serves_for_the_tables(graphuq, data):
    np.savez("graph.npz", edges=data.graph.edge_index.t(), node_features=data.x, node_labels=data.y)
    succeeds(graphuq(f"fit graph.npz {QUICK_OPTIONS} -o model"))
    succeeds(graphuq("predict model graph.npz -o out.parquet"))
    out = pd.read_parquet("out.parquet")
    assert list(out.id) == list(range(120)) and set(out.prediction) == {0, 1, 2}


def test_a_complete_split_calibrates_in_fit_but_not_in_evaluate(graphuq):
    nodes, edges = generate(labelled=1)
    write(nodes[["id", "label"]].assign(split=np.repeat(["train", "val", "test"], [30, 60, 30])), edges)
    said = succeeds(graphuq(f"fit {FILES} {QUICK_OPTIONS} -o new/deep/model"))
    assert "30 to train, 30 to validate and 30 to calibrate" in said
    assert "ids from 'id'" in said and "Classes, from 'label'" in said and "Scaling" not in said
    succeeds(graphuq(f"predict new/deep/model {FILES} -o other/deep/out.csv"))
    assert len({row["prediction_set"] for row in rows_of("other/deep/out.csv")}) > 1
    named = Files(
        {"data": None, "nodes": [Path("nodes.csv")], "edges": [Path("edges.csv")], "features": None}
    )
    assert named.source().split().val_mask.sum() == 60


def test_coverage_sets_the_size_of_the_sets(graphuq):
    write(*generate(signal=0.5, alike=0.4))
    succeeds(graphuq(FIT))

    def sets(coverage):
        outcome = graphuq(f"{PREDICT} --coverage {coverage}")
        return [set(row["prediction_set"].split("|")) - {""} for row in rows_of("out.csv")], news(outcome)

    (narrow, _), (wide, silence), (full, (warning,)) = map(sets, (0.3, 0.9, 0.99))
    assert all(narrow) and narrow != wide and all(map(set.issubset, narrow, wide)) and not silence
    assert full == [{"cat", "dog", "fox"}] * 120 and "18 calibration nodes are too few" in warning


@pytest.mark.slow
def test_the_report_keeps_text_as_text_and_judges_unseen_labels(graphuq):
    nodes, edges = generate(48, classes=AWKWARD[:4], ids=AWKWARD, labelled=1)
    column = '<img src=x onerror="alert(1)">'
    nodes = nodes.rename(columns={"f0": column})
    write(nodes.assign(label=nodes.label.where(nodes.label != AWKWARD[0])), edges)
    assert graphuq(FIT).status == 0
    nodes.to_csv("<b>.csv", index=False)
    succeeds(graphuq("report model --nodes <b>.csv --edges edges.csv --coverage 0.8"))

    page = Page(Path("report.html").read_text(encoding="utf-8"))
    assert not {"script", "img"} & set(page.texts) and page.texts["h1"] == ["Report on <b>.csv"]
    assert any(column in text for text in page.texts["p"])
    assert {f"{AWKWARD[0]} (unseen)", AWKWARD[2]} <= set(page.texts["td"]) | set(page.texts["text"])
    assert not any("unseen class" in text for text in page.texts["p"] if text.startswith("Not shown"))
    assert "18 judged" in Path("report.html").read_text(encoding="utf-8")  # 12 unseen, 6 that calibrate


def test_a_report_needs_no_labels_and_says_when_calibration_lapses(graphuq, saved):
    nodes, edges = generate(9)
    write(nodes.drop(columns="label"), edges.set_axis(["a", "b"], axis=1).assign(year=2020))
    assert graphuq(f"report model {FILES} --source a --target b -o page.html").status == 0
    page = Path("page.html").read_text(encoding="utf-8")
    assert "no held-out node has a label" in page and "calibration no longer applies" in page


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit -o new", "name the data once"),
        ("fit --nodes nodes.csv -o new", "edges are needed"),
        ("fit --nodes absent.csv --edges edges.csv -o new", "absent.csv is missing"),
        (f"fit {FILES} --label kind -o new", "no label column 'kind'"),
        (f"fit {FILES} --set heads=2 -o new", "'heads' does not apply"),
        (f"fit {FILES} --seed {2**70} -o new", "seed must fit in 64 bits"),
        (f"fit {FILES} --set hidden={2**50} -o new", "out of memory"),
        (f"fit {FILES} --key edges -o new", "ROLE=NAME"),
        (f"fit {FILES} -o nodes.csv", "that is a file"),
        (f"fit {FILES} -o nodes.csv/a/new", "nodes.csv is a file, not a folder"),
        (f"fit {FILES} -o absent/../nodes.csv", "that is a file"),
        (f"predict model {FILES} -o absent/../nodes.csv", "one of the inputs"),
        (f"predict absent {FILES} -o out.csv", "absent is not a saved model"),
        (f"predict nodes.csv {FILES} -o out.csv", "nodes.csv is not a saved model"),
        ("predict model --edges edges.csv -o out.csv", "no feature column 'f0'"),
        (f"{PREDICT} --coverage 90", "coverage must be a probability"),
        (f"{PREDICT} --features x.npy", "but this has a feature matrix"),
        (f"predict model {FILES} -o out.xlsx", "a .csv, .tsv or .parquet file"),
        (f"predict model {FILES} -o model", "it is a folder"),
        (f"predict model {FILES} -o model/../nodes.csv", "one of the inputs"),
        ("predict model --nodes ~/nodes.csv --edges edges.csv -o nodes.csv", "one of the inputs"),
        (f"predict model {FILES} -o link.csv", "one of the model's own files"),
        (f"report model {FILES} -o ~/edges.csv", "one of the inputs"),
        (f"report model {FILES} -o model/model.json", "one of the model's own files"),
    ],
)
def test_a_mistake_ends_in_one_line_and_changes_no_file(graphuq, saved, monkeypatch, line, message):
    monkeypatch.setenv("HOME", str(saved.parent))
    Path("link.csv").symlink_to(next(saved.glob("weights*")))
    before = contents(".")
    status = graphuq(line).status
    assert status.startswith("graphuq: ") and message in status and "\n" not in status
    assert contents(".") == before
