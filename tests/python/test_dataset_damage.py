"""Damaged and foreign datasets: clear errors, no crash, and `verify` names the file."""

import copy
import json
import os
import re
import shutil
import zlib
from contextlib import suppress

import numpy as np
import pytest
from dataset_support import edit_manifest, run, write_random
from stored_support import FORMAT_V1_TYPED

import hopstore as hs
from hopstore.io import scanning, verify
from hopstore.io.manifest import parse, serialize
from hopstore.io.verify import find_damage

FILES = [
    "manifest.json",
    "nodes0.ids.parquet",
    *(f"nodes0.{role}.npy" for role in ("x", "y", "train", "val", "test")),
    *(f"edges0.{role}.npy" for role in ("indptr", "indices", "edge_ids")),
]


@pytest.fixture
def path(tmp_path):
    write_random(tmp_path / "d.hop")
    assert sorted(each.name for each in (tmp_path / "d.hop").iterdir()) == sorted(FILES)
    return tmp_path / "d.hop"


@pytest.mark.parametrize("file", FILES)
def test_a_truncated_file_is_named(path, file):
    os.truncate(path / file, (path / file).stat().st_size - 5)
    with pytest.raises(ValueError, match=rf"\[open\].*{file}.*incomplete"):
        hs.open(path)


@pytest.mark.parametrize("file", FILES)
def test_a_missing_file_is_named(path, file):
    (path / file).unlink()
    with pytest.raises(FileNotFoundError, match=rf"\[open\].*{file}.*missing"):
        hs.open(path)


def test_a_path_that_is_no_dataset(path):
    with pytest.raises(FileNotFoundError, match=r"\[open\].*nowhere.*does not exist"):
        hs.open(path / "nowhere")
    with pytest.raises(NotADirectoryError, match=r"\[open\].*got a file"):
        hs.open(path / "manifest.json")


def test_a_newer_version_is_refused_whatever_else_it_holds(path):
    edit_manifest(path, lambda m: m.update(format_version=2, node_types="new layout"))
    with pytest.raises(ValueError, match=r"manifest.json.*version 1, got the newer version 2"):
        hs.open(path)


@pytest.mark.parametrize("name", ["../nodes0.x.npy", "{parent}/nodes0.x.npy"])
def test_no_path_in_a_manifest_leads_outside(path, name):
    (path / "nodes0.x.npy").rename(path.parent / "nodes0.x.npy")
    file = name.format(parent=path.parent)
    edit_manifest(path, lambda m: m["node_types"][0]["arrays"]["x"].update(file=file))
    with pytest.raises(ValueError, match="a name in the folder"):
        hs.open(path)


@pytest.mark.parametrize("make", [lambda at: at.symlink_to("../x.npy"), os.mkfifo, os.mkdir])
def test_only_regular_files_are_opened(path, make):
    (path / "nodes0.x.npy").rename(path.parent / "x.npy")
    make(path / "nodes0.x.npy")
    with pytest.raises(ValueError, match=r"nodes0.x.npy: Expected a regular file"):
        hs.open(path)


@pytest.mark.parametrize("text", [b"", b"[]", b"null", b"\xff\xfe{", b"[" * 5000, b"1" * 5000])
def test_a_manifest_that_is_no_json_object(path, text):
    (path / "manifest.json").write_bytes(text)
    with pytest.raises(ValueError, match=r"\[open\].*manifest.json: Expected"):
        hs.open(path)


def _places(value, route=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*route, key)
            yield from _places(value[key], (*route, key))


def test_a_wrong_value_anywhere_in_the_manifest_is_a_value_error(path):
    document = json.loads((path / "manifest.json").read_text())
    for *route, last in _places(document):
        if last == "manifest_crc32":  # Only verify reads it.
            continue
        for wrong in (-1, 2**70, 1.5, True, [[]], {"a": {}}):
            changed = parent = copy.deepcopy(document)
            for key in route:
                parent = parent[key]
            parent[last] = wrong
            with pytest.raises(ValueError, match="Expected"):
                parse(json.dumps(changed).encode())


def test_an_unknown_key_is_refused_not_ignored(path):
    edit_manifest(path, lambda m: m["edge_types"][0].update(reversed=True))
    with pytest.raises(ValueError, match="got 'reversed'"):
        hs.open(path)


@pytest.mark.parametrize("file", FILES)
def test_random_damage_never_crashes_and_verify_names_the_file(path, file):
    rng = np.random.default_rng(FILES.index(file))
    original = np.fromfile(path / file, dtype=np.uint8)
    for trial in range(16):
        # Most of a small .npy file is its header, so most trials aim past it.
        start = 4096 if file.endswith(".npy") and trial > 2 else 0
        places = np.unique(rng.integers(start, len(original), size=rng.integers(1, 4)))
        damaged = original.copy()
        damaged[places] ^= rng.integers(1, 256, size=len(places), dtype=np.uint8)
        (path / file).unlink()
        damaged.tofile(path / file)

        with suppress(ValueError, IndexError, FileNotFoundError):
            ds = hs.open(path)
            sample = ds.graph.sample(np.arange(50), [-1, 3], seed=trial)
            assert ds.x[sample.nodes].shape == (len(sample.nodes), 3)
            assert all(len(ds.y[rows]) == len(rows) for rows in ds.split.values())
            assert len(ds.ids) == 50
        assert run("info", path).status in (0, 2)
        outcome = run("verify", path)
        assert outcome.status == 2
        assert file in outcome.err


def test_verify_names_every_damaged_file_and_no_other(path):
    (path / "nodes0.y.npy").unlink()
    os.truncate(path / "edges0.indices.npy", 4100)
    np.load(path / "nodes0.x.npy", mmap_mode="r+")[0, 0] += 1
    edit_manifest(path, lambda m: m["node_types"][0].update(classes=["a", "b", "z"]))

    outcome = run("verify", path)

    assert outcome.status == 2
    named = {file for file in FILES if file in outcome.err}
    assert named == {"nodes0.y.npy", "edges0.indices.npy", "nodes0.x.npy", "manifest.json"}


@pytest.mark.parametrize(
    ("file", "position", "value"),
    [
        ("edges0.indptr.npy", 10, 0),
        ("edges0.indptr.npy", -1, 399),
        ("edges0.indices.npy", 5, 50),
        ("edges0.edge_ids.npy", slice(2), 7),
        ("nodes0.y.npy", 0, 3),
        ("nodes0.y.npy", 0, -2),
        ("nodes0.val.npy", 0, 50),
    ],
)
def test_verify_finds_broken_invariants_behind_good_checksums(path, file, position, value):
    _assert_found(path, file, position, value)


def test_verify_checks_each_type_across_chunks(tmp_path, monkeypatch):
    cases = [
        ("edges0.weight.npy", 3, -1),
        ("edges0.weight.npy", 0, np.nan),
        ("edges0.weight.npy", 2, np.inf),
        ("edges0.time.npy", 1, 9),
        ("edges0.time.npy", 2, 19),
        ("edges0.edge_ids.npy", 0, 3),
        ("edges1.indices.npy", 1, 3),
        ("nodes1.test.npy", 0, 2),
    ]
    monkeypatch.setattr(verify, "_IDS_A_PASS", 3)
    for chunk in (1, 2, 3, 100):
        monkeypatch.setattr(scanning, "_CHUNK", chunk)
        assert find_damage(FORMAT_V1_TYPED) == []
        for number, case in enumerate(cases):
            _assert_found(shutil.copytree(FORMAT_V1_TYPED, tmp_path / f"{chunk}-{number}"), *case)

    with pytest.raises(ValueError, match=r"\[sample\].*stored weights.*not negative, got -1"):
        hs.open(tmp_path / "1-0")["rates"].graph.sample([0], [1], weighted=True)
    assert "edges0.weight.npy" in run("info", tmp_path / "1-1").err


def _assert_found(path, file, position, value):
    old = f"{zlib.crc32((path / file).read_bytes()):08x}"
    np.load(path / file, mmap_mode="r+")[position] = value
    new = f"{zlib.crc32((path / file).read_bytes()):08x}"
    text = (path / "manifest.json").read_text().replace(old, new)
    (path / "manifest.json").write_bytes(serialize(parse(text.encode())))

    (problem,) = find_damage(path)

    assert re.match(rf"\[verify\] \S+/{file}: ", problem)
    assert "checksum" not in problem
