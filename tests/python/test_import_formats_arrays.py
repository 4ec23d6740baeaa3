"""NumPy's .npy and .npz, SciPy's matrices, and splits as lists or masks."""

import zipfile

import numpy as np
import pytest
from dataset_support import edge_list, imported, refusal, require

require("pyarrow")

from formats_support import npy, npz, read, saved, small_batches  # noqa: E402, F401

from hopstore.io.sheets.matrices import CooSheet  # noqa: E402
from hopstore.io.sheets.sheet import Wanted  # noqa: E402

RING = np.array([[0, 1, 2, 3, 4], [1, 2, 3, 4, 0]])


def _header(shape, descr="<f4"):
    fields = {"descr": descr, "fortran_order": False, "shape": shape}
    return saved(np.lib.format.write_array_header_1_0, fields)


def _splits(dataset):
    return [np.asarray(dataset.split[name]).tolist() for name in ("train", "val", "test")]


def test_an_ambiguous_shape_of_edges_names_the_flag(tmp_path):
    for array in (np.array([[0, 1], [2, 3]]), np.arange(12).reshape(3, 4)):
        assert "--transposed" in refusal(tmp_path, edges=npy(array))
        for flag, rows in (("--transposed", array.T), ("--no-transposed", array)):
            dataset, _ = imported(tmp_path, flag, edges=npy(array))
            assert edge_list(dataset) == [(u, v) for u, v, *_ in rows.tolist()]
    dataset, _ = imported(tmp_path, edges=npz(edge_index=[[0, 1], [2, 3]]))
    assert edge_list(dataset) == [(0, 2), (1, 3)]
    assert "Expected edges of the shape" in refusal(tmp_path, edges=npy(np.arange(4)))


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
def test_strings_are_ids_and_records_have_named_columns(tmp_path):
    fields = [("id", ">U3"), ("x", ">f4", (2,)), ("类", "S1")]
    nodes = np.array([("007", (1, 2), "p"), ("é", (3, 4), "q"), ("a\0b", (5, 6), "p")], fields)
    edges = np.array([["é", "007"], ["007", "a\0b"], ["é", "é"]])

    dataset, _ = imported(tmp_path, "--label", "类", nodes=npy(nodes), edges=npy(edges))

    assert edge_list(dataset) == list(map(tuple, edges.tolist()))
    assert dataset.x.whole().tolist() == [[1, 2], [3, 4], [5, 6]]
    assert (dataset.classes, dataset.y.whole().tolist()) == (["p", "q"], [0, 1, 0])


def test_dates_in_records_are_times(tmp_path):
    edges = np.array([(0, 1, "1970-01-03")], [("src", "i4"), ("dst", "i4"), ("t", "M8[D]")])
    dataset, _ = imported(tmp_path, "--time", "t", edges=npy(edges))
    assert dataset.time.whole().tolist() == [2 * 86_400 * 10**6]


def test_bfloat16_is_read_with_a_warning(tmp_path):
    require("ml_dtypes")
    import ml_dtypes

    x = np.array([[1.5, -2.0], [2.0**100, 0.0]])
    dataset, outcome = imported(tmp_path, edges="0 1\n", features=npy(x.astype(ml_dtypes.bfloat16)))
    assert dataset.x.whole().tolist() == x.tolist()
    assert "taken as bfloat16" in outcome.err


def test_unsound_arrays_are_refused_at_once(tmp_path):
    def archive(content):
        with zipfile.ZipFile(path := tmp_path / "zip", "w", zipfile.ZIP_DEFLATED) as out:
            out.writestr("x.npy", content)
        return path.read_bytes()

    flipped = bytearray(npz(x=np.zeros((2, 900))))
    flipped[9000] ^= 1
    for content, said in [
        (npy(np.array([{}, {}])), "pickled and so never read"),
        (npz(x=np.array([{}, {}])), "pickled and so never read"),
        (npy(np.ones((2, 2), complex)), "got complex128"),
        (npy(np.float32(1)), "Expected the shape [N]"),
        (npy(np.ones((2, 2))) + b"more", "goes on after its array"),
        (_header((10**15, 4)), "is incomplete"),
        (archive(_header((10**15, 4))), "x is incomplete"),
        (_header((10**15, 0)), "Expected rows of 1 to"),
        (_header((0, 10**15)), "at most 4,194,304 values a row"),
        (b"\x93NUMPY\x01\x00\x04\x00{{{{", "Expected a .npy header"),
        (bytes(flipped), "damaged"),
        (_header((2,), "<U1") + b"\xff" * 8, "damaged"),
    ]:
        assert said in refusal(tmp_path, edges="0 1\n", features=content)


def test_an_archive_gives_each_role_its_array(tmp_path):
    x, y = np.arange(10.0).reshape(5, 2), np.array([1, 0, 2, 1, 0])
    masks = {"train_mask": y == 1, "val_mask": (y == 2).astype(np.uint8), "idx_test": [4, 1]}
    np.savez(path := tmp_path / "graph.npz", edge_index=RING, x=x, y=y, other=-x, **masks)
    flags = [each for flag in ("--edges", "--nodes", "--split") for each in (flag, path)]

    for name, expected in ((path, x), (f"{path}:other", -x)):
        dataset, _ = imported(tmp_path, *flags, "--label", "0", "--features", name)
        assert edge_list(dataset) == list(zip(*RING.tolist(), strict=True))
        assert (dataset.x.whole().tolist(), dataset.y.whole().tolist()) == (
            expected.tolist(),
            y.tolist(),
        )
        assert _splits(dataset) == [[0, 3], [2], [4, 1]]
    assert "keys ['edge_index', 'x'," in refusal(tmp_path, "--edges", f"{path}:edges")
    assert "got the keys a, b. Name one" in refusal(tmp_path, edges=npz(a=RING, b=RING))
    assert "Expected a .npz" in refusal(tmp_path, "--edges", f"{tmp_path}/out.hop/manifest.json:x")


@pytest.mark.usefixtures("small_batches")
def test_a_split_may_be_a_file_for_each_part(tmp_path):
    (folder := tmp_path / "split").mkdir()
    (folder / "train.txt").write_text("node\n3\n0\n")
    np.save(folder / "val_mask.npy", np.arange(70) == 69)
    np.save(folder / "test.npy", [1])
    flags = ["--num-nodes", "70"]

    dataset, _ = imported(tmp_path, *flags, "--split", folder, edges=npy(RING))

    assert _splits(dataset) == [[3, 0], [69], [1]]
    for arrays, said in [
        ({"train": [1], "test": [2, 1]}, "split.txt:test, row 1, column 0 ('id'): Expected each"),
        ({"train_mask": [0, 2], "test": [1]}, "Expected 0 or 1 in a mask, got 2"),
        ({"train_mask": np.ones((5, 3), bool), "test": [1]}, "several splits"),
        ({"val": [1], "valid_idx": [2]}, "one array for each split"),
    ]:
        assert said in refusal(tmp_path, *flags, edges=npy(RING), split=npz(**arrays))


@pytest.mark.usefixtures("small_batches")
def test_random_scipy_matrices_are_read_back(tmp_path):
    require("scipy")
    from scipy import sparse

    rng = np.random.default_rng(0)
    for kind in ("csr", "csc", "coo"):
        a, x = (rng.integers(1, 9, (30, k)) * (rng.random((30, k)) < 0.1) for k in (30, 7))
        a[:12], a[:, -12:], a[20, :15] = 0, 0, 3  # Runs of empty rows, and one of many batches.
        edges, features = (
            saved(sparse.save_npz, sparse.coo_array(each).asformat(kind), compressed=each is a)
            for each in (a, x)
        )

        dataset, _ = imported(tmp_path, edges=edges, features=features)

        found = zip(edge_list(dataset), dataset.weight.whole().tolist(), strict=True)
        assert sorted(found) == [((u, v), a[u, v]) for u, v in np.argwhere(a).tolist()]
        assert dataset.x.whole().tolist() == x.tolist()


def test_unsound_matrices_are_refused(tmp_path):
    sound = {"shape": [2, 2], "indptr": [0, 1, 2], "indices": [1, 0], "data": [1.0, 2.0]}
    prefixed = npz(**{f"adj_{key}": value for key, value in sound.items()})
    assert read(tmp_path, prefixed, "edges") == {"i": [0, 1], "j": [1, 0], "value": [1, 2]}
    for change, said in [
        ({"shape": [10**15] * 2}, "at most 4,294,967,295 rows"),
        ({"shape": [10**9] * 2}, "Expected 1,000,000,001 offsets"),
        ({"indptr": [1, 1, 2]}, "got 1 at position 0"),
        ({"indptr": [0, 2, 1]}, "got 1 at position 2"),
        ({"indptr": [0, 1, 10**15]}, "rise from 0 to 2"),
        ({"indptr": [0, 1, 1]}, "got 1 at their end"),
        ({"indices": [1, 2]}, "entry 1, column 1 ('j'): Expected a column in [0, 2), got 2"),
        ({"indices": [1.0, 0.5]}, "to be an integer"),
        ({"data": [1.0]}, "equally long"),
        ({"format": b"bsr"}, "tocsr()"),
    ]:
        assert said in refusal(tmp_path, edges=npz(**{"format": b"csr", **sound, **change}))


def test_a_matrix_in_memory_is_checked_too():
    sheet = CooSheet(np.array([0, -1]), np.array([1, 1]), None, (2, 2), "adjacency")
    with pytest.raises(ValueError, match=r"adjacency, entry 1.*a row in \[0, 2\), got -1"):
        list(sheet.batches(Wanted([0, 1])))
