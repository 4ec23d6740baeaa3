"""WholeGraph's Python package, over hopstore's sharded tables. See docs/pylibwholegraph.md."""

from hopstore import __version__ as _ours

__version__ = f"26.10.00+hopstore.{_ours}"  # The release whose interface this is.
__git_commit__ = ""
