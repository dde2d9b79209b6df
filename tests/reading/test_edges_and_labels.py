"""Edge lists and labels that do not mean what they seem to."""

import warnings

import pandas as pd
import pytest

from graphuq.data import describe, read_graph

from .samples import NODES, outcome

USERS = "user_id,age,label\n" + "".join(f"{user},{20 + user % 7},{'ab'[user % 2]}\n" for user in range(12))


def pairs(data):
    return [
        (data.ids[one], data.ids[other]) for one, other in data.graph.edge_index.T.tolist() if one < other
    ]


def test_several_files_are_one(read, write):
    lists = [write("a.csv", "source,target\n007,NA\n"), write("b.tsv", "10\t9\n7\t007\n")]
    header, *rows = NODES.splitlines(keepends=True)
    tables = [write("m.csv", header + "".join(rows[:2])), write("n.csv", header.upper() + "".join(rows[2:]))]
    assert outcome(read_graph(tables, lists)) == outcome(read())
    with pytest.raises(ValueError, match=r"line 2 of .*m\.csv: the id '007' is also on line 2 of"):
        read_graph([*tables, tables[0]], lists)
    later = read_graph([tables[0], pd.DataFrame({"id": [10, 9, 7], "age": [1, 2, 3]})], lists)
    assert later.y.tolist() == [1, -1, -1, -1, 0] and later.x[:, 0].tolist() == [34, 3, 2, 1, 51]


def test_the_command_reads_every_file_that_is_named(graphuq, write):
    write("n.csv", USERS), write("a.csv", "0,1\n"), write("b.csv", "2,3\n")
    assert "Edges: 2," in graphuq("fit --nodes n.csv --edges a.csv --edges b.csv --set epochs=2 -o m").out
    assert (
        "--features takes one"
        in graphuq("fit --nodes n.csv --edges a.csv --features a --features b -o m").status
    )


def test_repeated_edges_can_be_summed(read):
    edges = "source,target,amount\n7,9,1.5\n9,7,2\n7,9,2\n9,10,4\n"
    with pytest.raises(ValueError, match="--sum-repeats"):
        read(edges=edges, weight="amount")
    data = read(edges=edges, weight="amount", sum_repeats=True)
    assert data.graph.edge_weight.tolist() == [5.5, 5.5, 4, 4] and "2 repeats added up" in describe(data)
    assert outcome(read(edges=edges, like=data)) == outcome(data)
    assert read(edges=edges, sum_repeats=True, directed=True).graph.edge_weight.tolist() == [2, 1, 1]


def test_what_is_left_out_of_the_edges_is_said(read):
    assert "'type', 'time' (of the edges" in describe(read(edges="source,target,type,time\n7,9,a,3\n"))
    with pytest.warns(UserWarning, match=r"edges\.csv: no edge joins two nodes"):
        assert "Edges: 0," in describe(read(edges="source,target\n"))


@pytest.mark.parametrize(
    "header", ["user_id,item_id", "userId,movieId", "customer,product", "users,items", "buyer_id,sku"]
)
def test_users_and_items_are_not_taken_for_each_other(read, header):
    edges = f"{header}\n0,1\n1,1\n2,0\n"
    names = dict(zip(("source", "target"), header.split(","), strict=True))
    for options in ({}, names):
        with pytest.raises(ValueError, match=r"different kinds of thing.*--bipartite.*--no-bipartite"):
            read(USERS, edges, **options)
    data, item = read(USERS, edges, bipartite=True), names["target"]
    assert pairs(data) == [("0", f"{item}:1"), ("1", f"{item}:1"), ("2", f"{item}:0")]
    assert data.y[-2:].tolist() == [-1, -1] and data.columns["age"].null_count == 2
    assert outcome(read(USERS, edges, like=data)) == outcome(data)
    assert pairs(read(USERS, edges, bipartite=False)) == [("0", "1"), ("0", "2")]


def test_items_may_come_first_or_lie_outside_the_users_numbers(read):
    assert pairs(read(USERS, "item_id,user_id\n3,4\n", bipartite=True)) == [("4", "item_id:3")]
    with pytest.raises(ValueError, match=r"no node's id.*--bipartite"):
        read(USERS, "user_id,item_id\n0,99\n")
    with pytest.warns(UserWarning, match="different kinds of thing"):
        read(USERS, "user_id,venue_tier_x_id\n0,1\n".replace("venue_tier_x", "widget"))


@pytest.mark.parametrize(
    "header", ["user_id,friend_id", "user1,user2", "follower_id,followee_id", "a,b", "from_user,to_user"]
)
def test_edges_within_one_kind_raise_no_doubt(read, header):
    with warnings.catch_warnings(action="error"):
        assert pairs(read(USERS, f"{header}\n0,1\n1,2\n")) == [("0", "1"), ("1", "2")]


def test_nodes_that_are_called_like_the_header(read):
    nodes, edges = "id,label\nfrom,x\nto,y\nthe,x\n", "from,to\nthe,to\n"
    with pytest.raises(ValueError, match=r"line 1: .* header or an edge.*--source from --target to"):
        read(nodes, edges)
    named = read(nodes, edges, source="from", target="to")
    assert pairs(named) == pairs(read(nodes, edges, like=named)) == [("the", "to")]
    assert pairs(read(nodes, edges, source="1", target="2")) == [("from", "to"), ("the", "to")]
    assert pairs(read("id,label\nto,y\nthe,x\n", edges)) == [("the", "to")]


def test_a_label_that_means_none(read):
    nodes = "id,label\n" + "".join(
        f"{node},{['cat', 'dog'][node // 4 % 2] if node % 4 == 0 else 'Unknown'}\n" for node in range(40)
    )
    with pytest.warns(
        UserWarning, match="'Unknown' is taken for a class, of 30 of the 40 .*--unlabelled Unknown"
    ):
        assert "'Unknown' 30, 'cat' 5, 'dog' 5." in describe(read(nodes, "0,1"))
    with warnings.catch_warnings(action="error"):
        data = read(nodes, "0,1", unlabelled="unknown")
        assert "'cat' 5, 'dog' 5; 30 unlabelled" in describe(data)
        assert read(nodes, "0,1", like=data).class_names == ("cat", "dog")
        read("id,label\n0,-1\n1,1\n", "0,1")
    with pytest.warns(UserWarning, match="no label is 'unknwon'"):
        read(nodes, "0,1", unlabelled=["unknwon", "unknown"])


def test_gephis_label_is_a_name(read):
    nodes = "Id,Label,timeset,modularity_class\n" + "".join(
        f"{node},Name{node},,{node % 3}\n" for node in range(60)
    )
    with pytest.warns(UserWarning, match=r"60 classes in 60 rows.*'modularity_class', with --label"):
        read(nodes, "0,1")
    assert read(nodes, "0,1", label="modularity_class").reading["left_out"] == {
        "Label": "an identifier",
        "timeset": "empty",
    }
