"""GraphML, GML, Matrix Market and Parquet as other programs write them, and formats that are not read."""

import gzip

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy

import graphuq as gq

from .samples import outcome

EDGES = pd.DataFrame({"source": [0], "target": [1]})
GRAPHML = '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">{}</graphml>'
MATRIX = "%%MatrixMarket matrix coordinate real symmetric\n% a note\n3 3 2\n2 1 1.5\n3 2 4\n"


@pytest.mark.parametrize("name", ["g.graphml", "g.gml", "g.graphml.gz"])
def test_graphs_with_attributes(tmp_path, graphuq, name):
    graph = nx.relabel_nodes(nx.karate_club_graph(), "m{}".format)
    nx.set_node_attributes(graph, dict(graph.degree), "friends")
    (nx.write_gml if name == "g.gml" else nx.write_graphml)(graph, tmp_path / name)
    options = {"label": "club", "weight": "weight"}
    assert outcome(gq.read_graph(tmp_path / name, **options)) == outcome(gq.read_graph(graph, **options))
    assert gq.load(tmp_path / name).graph.num_edges == 156
    assert "'weight' (of the edges" in graphuq(f"fit {name} --label club --set epochs=2 -o model").out
    assert graphuq(f"predict model {name} -o out.csv").status == 0
    assert "--label" in graphuq(f"fit {name} -o model").status
    nodes = pd.DataFrame({"id": list(graph), "label": [0, 1] * 17})
    assert gq.read_graph(nodes, tmp_path / name).graph.num_edges == 156


def test_gml_with_repeated_edges_and_labels_that_are_classes(write):
    nodes = "".join(f'node [ id {node} label "{"ab"[node % 2]}" ]\n' for node in range(4))
    data = gq.read_graph(
        write("g.gml", f'Creator "me"\ngraph\n[\n{nodes}{"edge [ source 0 target 1 ] " * 2}]')
    )
    assert (data.ids, data.class_names, data.graph.num_edges) == ((0, 1, 2, 3), ("a", "b"), 2)


def test_graphml_defaults_and_direction(write):
    key = '<key id="k" for="node" attr.name="class" attr.type="string"><default>a</default></key>'
    body = '<node id="0"/><node id="1"><data key="k">b</data></node><edge source="0" target="1"/>'
    text = GRAPHML.format(f'{key}<graph edgedefault="directed">{body}</graph>')
    data = gq.read_graph(write("g.graphml", text))
    assert data.y.tolist() == [0, 1] and data.graph.edge_index.tolist() == [[0], [1]]


@pytest.mark.parametrize(
    ("ids", "middle"),
    [([3, 1, 2], "2"), ([2, 0, 1], "1"), (["c", "a", "b"], "a")],
    ids=["from 1", "from 0", "rows"],
)
def test_matrix_market_as_the_edges(write, ids, middle):
    nodes = pd.DataFrame({"id": list(map(str, ids)), "label": list("xyx")})
    data = gq.read_graph(
        nodes,
        write("g.mtx.gz", gzip.compress(MATRIX[1:].replace("real", "integer").encode())),
        weight="weight",
    )
    assert data.graph.adjacency.degree()[data.ids.index(middle)] == 5.5 and data.graph.num_edges == 4


def test_matrix_market_alone_and_as_features(write, tmp_path, graphuq):
    with pytest.warns(UserWarning, match="edge weights"):
        assert gq.load(write("g.mtx", MATRIX)).graph.edge_index.tolist() == [[0, 1, 1, 2], [1, 0, 2, 1]]
    assert "holds edges but no labels: give it with --edges" in graphuq("fit g.mtx -o model").status
    scipy.io.mmwrite(tmp_path / "x.mtx", np.array([[1.0, 0, 2], [0, 3, 0]]))
    data = gq.read_graph(pd.DataFrame({"id": [1, 0], "label": [0, 1]}), EDGES, tmp_path / "x.mtx")
    assert data.x.to_dense().tolist() == [[0, 3, 0], [1, 0, 2]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("g.mtx", "1 2\n2 3\n", "does not begin with a %%MatrixMarket"),
        ("g.mtx", MATRIX.replace("3 3 2", "3 3 2000000000"), "do not suit the"),
        ("g.mtx", MATRIX.replace("3 3 2", "2000000000 2000000000 2"), "do not suit the"),
        ("g.mtx", MATRIX.replace("symmetric", "general").replace("3 3", "3 4"), "must be square"),
        ("g.mtx", MATRIX.replace("3 2 4", "9 2 4"), ""),
        ("g.mtx", MATRIX.replace("1.5", "1,5"), "line 4 has '1,5'"),
        (
            "g.mtx",
            "%%MatrixMarket matrix array real symmetric\n3 50\n" + "1\n" * 150,
            "says that it is symmetric",
        ),
        ("g.mtx", "%%MatrixMarket matrix array real skew-symmetric\n1 1\n" + "1\n" * 999, "do not suit the"),
        ("g.mtx", "%%MatrixMarket matrix array real symmetric\n3 3\n1\n1\n", "do not suit the"),
        ("g.graphml", "<graphml><graph>", "line 1"),
        ("g.graphml", GRAPHML.format('<graph><node id="a"/></graph>' * 2), "holds 2 graphs"),
        (
            "g.graphml",
            GRAPHML.format('<graph><edge source="a" target="b"/></graph>'),
            "'a' is declared 0 times",
        ),
        ("g.gml", "graph [ node [", "expected"),
        ("g.gexf", "<gexf/>", "Export it as GraphML"),
        ("g.pt", "x", "pickle, which could run code"),
        ("g.xlsx", "x", "spreadsheet. Save each sheet"),
        ("g.csv", "a,b", "it is a table.*--nodes and --edges"),
        ("g.xyz", "x", r"must end in one of \.npz"),
    ],
)
def test_a_file_that_cannot_be_read_gets_its_true_cause(write, name, content, message):
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        gq.load(write(name, content))


def test_a_folder_of_parquet_as_spark_writes_it(tmp_path, graphuq):
    folder, dense = tmp_path / "nodes", {"type": 1, "size": None, "indices": None, "values": [1.0, 2.0]}
    sparse = {"type": 0, "size": 2, "indices": [1], "values": [5.0]}
    for label, ids in (("a%2Fb", [0, 1]), ("07", [2, 3]), ("__HIVE_DEFAULT_PARTITION__", [4, 5])):
        (folder / f"label={label}").mkdir(parents=True)
        part = {
            "id": ids,
            "seen": pa.array([0, 253_402_214_400], pa.timestamp("s")),  # to the year 9999
            "tags": pa.array([["x"], None], pa.list_(pa.string())),
            "props": pa.array([[("k", "v")], []], pa.map_(pa.string(), pa.string())),
            "vector": [dense, sparse],
        }
        pq.write_table(pa.table(part), folder / f"label={label}/part-0.snappy.parquet", flavor="spark")
        (folder / f"label={label}/.part-0.snappy.parquet.crc").write_bytes(b"crc")
    (folder / "_SUCCESS").touch()
    data = gq.read_graph(folder, EDGES)
    assert data.class_names == ("07", "a/b") and data.y.tolist() == [1, 1, 0, 0, -1, -1]
    first, second = data.columns.slice(0, 2).to_pylist()
    assert (first["tags"], first["props"], first["vector"]) == (["x"], ["k=v"], [1, 2])
    assert (second["seen"].year, second["vector"]) == (9999, [0, 5])
    assert "it is a table" in graphuq("fit nodes -o model").status
    (folder / "_delta_log").mkdir()
    with pytest.raises(ValueError, match="Delta table"):
        gq.read_graph(folder, EDGES)
