"""Versions and checksums, for every format."""

import json
import random
import re
import shutil
from dataclasses import replace

import pytest
import torch

import graphuq as gq
from graphuq.core.storage import checksums
from graphuq.data.saved import open_saved

from ..fixtures import make_stored_v2
from .kinds import FORMATS, copy_version_1, files_in

VERSION = re.compile(rb'("version": ?"?)2')


def manifest_of(path):
    return path / f"{path.name}.json" if path.is_dir() else path


@pytest.fixture
def path(versioned, tmp_path):
    versioned.save(tmp_path / versioned.name, 1)
    return tmp_path / versioned.name


def test_version_2_holds_all_that_version_1_did(versioned, tmp_path):
    old = versioned.load(copy_version_1(versioned, tmp_path / "old"))
    make_stored_v2.convert(tmp_path / "new")
    for folder in (tmp_path / "new", shutil.copytree(make_stored_v2.FOLDER, tmp_path / "kept")):
        assert VERSION.search(manifest_of(folder / versioned.name).read_bytes())
        assert old and versioned.load(folder / versioned.name) == old


def test_version_1_can_be_saved_over(versioned, path, tmp_path):
    count = len(files_in(tmp_path))
    versioned.save(old := copy_version_1(versioned, tmp_path / "old"), 1)
    assert versioned.load(old) == versioned.load(path) and len(files_in(tmp_path / "old")) == count


@pytest.mark.parametrize(
    ("version", "message"),
    [
        (b"3", "has format version 3, but this graphuq reads up to version 2: upgrade graphuq"),
        (b"1", "is damaged or was edited"),
        (b"0", "is damaged: its format version is 0"),
    ],
)
def test_another_version_is_refused_by_name(versioned, path, version, message):
    manifest = manifest_of(path)
    manifest.write_bytes(VERSION.sub(rb"\g<1>" + version, manifest.read_bytes()))
    with pytest.raises(ValueError, match=f"{manifest.name} {message}"):
        versioned.load(path)


def test_no_changed_bit_changes_what_is_loaded(versioned, path, tmp_path):
    """Some, as in a float's seventeenth digit, change no value."""
    whole, rng, refused, tried = versioned.load(path), random.Random(0), 0, 0
    for file in files_in(tmp_path):
        contents = file.read_bytes()
        for position in {*range(0, min(len(contents), 60), 3), *rng.choices(range(len(contents)), k=40)}:
            changed = bytes([contents[position] ^ 1 << rng.randrange(8)])
            file.write_bytes(contents[:position] + changed + contents[position + 1 :])
            tried += 1
            try:
                assert versioned.load(path) == whole
            except (ValueError, FileExistsError) as error:
                assert file.name in str(error) and re.search("damaged|has format version", str(error))
                refused += 1
        file.write_bytes(contents)
    assert refused > 0.9 * tried


@pytest.mark.parametrize("damage", [lambda old: b"", lambda old: old[:-2], lambda old: old + b"\0"])
def test_a_cut_or_grown_file_is_refused(versioned, path, tmp_path, damage):
    for file in files_in(tmp_path):
        file.write_bytes(damage(contents := file.read_bytes()))
        with pytest.raises((ValueError, FileExistsError), match=f"{file.name} .*damaged"):
            versioned.load(path)
        file.write_bytes(contents)


def test_one_bit_of_a_models_temperature(tmp_path):
    FORMATS["model"].save(tmp_path, 0)
    text = bytearray((tmp_path / "model.json").read_bytes())
    text[re.search(rb'"calibration".*?"temperature": \d\.', text, re.DOTALL).end()] ^= 1
    (tmp_path / "model.json").write_bytes(text)
    with pytest.raises(ValueError, match=r"model\.json is damaged"):
        gq.load_model(tmp_path)


def test_version_1_weights_are_still_checked(tmp_path):
    [weights] = copy_version_1(FORMATS["model"], tmp_path).glob("weights-*")
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    with pytest.raises(ValueError, match="do not match the hash in its name"):
        gq.load_model(tmp_path / "model")


def test_a_checkpoints_names_and_shapes_are_covered(tmp_path):
    kind, path = FORMATS["checkpoint"], tmp_path / "fit"
    kind.save(path, 1)
    whole = path.read_bytes()
    for old, new in ((b'"0.weight":', b'"0.veight":'), (b"[301,2]", b"[2,301]"), (b'"F32"', b'"I32"')):
        path.write_bytes(whole.replace(old, new))
        with pytest.raises(ValueError, match="is damaged"):
            kind.load(path)


@pytest.mark.parametrize("name", ["model", "dataset", "record", "benchmarks"])
def test_an_editor_or_git_may_respell_the_json(name, tmp_path):
    kind, path = FORMATS[name], tmp_path / FORMATS[name].name
    kind.save(path, 1)
    whole, document = kind.load(path), json.loads(manifest_of(path).read_bytes())
    text = json.dumps(document, indent=4, sort_keys=True, ensure_ascii=False)
    manifest_of(path).write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert kind.load(path) == whole


@pytest.mark.parametrize("name", ["model", "dataset"])
def test_a_failed_save_spares_what_a_damaged_manifest_no_longer_names(name, tmp_path, monkeypatch):
    FORMATS[name].save(path := tmp_path / name, 1)
    manifest_of(path).write_bytes(manifest_of(path).read_bytes()[:40])
    before = files_in(path)
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr("graphuq.core.storage.Format.seal", None)
        FORMATS[name].save(path, 2)
    assert files_in(path) == before
    FORMATS[name].save(path, 2)
    assert len(files_in(path)) == len(before) and FORMATS[name].load(path)


def test_rows_are_read_and_verified_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(checksums, "CHUNK_BYTES", 1024)
    data = replace(gq.synthetic_graph(400, 2000, 16, 3), x=torch.arange(6400.0).view(400, 16))
    data.save(tmp_path)
    monkeypatch.undo()  # a reader goes by the manifest
    [file] = tmp_path.glob("*/x.npy")
    contents = bytearray(file.read_bytes())
    contents[128 + 200 * 64] ^= 1  # in row 200, whose chunk holds rows 190 to 205
    file.write_bytes(contents)
    with open_saved(tmp_path) as saved:
        FORMATS["dataset"].save(tmp_path, 0)
        assert saved.index()["graph"]["nodes"] == 400
        for start, stop in ((0, 190), (206, None), (-3, 999), (7, 7)):
            assert torch.equal(saved.tensor("x", start, stop), data.x[start:stop])
        for start, stop in ((0, 191), (205, 300), (None, None)):
            with pytest.raises(ValueError, match=r"x\.npy is truncated or damaged.* 12,288 to 13,311"):
                saved.tensor("x", start, stop)


def test_rows_of_version_1_are_verified_with_their_whole_file():
    folder = FORMATS["dataset"].version_1
    with open_saved(folder) as saved:
        assert torch.equal(saved.tensor("y", 1, 4), gq.load(folder).y[1:4])
