"""A dataset is whole or absent, whatever happens to its writer."""

import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from dataset_support import contents, edge_list, require, run_import, write_random

import hopstore as hs
from hopstore.io import staging
from hopstore.io.folder import Folder
from hopstore.io.verify import find_damage

require("typer", "rich", "pyarrow")

# Imports for real, and sends itself a signal after the given call of a function.
INTERRUPTED_IMPORT = """
import os, pathlib, signal, sys
from hopstore.cli import main
from hopstore.io import staging

function, count, name, exchange, *args = sys.argv[1:]
if exchange == "False":
    staging._exchange = lambda first, second: False
owner = {"fsync": os, "rename": pathlib.Path}.get(function, staging)
original, calls = getattr(owner, function), []

def interrupted(*arguments):
    calls.append(original(*arguments))
    if len(calls) == int(count):
        os.kill(os.getpid(), getattr(signal, name))
    return calls[-1]

setattr(owner, function, interrupted)
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(main(args))
"""
NEW_EDGES = [(1, 2), (2, 3), (3, 1)]


def interrupted_import(folder, function, count, name="SIGKILL", exchange=True):
    (folder / "edges.txt").write_text("1 2\n2 3\n3 1\n")
    args = [function, count, name, exchange, "import", folder / "out.hop"]
    command = [sys.executable, "-c", INTERRUPTED_IMPORT, *args, "--edges", folder / "edges.txt"]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True)


def names(folder):
    return sorted(each.name for each in folder.iterdir())


@pytest.fixture(params=["exchange", "two renames"])
def any_file_system(request, monkeypatch):
    if request.param == "two renames":
        monkeypatch.setattr(staging, "_exchange", lambda first, second: False)


@pytest.mark.parametrize("existing", [False, True])
@pytest.mark.parametrize(
    ("function", "count"), [("_claim", 1), ("fsync", 2), ("_sync", 1), ("_publish", 1)]
)
def test_a_killed_import_leaves_the_old_dataset_or_the_new(tmp_path, existing, function, count):
    out = tmp_path / "out.hop"
    if existing:
        write_random(out)
    before = contents(out) if existing else None

    assert interrupted_import(tmp_path, function, count).returncode == -signal.SIGKILL

    if function == "_publish":
        assert edge_list(hs.open(out)) == NEW_EDGES
    elif existing:
        assert contents(out) == before
    else:
        with pytest.raises(FileNotFoundError):
            hs.open(out)
    assert run_import(tmp_path, edges="5 6\n").status == 0
    assert edge_list(hs.open(out)) == [(5, 6)]
    assert names(tmp_path) == ["edges.txt", "out.hop"]


def test_a_kill_between_two_renames_keeps_the_old_dataset(tmp_path):
    out = tmp_path / "out.hop"
    write_random(out)
    before = contents(out)

    killed = interrupted_import(tmp_path, "rename", 1, exchange=False)

    assert killed.returncode == -signal.SIGKILL
    assert not out.exists()
    assert hs.open(out).num_nodes == 50
    with pytest.raises(RuntimeError, match="fails too"), staging.staged(out):
        raise RuntimeError("The next writer fails too.")
    assert contents(out) == before
    assert names(tmp_path) == ["edges.txt", "out.hop"]


@pytest.mark.parametrize(("function", "exchange"), [("fsync", True), ("rename", False)])
def test_ctrl_c_exits_130_and_cleans_up(tmp_path, function, exchange):
    write_random(tmp_path / "out.hop")
    before = contents(tmp_path / "out.hop")

    done = interrupted_import(tmp_path, function, 1, "SIGINT", exchange)

    assert (done.returncode, done.stderr.strip()) == (130, "")
    assert contents(tmp_path / "out.hop") == before
    assert names(tmp_path) == ["edges.txt", "out.hop"]


def test_a_write_that_runs_out_of_room_keeps_the_old_dataset(tmp_path):
    out, edges = tmp_path / "out.hop", tmp_path / "edges.txt"
    write_random(out)
    before = contents(out)
    edges.write_text("".join(f"{i} {i + 1}\n" for i in range(20_000)))
    code = (
        "import resource, sys; from hopstore.cli import main; from hopstore.io.draft import Draft\n"
        "start = Draft.array\n"
        "def limited(*args):\n"
        "    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))\n"
        "    return start(*args)\n"
        "Draft.array = limited; sys.exit(main())"
    )

    command = [sys.executable, "-c", code, "import", out, "--edges", edges]
    done = subprocess.run(command, capture_output=True, text=True)

    assert done.returncode == 2
    assert done.stderr == f"error: [write] {out}: Could not write the dataset: File too large.\n"
    assert contents(out) == before
    assert names(tmp_path) == ["edges.txt", "out.hop"]


def test_a_writer_spares_the_workspace_of_a_live_one(tmp_path):
    out = tmp_path / "out.hop"
    write_random(tmp_path / "slow.hop", num_nodes=30)
    with staging.staged(out) as folder:
        for name, content in contents(tmp_path / "slow.hop").items():
            (folder / name).write_bytes(content)
        assert run_import(tmp_path, edges="1 2\n").status == 0

    assert hs.open(out).num_nodes == 30
    assert find_damage(out) == []


@pytest.mark.parametrize("inside", [None, "notes.txt", "manifest.json"])
def test_a_target_that_is_no_dataset_is_refused(tmp_path, inside):
    precious = tmp_path / "out.hop" / inside if inside else tmp_path / "out.hop"
    precious.parent.mkdir(exist_ok=True)
    precious.write_text("{}")

    outcome = run_import(tmp_path, edges="1 2\n")

    assert outcome.status == 2
    assert "left as it is" in outcome.err
    assert precious.read_text() == "{}"


def test_a_dataset_with_a_users_file_in_it_is_refused(tmp_path):
    write_random(tmp_path / "out.hop")
    (tmp_path / "out.hop" / "model.pt").touch()
    with pytest.raises(FileExistsError, match=r"holds 'model\.pt'"):
        write_random(tmp_path / "out.hop")


def test_an_empty_folder_a_damaged_dataset_and_a_link_are_written(tmp_path, any_file_system):
    out = tmp_path / "out.hop"
    out.mkdir()
    write_random(out)
    (out / "manifest.json").write_text("damaged")
    (tmp_path / "link.hop").symlink_to(out)

    write_random(tmp_path / "link.hop", num_nodes=30)

    assert hs.open(out).num_nodes == 30
    assert (tmp_path / "link.hop").is_symlink()
    assert names(tmp_path) == ["link.hop", "out.hop"]


def test_a_reader_keeps_the_dataset_that_it_opened(tmp_path, any_file_system):
    given = write_random(tmp_path / "out.hop")
    ds = hs.open(tmp_path / "out.hop")

    write_random(tmp_path / "out.hop", seed=1)

    np.testing.assert_array_equal(ds.x.local(), given["x"])
    assert ds.ids.tolist() == given["ids"]


@pytest.mark.parametrize("step", range(9))
def test_a_swap_at_any_step_of_open_mixes_no_files(tmp_path, monkeypatch, step):
    out = tmp_path / "out.hop"
    write_random(out)
    original, calls, given = Folder.map, [], {}

    def map_after_swap(folder, entry):
        if len(calls) == step:
            given.update(write_random(out, seed=1))  # Same sizes, so only the values can tell.
        calls.append(entry)
        return original(folder, entry)

    monkeypatch.setattr(Folder, "map", map_after_swap)
    ds = hs.open(out)

    np.testing.assert_array_equal(ds.x.local(), given["x"])
    assert edge_list(ds)[0] == (given["ids"][given["src"][0]], given["ids"][given["dst"][0]])


def test_racing_writers_all_finish_and_one_dataset_remains(tmp_path, any_file_system):
    out, written = tmp_path / "out.hop", []

    def write_often(seed):
        written.extend(write_random(out, seed=seed) for _ in range(8))

    writers = [threading.Thread(target=write_often, args=(seed,)) for seed in range(3)]
    for each in writers:
        each.start()
    for each in writers:
        each.join()

    assert len(written) == 24
    assert find_damage(out) == []
    assert names(tmp_path) == ["out.hop"]
