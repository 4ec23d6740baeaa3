"""Opens a file as a sheet, telling its format from its content."""

import re
from contextlib import ExitStack
from pathlib import Path

from hopstore.io.sheets.archives import open_archive
from hopstore.io.sheets.arrays import ArraySheet
from hopstore.io.sheets.arrow import ArrowSheet
from hopstore.io.sheets.finding import expand, without_key
from hopstore.io.sheets.json_lists import JsonLists
from hopstore.io.sheets.matrix_market import is_matrix_market, open_matrix_market
from hopstore.io.sheets.npy_array import NpyArray
from hopstore.io.sheets.parquet import ParquetSheet
from hopstore.io.sheets.rows import input_error
from hopstore.io.sheets.sheet import ReadOptions, Sheet
from hopstore.io.sheets.split_lists import SplitLists, split_named
from hopstore.io.sheets.stored import StoredFile
from hopstore.io.sheets.streams import ByteStream
from hopstore.io.sheets.text.encoding import wide_encoding
from hopstore.io.sheets.text.reader import TextFile

__all__ = ["expand", "open_sheet"]

_TOP_BYTES = 4096
# Where a mark is made of letters, which a text may start with too, a control byte must follow.
_NO_TEXT = rb".{0,64}?[\x00-\x08\x0e-\x1f]"
_STORED = {
    "parquet": rb"PAR1" + _NO_TEXT,
    "arrow": rb"ARROW1\0\0|\xff{4}",
    "npy": rb"\x93NUMPY",
    "zip": rb"PK(\x03\x04|\x05\x06)",
}
_EXPORT = "Save its tables as CSV or Parquet, and its arrays with numpy.save"
_REFUSED = {
    rb"\x80[\x02-\x05]": (
        "a pickle, as PyTorch and pandas write them, which is never read since it can run code. "
        "Load it yourself, and hand it to hopstore.save or save it as Parquet or .npy"
    ),
    rb"\x89HDF\r\n": f"an HDF5 file. {_EXPORT}",
    rb"MATLAB \d\.\d MAT-file": "a MATLAB file. Hand what scipy.io.loadmat finds to hopstore.save",
    rb"\xd0\xcf\x11\xe0": "a spreadsheet (xls). Save its sheet as CSV",
    rb"SQLite format 3\0": f"an SQLite database. {_EXPORT}",
    rb"PARE" + _NO_TEXT: "an encrypted Parquet file. Save it without encryption",
    rb"FEA1" + _NO_TEXT: "Feather 1. Save it again with a newer pyarrow or pandas",
    rb"Obj\x01": f"an Avro file. {_EXPORT}",
    rb".{257}ustar(\0|  \0)": "a tar archive. Unpack it first",
    rb"7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18": "a 7z, rar or lz4 file. Unpack it first",
    rb"(\xef\xbb\xbf)?\s*<(\?xml|graphml|gexf)": (
        "XML, such as GraphML or GEXF. Save its edges and nodes as CSV"
    ),
    rb"version https://git-lfs\.github\.com/": "a Git LFS pointer. Run git lfs pull",
}
_JSON = re.compile(r'\ufeff?\s*(\{\s*["}]|\[\s*([\[\]{"]|-?[0-9.]+\s*,)|[{\[]\s*\Z)')


def open_sheet(path: Path, options: ReadOptions) -> Sheet:
    """`path` may be a pipe, which is opened once, or `file.npz:key`."""
    sheet = _open(*without_key(path), options)
    if options.role == "split" and sheet.columns.width == 1:
        name = path.name.rpartition(":")[2].partition(".")[0]
        if split_named(name):  # Such as train.txt, beside val.txt and test.txt.
            return SplitLists(path, [(name, lambda: sheet)])
    return sheet


def _open(path: Path, key: str | None, options: ReadOptions) -> Sheet:
    with ExitStack() as on_failure:
        stream = ByteStream(path)
        on_failure.callback(stream.close)
        top = stream.peek(_TOP_BYTES)
        kind = next((k for k, mark in _STORED.items() if re.match(mark, top, re.DOTALL)), None)
        if key is not None and kind != "zip":
            raise input_error(path, f"Expected a .npz archive with the key {key!r}, got none.")
        if kind is None:
            sheet = _open_text(stream, top, options)
        else:
            file = StoredFile.of(stream)
            on_failure.callback(file.close)
            stream.close()
            sheet = _open_stored(file, kind, key, options)
        on_failure.pop_all()
        return sheet


def _open_stored(file: StoredFile, kind: str, key: str | None, options: ReadOptions) -> Sheet:
    if kind == "zip":
        return open_archive(file, key, options)
    if kind == "npy":
        array = NpyArray.describe(file.path, file.size, file.open, file)
        return ArraySheet(array, options, file.close, file.note)
    return (ParquetSheet if kind == "parquet" else ArrowSheet)(file, options.role)


def _open_text(stream: ByteStream, top: bytes, options: ReadOptions) -> Sheet:
    for mark, got in _REFUSED.items():
        if re.match(mark, top, re.DOTALL):
            raise input_error(stream.path, f"Expected a table or an array, got {got}.")
    if is_matrix_market(top):
        return open_matrix_market(stream, options)
    is_delimited = options.delimiter is not None or options.skip is not None
    if not is_delimited and _JSON.match(top.decode(wide_encoding(top) or "utf-8", "ignore")):
        return JsonLists(stream, options)
    return TextFile(stream, options)
