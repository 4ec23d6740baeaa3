"""The ds-tensor, and the functions that make and rearrange one."""

from hopstore.compat.dislib._creation import (
    _empty_tensor,
    create_ds_tensor,
    from_array,
    from_ds_array,
    from_pt_tensor,
    load_dataset,
    random_tensors,
)
from hopstore.compat.dislib._tensor import Tensor
from hopstore.compat.dislib._utilities import cat, change_shape, rechunk_tensor, shuffle

__all__ = [
    "Tensor",
    "_empty_tensor",
    "cat",
    "change_shape",
    "create_ds_tensor",
    "from_array",
    "from_ds_array",
    "from_pt_tensor",
    "load_dataset",
    "random_tensors",
    "rechunk_tensor",
    "shuffle",
]
