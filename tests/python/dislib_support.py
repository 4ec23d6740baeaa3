"""Each ds-tensor operation against plain NumPy, on random grids, wherever the blocks live."""

import operator

import ml_dtypes
import numpy as np
import pytest
import torch

from hopstore.compat import dislib as ds
from hopstore.compat.dislib.data.tensor import (
    cat,
    change_shape,
    load_dataset,
    rechunk_tensor,
    shuffle,
)

KINDS = "np", "torch"


def of_kind(kind, array):
    return torch.from_numpy(array.copy()) if kind == "torch" else array.copy()


def each(function, *grids):
    rows = zip(*grids, strict=True)
    return [[function(*blocks) for blocks in zip(*row, strict=True)] for row in rows]


def flat(grid):
    return [block for row in grid for block in row]


def wrap(kind, grid):
    """A ds-tensor of copies. Under a Dask client they are on the workers."""
    blocks = each(lambda block: of_kind(kind, block), grid)
    return ds.create_ds_tensor(blocks, grid[0][0].shape, None).apply_to_tensors(lambda b: b)


def random_grid(rng, *, ragged=True, axis=0):
    """Distinct values, so that a misplaced sample shows. Ragged blocks may be empty."""
    rows, columns = rng.integers(1, 4, 2).tolist()
    shape = rng.integers(2, 5, rng.integers(axis + 1, 4)).tolist()
    if len(shape) > 1 and rng.random() < 0.5:
        shape[-1] = 19  # Wide enough for the core's gather to rechunk.
    dtype = rng.choice(["int32", "int64", "float32", "float64"])
    values = iter(rng.permutation(rows * columns * np.prod(shape)) + 1)

    def block(is_first):
        own = list(shape)
        if ragged and not is_first and rng.random() < 0.4:
            own[axis] = rng.integers(shape[axis])
        return np.fromiter(values, dtype, np.prod(own)).reshape(own)

    return [[block(i + j == 0) for j in range(columns)] for i in range(rows)]


def assert_holds(x, kind, grid, tensor_shape=None, rtol=0):
    """Values, kinds, dtypes and every attribute. It fetches without collecting."""
    assert x.shape == (len(grid), len(grid[0])) and x.n_tensors == len(flat(grid))
    assert x.tensor_shape == (grid[0][0].shape if tensor_shape is None else tensor_shape)
    assert type(x.tensor_shape) is tuple
    assert x.number_samples == sum(len(block) if block.ndim else 1 for block in flat(grid))
    for got, wanted in zip(flat(row[:] for row in x.tensors), flat(grid), strict=True):
        assert type(got) is (torch.Tensor if kind == "torch" else np.ndarray)
        assert got.dtype == x.dtype and tuple(got.shape) == wanted.shape
        if rtol:
            np.testing.assert_allclose(np.asarray(got), wanted, rtol=rtol)
        else:
            np.testing.assert_array_equal(np.asarray(got), wanted, strict=True)


def _grid_key(rng, size, *, lowest):
    """A key, and the positions that it means."""
    some = rng.integers(lowest, size, rng.integers(1, 4))
    bounds = [None, *range(-size - 1, size + 2)]
    cut = slice(rng.choice(bounds), rng.choice(bounds), rng.choice([None, 1, 2, -1]))
    mask = rng.random(size) < 0.7
    key = [int(some[0]), some[0], some.tolist(), some, cut, slice(None), mask][rng.integers(7)]
    return key, np.atleast_1d(np.arange(size)[key]).tolist()


def _inner_key(rng, shape):
    # The first is a slice, since ragged blocks lack some samples.
    key = [[slice(None), slice(1, None), slice(None, None, 2), slice(-1)][rng.integers(4)]]
    for size in shape[1 : rng.integers(1, len(shape) + 1)]:
        key.append([int(rng.integers(-size, size)), slice(1, 9), [0, size - 1]][rng.integers(3)])
    return tuple(key)


def check_creation(rng, kind, folder):
    make = ds.from_pt_tensor if kind == "torch" else ds.from_array
    whole = rng.random(rng.integers(1, 4, rng.integers(3, 6))).astype("float32")
    assert_holds(make(of_kind(kind, whole)), kind, [list(row) for row in whole])

    rows, columns = rng.integers(1, 4, 2).tolist()
    count = rows * columns
    whole = rng.integers(99, size=(count + rng.integers(20), *rng.integers(1, 4, rng.integers(3))))
    runs = np.split(whole, np.arange(1, count) * (len(whole) // count))
    grid = [runs[k : k + columns] for k in range(0, count, columns)]
    assert_holds(make(of_kind(kind, whole), (rows, columns)), kind, grid)

    matrix = rng.random(rng.integers(3, 7, 2))
    height, width = rng.integers(2, 4, 2).tolist()
    bands = np.split(matrix, range(height, len(matrix), height))
    grid = [np.split(band, range(width, matrix.shape[1], width), axis=1) for band in bands]
    x = ds.from_ds_array(ds.array(matrix, (height, width)))
    assert x.number_samples == len(matrix)
    x.number_samples *= len(grid[0])  # It counts the matrix's rows once.
    assert_holds(x, "torch", grid)


def check_loading(rng, kind, folder):
    folder = folder / f"files-{rng.integers(2**62)}"
    folder.mkdir()
    count, rest = int(rng.integers(1, 5)), rng.integers(1, 4, rng.integers(3))
    files = [rng.random((length, *rest)) for length in [7, *rng.integers(12, size=2)]]
    for number in rng.permutation(3):
        if kind == "torch":
            saved, is_zip = torch.from_numpy(files[number]), bool(number)
            torch.save(saved, folder / f"{number}.pt", _use_new_zipfile_serialization=is_zip)
        else:
            np.save(folder / f"{number}.npy", np.asarray(files[number], order="CF"[number % 2]))
    (folder / ".hidden.npy").write_text("no array")
    (folder / "notes.txt").write_text("no array")
    (folder / "inner.pt").mkdir()
    grid = [np.split(file, np.arange(1, count) * -(-len(file) // count)) for file in files]
    assert_holds(load_dataset(count, folder), kind, grid)


def check_indexing(rng, kind, folder):
    grid = random_grid(rng)
    x, shape = wrap(kind, grid), grid[0][0].shape
    for _ in range(3):
        row_key, rows = _grid_key(rng, len(grid), lowest=-len(grid))
        column_key, columns = _grid_key(rng, len(grid[0]), lowest=-len(grid[0]))
        if not rows or not columns:
            assert_holds(x[row_key, column_key], "np", [[np.empty((0, 0))]])
            continue
        assert_holds(x[row_key], kind, [grid[i] for i in rows], shape)
        chosen = [[grid[i][j] for j in columns] for i in rows]
        assert_holds(x[row_key, column_key], kind, chosen, shape)
        inner = _inner_key(rng, shape)
        regular = next((b for b in flat(chosen) if b.shape == shape), chosen[0][0])
        wanted = each(operator.itemgetter(inner), chosen)
        assert_holds(x[(row_key, column_key, *inner)], kind, wanted, regular[inner].shape)
    corner = (-1,) * len(shape)
    assert_holds(x[(0, 0, *corner)], kind, [[np.asarray(grid[0][0][corner])]])


def check_assignment(rng, kind, folder):
    grid = random_grid(rng)
    x, shape, dtype = wrap(kind, grid), grid[0][0].shape, grid[0][0].dtype
    for is_whole in (True, False, False):
        row_key, rows = _grid_key(rng, len(grid), lowest=0)
        column_key, columns = _grid_key(rng, len(grid[0]), lowest=0)
        inner = () if is_whole else _inner_key(rng, shape)
        value = rng.integers(99, size=shape if is_whole else grid[0][0][inner].shape[1:])
        x[(row_key, column_key, *inner)] = of_kind(rng.choice(KINDS), value)
        for i in rows:
            for j in columns:
                if is_whole:
                    grid[i][j] = value.astype(dtype)
                else:
                    grid[i][j][inner] = value
        assert_holds(x, kind, grid, shape)

    x[0, :][0, 0, 0] = grid[0][0][0] = -1  # A selection shares its blocks,
    x[0, 0, :][0, 0, 0] = -2  # unless it reaches inside them.
    x.tensors[0][0][1] = grid[0][0][1] = -3
    x.tensors[-1][-1] = of_kind(kind, grid[-1][-1] * 2)
    grid[-1][-1] *= 2
    assert_holds(x * 1, kind, grid, shape)
    assert x.collect() is x.tensors and all(type(row) is list for row in x.tensors)
    assert_holds(x, kind, grid, shape)


def check_operators(rng, kind, folder):
    grid = random_grid(rng)
    other = each(lambda block: rng.integers(9, size=block.shape).astype(block.dtype), grid)
    x, y = wrap(kind, grid), wrap(kind, other)
    for function in (operator.add, operator.sub):
        assert_holds(function(x, y), kind, each(function, grid, other))
    assert_holds(x * 3, kind, each(lambda block: block * 3, grid))
    assert_holds(x / np.int64(7), kind, each(lambda block: block / 7, grid), rtol=1e-6)
    assert_holds(x**0.5, kind, each(np.sqrt, grid), rtol=1e-6)

    def change(block):
        block += 1
        return (block > 5).reshape(-1)

    assert_holds(x.apply_to_tensors(change), kind, each(lambda b: (b > 4).reshape(-1), grid))
    assert_holds(x, kind, grid)


def check_rearranging(rng, kind, folder):
    axis = int(rng.integers(3))
    grid = random_grid(rng, axis=axis)
    x, shape = wrap(kind, grid), grid[0][0].shape
    dimension = axis - len(shape) * int(rng.integers(2))
    assert_holds(change_shape(x, (1, x.n_tensors)), kind, [flat(grid)])
    assert_holds(change_shape(x, [x.n_tensors, 1]), kind, [[block] for block in flat(grid)])

    other = each(lambda block: -block.take(range(block.shape[axis] // 2), axis), grid)
    joined = each(lambda a, b: np.concatenate([a, b, a], axis), grid, other)
    assert_holds(cat([x, wrap(kind, other), x], dimension), kind, joined)

    rows = [np.concatenate(row, axis) for row in grid]
    longest = max(row.shape[axis] for row in rows)
    size = int(rng.integers(1 + longest // 6, longest + 3))
    wanted = [np.split(row, range(size, longest, size), axis) for row in rows]
    declared = (*shape[:axis], size, *shape[axis + 1 :])
    assert_holds(rechunk_tensor(x, size, dimension), kind, wanted, declared)
    assert_holds(x, kind, grid)


def check_shuffle(rng, kind, folder):
    """Returns the permutation."""
    grid = random_grid(rng)
    samples, lengths = np.concatenate(flat(grid)), [len(block) for block in flat(grid)]

    def laid_out(array):
        blocks = iter(np.split(array, np.cumsum(lengths)[:-1]))
        return each(lambda _: next(blocks), grid)

    seed = int(rng.integers(99))
    x, y = wrap(kind, grid), wrap("np", laid_out(np.arange(len(samples))))
    mixed, labels = shuffle(x, y, seed)
    order = np.concatenate(flat(labels.collect()))
    assert sorted(order) == list(range(len(samples)))
    assert_holds(labels, "np", laid_out(order))
    assert_holds(mixed, kind, laid_out(samples[order]))
    assert_holds(x, kind, grid)
    return order.tolist()


def check_random(rng, kind, folder):
    """Returns the values."""
    seed, shape = int(rng.integers(99)), rng.integers(1, 4, rng.integers(3, 5)).tolist()
    name = str(rng.choice(["float16", "float32", "float64"]))
    (torch.manual_seed if kind == "torch" else np.random.seed)(seed)
    x = ds.random_tensors(kind, shape, name)
    values = np.array(each(np.asarray, x.tensors))
    assert values.dtype == name and list(values.shape) == shape
    assert_holds(x, kind, values)
    return values.tolist()


PROPERTIES = [value for name, value in list(globals().items()) if name.startswith("check_")]


def any_dtype(*, few=False):
    """Arrays of 12 samples that the core has no dtype for, or that are laid out oddly."""
    base = np.arange(12 * 18).reshape(12, 3, 6)
    records = np.zeros(12, [("a", "i2"), ("b", "f8", 9)])
    records["a"] = range(12)
    tensor = torch.from_numpy(base)
    yield from (base.astype("O"), base.astype("M8[s]"), records, base[::-1, :, ::2], base[:, :0])
    yield from (np.ma.masked_greater(base, 99), tensor.bfloat16(), (tensor * 1j).conj())
    if not few:
        yield from (base.astype(t) for t in (">f4", "c16", "U5", "g", "?", ml_dtypes.bfloat16))
        yield from (np.asfortranarray(base), np.broadcast_to(base[0], base.shape), base[:, 0, 0])
        yield from (base[::-1], base[::-1, 0, 0], base[:, 1:])
        yield from (tensor.to(torch.complex128), tensor % 3 == 0, tensor.permute(0, 2, 1))
        yield tensor.float().requires_grad_()


def assert_any_dtype_moves(whole):
    is_torch = torch.is_tensor(whole)
    x = (ds.from_pt_tensor if is_torch else ds.from_array)(whole, (1, 2))
    order = np.concatenate(shuffle(ds.from_array(np.arange(12), (1, 2)), None, 3).collect()[0])
    for result, ids in [(shuffle(x, None, 3), order), (rechunk_tensor(x, 7), np.arange(12))]:
        blocks = result.tensors[0][:]
        assert all(type(b) is type(whole) and b.dtype == whole.dtype for b in blocks)
        for block, own in zip(blocks, np.split(ids, [len(blocks[0])]), strict=True):
            assert repr(block.tolist()) == repr(whole[own].tolist())


def refuses(error, text, function, *arguments):
    with pytest.raises(error, match=text):
        function(*arguments)
