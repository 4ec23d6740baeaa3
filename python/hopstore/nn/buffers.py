"""Large tensors from the library's pool, which has no pages to fault in."""

from torch import Tensor

from hopstore import _arrays, _core


def empty(rows: int, like: Tensor) -> Tensor:
    """Return that many rows with the width, dtype and device of `like`, not initialised."""
    shape = [rows, like.size(-1)]
    if not like.is_cpu:
        return like.new_empty(shape)
    out: Tensor = _arrays.to_torch(_core.allocate("nn", shape, _arrays.dtype_name(like.dtype)))
    return out
