"""Embeddings from files, and their part files."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from wholegraph_embedding_support import X, holding, on_layouts, run, tables_of, values_of
from wholegraph_support import refuses

import hopstore.compat.pylibwholegraph.torch as wg
from hopstore.compat.pylibwholegraph.torch import _id_order

TABLES = {"embedding_tensor": X, "m": 2 * X, "v": X**2, "beta12t": abs(X[:, :2]) / 4}


def write_parts(prefix, tables, count):
    for name, values in tables.items():
        paths = wg.get_part_file_list(f"{prefix}_{name}", count)
        for path, part in zip(paths, np.array_split(values, count), strict=True):
            part.tofile(path)


def _adam(world, **options):
    embedding = holding(world, -X, **options)
    wg.create_wholememory_optimizer(embedding, "adam", {})
    return embedding


def _round_trips(world, folder, blocks):
    _id_order._STAGE_VALUES = 35  # Several stages, and ranks that run out of rows.
    for block, location in zip(blocks, ["cpu", "cuda", "cuda"], strict=False):
        embedding = _adam(world, location=location, round_robin_size=block)
        embedding.load(folder / "given", part_count=5, ignore_embedding=True)
        np.testing.assert_equal(tables_of(embedding, block), TABLES | {"embedding_tensor": -X})
        embedding.load(folder / "given", part_count=5)
        np.testing.assert_equal(tables_of(embedding, block), TABLES)
        embedding.save(folder / f"saved{block}")

        plain = holding(world, -X, round_robin_size=2)
        plain.load(str(folder / f"saved{block}"))
        np.testing.assert_array_equal(values_of(plain), X)

        make = wg.create_embedding_from_filelist
        place, options = (world, "distributed", location), {"round_robin_size": block}
        raw = wg.get_part_file_list(folder / "given_embedding_tensor", 5)
        np.testing.assert_array_equal(values_of(make(*place, raw, torch.float32, 5, **options)), X)
        options |= {"file_format": "auto"}
        for columns, wanted in (None, X), ("b", X[:, 1:2]):
            made = make(*place, folder / "x.parquet", torch.float32, columns=columns, **options)
            np.testing.assert_array_equal(values_of(made), wanted, strict=True)


@on_layouts
def test_files_hold_the_rows_in_id_order_for_any_ranks_and_round_robin(hosts, device, tmp_path):
    write_parts(tmp_path / "given", TABLES, 5)
    pq.write_table(pa.table(dict(zip("abcde", X.T, strict=True))), tmp_path / "x.parquet")
    blocks = [0, 3] if max(hosts) else [3, 0, 100]  # Each call across hosts takes long.
    run(hosts, device, _round_trips, tmp_path, blocks)
    for block in blocks:
        for name, wanted in TABLES.items():
            paths = wg.get_part_file_list(tmp_path / f"saved{block}_{name}", len(hosts))
            saved = np.concatenate([np.fromfile(path, np.float32) for path in paths])
            np.testing.assert_array_equal(saved, wanted.ravel())


def _refusals(world, folder):
    wrong = world.get_rank() == 1
    for block in 0, 2:
        embedding = _adam(world, round_robin_size=block)
        before = tables_of(embedding, block)
        for prefix, text in [
            ("short", r"23 rows of 2 float32 values in .*short_beta12t_part_\*_of_2, got 22"),
            ("long", "long_beta12t.*got 32791"),
            ("wide", "wide_embedding_tensor.*got 46"),
            ("uneven", "equally many rows"),
            ("cut", "cut_beta12t_part_0_of_2"),
            ("lacking", "lacking_m_part_0_of_2"),
            ("twin", "same files"),
        ]:
            refuses(ValueError, embedding.load, folder / (prefix if wrong else "good")).match(text)
        refuses(ValueError, embedding.load, folder / "good", part_count=0 if wrong else 2)
        refuses(ValueError, embedding.load, folder / "good", ignore_embedding=wrong)
        refuses(TypeError, embedding.save, None if wrong else folder / "new").match("file_prefix")
        refuses(OSError, embedding.save, folder / "absent" / "new")
        np.testing.assert_equal(tables_of(embedding, block), before)

        with pytest.warns(UserWarning, match="The last 9 are taken for WholeGraph's padding"):
            embedding.load(folder / "padded")
        np.testing.assert_equal(tables_of(embedding, block), TABLES)

    raw = folder / "good_m_part_0_of_2"
    for width, text in (None, "is required for binary files.$"), (0, "positive"), (7, "good_m"):
        arguments = None, "distributed", "cpu", raw, torch.float32, width
        caught = refuses(ValueError, wg.create_embedding_from_filelist, *arguments)
        caught.match(rf"^\[create_embedding_from_filelist\].*{text}")


def test_unsound_files_are_refused_by_name_before_any_row_changes(tmp_path):
    padded = {name: np.pad(values, [(0, 9), (0, 0)]) for name, values in TABLES.items()}
    for prefix, tables in {
        "good": TABLES,
        "twin": TABLES,
        "padded": padded,
        "short": TABLES | {"beta12t": X[1:, :2]},
        "long": TABLES | {"beta12t": np.ones((len(X) + 2 * 16_384, 2), np.float32)},
        "wide": {name: np.tile(values, 2) for name, values in TABLES.items()},
        "uneven": TABLES | {"m": padded["m"]},
        "cut": TABLES | {"beta12t": X[:, :2].ravel()},
        "lacking": {"embedding_tensor": X},
    }.items():
        write_parts(tmp_path / prefix, tables, 2)
    run([0, 0], "cpu", _refusals, tmp_path)
