"""`hopstore train` across hosts. Its oracle is one host with as many ranks."""

import hashlib
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from dataset_support import require, run
from host_support import network, require_network, run_hosts
from mpi_support import mpirun
from rank_support import run_ranks
from train_support import assert_one_message, fail_at_call, films, no_room, saved, with_a_nan

import hopstore as hs
from hopstore import synthetic
from hopstore.io.writer import write_dataset
from hopstore.training import inputs, loop, meeting, placement
from hopstore.training.model import Sage
from hopstore.training.spreading import Spreading
from hopstore.training.task import read_task

require("typer", "rich")

BRIEFLY = "--epochs", 2, "--fanout", "3,2", "--batch-size", 24, "--device", "cpu"
EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "train_ranks.py"
SCORES = "test_accuracy", "test_macro_f1", "val_accuracy", "best_epoch"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """Its two validation nodes leave a third rank without any, and a column needs scaling."""
    made, rows = synthetic.communities(400), np.arange(400)
    path = tmp_path_factory.mktemp("hosts") / "d.hop"
    split = {"train": rows[::9], "val": rows[1:3], "test": rows[4::9]}
    x, y = np.hstack([made.x, rows[:, None]]), np.where(rows % 10 == 0, -1, made.y)
    write_dataset(path, made.graph, x=x, y=y, split=split)
    return path


def command(comm, *args):
    """Like a launcher's rank, it has no group of torch's unless the test's hosts need one."""
    return run("train", *args)


def recorded(comm, runs):
    """Returns each run's result, each batch's digest and means, and its tables' rows."""
    results, forward, shard = [], Sage.forward, hs.Table.shard
    for args in runs:
        digests, held = [], []

        def digesting(model, batch, digests=digests):
            features = [x for i, x in batch.x.items() if model.reach.nodes[i].width]
            arrays = *batch.nodes, *batch.edge_index, *features, batch.y
            digest = hashlib.sha1(b"|".join(a.numpy().tobytes() for a in arrays)).digest()
            digests.append((digest, torch.cat([m.flatten() for m in batch.means.values()]).numpy()))
            return forward(model, batch)

        def counting(table, *args, held=held, **options):
            sharded = shard(table, *args, **options)
            held.append((len(sharded.local()), len(table)))
            return sharded

        with (
            mock.patch.object(Sage, "forward", digesting),
            mock.patch.object(hs.Table, "shard", counting),
        ):
            outcome = run("train", *args, *BRIEFLY, "--json")
        assert outcome.status == 0, outcome.err
        assert comm.rank == 0 or outcome == (0, "", "")
        results.append((json.loads(outcome.out or "{}"), digests, held))
    return results


@pytest.mark.parametrize(("hosts", "is_typed"), [((0, 1, 1), False), ((0, 1), True)])
def test_hosts_get_the_batches_and_scores_of_one_host(path, tmp_path, hosts, is_typed):
    if is_typed:  # It has no split, and only the last rank owns nodes of the last class.
        data = films()
        data["movie"].y[:5], data["movie"].y[-1] = -1, 3
        path = saved(data, tmp_path)
    variants = {
        "plain": [],
        "some": ["--remote-cache", "200" if is_typed else "8KiB"],
        "all": ["--topology", "host", "--remote-cache", "1GiB"],
        "disk": ["--cache", "8KiB"],
        "nothing": ["--cache", "8KiB", "--topology", "host"],
    }
    one_host = [own for (own,) in run_ranks(len(hosts), recorded, [[path]])]
    per_rank = run_hosts(hosts, recorded, [[path, *flags] for flags in variants.values()])
    for own, (expected, batches, _) in zip(per_rank, one_host, strict=True):
        for (name, flags), (result, digests, held) in zip(variants.items(), own, strict=True):
            assert len(batches) > 5, name
            for (digest, means), (wanted, their_means) in zip(digests, batches, strict=True):
                assert digest == wanted, name
                np.testing.assert_allclose(means, their_means, atol=1e-5)  # Hosts add up parts.
            assert [result.get(key) for key in SCORES] == [expected.get(key) for key in SCORES]
            assert len(held) == (1 if "--cache" in flags else 4 if is_typed else 2)
            assert all(rows <= -(-total // len(hosts)) for rows, total in held)

    alone = one_host[0][0]
    assert (alone["ranks"], alone["hosts"], alone["bytes_sent"]) == (len(hosts), 1, 0)
    plain, some, whole, disk, nothing = (result for result, _, _ in per_rank[0])
    assert (plain["ranks"], plain["hosts"]) == (len(hosts), 2)
    assert plain["remote_rows"] == some["remote_rows"] == whole["remote_rows"] > 0
    assert 0 == plain["cache_hit_rate"] < some["cache_hit_rate"] < whole["cache_hit_rate"]
    assert whole["cache_hit_rate"] == 1
    assert plain["bytes_sent"] > max(whole["bytes_sent"], disk["bytes_sent"])
    assert disk["bytes_sent"] > nothing["bytes_sent"] == disk["remote_rows"] == 0


def bad_input(comm, path, other_path):
    """Returns what each case printed. Only the last rank's input is bad."""
    outcomes, is_last = [], comm.rank == comm.size - 1
    for args, text in [
        ((path.parent / "absent.hop",), "absent.hop"),
        ((other_path,), "same dataset"),
        ((path, "--topology", "host"), "same topology"),
        ((path, "--remote-cache", "1KiB"), "same remote_cache"),
        ((path, "--cache", "1KiB"), "whether to use --cache"),
    ]:
        outcomes.append((command(comm, *BRIEFLY, *(args if is_last else (path,))), text))
    outcomes.append((command(comm, *BRIEFLY, other_path), "NaN or infinity in row 7"))
    # The others are then in a read of hopstore's, or have batches on the way.
    for where in [
        (hs.Graph, "shard", 1),
        (inputs, "scaler_for", 1),
        (Sage, "forward", 1),
        (torch.autograd, "backward", 2),
        (loop.Batches, "epoch", 2),
        (Sage, "forward", 3),
    ]:
        undo = fail_at_call(*where, no_room) if is_last else lambda: None
        outcomes.append((command(comm, *BRIEFLY, path), "rank 2: No room."))
        undo()
    return outcomes


def test_bad_input_on_one_host_ends_all_with_one_message(path, tmp_path):
    assert_one_message(run_hosts((0, 0, 1), bad_input, path, with_a_nan(tmp_path)))


def lose_a_rank(comm, path, inside_torch):
    if comm.rank == 2:
        where = (torch.distributed, "all_reduce") if inside_torch else (Sage, "forward")
        fail_at_call(*where, 2, lambda: os.kill(os.getpid(), signal.SIGKILL))
    return command(comm, path, *BRIEFLY)


@pytest.mark.parametrize("inside_torch", [False, True])
def test_the_others_name_a_rank_that_is_killed(path, inside_torch):
    for outcome in run_hosts((0, 1, 2), lose_a_rank, path, inside_torch, killed=[2])[:2]:
        assert (outcome.status, outcome.err.count("error: ")) == (1, 1), outcome
        assert "rank 2 has exited" in outcome.err


def without_a_launchers_store(comm, path):
    """As under mpirun. The namespaces have one interface, and their name has no address on it."""
    outcomes = []
    with mock.patch.object(hs.Communicator, "engine", "mpi"):
        opening = meeting.open_store
        for interface in ("eth7", "lo", ""):

            def open_store(comm, interface=interface):
                if comm.rank == 0 or not interface:
                    os.environ["GLOO_SOCKET_IFNAME"] = interface
                return opening(comm)

            with mock.patch("hopstore.training.parallel.open_store", open_store):
                outcomes.append(command(comm, path, *BRIEFLY))
            os.environ["GLOO_SOCKET_IFNAME"] = "eth0"
    return outcomes


def test_without_a_launchers_store_rank_0_opens_one_that_the_others_reach(path):
    require_network()
    (absent, private, found), others = run_hosts((0, 1), without_a_launchers_store, path)
    assert [outcome.status for outcome in others] == [2, 1, 0]
    assert "one of ['lo', 'eth0'], got 'eth7'" in absent.err
    assert "Expected to reach rank 0 at 127.0.0.1" in private.err
    assert "with 2 ranks on 2 hosts and gloo" in found.err
    assert [line[:14] for line in found.out.splitlines()[1:3]] == [
        "bytes sent    ",
        "cache hit rate",
    ]


def chosen_places(comm, path):
    torch.distributed.is_nccl_available = lambda: True
    reach, name, chosen = read_task(hs.open(path), 0, 1).reach, hs._core.host_name(), []
    share = reach.nodes[0].x.nbytes // comm.size
    for machine, spreading, room in [
        (comm.host, Spreading(), share),
        (comm.host, Spreading(remote_cache=4096), share),
        (0, Spreading("host", 4096), 1 << 20),
    ]:
        free = 2 * room if comm.rank == 1 else 1 << 30
        with (
            mock.patch.object(hs._core, "host_name", lambda m=machine: f"{m}{name}"),
            mock.patch.object(hs._core, "gpu_free_bytes", lambda _, free=free: free),
        ):
            placed = placement.place(reach, "auto", comm, spreading=spreading)
        x, graph = placed.reach.nodes[0].x, placed.reach.edges[0].graph
        assert x.spans_hosts and (x.cached_remote_rows > 0) == (spreading.remote_cache > 0)
        np.testing.assert_array_equal(x[np.arange(400)], reach.nodes[0].x.whole())
        chosen.append((str(placed.device), x.device, graph.device, placed.backend))
    return chosen


@pytest.mark.gpu
def test_tables_go_to_the_gpus_if_they_fit_all_and_a_sharded_graph_never(path):
    expected = [
        ("cuda:0", "cuda:0", "cpu", "nccl"),
        ("cuda:0", "cpu", "cpu", "nccl"),
        ("cuda:0", "cuda:0", "cuda:0", "gloo"),
    ]
    assert run_hosts((0, 1), chosen_places, path) == [expected] * 2


def on_gpus(comm, path):
    flags = "--fanout", 2, "--epochs", 1, "--batch-size", 24, "--lr", 0.04, "--json"
    more = [], ["--topology", "host", "--remote-cache", "4KiB"], ["--cache", "4KiB"]
    return [command(comm, path, *flags, *each) for each in more]


@pytest.mark.gpu
def test_hosts_learn_on_gpus(tmp_path):
    made = synthetic.communities(400)  # The features give the class away.
    write_dataset(tmp_path / "d.hop", made.graph, x=np.eye(8)[made.y], y=made.y)
    for outcome in run_hosts((0, 1, 1), on_gpus, tmp_path / "d.hop")[0]:
        assert outcome.status == 0 and "host memory" not in outcome.err, outcome.err
        result = json.loads(outcome.out)
        assert result["device"] == "cuda:0" and result["test_accuracy"] > 0.9


def run_example(comm):
    return runpy.run_path(EXAMPLE)["main"]()


def test_the_example_runs_on_two_hosts():
    (accuracy,) = set(run_hosts((0, 1), run_example, group=True))
    assert accuracy > 0.9


def test_mpirun_prints_one_result(path):
    status, output = mpirun((0, 1), "-m", "hopstore", "train", path, *BRIEFLY, "--json")
    assert status == 0 and output.count("with 2 ranks on 2 hosts") == 1, output
    assert output.count('"bytes_sent"') == 1, output
    result = json.JSONDecoder().raw_decode(output, output.index("{"))[0]
    assert (result["epochs"], result["hosts"]) == (2, 2) and result["bytes_sent"] > 0


def test_a_torchrun_on_each_host_prints_one_result(path):
    net = network()
    if net is None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            address, port = free.getsockname()
    else:
        address, port = net.address(0), 19999
    agents = []
    for host in range(2):
        launcher = "-m", "torch.distributed.run", "--nnodes", 2, "--node-rank", host
        where = "--master-addr", address, "--master-port", port, "--local-addr", address
        args = *launcher, *where, "-m", "hopstore", "train", path, *BRIEFLY, "--json"
        own = {"GLOO_SOCKET_IFNAME": "eth0" if net else "lo", "HOPSTORE_TIMEOUT": "100"}
        agents.append(
            subprocess.Popen(
                [*(net.hosts[host].prefix if net else []), sys.executable, *map(str, args)],
                env=os.environ | own | ({} if net else {"HOPSTORE_HOST_ID": str(host)}),
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
        )
    try:
        (out, err), (other_out, other_err) = (agent.communicate(timeout=200) for agent in agents)
    finally:
        for agent in agents:
            agent.terminate()  # It ends its rank too.
            agent.wait()
    assert [agent.returncode for agent in agents] == [0, 0], err + other_err
    result = json.loads(out)
    assert (result["epochs"], result["hosts"], other_out) == (2, 2, "") and result["bytes_sent"] > 0
    assert (err + other_err).count("on the CPU with 2 ranks on 2 hosts and gloo") == 1
