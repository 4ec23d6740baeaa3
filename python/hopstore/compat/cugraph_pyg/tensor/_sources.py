"""Finds the rows that a DistTensor starts from."""

from __future__ import annotations

import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hopstore.pyg import indexing

_WHOLE_SUFFIXES = (".pt", ".pth", ".npy")


def is_file_list(src: Any) -> bool:
    """Return whether `src` names binary or Parquet files, which WholeGraph reads."""
    if isinstance(src, str | os.PathLike):
        return Path(src).suffix.lower() not in _WHOLE_SUFFIXES
    return isinstance(src, list | tuple)


def as_rows(op: str, name: str, value: Any) -> Tensor:
    """Return an array as a tensor, with the ValueError that WholeGraph has for a bad dtype."""
    try:
        return indexing.as_tensor(op, name, value)
    except TypeError as error:
        raise ValueError(str(error)) from None


def whole_rows(op: str, src: Any) -> Tensor:
    """Return an array, or map a `.pt` or `.npy` file so that a rank reads only its own rows."""
    if isinstance(src, str | os.PathLike):
        path = Path(src)
        try:
            if path.suffix.lower() == ".npy":
                src = np.load(path, mmap_mode="r")
            else:
                mmap = zipfile.is_zipfile(path)  # torch cannot map its older format.
                src = torch.load(str(path), map_location="cpu", weights_only=True, mmap=mmap)
        except MemoryError:
            raise
        except Exception as error:  # What a damaged file raises is not documented.
            raise ValueError(f"[{op}] Expected {path} to hold a tensor: {error}") from error
    if not hasattr(src, "__dlpack__"):
        raise ValueError(
            f"[{op}] Expected src to be a tensor, a file that holds one, or a list of files, got "
            f"a {type(src).__name__}."
        )
    return as_rows(op, "src", src)
