"""Each kind of column: what it is taken for, and its values."""

import dataclasses
import datetime
import decimal
import warnings

import numpy as np
import pandas as pd
import pytest

import graphuq as gq

COUNT = 120
RNG = np.random.default_rng(0)
EDGES = pd.DataFrame({"source": [0], "target": [1]})


@pytest.fixture
def column(write):
    """Reads a CSV file whose column repeats these cells."""

    def column(cells, name="c", sep=",", **options):
        values = [cells[row % len(cells)] for row in range(COUNT)]
        table = pd.DataFrame({"id": range(COUNT), name: values, "label": ["a"] * 50 + ["b"] * 70})
        return gq.read_graph(write("nodes.csv", table.to_csv(index=False, sep=sep)), EDGES, **options)

    return column


def kind(data, name="c"):
    return data.reading["kinds"].get(name) or data.reading["left_out"][name]


def values(data, count):
    is_beside = data.columns is not None and "c" in data.columns.column_names
    return data.columns["c"].to_pylist()[:count] if is_beside else data.x.to_dense()[:count, 0].tolist()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", "", "NA", "?", "#DIV/0!", "unknown", "2"], [1.5, None, None, None, None, None, 2]),
        (["50,502", "731", "1,234,567"], [50502, 731, 1234567]),
        (["1,200", "3,400"], [1200, 3400]),
        (["1,5", "1.200,25"], [1.5, 1200.25]),
        (["0,125", "3,500"], [0.125, 3.5]),
        (["1 234,5", "7"], [1234.5, 7]),
        (["1'234.5", "1,23,456"], [1234.5, 123456]),
        (["$1,200.50", "-$3", "($4)", "5", "6-", "−7"], [1200.5, -3, -4, 5, -6, -7]),
        (["12.5%", "50 %"], [0.125, 0.5]),
        (["7 kg", "8.5kg", "", "0"], [7, 8.5, None, 0]),
        (["50.5K", "7M", "12"], [50500, 7e6, 12]),
        (["R$ 27424,50", "R$ 3,25"], [27424.5, 3.25]),
    ],
)
def test_numbers(column, cells, expected):
    data = column(cells)
    assert kind(data) == "number" and values(data, len(cells)) == expected


def test_other_columns_say_what_a_comma_or_a_point_is(read):
    def numbers(text):
        return read(text, "7,9").x[:, 1].tolist()

    assert numbers("id;a;b;label\n7;1,5;1.200;x\n9;2;3.400;y\n") == [1200, 3400]
    assert numbers("id;a;b;label\n7;1.5;50,502;x\n9;2;731;y\n") == [50502, 731]
    with pytest.warns(UserWarning, match="line 2: 'b' is '1,250', and a comma .* decimal mark"):
        assert numbers('id,a,b,label\n7,"1,5","1,250",x\n9,2,3,y\n') == [1.25, 3]
    with pytest.warns(UserWarning, match="line 2: 'b' is '50,500', and a comma .* decimal mark"):
        assert numbers("id;a;b;label\n7;1;50,500;x\n9;2;731;y\n") == [50.5, 731]


@pytest.mark.parametrize("stray", ["about 9", "5 kg", "inf", "12%", "1,23"])
def test_a_stray_among_numbers_is_refused_with_the_ways_out(column, stray):
    cells = [*(f"{row}.5" for row in range(COUNT - 1)), stray]
    with pytest.raises(ValueError, match=f"line 121: 'c' is '{stray}'.*--categorical, --text or --ignore"):
        column(cells)
    assert kind(column(cells, ignore="c")) == "ignored"


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["2024-03-04", "2024-03-14T10:00:00+02:00", ""], "2024-03-04"),
        (["04/03/2024", "14/03/2024"], "2024-03-04"),
        (["3/4/2024", "3/14/2024"], "2024-03-04"),
        (["3/4/24 1:30 PM", "3/14/24 9:00 AM"], "2024-03-04 13:30"),
        (["04.03.2024", "05.03.2024"], "2024-03-04"),
        (["4 March 2024", "14 May 2024"], "2024-03-04"),
        (["Mar 4, 2024", "Jun 14, 2024"], "2024-03-04"),
        (["04-Mar-24", "14-Jun-24"], "2024-03-04"),
        (["2024/03/04 10:00", "2024/03/05"], "2024-03-04 10:00"),
        (["20240304", "20240405"], "2024-03-04"),
        (["2024-03-04 14:04:38 UTC", "2024-03-05 10:00:00 UTC"], "2024-03-04 14:04:38"),
        (["Mon Mar 04 14:04:38 +0000 2024", "Tue Mar 05 14:04:38 +0000 2024"], "2024-03-04 14:04:38"),
        (["04/Mar/2024:14:04:38 +0100", "05/Mar/2024:14:04:38 +0100"], "2024-03-04 13:04:38"),
        (["04-03-24", "14-03-24"], "2024-03-04"),
        (["04Mar2024", "05Mar2024"], "2024-03-04"),
        (["March 2024", "May 2024"], "2024-03-01"),
        (["3/4/2024", "2024-01-01", "2024-01-02", "2024-01-03", "3/14/2024"], "2024-03-04"),
        (["13:45", "9:05"], "1900-01-01 13:45"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_dates(column, cells, first):
    data = column(cells)
    assert kind(data) == "date" and values(data, 1) == [pd.Timestamp(first)]
    assert [value is None for value in values(data, len(cells))] == [not cell for cell in cells]


def test_days_that_could_be_months_are_pointed_out_and_later_tables_follow_the_first(column):
    with pytest.warns(UserWarning, match="line 2: 'c' is '01/02/2024', and no cell .* read as 2024-01-02"):
        column(["01/02/2024", "03/04/2024"])
    first = column(["01/02/2024", "23/04/2024"])
    with warnings.catch_warnings(action="error"):
        for later in ("01/02/2024", "01/02/24", "01-02-2024", "01/02/2024 00:00"):
            assert values(column([later], like=first), 1) == [pd.Timestamp("2024-02-01")]
        assert values(column(["2024-01-02"], like=first), 1) == [pd.Timestamp("2024-01-02")]


@pytest.mark.parametrize(
    "cells", [["25:30", "0:01"], ["1 days 01:30:00", "0 days 00:01:00"], ["25h 30m", "1m"]]
)
def test_durations(column, cells):
    assert values(column(cells), 2) == [91_800, 60]


def test_a_later_table_in_another_unit_or_with_another_separator(column):
    with pytest.warns(UserWarning, match="'c' has 'lb', but had 'kg'"):
        column(["150 lb"], like=column(["70 kg", "80 kg"]))
    with pytest.warns(UserWarning, match="'c' has no unit, but had '%'"):
        column(["45"], like=column(["32%", "3%"]))
    assert values(column(["a;b"], like=column(["a|b", "b"])), 1) == [["a", "b"]]


def test_a_stray_among_dates_is_a_blank_with_a_warning(column):
    with pytest.warns(UserWarning, match="line 11: 'c' is 'soon', which is not a date"):
        assert values(column([*(f"2024-01-0{day}" for day in range(1, 10)), "soon"]), 10)[-1] is None


@pytest.mark.parametrize(
    "cells",
    [
        ["a|b", "B", ""],
        ["a; b", "b", ""],
        ["a, b", "b", ""],
        ["['a', 'b']", "['b']", "[]"],
        ['["a","b"]', '["b"]', ""],
        ["{a,b}", "{b}", "{}"],
    ],
)
def test_lists(column, cells):
    data = column(cells)
    assert kind(data) == "list" and values(data, 3) == [["a", "b"], ["b"], []]


@pytest.mark.parametrize("cells", [["[0.5, 2]", "[1, -3]"], ["[0.5 2. ]", "[ 1. -3.]"], ["0.5;2", "1;-3"]])
def test_vectors_in_text(column, cells):
    data = column(cells)
    assert kind(data) == "vector" and values(data, 2) == [[0.5, 2], [1, -3]]


SENTENCES = [" ".join(RNG.choice(list("abcdefghij"), 6)) + f", said {row}." for row in range(COUNT)]


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("c", ["Yes", "no", "N/A"], "yes/no"),
        ("c", ["TRUE", "false", ""], "yes/no"),
        ("c", ["m", "f"], "category"),
        ("c", ["New York", "Oslo", "NA"], "category"),
        ("c", ["1", "2", "3", "4+"], "category"),
        ("c", ["01001", "90210"], "category"),
        ("merchant_id", [17, 4, 93], "category"),
        ("c", SENTENCES, "text"),
        ("c", [f"北京{chr(0x4E00 + row)}{chr(0x5000 + row % 9)}" for row in range(COUNT)], "text"),
        ("c", [f"user{row}@example.org" for row in range(COUNT)], "an identifier"),
        ("c", [f"Customer {row}" for row in range(COUNT)], "an identifier"),
        ("c", RNG.permutation(COUNT) + 5000, "an identifier"),
        ("c", RNG.integers(10**11, 10**12 // 2, COUNT), "an identifier"),
        ("accountNo", RNG.integers(10**6, size=COUNT), "an identifier"),
        ("page_id", [2**60 + row for row in range(COUNT)], "an identifier"),
        ("income", RNG.integers(10**4, 10**6, COUNT), "number"),
        ("number_of_views", RNG.integers(10**6, size=COUNT), "number"),
        ("c", 1_700_000_000 + 60 * np.arange(COUNT), "number"),
        ("price", [f"${value:,}" for value in RNG.integers(10**8, 5 * 10**8, COUNT)], "number"),
        ("revenue", RNG.integers(10**7, 10**8, COUNT), "number"),
        ("followers_number", RNG.lognormal(12, 2, COUNT).astype(int), "number"),
        ("tag_ids", ["27,33", "5", "1,37"], "list"),
        ("c", ["3G", "4G"], "category"),
        ("c", ["11.1.12", "10.2.11"], "category"),
        ("paid", [0, 1, 2], "number"),
        ("c", ["same"], "one value"),
        ("c", ["", "NA"], "empty"),
    ],
)
def test_guesses(column, name, cells, expected):
    assert kind(column(list(cells), name), name) == expected


def test_a_guess_can_be_overruled(column):
    serial = list(range(COUNT))
    assert column(serial).x[:, 0].tolist() == serial  # an identifier stays in `x`
    assert kind(column(serial, numeric="C")) == kind(column(serial, columns=["c"])) == "number"
    assert kind(column([1, 2], categorical=["c"])) == "category"
    assert kind(column(["red wine", "red car"], text="c")) == "text"
    for options, message in [
        ({"text": "d"}, "no text column 'd'"),
        ({"text": "c", "ignore": "c"}, "'c' is named by more than one"),
        ({"categorical": "label"}, "is the label"),
    ]:
        with pytest.raises(ValueError, match=message):
            column([1, 2], **options)


def test_typed_columns():
    nodes = pd.DataFrame(
        {
            "id": [0, 1, 2],
            "label": ["a", "b", "a"],
            "price": [decimal.Decimal("1.5"), None, decimal.Decimal(2)],
            "day": [datetime.date(2024, 3, 4), None, datetime.date(9999, 12, 31)],
            "wait": pd.to_timedelta([1, 2, 3], "m"),
            "grade": pd.Categorical([3, 1, 3]),
            "tags": [["x", "y"], None, ["y"]],
            "items": [[1, 2], [2], []],
            "vector": [[1.0, 2.0], None, [3.0, 4.0]],
            "address": [{"zip": "x1", "floor": 2}, None, {"zip": "x1", "floor": 3}],
            "photo": [b"\xff", b"\xfe", None],
        }
    )
    data = gq.read_graph(nodes, EDGES)
    assert data.feature_names == ("grade",) and data.reading["left_out"] == {"photo": "binary data"}
    assert data.reading["kinds"] == {
        **dict.fromkeys(("price", "wait", "address.floor"), "number"),
        **dict.fromkeys(("grade", "address.zip"), "category"),
        **{"day": "date", "tags": "list", "items": "list", "vector": "vector"},
    }
    first = data.columns.slice(0, 1).to_pylist()[0]
    assert (first["wait"], first["items"], first["day"]) == (60, ["1", "2"], pd.Timestamp("2024-03-04"))


def test_columns_that_give_the_label_away_are_pointed_out(column):
    with pytest.warns(UserWarning, match="'c' repeats the label.*--ignore"):
        column(["Apple"] * 50 + ["Banana"] * 70)
    nodes = pd.DataFrame(
        {
            "id": range(40),
            "label": ["a", "b", None, None] * 10,
            "checked": ["2024-01-02", "2024-01-03", None, None] * 10,
        }
    )
    with pytest.warns(UserWarning, match="'checked' is blank wherever the label is"):
        gq.read_graph(nodes, EDGES)


def test_a_dataset_that_is_cut_down_by_hand_drops_its_columns(column):
    data = column(["red", "green"])
    cut = {name: getattr(data, name)[:9] for name in ("y", "train_mask", "val_mask", "test_mask")}
    names = dict.fromkeys(("ids", "feature_names", "row_order", "calibration_mask"))
    with pytest.warns(UserWarning, match="dropping columns"):
        small = dataclasses.replace(
            data, graph=gq.Graph([[0], [1]], 9), x=data.x.to_dense()[:9], **cut, **names
        )
    assert small.columns is None


def test_us_counties(data_folder):
    folder = data_folder / "us-counties"
    data = gq.read_graph(folder / "nodes.csv", folder / "edges.csv", label="economic_type")
    first = data.columns.slice(data.ids.index("01001"), 1).to_pylist()[0]
    assert (first["population"], first["median_income"], first["state"]) == (55242, 54487, "AL")
    assert "'median_income' (1 blank)" in gq.data.describe(data) and not data.reading["left_out"]
