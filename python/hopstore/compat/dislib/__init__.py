"""dislib's ds-tensor: a grid of NumPy or torch blocks, in this process or on Dask's workers."""

from hopstore.compat.dislib import data
from hopstore.compat.dislib.data.array import array
from hopstore.compat.dislib.data.tensor import (
    create_ds_tensor,
    from_array,
    from_ds_array,
    from_pt_tensor,
    random_tensors,
)

__version__ = "1.0.1"  # The release whose interface this is.

__all__ = [
    "array",
    "create_ds_tensor",
    "data",
    "from_array",
    "from_ds_array",
    "from_pt_tensor",
    "random_tensors",
]
