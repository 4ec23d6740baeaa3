"""What a save or a load refuses, and that it then changes nothing."""

import errno
import os
import re

import numpy as np
import pytest
from checkpoint_support import (
    X,
    contents,
    dataset_with,
    files,
    flip,
    names,
    rewrite,
    rows_of,
    use_small_blocks,
)
from dataset_support import run

import hopstore as hs
from hopstore.nn import Embedding

MANIFEST, LAST, ARRAY = "checkpoint.json", "table2.ckpt.npy", "array0.ckpt.npy"


@pytest.fixture
def saved(tmp_path, monkeypatch):
    use_small_blocks(monkeypatch)
    tables = {"a": Embedding(10, 4, "adagrad"), "b": hs.Table.from_array(X)}
    hs.save_checkpoint(tmp_path / "c", tables, arrays={"w": X}, meta={"epoch": 2})
    return tmp_path / "c"


def refused(path, pattern, error=ValueError, ids=None, **others):
    embedding, table = Embedding(10, 4, "adagrad"), hs.Table.zeros(X.shape)
    before = contents(embedding)
    with pytest.raises(error, match=rf"\[load_checkpoint\].*{pattern}"):
        hs.load_checkpoint(path, {"a": embedding, "b": table, **others}, ids=ids)
    assert contents(embedding) == before
    assert not rows_of(table).any()


def replacing(old, new):
    return lambda file: file.write_bytes(file.read_bytes().replace(old, new))


def with_a_sibling(file):
    file.write_bytes(file.with_name("table0.ckpt.npy").read_bytes())


@pytest.mark.parametrize(
    ("file", "damage", "words"),
    [
        (LAST, lambda file: flip(file, -1), "rows 9 to 9.*damaged"),
        (LAST, lambda file: flip(file, 4096), "rows 0 to 2.*damaged"),
        (LAST, lambda file: flip(file, 20), "header"),
        (LAST, lambda file: os.truncate(file, 4100), "incomplete"),
        (LAST, lambda file: os.truncate(file, 5000), "too long"),
        (LAST, with_a_sibling, "damaged"),
        (LAST, os.unlink, "of a hopstore checkpoint, but it is missing"),
        (LAST, lambda file: (file.unlink(), os.mkfifo(file)), "regular file"),
        (ARRAY, lambda file: flip(file, -1), "damaged"),
        (ARRAY, os.unlink, "missing"),
        (MANIFEST, os.unlink, "missing"),
        (MANIFEST, lambda file: os.truncate(file, 200), "Expected JSON"),
        (MANIFEST, replacing(b'"epoch": 2', b'"epoch": 3'), "its own checksum"),
        (MANIFEST, replacing(b'"format_version": 1', b'"format_version": 2'), "newer version 2"),
    ],
)
def test_damage_is_named_before_any_row_changes(saved, file, damage, words):
    assert run("verify", saved).status == 0
    damage(saved / file)

    refused(saved, f"{file}: .*{words}", (ValueError, FileNotFoundError))
    outcome = run("verify", saved)
    assert outcome.status == 2
    assert re.search(f"{file}: .*{words}", outcome.err)
    with pytest.raises((ValueError, FileNotFoundError), match=f"{file}: .*{words}"):
        hs.open_checkpoint(saved).table("b")

    hs.save_checkpoint(saved, {})  # Saving repairs it.
    assert names(saved) == [MANIFEST]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("file", "../table0.ckpt.npy"),
        ("file", "table0.ckpt.npy"),
        ("dtype", "object"),
        ("dtype", []),
        ("shape", []),
        ("shape", [2**62, 2**62]),
        ("block_rows", 0),
        ("crc32s", []),
        ("crc32s", [1, 2, 3, 4]),
        ("other", 1),
    ],
)
def test_a_manifest_that_breaks_the_format_is_refused(saved, key, value):
    rewrite(saved, lambda document: document["tables"]["b"]["files"]["weight"].update({key: value}))
    refused(saved, f"{MANIFEST}: Expected")


def test_tables_that_do_not_fit_are_refused(saved, tmp_path):
    zeros, read_only = hs.Table.zeros, hs.open_checkpoint(saved).table("b")
    refused(saved, r"'b' to be saved as float32 \[11, 4\], got float32 \[10, 4\]", b=zeros((11, 4)))
    refused(saved, "'b' to be saved as float16", b=zeros((10, 4), "float16"))
    refused(saved, r"the weight of 'a' .*\[10, 5\]", a=Embedding(10, 5, "adagrad"))
    refused(saved, "'a' .* optimizer 'adam', got one with 'adagrad'", a=Embedding(10, 4))
    refused(saved, "'b' .* optimizer 'sgd', got a plain table", b=Embedding(10, 4, "sgd"))
    refused(saved, r"tables, \['a', 'b'\], got 'z'", z=zeros((10, 4)))
    refused(saved, "'b' to be writable", b=read_only)
    refused(saved, "'b', got .* without ids", ids={"b": dataset_with(tmp_path / "d", None)})
    refused(tmp_path / "d", f"{MANIFEST}: .*missing", FileNotFoundError)
    refused(tmp_path / "absent", "checkpoint, but the path does not exist", FileNotFoundError)


def test_a_save_with_bad_arguments_keeps_the_checkpoint(saved, tmp_path):
    table, before = hs.Table.from_array(X), files(saved)
    cases = [
        ({"tables": [table]}, TypeError, "tables to be a dict"),
        ({"tables": {1: table}}, TypeError, "strings, got 1"),
        ({"tables": {"t": X}}, TypeError, "'t' to be a Table or an Embedding"),
        ({"ids": {"u": None}}, ValueError, "names in ids .* got 'u'"),
        ({"ids": {"t": np.arange(10)}}, TypeError, "Dataset"),
        ({"ids": {"t": dataset_with(tmp_path / "d", None, 9)}}, ValueError, "10 rows, got 9"),
        ({"arrays": {"w": np.array([None])}}, TypeError, r"arrays\['w'\].*object"),
        ({"arrays": {"w": [1]}}, TypeError, "NumPy array, got a list"),
        ({"meta": {"w": X}}, TypeError, "meta to be JSON"),
        ({"comm": 3}, TypeError, "comm"),
        ({"path": ""}, ValueError, "not empty"),
    ]
    for arguments, error, words in cases:
        with pytest.raises(error, match=rf"\[save_checkpoint\].*{words}"):
            hs.save_checkpoint(**{"path": saved, "tables": {"t": table}, **arguments})
    assert (files(saved), names(tmp_path)) == (before, ["c", "d"])


def test_a_full_disk_keeps_the_checkpoint(saved, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = files(saved)
    monkeypatch.setattr(os, "pwrite", full)
    with pytest.raises(OSError, match=rf"\[save_checkpoint\] {saved}: .*No space") as caught:
        Embedding(10, 4).save(saved)
    assert caught.value.errno == errno.ENOSPC
    assert (files(saved), names(saved.parent)) == (before, ["c"])


def test_nothing_but_a_checkpoint_is_overwritten(saved, tmp_path):
    with pytest.raises(FileExistsError, match="hopstore dataset"):
        dataset_with(saved, None)
    dataset_with(tmp_path / "dataset", None)
    (saved / "notes.txt").write_text("mine")
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / MANIFEST).write_text("{}")
    before = {name: files(tmp_path / name) for name in names(tmp_path)}

    for path in [*before, "c/notes.txt"]:
        with pytest.raises(FileExistsError, match=r"\[save_checkpoint\].*left as it is"):
            hs.save_checkpoint(tmp_path / path, {})

    assert {name: files(tmp_path / name) for name in names(tmp_path)} == before
