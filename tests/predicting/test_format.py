"""Saved models keep loading, and keep their predictions."""

import shutil

import pandas as pd
import pytest

from ..fixtures import make_columns_v2, make_mixture_v2
from ..fixtures.make_model_v1 import FOLDER, RECIPES
from .tables import FILES


@pytest.mark.parametrize("backbone", RECIPES)
def test_a_version_1_model_predicts_as_it_did(graphuq, tmp_path, backbone, device):
    shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True)
    status, _, warnings = graphuq(f"predict {backbone} {FILES} --coverage 0.7 --device {device} -o now.csv")
    assert (status, warnings) == (0, [])  # the data's fingerprint is part of the format
    texts = dict.fromkeys(("id", "prediction", "prediction_set"), str)
    now, then = (pd.read_csv(name, converters=texts) for name in ("now.csv", f"{backbone}.csv"))
    assert now[["ood_p_value", "anomaly_score"]].isna().all(axis=None)
    now = now.iloc[:, : then.shape[1]]  # later columns come last
    pd.testing.assert_frame_equal(now, then, rtol=1e-4, atol=1e-5)  # instruction sets round differently


def test_a_saved_mixture_predicts_as_it_did_on_a_grown_graph(graphuq, tmp_path):
    shutil.copytree(make_mixture_v2.FOLDER, tmp_path, dirs_exist_ok=True)
    assert graphuq(f"predict model {FILES} -o now.csv")[::2] == (0, [])
    now, then = (pd.read_csv(name) for name in ("now.csv", "predictions.csv"))
    pd.testing.assert_frame_equal(now.iloc[:, : then.shape[1]], then, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("data", [FILES, "dataset"])
def test_saved_encoders_and_columns_predict_as_they_did(graphuq, tmp_path, data):
    shutil.copytree(make_columns_v2.FOLDER, tmp_path, dirs_exist_ok=True)
    assert graphuq(f"predict model {data} -o now.csv").status == 0
    now, then = (pd.read_csv(name) for name in ("now.csv", "predictions.csv"))
    stored = then.columns.drop("label_error_score")  # which no model has a part in
    pd.testing.assert_frame_equal(now[stored], then[stored], rtol=1e-3, atol=1e-4)
