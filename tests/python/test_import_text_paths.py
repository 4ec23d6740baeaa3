"""What a text file's rows hold never depends on the path or the block that read them."""

import csv
import io
import random
import tracemalloc
from contextlib import closing

import pytest

pytest.importorskip("pyarrow")

from test_import_text import COMPRESSORS

from hopstore.io.sheets.opening import open_sheet
from hopstore.io.sheets.sheet import ReadOptions, Wanted
from hopstore.io.sheets.streams import ByteStream
from hopstore.io.sheets.text import blocks
from hopstore.io.sheets.text.encoding import Decoder
from hopstore.io.sheets.text.plain import PlainParser


def read(path, wanted, **options):
    """For each row its line, exact values, numbers and block."""
    found = []
    with closing(open_sheet(path, ReadOptions("nodes", header=False, **options))) as sheet:
        sheet.settle_header([], [0], lambda _: False)
        for rows in sheet.batches(wanted):
            for row, line in enumerate(rows.line_numbers().tolist()):
                exact = [str(rows.values[i][row].as_py()) for i in wanted.exact]
                numbers = [float(rows.values[i][row].as_py()) for i in wanted.numbers]
                found.append(
                    (line, exact, numbers, rows.block[row].tolist() if wanted.block else [])
                )
    return found


def test_both_paths_read_what_was_written(tmp_path, monkeypatch):
    parse, taken = PlainParser.parse, []

    def counted(*args, **kwargs):
        rows = parse(*args, **kwargs)
        taken.append(rows is not None)
        return rows

    odd_numbers = ["007", "+7", "-0", "1e3", ".5", "5.", str(2**53 + 1), str(2**64), "1e-400"]
    path = tmp_path / "rows.txt"
    for seed in range(16):
        rng = random.Random(seed)
        mark, newline = rng.choice(",;\t "), rng.choice(["\n", "\r\n"])
        wanted = Wanted(*(rng.choices(range(4), k=rng.randint(least, 3)) for least in (1, 0, 0)))
        text, expected = "", []
        for _ in range(60):
            row = [str(rng.randint(-9, 10 ** rng.randint(1, 12))) for _ in range(3)]
            row.append(str(rng.randint(0, 99) / 4))
            if rng.random() < 0.05:
                row[rng.randrange(4)] = rng.choice(odd_numbers)
            if rng.random() < 0.05:
                text += rng.choice(["", "# 1 2 3 4"]) + newline
            numbers, block = ([float(row[i]) for i in at] for at in (wanted.numbers, wanted.block))
            expected.append((text.count("\n") + 1, [row[i] for i in wanted.exact], numbers, block))
            # The lines inside these quotes would pass for rows.
            inner = (mark.join("12345") + newline) * 12
            note = f'"{newline}{inner}"' if rng.random() < 0.05 and len(expected) > 9 else "x"
            text += mark.join([*row, note]) + newline
        path.write_bytes(text.encode())

        monkeypatch.setattr(blocks, "TOP_BYTES", 200)
        for parser, size in [(counted, rng.randint(20, 90)), (lambda *_, **__: None, 1 << 12)]:
            monkeypatch.setattr(PlainParser, "parse", parser)
            monkeypatch.setattr(blocks, "BLOCK_BYTES", size)
            assert read(path, wanted) == expected, seed
    assert 50 < sum(taken) < len(taken) - 50


def test_fields_are_those_that_the_csv_module_wrote(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "TOP_BYTES", 50)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 150)
    path, rng = tmp_path / "rows.txt", random.Random(0)
    for mark in ",\t;|" * 3:
        rows = [
            ["k", *("".join(rng.choices('a",;\t \né#', k=rng.randint(0, 5))) for _ in range(3))]
            for _ in range(30)
        ]
        text = io.StringIO()
        csv.writer(text, delimiter=mark).writerows(rows)
        path.write_bytes(text.getvalue().encode())
        found = [exact for _, exact, *_ in read(path, Wanted(range(4)), delimiter=mark)]
        assert found == [[field.strip() for field in row] for row in rows]


def test_a_late_fraction_settles_the_decimal_mark_in_any_block(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "TOP_BYTES", 32)
    path, gap = tmp_path / "rows.txt", "1;2\n" * 20
    for size in (8, 1 << 12):
        monkeypatch.setattr(blocks, "BLOCK_BYTES", size)
        path.write_text(f"{gap}1;0,5\n{gap}1;1,234\n")
        assert read(path, Wanted([0], [1]))[-1][2] == [1.234]
        for first, second, line in [("0,5", "1.234", 42), ("1.5", "0,5", 42), ("1,234", "0,5", 21)]:
            path.write_text(f"{gap}1;{first}\n{gap}1;{second}\n")
            with pytest.raises(ValueError, match=f"line {line}, column 1: .*--nodes-decimal"):
                read(path, Wanted([0], [1]))


def test_a_very_wide_table(tmp_path):
    path, width = tmp_path / "rows.txt", 30_000
    path.write_text("".join(f"n{i}," + f"{i}.5," * width + "x\n" for i in range(3)))
    found = read(path, Wanted([0, width + 1], [], range(1, width + 1)))
    assert found == [(i + 1, [f"n{i}", "x"], [], [i + 0.5] * width) for i in range(3)]


def test_a_small_file_that_unpacks_to_much_is_read_in_pieces(tmp_path):
    path, size = tmp_path / "zeros", 8 << 20
    for compress in COMPRESSORS:
        path.write_bytes(compress(bytes(size)))
        with closing(ByteStream(path)) as stream:
            tracemalloc.start()
            top = stream.peek(100)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert (top, peak < size - (2 << 20)) == (bytes(100), True)
            assert (len(stream.read(size + 1)), stream.progress()) == (size, 1)


def test_chunks_of_utf_8_split_no_character(tmp_path):
    path, text = tmp_path / "text", "a€😀é\n" * 60_000
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_bytes(text.encode(encoding))
        with closing(ByteStream(path)) as stream:
            chunks = [each.decode() for each in Decoder(stream, ReadOptions()).chunks()]
        assert (len(chunks) > 1, "".join(chunks) == text) == (True, True)
