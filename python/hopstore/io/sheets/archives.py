"""NumPy's .npz archives: one of their arrays, a sparse matrix, or the nodes of each split."""

import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

from hopstore.io.sheets.arrays import ArraySheet
from hopstore.io.sheets.npy_array import NpyArray
from hopstore.io.sheets.rows import input_error, show
from hopstore.io.sheets.saved_matrix import SavedMatrix
from hopstore.io.sheets.sheet import ReadOptions, Sheet
from hopstore.io.sheets.split_lists import SplitLists, split_named
from hopstore.io.sheets.stored import StoredFile, incomplete

_KEYS = {
    "edges": ("edge_index", "edges", "edge_list", "edgelist"),
    "nodes": ("nodes", "y", "labels", "label", "node_label", "node_labels", "target"),
    "features": ("x", "features", "feat", "feats", "node_feat", "node_features"),
    "split": ("split",),
}
_MATRIX_PREFIXES = {"edges": "adj_", "features": "attr_"}  # As in the files of gnn-benchmark.
_MOST_DEFLATE_SAVES = 1032
_OTHER_ZIPS = {
    r"xl/.*|mimetype": "a spreadsheet (xlsx or ods). Save its sheet as CSV",
    r"(.*/)?data\.pkl": (
        "a PyTorch file, which is a pickle and so never read. Load it yourself, and hand it to "
        "hopstore.save or save its tensors with numpy.save"
    ),
}


class Archive:
    def __init__(self, file: StoredFile) -> None:
        self.path = file.path
        self._file = file
        with ExitStack() as stack, self._errors():
            stack.callback(file.close)
            stream = stack.enter_context(file.open())
            if not zipfile.is_zipfile(stream):
                raise incomplete(file.path, "it lacks the directory that ends a zip archive")
            self._zip = stack.enter_context(zipfile.ZipFile(stream))
            names = self._zip.namelist()
            self.keys = [name.removesuffix(".npy") for name in names if name.endswith(".npy")]
            if not self.keys:
                kinds = (
                    k for rule, k in _OTHER_ZIPS.items() for n in names if re.fullmatch(rule, n)
                )
                got = next(kinds, f"a zip archive of {show(names)}. Unpack it first")
                raise input_error(file.path, f"Expected a table or an array, got {got}.")
            self.close = stack.pop_all().close

    def array(self, key: str) -> NpyArray:
        if key not in self.keys:
            problem = f"Expected one of the keys {show(self.keys)}, got {key!r}."
            raise input_error(self.path, problem)
        member, path = self._zip.getinfo(f"{key}.npy"), Path(f"{self.path}:{key}")
        ratio = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: _MOST_DEFLATE_SAVES}
        if member.compress_type not in ratio or member.flag_bits & 1:
            got = "one that is encrypted or packed in another way"
            raise input_error(path, f"Expected a stored or deflated array, got {got}.")
        most = min(member.compress_size, self._file.size) * ratio[member.compress_type]
        if member.file_size > most:
            raise incomplete(path, f"it declares {member.file_size:,} bytes, more than it holds")
        return NpyArray.describe(path, member.file_size, partial(self._member, member))

    @contextmanager
    def _member(self, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
        with self._errors(), self._zip.open(member) as stream:
            stream.MAX_SEEK_READ = 1 << 20  # type: ignore[attr-defined]
            yield stream

    @contextmanager
    def _errors(self) -> Iterator[None]:
        damage = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, NotImplementedError)
        try:
            yield
        except (*damage, UnicodeError, OverflowError, OSError) as error:
            if str(error).startswith("[import]"):
                raise
            raise ValueError(f"[import] {self.path} is incomplete or damaged. {error}") from None


def open_archive(file: StoredFile, key: str | None, options: ReadOptions) -> Sheet:
    archive = Archive(file)
    try:
        return _choose(archive, key, options)
    except BaseException:
        archive.close()
        raise


def _choose(archive: Archive, key: str | None, options: ReadOptions) -> Sheet:
    def sheet(key: str, release: Callable[[], None] = archive.close) -> Sheet:
        is_settled = options.transposed is not None or key != "edge_index"
        array = archive.array(key)
        is_pyg = not is_settled and array.shape[:1] == (2,)
        return ArraySheet(array, replace(options, transposed=True) if is_pyg else options, release)

    keys = archive.keys
    splits = [each for each in ([key] if key else keys) if split_named(each)]
    if options.role == "split" and splits:
        names = [split_named(each) for each in splits]
        if len(set(names)) < len(names):
            raise _no_choice(archive, "one array for each split", splits)
        lists = [(each, partial(sheet, each, lambda: None)) for each in splits]
        return SplitLists(archive.path, lists, archive.close)
    if key is not None or len(keys) == 1:
        return sheet(keys[0] if key is None else key)
    for prefix in ("", _MATRIX_PREFIXES.get(options.role, "")):
        if {prefix + "shape", prefix + "data"} <= set(keys):
            return SavedMatrix(archive.path, keys, archive.array, prefix, archive.close)
    usual = [each for each in keys if each.casefold() in _KEYS[options.role]]
    if len(usual) != 1:
        raise _no_choice(archive, f"one array for --{options.role}", keys)
    return sheet(usual[0])


def _no_choice(archive: Archive, expected: str, keys: Sequence[str]) -> ValueError:
    listed = ", ".join(keys[:100]) + ", ..." * (len(keys) > 100)
    advice = f"Name one, as in {archive.path}:{keys[0]}."
    return input_error(archive.path, f"Expected {expected}, got the keys {listed}. {advice}")
