"""Lists of NumPy or torch blocks, and where their work runs: on threads, or on Dask's workers.

An operation plans jobs from the blocks' shapes alone and gives them to the current runner, so it is
written once for both. `hopstore.compat.dislib` is the public face.
"""
