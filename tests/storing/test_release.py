"""What graphuq 0.1 pickled or saved gives the results that it gave then."""

import pickle
import shutil
import zipfile

import pytest
import safetensors.torch
from torch.testing import assert_close

import graphuq as gq

from ..fixtures.make_release_v1 import FOLDER, read_inputs, results

EXPECTED = safetensors.torch.load_file(FOLDER / "results.safetensors")
with zipfile.ZipFile(FOLDER / "models.zip") as archive:
    SAVED = sorted({name.partition("/")[0] for name in archive.namelist()})


def unpickled():
    return pickle.loads((FOLDER / "objects.pickle").read_bytes())


def assert_as_then(name, stored):
    expected = {key: value for key, value in EXPECTED.items() if key.partition("/")[0] == name}
    actual = results(name, stored, read_inputs())
    assert expected
    # Instruction sets round differently.
    assert_close({key: actual[key] for key in expected}, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("again", [False, True], ids=["as stored", "pickled again"])
def test_pickles(again):
    objects = pickle.loads(pickle.dumps(unpickled())) if again else unpickled()
    assert len(objects) == 15
    for name, stored in objects.items():
        assert_as_then(name, stored)


def test_an_unpickled_model_can_be_saved_and_an_unpickled_dataset_fitted(tmp_path):
    objects = unpickled()
    for name, stored in objects.items():
        if isinstance(stored, gq.Model):
            stored.save(tmp_path / name)
            assert_as_then(name, gq.load_model(tmp_path / name))
    old, new = (gq.fit(data, "s-bgat", seed=0, epochs=2) for data in (objects["dataset"], read_inputs()))
    assert_close(old.state_dict(), new.state_dict(), rtol=0, atol=0)


@pytest.mark.filterwarnings("error::UserWarning")
def test_every_recipes_saved_model(tmp_path):
    shutil.unpack_archive(FOLDER / "models.zip", tmp_path)
    assert len(SAVED) == 24
    for name in SAVED:
        assert_as_then(name, gq.load_model(tmp_path / name))
