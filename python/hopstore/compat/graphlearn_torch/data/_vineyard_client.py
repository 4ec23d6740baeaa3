"""Connects to a vineyard daemon, and reads its objects without trusting their metadata."""

from __future__ import annotations

import functools
import json
import os
import re
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from hopstore import _checks

_EXTENSION = "vineyard._C"
_EMPTY_BLOB = 1 << 63
_LOADING = threading.Lock()

_Value = TypeVar("_Value")


def extension(op: str) -> Any:
    """Return vineyard's compiled client."""
    if (package := find_spec("vineyard")) is None:
        _checks.require_module(op, "vineyard", extra="vineyard")
    assert package is not None
    with _LOADING:
        return sys.modules.get(_EXTENSION) or _load(*package.submodule_search_locations or [])


@functools.cache
def _load(folder: str) -> Any:
    """Load it without the package around it, whose import needs the `pkg_resources` that setuptools
    no longer has, and leaves a lazy module in `sys.modules` that raises when it is inspected."""
    spec = PathFinder.find_spec(_EXTENSION, [folder])
    if spec is None or spec.loader is None:
        raise ImportError(f"[vineyard] Expected vineyard's compiled client in {folder}, got none.")
    variable = "__VINEYARD_INTERNAL_REGISTRY"  # The extension finds its other half by this.
    before = os.environ.get(variable)
    os.environ[variable] = str(Path(folder, "libvineyard_internal_registry.so"))
    try:
        module = module_from_spec(spec)
        spec.loader.exec_module(module)
    finally:
        del os.environ[variable]
        os.environ.update({} if before is None else {variable: before})
        sys.modules.pop(_EXTENSION, None)  # A later `import vineyard` must bind it itself.
    return module


def object_number(op: str, value: Any) -> int:
    """Return an object id, given as `o` and 16 hex digits, in decimal, or as a number."""
    number = -1
    if isinstance(value, str):
        if re.fullmatch("o[0-9a-fA-F]{16}", value):
            number = int(value[1:], 16)
        elif re.fullmatch("[0-9]{1,20}", value):
            number = int(value)
    elif type(value).__name__ == "ObjectID":
        number = int(value)
    else:
        number = _checks._index(op, "an object id that is no string", value)
    if not 0 <= number < 1 << 64:
        raise ValueError(
            f"[{op}] Expected a vineyard object id, 'o' and 16 hex digits or a decimal number, got "
            f"{value!r:.80}."
        )
    return number


@contextmanager
def connect(op: str, sock: Any) -> Iterator[Any]:
    """Yield a connection of our own to the daemon at the UNIX socket `sock`, and no other."""
    if not isinstance(sock, str | os.PathLike):
        raise TypeError(f"[{op}] Expected the path of vineyard's socket, got {sock!r:.80}.")
    vineyard = extension(op)
    with ExitStack() as stack:
        try:
            descriptor = os.open(sock, os.O_PATH)
            stack.callback(os.close, descriptor)
            # vineyard keeps one connection per spelling of a path, and closing it would close the
            # caller's too. Nobody else has this spelling.
            path = f"/proc/self/fd/{descriptor}"
            with socket.socket(socket.AF_UNIX) as probe:  # vineyard would retry for ten seconds.
                probe.connect(path)
        except OSError as error:
            raise RuntimeError(
                f"[{op}] Expected a vineyard daemon at {os.fspath(sock)!r}, got: {error.strerror}."
            ) from None
        try:
            client = vineyard._connect(path)
            stack.callback(client.close)
            yield client
        except vineyard.VineyardException as error:
            raise RuntimeError(f"[{op}] vineyard at {os.fspath(sock)!r} failed: {error}") from error


class Meta:
    """An object's metadata. What is missing or malformed raises RuntimeError."""

    def __init__(self, op: str, client: Any, meta: Any, place: str) -> None:
        self.op = op
        self._client = client
        self._meta = meta
        self._place = place

    @classmethod
    def fetch(cls, op: str, client: Any, number: int) -> Meta:
        vineyard, name = extension(op), f"o{number:016x}"
        try:
            meta = client.get_meta(vineyard.ObjectID(number), True)
        except vineyard.ObjectNotExistsException:
            raise RuntimeError(
                f"[{op}] Expected the id of an object that vineyard holds, got {name}."
            ) from None
        return cls(op, client, meta, name)

    @property
    def number(self) -> int:
        return int(self._meta.id)

    @property
    def typename(self) -> str:
        return self.text("typename")

    def __contains__(self, key: str) -> bool:
        return key in self._meta

    def error(self, expected: str, got: object) -> RuntimeError:
        return RuntimeError(f"[{self.op}] {self._place}: Expected {expected}, got {got}.")

    def text(self, key: str) -> str:
        return self._value(key, str, "text")

    def count(self, key: str) -> int:
        value = self._value(key, int, "a count")
        if value < 0:
            raise self.error(f"{key} to be a count", value)
        return value

    def flag(self, key: str) -> bool:
        return bool(self._value(key, int, "true or false"))

    def json(self, key: str) -> Any:
        text = self.text(key)
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            raise self.error(f"{key} to be JSON", f"{text!r:.80}") from None

    def member(self, key: str, typename: str = "") -> Meta:
        """Return the member `key`, whose type's name must start with `typename`."""
        meta = self._value(key, type(self._meta), "an object")
        member = Meta(self.op, self._client, meta, f"{self._place}, {key}")
        if not member.typename.startswith(typename):
            raise member.error(f"a {typename}", f"a {member.typename}")
        return member

    def buffer(self, key: str, nbytes: int = 0) -> pa.Buffer:
        """Return a view of the blob `key`, which must hold `nbytes` or more."""
        meta = self.member(key, "vineyard::Blob")
        if meta.number == _EMPTY_BLOB:  # The daemon may give any blob's "length" as 0.
            buffer = pa.py_buffer(b"")
        elif (owner := meta.count("instance_id")) != self._client.instance_id:
            here = self._client.instance_id
            raise meta.error(f"data on this instance of vineyard, {here}", f"instance {owner}")
        else:
            blob = self._client.get_blob(meta._meta.id)
            # The memory stays mapped while the client exists, so a view in a traceback is safe.
            buffer = pa.foreign_buffer(blob.address, len(blob), (self._client, blob))
        if buffer.size < nbytes:
            raise meta.error(f"at least {nbytes:,} bytes", f"{buffer.size:,}")
        return buffer

    def _value(self, key: str, kind: type[_Value], expected: str) -> _Value:
        if key not in self._meta:
            raise self.error(f"the key {key}", "none")
        value = self._meta[key]
        if not isinstance(value, kind):
            got = "an object" if isinstance(value, type(self._meta)) else f"{value!r:.80}"
            raise self.error(f"{key} to be {expected}", got)
        return value
