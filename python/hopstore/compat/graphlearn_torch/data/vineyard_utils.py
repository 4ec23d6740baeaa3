"""Reads GraphScope's fragments from a vineyard daemon. Results are copies, and nothing is written.

`sock` is the daemon's UNIX socket, and `fid` the object id of a fragment or of a group of them.
Each call takes labels by name, or in its older form by number.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from hopstore import _arrays
from hopstore.compat._torch import torch
from hopstore.compat.graphlearn_torch import _tensors
from hopstore.compat.graphlearn_torch._errors import expect

if TYPE_CHECKING:
    from hopstore.compat.graphlearn_torch.data._vineyard_fragment import Fragment, Kind

__all__ = [
    "VineyardGid2Lid",
    "get_frag_vertex_num",
    "get_frag_vertex_offset",
    "load_edge_feature_from_vineyard",
    "load_vertex_feature_from_vineyard",
    "vineyard_to_csr",
]

_DTYPES = "int32", "int64", "float32", "float64"
_REQUIRED = object()


def vineyard_to_csr(
    sock: Any, fid: Any, *args: Any, **kwargs: Any
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return `(indptr, indices, edge_ids)`, with a row for each inner vertex of a label.

    `(sock, fid, v_label_name, e_label_name, edge_dir, haseid=0)` gives neighbours by global id.
    `(sock, fid, elid=0, vlid=0, haseid=0)` gives out-neighbours by local id.
    """
    op = "vineyard_to_csr"
    named = dict.fromkeys(["v_label_name", "e_label_name", "edge_dir"], _REQUIRED)
    if by_name := _is_named_form(args, kwargs, named):
        vertex, edge, edge_dir, _ = _bind(op, args, kwargs, **named, haseid=0)
        expect(op, edge_dir in ("in", "out"), "edge_dir to be 'in' or 'out'", repr(edge_dir))
    else:
        (edge, vertex, _), edge_dir = _bind(op, args, kwargs, elid=0, vlid=0, haseid=0), "out"
    with _open(op, sock, fid) as fragment:
        labels = fragment.label("vertex", vertex), fragment.label("edge", edge)
        indptr, neighbours, edge_ids = fragment.adjacency(*labels, edge_dir)
        indices = fragment.global_ids(neighbours) if by_name else neighbours
    return torch.from_numpy(indptr), torch.from_numpy(indices), torch.from_numpy(edge_ids)


def load_vertex_feature_from_vineyard(
    sock: Any, fid: Any, vcols: Sequence[str], *args: Any, **kwargs: Any
) -> torch.Tensor:
    """Return those columns, or all for an empty list, with a row for each inner vertex.

    `(sock, fid, vcols, v_label_name)` keeps their type; `(sock, fid, vcols, vlid=0,
    dtype="float32")` casts them.
    """
    return _features("vertex", sock, fid, vcols, args, kwargs)


def load_edge_feature_from_vineyard(
    sock: Any, fid: Any, ecols: Sequence[str], *args: Any, **kwargs: Any
) -> torch.Tensor:
    """Return those columns, or all for an empty list, with a row for each edge id.

    `(sock, fid, ecols, e_label_name)` keeps their type; `(sock, fid, ecols, elid=0,
    dtype="float32")` casts them.
    """
    return _features("edge", sock, fid, ecols, args, kwargs)


def get_frag_vertex_num(sock: Any, fid: Any, v_label_name: str) -> int:
    """Return how many vertices of a label the fragment owns."""
    with _open("get_frag_vertex_num", sock, fid) as fragment:
        return fragment.num_vertices(fragment.label("vertex", v_label_name))


def get_frag_vertex_offset(sock: Any, fid: Any, v_label_name: str) -> int:
    """Return the global id of the first of them, as int64 has it: it may be negative."""
    with _open("get_frag_vertex_offset", sock, fid) as fragment:
        return fragment.first_global_id(fragment.label("vertex", v_label_name))


class VineyardGid2Lid(Sequence[Any]):
    """Turns the global ids of the vertices that a fragment owns into rows. It pickles."""

    def __init__(self, sock: Any, fid: Any, v_label_name: str) -> None:
        with _open("VineyardGid2Lid", sock, fid) as fragment:
            self._read(fragment, v_label_name)

    def _read(self, fragment: Fragment, name: str) -> VineyardGid2Lid:
        label = fragment.label("vertex", name)
        self._offset, self._vnum = fragment.first_global_id(label), fragment.num_vertices(label)
        return self

    def __len__(self) -> int:
        return self._vnum

    def __getitem__(self, gids: Any) -> Any:
        op = "VineyardGid2Lid"
        given = _tensors.as_tensor(op, "gids", gids)
        ids = _tensors.as_ids(op, "gids", given.reshape(-1))
        rows = ids - self._offset
        if len(stray := ids[(rows < 0) | (rows >= self._vnum)]):
            raise IndexError(
                f"[{op}] Expected global ids of this fragment's own vertices, in [{self._offset}, "
                f"{self._offset + self._vnum}), got {int(stray[0])}."
            )
        rows = rows.reshape(given.shape)
        if _arrays.is_tensor(gids) or isinstance(gids, list | tuple):
            return rows
        return rows.numpy() if rows.dim() else int(rows)


def _open(op: str, sock: Any, fid: Any) -> AbstractContextManager[Fragment]:
    from hopstore.compat.graphlearn_torch.data._vineyard_fragment import open_fragment

    return open_fragment(op, sock, fid)


def _load_dataset(*arguments: Any) -> None:
    from hopstore.compat.graphlearn_torch.data._vineyard_dataset import load_into

    load_into(*arguments)


def _features(
    kind: Kind, sock: Any, fid: Any, columns: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> torch.Tensor:
    op, letter = f"load_{kind}_feature_from_vineyard", kind[0]
    named = {f"{letter}_label_name": _REQUIRED}
    if _is_named_form(args, kwargs, named):
        label, dtype = _bind(op, args, kwargs, **named, dtype=None)
    else:
        label, dtype = _bind(op, args, kwargs, **{f"{letter}lid": 0}, dtype="float32")
    dtype = None if dtype is None else _dtype_name(dtype)
    expect(op, dtype in (None, *_DTYPES), f"dtype to be one of {_DTYPES}", repr(dtype))
    names = _column_names(op, f"{letter}cols", columns)
    with _open(op, sock, fid) as fragment:
        return torch.from_numpy(
            fragment.table(kind, fragment.label(kind, label)).read(names, dtype)
        )


def _dtype_name(dtype: Any) -> str:
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")


def _column_names(op: str, name: str, columns: Any) -> list[str]:
    is_list = isinstance(columns, Iterable) and not isinstance(columns, str)
    names = list(columns) if is_list else [columns]
    if not all(isinstance(each, str) for each in names):
        raise TypeError(f"[{op}] Expected {name} to be names of columns, got {columns!r:.80}.")
    return names


def _is_named_form(args: tuple[Any, ...], kwargs: dict[str, Any], own: Iterable[str]) -> bool:
    return (bool(args) and isinstance(args[0], str)) or any(name in kwargs for name in own)


def _bind(op: str, args: tuple[Any, ...], kwargs: dict[str, Any], /, **defaults: Any) -> list[Any]:
    """Return the values of the parameters that `defaults` lists in order."""
    names = list(defaults)
    values = defaults | dict(zip(names, args, strict=False)) | kwargs
    is_complete = all(each is not _REQUIRED for each in values.values())
    if len(args) > len(names) or not set(kwargs) <= set(names[len(args) :]) or not is_complete:
        given = [*map(repr, args), *(f"{name}={value!r}" for name, value in kwargs.items())]
        raise TypeError(
            f"[{op}] Expected its last arguments to be ({', '.join(names)}), got "
            f"({', '.join(given)})."
        )
    return list(values.values())
