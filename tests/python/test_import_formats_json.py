"""Features from JSON that maps an id to a list."""

import gzip
import json

import numpy as np
import pytest
from dataset_support import imported, refusal, require

require("pyarrow")

from formats_support import read, small_batches  # noqa: E402, F401

from hopstore.io.sheets import json_lists  # noqa: E402

pytestmark = pytest.mark.usefixtures("small_batches")


def test_random_objects_are_read_as_the_standard_library_reads_them(tmp_path):
    rng = np.random.default_rng(0)
    for seed in range(24):
        keys = ["".join(rng.choice(list('a]},:"\\é😀 '), 3)) + str(i) for i in range(12)]
        lists = [rng.integers(999, size=rng.integers(20)) for _ in keys]
        lists = [(each / 7 - 9 if seed % 4 == 0 else each).tolist() for each in lists]
        text = json.dumps(
            dict(zip(keys, lists, strict=True)),
            indent=[None, 2, "\t"][seed % 3],
            ensure_ascii=seed % 2 == 0,
        )
        content = f"\n{text}\r\n".encode(["utf-8", "utf-8-sig", "utf-16"][seed // 8])
        content = gzip.compress(content) if seed % 5 == 0 else content

        found = read(tmp_path, content, "features", indices=seed % 4 != 0)

        assert found == {"id": keys, "features": lists}


def test_lists_are_indices_or_values(tmp_path):
    for text, flags, x, warns in [
        ('{"1": [2, 0, 2], "0": []}', [], [[0, 0, 0], [1, 0, 1]], False),
        ('{"1": [2], "0": [0]}', [], [[1, 0, 0], [0, 0, 1]], True),
        ('{"1": [0.5, 1], "0": [2, 1e1]}', [], [[2, 10], [0.5, 1]], False),
        ('{"1": [1, 1], "0": [0, 1]}', ["--no-features-indices"], [[0, 1], [1, 1]], False),
        ('{"1": [1, 1], "0": [0, 1]}', ["--features-indices"], [[1, 1], [0, 1]], False),
    ]:
        dataset, outcome = imported(tmp_path, *flags, edges="0 1\n", features=text)
        assert dataset.x.whole().tolist() == x
        assert ("--no-features-indices" in outcome.err) == warns


def test_faults_are_named_by_line_and_character(tmp_path, monkeypatch):
    monkeypatch.setattr(json_lists, "MAX_ENTRY_CHARACTERS", 200)
    start = '{"0": [1, 2, 3], "1": [4],\n"2": [5, 6], "3": [7], "4": [8],\n'
    for text, said in [
        (start + ' "5": [1, 2.5]}', "line 3, character 11: Expected the index of a feature"),
        (start + ' "5": [1, NaN]}', "line 3, character 11: Expected a number or ']', got 'NaN"),
        (start + ' "5": [1,, 2]}', "line 3, character 10: Expected a number, got nothing"),
        (start + ' "5": [1 2]}', "line 3, character 8: Expected a number, got '1 2'"),
        (start + ' "5": {"a": 1}}', "line 3, character 7: Expected a list of numbers"),
        (start + ' "\\ud800": [1]}', "line 3, character 3: Expected an id with valid escapes"),
        (start + "}", "line 3, character 1: Expected an id in double quotes"),
        (start + '"5": []}\n{"6": []}', "line 4, character 1: Expected the end of the file"),
        (start + f'"5": {[1] * 999}}}', "at most 200 characters"),
        (start + '"1": [9]}', "row 5, column 0 ('id'): Expected each node id once"),
        ('{"0": [0, 1], "1": [1, 1]}', "--features-indices"),
        ("[[0, 1], [1, 0]]", "line 1, character 1: Expected an object"),
        ("{}", "Expected at least one row"),
    ]:
        assert said in refusal(tmp_path, edges="0 1\n", features=text)
