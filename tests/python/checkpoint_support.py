"""Shared by the tests of checkpoints."""

import json
from pathlib import Path

import numpy as np
import pytest

import hopstore as hs
from hopstore.io import fields
from hopstore.io.checkpoints import blocks
from hopstore.io.checkpoints.manifest import CHECKPOINT
from hopstore.io.writer import write_dataset

X = np.arange(1, 41, dtype=np.float32).reshape(10, 4)


def use_small_blocks(patch=None):
    """Three rows of X a block, so that the ranks' shares end within blocks."""
    (patch or pytest.MonkeyPatch()).setattr(blocks, "BLOCK_BYTES", 48)


def rows_of(table):
    """Collective across hosts."""
    return table.gather(np.arange(len(table)))


def contents(embedding):
    return {role: rows_of(table).tobytes() for role, table in embedding.tables().items()}


def names(folder):
    return sorted(each.name for each in Path(folder).iterdir())


def files(folder):
    return {each.name: each.read_bytes() for each in Path(folder).iterdir()}


def flip(file, at):
    content = bytearray(file.read_bytes())
    content[at] ^= 1
    file.write_bytes(content)


def rewrite(folder, change):
    """Changes a manifest, and gives it the right checksum."""
    document = json.loads((folder / "checkpoint.json").read_text())
    del document["manifest_crc32"]
    change(document)
    (folder / "checkpoint.json").write_bytes(fields.to_document(CHECKPOINT, document))


def dataset_with(path, ids, num_nodes=10):
    write_dataset(path, hs.Graph.from_edges([0], [1], num_nodes=num_nodes), ids=ids)
    return hs.open(path)
