"""What `hopstore predict` runs. It needs torch but not PyG."""

from hopstore._checks import require_module

require_module("predict", "torch", extra="torch")
