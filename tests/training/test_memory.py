"""A job that cannot fit is refused before it starts, with an option that does fit."""

import math
import re

import pytest
import torch

import graphuq as gq
from graphuq.cli.options import parse_settings
from graphuq.models import memory
from graphuq.models.catalogue import find_recipe


@pytest.fixture(scope="module")
def data():
    return gq.synthetic_graph(20_000, 20_000, 4, 2)


@pytest.mark.parametrize(("name", "option"), [("s-bgat", "batch_size"), ("auto", "hidden")])
def test_the_option_that_is_named_fits(name, option, data, monkeypatch):
    need = memory.fitting_bytes(find_recipe(name, None, {}), memory.Shape.of(data, 2))
    monkeypatch.setenv(memory.LIMIT, str(0.6 * need / 1e9))
    with monkeypatch.context() as patch, pytest.raises(MemoryError, match=f"--set {option}=") as refusal:
        patch.setattr("graphuq.training.graph_fingerprint", None)  # the first pass over the data
        gq.fit(data, name)
    settings = parse_settings(re.findall(r"--set (\w+=\d+)", str(refusal.value)))
    assert gq.fit(data, name, seed=0, epochs=1, samples=1, **settings).epoch == 1


def test_the_default_recipe_names_another_where_its_own_settings_cannot_help(monkeypatch):
    wide = gq.synthetic_graph(20_000, 20_000, 4, 100)  # it holds seven floats per class, at any width
    monkeypatch.setenv(memory.LIMIT, str(4 * 20_000 * 5 * 100 / 1e9))
    with pytest.raises(MemoryError, match="--model s-bgcn-t --set batch_size=") as refusal:
        gq.fit(wide)
    settings = parse_settings(re.findall(r"--set (\w+=\d+)", str(refusal.value)))
    assert gq.fit(wide, "s-bgcn-t", seed=0, epochs=1, teacher_epochs=1, samples=1, **settings).epoch == 1


@pytest.mark.parametrize(("features", "entries"), [("row", 0), ("standard", 1000)])
def test_a_scaled_copy_of_the_features_counts(features, entries):
    recipe, shape = find_recipe("gcn", None, {"features": features}), memory.Shape(1000, 0, 5000, 2, entries)
    for estimate in (memory.fitting_bytes, memory.predicting_bytes):
        assert (
            estimate(recipe, shape) > 4 * 1000 * 5000 > estimate(recipe.updated({"features": "raw"}), shape)
        )


def test_data_that_has_yet_to_move_to_the_device_counts(monkeypatch):
    wide, recipe = gq.synthetic_graph(1000, 0, 1000, 2), find_recipe("gcn", None, {"batch_size": 1})
    monkeypatch.setenv(memory.LIMIT, str(0.5 * wide.x.nbytes / 1e9))
    for check, arguments in ((memory.check_fitting, ()), (memory.check_predicting, (2,))):
        check(recipe, wide, *arguments, torch.device("cpu"))
        with pytest.raises(MemoryError, match="more on meta"):
            check(recipe, wide, *arguments, torch.device("meta"))


def test_what_no_option_helps_is_said_and_can_be_overruled(data, monkeypatch):
    monkeypatch.setenv(memory.LIMIT, "1e-6")
    with pytest.raises(MemoryError, match=r"training needs about .* not be enough.*GRAPHUQ_MEMORY_GB=inf"):
        gq.fit(data, "gcn")
    monkeypatch.setenv(memory.LIMIT, "inf")
    model = gq.fit(data, "gcn", epochs=1)
    monkeypatch.setenv(memory.LIMIT, "1e-6")
    with pytest.raises(MemoryError, match="prediction needs about"):
        model.predict(data)


def test_a_job_beyond_any_machine_is_refused_without_a_limit_being_set(data, monkeypatch):
    monkeypatch.delenv(memory.LIMIT, raising=False)
    with pytest.raises(MemoryError, match="is free"):
        gq.fit(data, "gcn", hidden=10**9)


@pytest.mark.parametrize("text", ["8GB", "0", "-1", "nan"])
def test_a_limit_that_is_no_size_is_named(text, data, monkeypatch):
    monkeypatch.setenv(memory.LIMIT, text)
    with pytest.raises(ValueError, match="must be a positive number of gigabytes"):
        gq.fit(data, "gcn")


def test_a_containers_limit_counts_but_not_its_cached_files(tmp_path):
    assert memory._in_container(tmp_path) == math.inf
    (tmp_path / "memory.stat").write_text("anon 300\nfile 600\n")
    for limit, free in (("max", math.inf), ("1000", 700)):
        (tmp_path / "memory.max").write_text(limit + "\n")
        assert memory._in_container(tmp_path) == free
