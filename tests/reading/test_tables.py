"""Node tables and edge lists: what is read, however it was saved, and what is refused."""

import gzip
import io
import json
import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from graphuq.data import describe, limits, read_graph

from .samples import EDGES, LISTS, NODES, outcome


def frame(text):
    return pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)


def reversed_rows(text):
    header, *rows = text.splitlines(keepends=True)
    return header + "".join(rows[::-1])


def european(text):
    return re.sub(r"(\d)\.(\d*[1-9])", r"\1,\2", frame(text).to_csv(sep=";", index=False))


def test_the_clean_files(read):
    data = read(weight="weight")
    assert data.ids == ("007", "7", "9", "10", "NA")
    assert [data.ids[node] for node in data.row_order] == ["007", "NA", "10", "9", "7"]
    assert data.class_names == ("1.0", "NA", "cat") and data.y.tolist() == [2, 1, 2, -1, 0]
    assert data.feature_names == ("age", "income")
    assert data.x.tolist() == [[34, 1200.5], [22, 0.125], [40, 15000.75], [29, -3.5], [51, 900.25]]
    assert data.graph.edge_index.T.tolist() == [[0, 1], [0, 4], [1, 0], [2, 3], [3, 2], [4, 0]]
    assert data.graph.edge_weight.tolist() == [3, 1.5, 3, 2, 2, 1.5]
    assert describe(data).splitlines() == [
        "Nodes: 5, with ids from 'id'.",
        "Edges: 3, undirected, weighted by 'weight', with 1 repeat merged, without 1 self-loop.",
        "Classes, from 'label': 'cat' 2, '1.0' 1, 'NA' 1; 1 unlabelled.",
        "Numbers: 'age', 'income'.",
        "Left out: 'name' (an identifier).",
        "To take an identifier all the same, name it as numeric, categorical or text.",
    ]
    assert json.loads(json.dumps(data.reading)) == data.reading


def test_directed_edges(read):
    graph = read(directed=True).graph
    assert graph.edge_index.T.tolist() == [[0, 4], [1, 0], [2, 3], [3, 2]] and graph.edge_weight is None


SAVED = {
    "rows reversed": reversed_rows,
    "byte-order mark": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n  \n,,\n"),
    "title": lambda text: 'Report,,\n"Made by, me",today\n\n' + text,
    "sep line": lambda text: "sep=,\n" + text,
    "comments": lambda text: '# one, "two\n#three\n' + text.replace("\n", "\n# a, b, c\n"),
    "commented header": lambda text: "# " + text,
    "capitals": lambda text: text.split("\n", 1)[0].upper() + " \n" + text.split("\n", 1)[1],
    "semicolons": lambda text: frame(text).to_csv(sep=";", index=False),
    "decimal commas": european,
    "tabs": lambda text: frame(text).to_csv(sep="\t", index=False),
    "quotes": lambda text: frame(text).to_csv(quoting=1, index=False),
    "pandas index": lambda text: frame(text).to_csv(),
    "spaces": lambda text: text.replace(",", ", "),
    "separated by spaces": lambda text: frame(text).to_csv(sep=" ", index=False),
    "thousands": lambda text: text.replace("1200.5", '"1,200.5"').replace("15000.75", '"15,000.75"'),
    "currency": lambda text: text.replace("1200.5", '"$1,200.50"').replace("-3.5", "($3.50)"),
    "european thousands": lambda text: european(text).replace("1200,5", "1.200,5"),
    "trailing separator": lambda text: text.replace("\n", ",\n"),
    "decomposed accents": lambda text: text.replace("é", "e\u0301"),
}


@pytest.mark.parametrize("way", SAVED)
def test_files_as_people_save_them(read, way):
    saved = read(SAVED[way](NODES), SAVED[way](EDGES), weight="weight")
    assert outcome(saved) == outcome(read(weight="weight"))


@pytest.mark.parametrize(
    "edges",
    [
        "007,NA\n10,9\n7,007",
        "# Directed graph: it, has; edges\n# FromNodeId\tToNodeId\n007\tNA\n10\t9\n7\t007\n",
        "% konect\n007  NA 1\n 10 9 1\n7\t007 1\n",
        "007 NA {}\n10 9 {}\n7 007 {}\n",
        "paper,cites\n007,NA\n10,9\n7,007\n",
        "time,To,From\n1,007,NA\n2,10,9\n3,7,007\n",
        "#Directed graph: mine.txt\n#Nodes: 5 Edges: 3\n007 NA\n10 9\n7 007\n",
        "#exported today, by me\n007,NA\n#second batch\n#from,to\n10,9\n#third, last\n7,007\n",
        "#edges from me to you\n#time,source,target\n1,007,NA\n2,10,9\n3,7,007\n",
        "weight,u,v\n1,007,NA\n2,10,9\n3,7,007\n",
        "src dst\n007 NA\n10 9\n7 007\n",
    ],
)
def test_edge_lists_with_any_header_or_none(read, edges):
    assert outcome(read(edges=edges)) == outcome(read())


def test_names_that_look_like_syntax_are_data(read):
    nodes = 'id,note,label\n#ai,"a\n# b",C#\nfrom,,#\nto,,C#\nAnn Lee,,\n'
    data = read(nodes, "#ai\tAnn Lee\nfrom\tto\n")
    assert data.ids == ("#ai", "Ann Lee", "from", "to") and data.class_names == ("#", "C#")
    assert data.graph.num_edges == 4


def test_rows_that_begin_like_comments_are_kept(read):
    data = read(
        "# made, today\nid,label\n#a,x\n# b,y\n# a note\n% c,x\nd,y\n", "# b,d\n% c,#a\n# e,d\n#a,d\n"
    )
    assert data.ids == ("# b", "#a", "% c", "d") and data.graph.num_edges == 6


def test_comments_in_an_edge_list_without_a_node_table(read):
    edges = "#Directed graph: mine.txt\n1 2\n#a 2\n# a\n2 3\n3 1\n"
    assert read(None, edges, like={}).ids == ("1", "2", "3", "#a")


def test_guessed_columns(read):
    data = read("user_id,name,y\n7,Ann,1.0\n9,Bo,2.0\n", "7,9")
    assert (data.reading["id"], data.reading["label"]) == ("user_id", "y")
    named = read(nodes := "id,x,y\n7,1,2\n9,3,4\n", "7,9", label="y")
    assert named.class_names == read(nodes, "7,9", like=named).class_names == ("2", "4")
    vectors = pd.DataFrame({"id": [7, 9], "x": [[1, 2], [3, 4]], "y": [0, 1]})
    assert read_graph(vectors, frame("source,target\n7,9")).class_names == (0, 1)


@pytest.mark.parametrize("suffix", ["csv.gz", "tsv.bz2", "csv.xz", "csv.zip", "parquet", "DataFrame"])
def test_other_containers(read, tmp_path, suffix):
    sources = [frame(NODES), frame(EDGES)]
    for position, table in enumerate(sources if suffix != "DataFrame" else ()):
        sources[position] = path = tmp_path / f"{position}.{suffix}"
        table.to_parquet(path) if suffix == "parquet" else table.to_csv(path, index=False)
    assert outcome(read_graph(*sources, weight="weight")) == outcome(read(weight="weight"))


@pytest.mark.parametrize("as_file", [False, True])
def test_typed_values_stay_typed_and_match_text(write, tmp_path, as_file):
    nodes = pd.DataFrame(
        {
            "label": pd.array([5, None, 2**60 + 1], "Int64"),
            "flag": [True, False, True],
            "day": pd.date_range("2024-01-01", periods=3),
            "vector": [[1, 2], [3, 4], [5, 6]],
        },
        index=pd.Index([10, 9, 2**60 + 1], name="id"),
    )
    if as_file:
        nodes.to_parquet(nodes := tmp_path / "nodes.parquet")
    data = read_graph(nodes, write("edges.txt", f"10 {2**60 + 1}\n"))
    assert json.dumps([data.ids, data.class_names]) == json.dumps([[9, 10, 2**60 + 1], [5, 2**60 + 1]])
    assert data.feature_names == ("flag", "vector[0]", "vector[1]")
    assert data.x.tolist() == [[0, 3, 4], [1, 1, 2], [1, 5, 6]] and data.y.tolist() == [-1, 0, 1]


def test_which_columns_are_numbers(read):
    data = read("id,day,flag,none,e,label\na,2024-01-02,TRUE,,+1e3,x\nb,2024-01-03,false,,.5,y\n", "a,b")
    assert data.x.tolist() == [[1, 1000], [0, 0.5]]
    assert data.reading["left_out"] == {"none": "empty"}
    assert data.reading["kinds"] == {"day": "date", "flag": "yes/no", "e": "number"}


def test_a_split_column(read):
    rows = ["a,x,Train", "b,y,train", "c,x,test", "d,,test", "e,x,", "f,x,"]
    data = read("id,label,Split\n" + "\n".join(rows), "a,b")
    train, val, calibration, test = (np.flatnonzero(mask).tolist() for mask in outcome(data)["masks"])
    assert (train, test) == ([0, 1], [2]) and sorted([val, calibration]) == [[4], [5]]


def test_labels_that_nearly_agree_are_pointed_out(read):
    with pytest.warns(UserWarning, match="line 2: 'cat' and 'Cat' are two classes"):
        assert "Cat" in read(NODES.replace("75,cat", "75,Cat")).class_names


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\n9,", "\n007,", "line 5: the id '007' is also on line 2"),
        ("\n9,", "\n,", "line 5: the id .* is empty"),
        ("900.25", "-inf", "line 3: 'income' is '-inf'"),
        ("900.25", "1e39", "line 3: 'income' is '1e39'"),
        ("900.25", "about 9", "line 3: 'income' is 'about 9'"),
        ("Cé,29", '"C\né",29,0,\n\n# note\n11,Fay,old', "line 8: 'age' is 'old'"),
        ("Di,", "Di,Jr,", "line 5: 'cat' lies beyond the 5 columns named on line 1"),
        ("125,NA\n", "125,NA\nTotal,,176,0,\n", "line 7: 'Total' seems to be a row of totals"),
        ("name", "age", "more than one column is named 'age'"),
        ("name", "Class", "label column could be any of 'Class', 'label'"),
        ("label", "kind", "name its label column, one of 'id', 'name'.* --label .*label="),
        ("id,name", "a,b", "name its id column.* --id .*id="),
        (NODES, "team_id,label\n7,a\n7,b\n", "name its id column"),
        (NODES, "id,X,y,kind\n7,1,2,a\n9,3,4,b\n", "--label .*'y' seems to be a coordinate"),
        (NODES, "id,y\n7,1.5\n9,2\n", "'y' seems to be a coordinate"),
        ("name", "split", "line 2: 'split' is 'Ann Lee', but must be train"),
        ("Di", "D\0", "line 5 holds a NUL"),
        (NODES, "id,label\n7,\n9,a\n", "line 3: 'label' is 'a' .* a single class"),
        (NODES, "id,label\n7,\n", "no labels"),
        (NODES, "7,0,0,cat\n9,0,1,dog\n", "line 1: '7', '0', '0', 'cat' is no header: add a first line"),
        (NODES, "ann,red,cat\nbo,red,dog\n", "line 1: .* is no header"),
        (NODES, "7 0 0 cat\n9 0 1 dog\n", "line 1: it has one column.* commas or tabs"),
        (NODES, "id,label\n", "no nodes"),
        (NODES, "\n# nothing\n", "no rows"),
        (NODES, "", "empty"),
    ],
)
def test_a_faulty_node_table_is_explained(read, old, new, message):
    with pytest.raises(ValueError, match=rf"nodes\.csv.*{message}"):
        read(NODES.replace(old, new), "7,7")


@pytest.mark.parametrize(
    ("edges", "options", "message"),
    [
        ("Title\n\nsource,target\n7,9\n\n9,07\n", {}, "line 6: column 'target' is '07', which is no node's"),
        ("1,2\n7,9\n", {}, "line 1: column '1' is '1', which is no node's"),
        ("7,9\n10\n", {}, "line 2: column '2' is empty"),
        ("10\n7,9\n9,10\n", {}, "line 1: column '2' is empty"),
        ("a,b,c\n7,9,10\n", {}, "name its source and target columns"),
        ("7\n9\n", {}, "name its source and target columns"),
        (EDGES, {"source": "nope"}, "no source column 'nope'"),
        ("7,9,-1\n", {"weight": "3"}, "line 1: the weight '-1' is negative"),
        ("7,9,1\n9,7,2\n", {"weight": "3"}, "line 2: the weight is '2', but '1' for the same edge on line 1"),
        ("7,9\nCé,9\n".encode("latin1"), {}, "line 2 is not UTF-8"),
        ("7,9\n" * 60 + "7,9,1,2,3\n", {}, "line 61"),
    ],
)
def test_a_faulty_edge_list_is_explained(read, edges, options, message):
    with pytest.raises(ValueError, match=rf"edges\.csv.*{message}"):
        read(edges=edges, **options)


def test_the_label_cannot_be_a_feature(read):
    with pytest.raises(ValueError, match="'label' is the label, so it cannot be a feature"):
        read(columns=["age", "Label"])


def test_reading_like_before(read):
    nodes = NODES.replace("id,", "key,").replace("label", "kind")
    first = read(nodes, id="key", label="kind", weight="weight", directed=True)
    model = SimpleNamespace(reading=json.loads(json.dumps(first.reading)))
    assert outcome(read(nodes, like=model)) == outcome(first)

    later = read("INCOME,class,Key,age\n1,5,b,2\n3,6,a,4\n", "to,from,weight\na,b,2\n", like=model)
    assert later.feature_names == first.feature_names and later.x.tolist() == [[4, 3], [2, 1]]
    assert later.y.tolist() == [-1, -1] and later.graph.edge_index.tolist() == [[1], [0]]
    assert read("key,age,income,kind\na,1,2,cat\n", "from,to,weight\n", like=model).class_names == ("cat",)
    with pytest.raises(ValueError, match="no feature column 'income'"):
        read("key,age\na,1\n", "from,to,weight\n", like=model)
    with pytest.raises(ValueError, match="had the node table's columns alone, but this has JSON"):
        read(nodes, features=LISTS, like=model)
    with pytest.raises(ValueError, match="had JSON lists of feature ids, but this has no separate features"):
        read(like=read(features=LISTS))


def test_predicting_needs_no_node_table(read):
    first = read(features=LISTS)
    assert read(None, "7 9\n", LISTS, like=first).ids == first.ids
    with pytest.raises(ValueError, match="could be a header or an edge"):
        read(None, "a,b\nc,d\n", like={})
    with pytest.raises(ValueError, match="a node table is needed"):
        read(None)


def test_limits(read, write, tmp_path, monkeypatch):
    edges = write("e.csv", EDGES)
    with pytest.raises(ValueError, match="20,000 columns"):
        read("id,label" + ",x" * 20_000)
    monkeypatch.setattr(limits, "UNPACKS_FREELY", 1000)
    with pytest.raises(ValueError, match=r"bomb\.csv\.gz: it unpacks to over 500 times"):
        read_graph(write("bomb.csv.gz", gzip.compress(b"\n" * 10**6)), edges)
    frame(NODES).to_parquet(tmp_path / "nodes.parquet")
    for what, name in (("cells", "nodes.parquet"), ("cells", "n.csv"), ("bytes of text", "n.csv")):
        write("n.csv", NODES)
        monkeypatch.setitem(limits.LIMITS, what, 20)
        with pytest.raises(ValueError, match=f"{name}: it has more than the 20 {what}"):
            read_graph(tmp_path / name, edges)


def test_facebook_pages_as_published(data_folder):
    folder = data_folder / "facebook-pages"
    if not folder.exists():
        pytest.skip("needs facebook-pages under GRAPHUQ_DATA")
    files = (folder / name for name in ("facebook_target.csv", "facebook_edges.csv", "facebook.json"))
    data = read_graph(*files, id="id", label="page_type")
    assert (data.x.shape, data.graph.num_edges) == ((22_470, 4714), 2 * 170_823)
    assert data.class_names == ("company", "government", "politician", "tvshow")
    assert data.x[10_772].to_dense().nonzero()[:, 0].tolist() == [979, 2014, 2317, 2534, 3293]
