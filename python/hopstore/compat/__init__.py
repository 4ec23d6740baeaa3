"""Drop-ins for other libraries. `install` makes them importable by those libraries' names."""

from hopstore.compat._aliases import install

__all__ = ["install"]
