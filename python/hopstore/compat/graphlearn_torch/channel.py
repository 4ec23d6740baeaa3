"""Channels between processes: not offered. Any name imports, and raises when called."""

from hopstore.compat.graphlearn_torch._lacking import all_lacking

__getattr__ = all_lacking(__name__)
