"""`TableDataset`, from local tables and from a fake of pyodps."""

import gzip
import inspect
import io
import pickle
import re
import socket
import sys
from contextlib import contextmanager
from multiprocessing.reduction import ForkingPickler
from operator import attrgetter
from types import ModuleType, SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest
import torch

import hopstore as hs
from hopstore.compat import graphlearn_torch as glt
from hopstore.compat.graphlearn_torch.data import Dataset, TableDataset, sort_by_in_degree

pytestmark = pytest.mark.filterwarnings(r"error:\[TableDataset\]")

LINK, BUYS = ("user", "link", "user"), ("user", "buys", "item")
URL = "odps://shop/tables/"


def edge_table(ends):
    """Its third column is not the row numbers, which are the edge ids all the same."""
    return pa.table({"src": ends[0], "dst": ends[1], "e_id": np.arange(len(ends[0]))[::-1]})


def node_table(ids, x):
    return pa.table({"id": ids, "feature": [":".join(map(repr, row)) for row in x.tolist()]})


_rng = np.random.default_rng(0)
ENDS = _rng.integers(200, size=(2, 900))
X = (_rng.normal(size=(200, 3)) * 10.0 ** _rng.integers(-8, 8, (200, 3))).astype(np.float32)
ORDER = _rng.permutation(200)
EDGES, NODES = edge_table(ENDS), node_table(ORDER, X[ORDER])


def load(edges=None, nodes=None, **options):
    edge_tables = None if edges is None else {LINK: edges}
    return TableDataset(edge_tables, None if nodes is None else {"user": nodes}, **options)


def ends_of(graph):
    """The graph's edges in the order of their ids."""
    row, col, ids, _ = graph.topo.to_coo()
    assert sorted(ids.tolist()) == list(range(len(ids)))
    return torch.stack([row, col])[:, ids.argsort()].tolist()


def check(dataset):
    assert ends_of(dataset.graph) == ENDS.tolist()
    found = dataset.node_features.cpu_get(torch.arange(len(X)))
    assert found.dtype == torch.float32 and found.tolist() == X.tolist()


def text_of(table, mark="\t", header=False, end="\n"):
    rows = [table.column_names] * header + [row.values() for row in table.to_pylist()]
    return "".join(mark.join(map(str, row)) + end for row in rows).encode()


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 64)


WRITERS = {
    "parquet": lambda table, path: pq.write_table(table, path, row_group_size=64),
    "feather": lambda table, path: feather.write_feather(table, path, chunksize=64),
    "stream": write_stream,
    "tabs": lambda table, path: path.write_bytes(text_of(table)),
    "commas": lambda table, path: path.write_bytes(text_of(table, ",")),
    "header": lambda table, path: path.write_bytes(text_of(table, ",", True, "\r\n")),
    "gzip": lambda table, path: path.write_bytes(gzip.compress(text_of(table, header=True))),
}


@contextmanager
def refused(message, error=ValueError):
    with pytest.raises(error, match=rf"^\[TableDataset\] .*{message}") as caught:
        yield
    assert not re.search(r"\s\(?--[a-z]", str(caught.value))  # The importer's flags are not ours.


@pytest.mark.parametrize("kind", WRITERS)
def test_each_format_is_told_from_its_content(kind, tmp_path, small_blocks):
    edges, nodes = tmp_path / "edges", tmp_path / "the nodes"
    WRITERS[kind](EDGES, edges)
    WRITERS[kind](NODES, nodes)
    hs.set_num_threads(4)
    check(load(edges, str(nodes), reader_threads=1))
    check(load(str(edges), nodes.as_uri(), reader_capacity=1, reader_batch_size=1))


def test_a_directory_is_read_in_the_order_of_its_names(tmp_path):
    for name, table in ("edges", EDGES), ("nodes", NODES):
        (folder := tmp_path / name).mkdir()
        cuts = np.linspace(0, len(table), len(WRITERS) + 1, dtype=int)
        for i, write in enumerate(WRITERS.values()):
            write(table[cuts[i] : cuts[i + 1]], folder / f"part-{4 * i}")  # 8 comes before 12.
            write(table[:0], folder / f"part-{4 * i + 1}")
        (folder / "_SUCCESS").write_text("done")
        (folder / ".part-0.crc").write_bytes(b"\0")
    check(load(tmp_path / "edges", tmp_path / "nodes" / "part-*"))


def test_files_may_rename_their_columns_but_not_move_them(tmp_path):
    pq.write_table(EDGES[:400], tmp_path / "a")
    pq.write_table(EDGES[400:].rename_columns(["from", "to", "key"]), tmp_path / "b")
    check(load(tmp_path, NODES))
    for names in ["dst", "src"], ["e_id", "src"]:
        pq.write_table(EDGES[400:].select(names), tmp_path / "b")
        with refused(rf"/b: Expected the order of .*/a's columns.*got \['{names[0]}', 'src'\]"):
            load(tmp_path)


def test_columns_go_by_position_with_a_warning_if_their_names_differ():
    with pytest.warns(UserWarning, match=r"suggest column 1 \('src'\) to column 0 \('dst'\)"):
        assert ends_of(load(EDGES.select(["dst", "src"])).graph) == ENDS[::-1].tolist()


def test_columns_may_have_any_type_that_holds_their_values():
    text, lists = NODES["feature"], X[ORDER].tolist()
    for id_type, features in [
        (pa.int16(), text.cast(pa.binary())),
        (pa.uint64(), text.cast(pa.large_string())),
        (pa.float64(), text.dictionary_encode()),
        (pa.string(), pa.array(lists)),
        (pa.int32(), pa.array(lists, pa.list_(pa.float32(), 3))),
    ]:
        edges = pa.table({name: EDGES[name].cast(id_type) for name in ("src", "dst")})
        nodes = pa.table({"id": NODES["id"].cast(id_type), "x": features, "note": [None] * 200})
        check(load(edges.to_batches()[0], pa.Table.from_batches(nodes.to_batches(7)).to_reader()))


def test_features_are_decimals_between_colons(tmp_path):
    (path := tmp_path / "nodes").write_text("1\t+.5: 7. :1E3\n0\t0.1:2:-3e-2\n")
    assert load(None, path).node_features.feature_tensor.equal(
        torch.tensor([[0.1, 2, -3e-2], [0.5, 7, 1000]])
    )
    path.write_text("0\t1\n")
    assert load(None, path).node_features.feature_tensor.tolist() == [[1]]
    path.write_text("id,f0,f1\n0,0.5,1.5\n")
    with pytest.warns(UserWarning, match=r"one feature, from column 1 \('f0'\)") as caught:
        assert load(None, path).node_features.feature_tensor.tolist() == [[0.5]]
    assert caught[0].filename == __file__


def test_both_releases_constructors_are_offered(capsys):
    labels = torch.arange(200)[:, None]
    arguments = {LINK: EDGES}, {"user": NODES}, "cpu", None, 0.25, None, True, 2, 8, 8, labels
    late = TableDataset(edge_dir="in", node_split=([0], [1], [2]))
    assert late.graph is late.node_features is late.node_labels is None
    late.load(*arguments)
    early = TableDataset(*arguments, edge_dir="in", node_split=([0], [1], [2]))
    for dataset in early, late:
        check(dataset)
        assert (dataset.graph.mode, dataset.graph.topo.layout) == ("CPU", "CSC")
        assert dataset.node_features.split_ratio == 0.25 and dataset.val_idx.tolist() == [1]
        assert dataset.node_labels.tolist() == list(range(200))
    check(TableDataset(early.graph, early.node_features))
    check(TableDataset(graph=early.graph, node_features=early.node_features))
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("directed", [True, False])
def test_sort_func_moves_rows_and_keeps_lookups(directed):
    dataset = load(EDGES, NODES, sort_func=sort_by_in_degree, directed=directed)
    check(dataset)
    degrees = np.bincount(ENDS[int(directed)], minlength=200)
    assert dataset.node_features.feature_tensor.tolist() == (
        X[np.argsort(-degrees, kind="stable")].tolist()
    )


def test_several_tables_of_either_kind_give_types():
    items = node_table([7, 2], X[:2])
    labels, ratios = {"user": np.arange(200)}, {"item": 0.5}
    nodes = {"user": NODES, "item": items}
    dataset = TableDataset({BUYS: edge_table([[5], [7]])}, nodes, split_ratio=ratios, label=labels)
    assert ends_of(dataset.graph[BUYS]) == [[5], [7]]
    assert dataset.node_features["user"].feature_tensor.tolist() == X.tolist()
    assert dataset.node_features["item"][[7, 2]].tolist() == X[:2].tolist()
    assert [each.split_ratio for each in dataset.node_features.values()] == [0, 0.5]
    assert dataset.node_labels["user"].tolist() == list(range(200))

    dataset = TableDataset({LINK: EDGES, BUYS: EDGES[:0]}, {"user": NODES})
    assert [each.edge_count for each in dataset.graph.values()] == [900, 0]
    assert list(dataset.node_features) == ["user"]
    assert load(EDGES, NODES, label=labels).node_labels.tolist() == list(range(200))


def test_tables_may_be_empty(tmp_path):
    (tmp_path / "edges").write_text("Access denied\n")  # A header, by the rule.
    (tmp_path / "nodes").touch()
    with pytest.warns(UserWarning, match="(edges|nodes): It has no rows") as caught:
        from_files = load(tmp_path / "edges", tmp_path / "nodes")
    assert sum("no rows" in str(each.message) for each in caught) == 2
    for dataset in from_files, load(EDGES[:0], NODES[:0]):
        assert (dataset.graph.edge_count, dataset.node_features.shape) == (0, (0, 0))


@pytest.mark.parametrize("step", [3, 1 << 50])  # Ids that are looked up, and searched for.
def test_ids_with_gaps_find_their_own_rows_and_no_others(step):
    dataset = load(None, node_table(ORDER * step + 1, X[ORDER]))
    for each in dataset, pickle.loads(ForkingPickler.dumps(dataset)):
        ids = torch.tensor([[199, 0], [7, 7]])
        assert each.node_features[ids * step + 1].tolist() == X[ids.numpy()].tolist()
        for absent in 0, 2, -1, 199 * step + 2:
            with pytest.raises(IndexError, match=f"got {absent}"):
                each.node_features[torch.tensor([1, absent])]


def test_batches_of_a_table_with_gaps_have_their_nodes_rows():
    pytest.importorskip("torch_geometric")
    edges, nodes = edge_table(ENDS * 2), node_table(ORDER * 2, X[ORDER])
    with refused("indexed by node id, up to 398, got 200 labels"):
        load(edges, nodes, label=torch.arange(200))
    dataset = load(edges, nodes, label=torch.arange(399), graph_mode="CPU")
    (batch,) = glt.loader.NeighborLoader(dataset, [3, 3], torch.tensor([0, 398]), batch_size=2)
    assert len(batch.node) > 2 and batch.y.tolist() == batch.node.tolist()
    assert batch.x.tolist() == X[batch.node.cpu().numpy() // 2].tolist()


def test_a_sent_dataset_keeps_its_class_and_shares_its_memory():
    dataset = load(EDGES, NODES)
    received = pickle.loads(ForkingPickler.dumps(dataset))
    assert type(received) is TableDataset and isinstance(received, Dataset)
    check(received)
    dataset.node_features.feature_tensor[5] = 1
    assert received.node_features.cpu_get([5]).tolist() == [[1, 1, 1]]


@pytest.mark.parametrize(
    "role, text, message",
    [
        ("edges", "0\t1\n2\tx\n", "line 2, column 1: Expected a node id.*got 'x'"),
        ("edges", "x\t1\n2\t3\n", "line 1, column 0: Expected a node id.*got 'x'"),
        ("edges", "a,b\nc,d\n", r"line 2, column 0 \('a'\): Expected a node id.*got 'c'"),
        ("edges", "0,1\n-2,3\n", "line 2, column 0: .*got '-2'"),
        ("edges", "0,1\n2,1.0\n", "line 2, column 1: .*got '1.0'"),
        ("edges", "0,1\n2,9223372036854775808\n", "line 2, column 1: .*got '9223372036854775808'"),
        ("edges", "0,1\n2,\n3,4\n", "line 2, column 1: .*got an empty field"),
        ("edges", "0,1\n2,3,4\n5,6\n", "line 2, column 2: Expected 2 comma-separated fields"),
        ("edges", "0,1\n#N/A,3\n", "line 2: Expected a clear comment or a clear row"),
        ("edges", "0\n1\n", "at least 2 columns, source and destination, got 1"),
        ("edges", ",src,dst\n0,5,6\n", "without its index"),
        ("edges", "[[0, 1], [1, 2]]", "delimited text, got JSON"),
        (
            "edges",
            "%%MatrixMarket matrix coordinate pattern general\n2 2 1\n1 2\n",
            "another format",
        ),
        ("nodes", ",id,feature\n0,5,1:2\n", "without its index"),
        ("nodes", "n\t1:2\n1\t3:4\n", "line 1, column 0: .*got 'n'"),
        ("nodes", "4\t1\n5\t2\n4\t3\n", "line 3, column 0: .*id once, got '4'.*also in .*line 1,"),
        ("nodes", "0\t1:2\n1\t3\n", "line 2, column 1: Expected a list of 2 values, got 1"),
        ("nodes", "0\t1:2\n1\t3:x\n", "line 2, column 1: Expected a number.*got 'x'"),
        ("nodes", "0\t1:2\n1\t3:\n", "line 2, column 1: .*got an empty field"),
        ("nodes", "0\t1,2\n1\t3,4\n", "line 1, column 1: .*got '1,2'.*with ':' between"),
        ("nodes", "0\t1:2\n1\t3:nan\n", "line 2, column 1: Expected a finite number.*got nan"),
        ("nodes", "0\t1:2\n1\t3:1e39\n", r"line 2, column 1: .*float32 can hold, got 1e\+39"),
    ],
)
def test_bad_text_is_named_by_its_place(role, text, message, tmp_path):
    (path := tmp_path / "table").write_text(text)
    with refused(f"(?={path}).*{message}"):
        load(**{role: path})


def test_bad_values_are_named_by_their_row():
    for role, first, second, message in [
        ("edges", [0, None], [1, 2], "row 1, column 0.*got a null"),
        ("edges", [0, 1], [1, 2.5], "row 1, column 1.*got 2.5"),
        ("edges", [0, 1], [1, -2], "row 1, column 1.*got -2"),
        ("edges", [0, 1], np.array([1, 1 << 63], np.uint64), f"row 1, column 1.*got {1 << 63}"),
        ("edges", [True, False], [1, 2], "row 0, column 0.*got True"),
        ("nodes", [0, 1], ["1", None], "row 1, column 1.*Expected features, got a null"),
        ("nodes", [0, 1], [[1], [None]], "row 1, column 1.*without nulls"),
        ("nodes", [0, 1], [[1], [2, 3]], "row 1, column 1.*a list of 1 values, got 2"),
        ("nodes", [0, 1], [["1"], ["2"]], "row 0, column 1.*a list of numbers"),
    ]:
        for size in 1, 2:  # In two batches, and in one.
            batches = pa.table({"a": first, "b": second}).to_batches(size)
            with refused(rf"{role[:-1]}_tables\[.*\], {message}"):
                load(**{role: pa.Table.from_batches(batches)})


def test_bad_files_and_arguments_are_named(tmp_path):
    cut, empty = tmp_path / "cut", tmp_path / "empty"
    pq.write_table(EDGES, cut)
    cut.write_bytes(cut.read_bytes()[:-9])
    empty.mkdir()
    for call, error, message in [
        (lambda: load(cut), ValueError, "cut is incomplete"),
        (lambda: load(empty), ValueError, "empty: Expected a folder of files"),
        (lambda: load(tmp_path / "none"), FileNotFoundError, "none: "),
        (lambda: load("hdfs://edges"), ValueError, "odps://, got 'hdfs://edges'"),
        (lambda: load([[0], [1]]), TypeError, r"an Arrow table, got \[\[0\], \[1\]\]"),
        (lambda: TableDataset(str(cut)), AssertionError, "edge_tables to be a dict.*got a str"),
        (lambda: TableDataset(None, [cut]), ValueError, "node_tables to be a dict.*got a list"),
        (lambda: TableDataset({"a": cut, "b": cut}), ValueError, "edge types.*got 'a'"),
        (lambda: load(cut, graph_mode="GPU"), ValueError, "graph_mode.*got 'GPU'"),
        (lambda: load(cut, reader_threads=0), ValueError, "reader_threads.*got 0"),
    ]:
        with refused(message, error):
            call()
    with pytest.raises(TypeError, match="labels"):
        load(EDGES, labels=[0])


def test_a_failed_load_leaves_the_dataset_as_it_was():
    dataset = load(EDGES, NODES)
    for nodes, ratio in (pa.concat_tables([NODES, NODES]), 0), (NODES, 2):
        with pytest.raises(ValueError, match=r"id once|split_ratio"):
            dataset.load({LINK: EDGES[:5]}, {"user": nodes}, split_ratio=ratio, edge_dir="in")
        check(dataset)
        assert dataset.edge_dir == "out"


class FakeOdps(ModuleType):
    """Stands for `odps`, and keeps each call as (the real one's name, args, kwargs)."""

    def __init__(self):
        super().__init__("odps")
        self.tables = {("shop", "edges", None): EDGES, ("shop", "nodes", None): NODES}
        self.calls, self.readers = [], []
        self.ODPS = SimpleNamespace(
            from_global=self.noted("ODPS.from_global", lambda: "global"),
            from_environments=self.noted("ODPS.from_environments", lambda: "environment"),
        )
        self.tunnel = SimpleNamespace(TableTunnel=self.noted("tunnel.TableTunnel", self.connect))

    def noted(self, name, function):
        def call(*args, **kwargs):
            self.calls.append((name, inspect.signature(function), args, kwargs))
            return function(*args, **kwargs)

        return call

    def connect(self, odps, project):
        def create_download_session(table, partition_spec):
            return self.session(self.tables[project, table, partition_spec])

        self.entry, name = odps, "tunnel.TableTunnel.create_download_session"
        return SimpleNamespace(create_download_session=self.noted(name, create_download_session))

    def session(self, table):
        def open_arrow_reader(start, count, columns):
            assert count > 0 and start + count <= len(table)
            return self.reader(table.select(columns).slice(start, count))

        reader = self.noted("tunnel.TableDownloadSession.open_arrow_reader", open_arrow_reader)
        schema = SimpleNamespace(names=table.column_names)
        return SimpleNamespace(count=len(table), schema=schema, open_arrow_reader=reader)

    @contextmanager
    def reader(self, rows):
        self.readers.append(state := SimpleNamespace(count=len(rows), is_open=True))
        try:
            yield self.batches(rows)
        finally:
            state.is_open = False

    def batches(self, rows):
        return iter([pa.RecordBatch.from_pylist([], rows.schema), *rows.to_batches(40)])


@pytest.fixture
def offline(monkeypatch):
    def refuse(*args, **kwargs):
        pytest.fail(f"No connection may be opened, got one to {args}.")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.delenv("ODPS_ENDPOINT", raising=False)


@pytest.fixture
def pyodps(offline):
    """The real package, of which no client is made. It comes before `odps` in a test."""
    pytest.importorskip("odps.tunnel", reason="needs the odps extra")
    return sys.modules["odps"]


@pytest.fixture
def odps(offline, monkeypatch):
    monkeypatch.setitem(sys.modules, "odps", fake := FakeOdps())
    yield fake
    assert not any(each.is_open for each in fake.readers)


@pytest.mark.parametrize("threads", [1, 7])
def test_odps_rows_keep_their_order_on_any_threads(odps, threads):
    check(load(f"{URL}edges", f"{URL}nodes", reader_threads=threads))
    counts = [each.count for each in odps.readers]
    assert (len(counts), sum(counts)) == (2 * threads, len(EDGES) + len(NODES))


def test_odps_partitions_may_have_fewer_rows_than_threads(odps):
    odps.tables["shop", "edges", "day=1,at=eu"] = EDGES[:3]
    odps.tables["shop", "edges", "day=2"] = EDGES[:0]
    for tail in "day=1/at=eu", "day=1,at=eu/":
        assert ends_of(load(f"{URL}edges/{tail}").graph) == ENDS[:, :3].tolist()
    assert load(f"{URL}edges/day=2").graph.edge_count == 0


def test_the_odps_account_is_the_given_or_the_global_or_the_environments(odps, monkeypatch):
    def entry(**options):
        load(f"{URL}edges", **options)
        return odps.entry

    def without_token():
        raise TypeError("`access_id` and `secret_access_key` should be provided.")

    assert (entry(odps="given"), entry()) == ("given", "global")
    odps.ODPS.from_global = lambda: None
    assert entry() == "environment"
    with monkeypatch.context() as patch, refused("account, got none", RuntimeError):
        patch.setenv("ODPS_ENDPOINT", "")  # pyodps would take its public one.
        entry()
    for odps.ODPS.from_environments in (lambda: None), without_token:
        with refused("account, got none. Pass odps=", RuntimeError):
            entry()


def test_odps_faults_name_the_table(odps):
    odps.tables["shop", "holed", None] = pa.table({"a": [0] * 900, "b": [1] * 899 + [None]})
    odps.tables["shop", "thin", None] = EDGES.select([0])
    for url in "odps://shop/edges", URL, f"{URL}edges/day", f"{URL}edges/day=":
        with refused(f"odps://PROJECT/tables/NAME.*got '{url}'"):
            load(url)
    with refused(f"{URL}none: Expected a table that can be read, got KeyError", RuntimeError):
        load(f"{URL}none")
    with refused(f"{URL}holed, row 899, column 1 .*got a null"):
        load(f"{URL}holed")
    with refused(f"{URL}thin: Expected at least 2 columns"):
        load(f"{URL}thin")

    def broken(rows):
        yield from rows[:5].to_batches()
        raise ConnectionResetError("by the peer")

    odps.batches = broken
    with refused(f"{URL}edges: .*got ConnectionResetError: by the peer", RuntimeError):
        load(f"{URL}edges")
    odps.batches = lambda rows: iter(rows[1:].to_batches())
    with refused(f"{URL}edges: Expected 900 rows from row 0, got 899", RuntimeError):
        load(f"{URL}edges", reader_threads=1)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "odps", None)
    with refused(r"pip install 'hopstore\[odps\]'", ModuleNotFoundError):
        load(f"{URL}edges")


def test_pyodps_takes_each_call_as_the_fake_does(pyodps, odps):
    load(f"{URL}edges", reader_threads=1)
    odps.ODPS.from_global = lambda: None
    load(f"{URL}edges", reader_threads=1)

    assert len({name for name, *_ in odps.calls}) == 5
    for name, signature, args, kwargs in odps.calls:
        real = inspect.signature(attrgetter(name)(pyodps))
        bound = real.bind(*[None] * ("self" in real.parameters), *args, **kwargs).arguments
        bound.pop("self", None)
        assert bound == signature.bind(*args, **kwargs).arguments, name
    assert {"count", "schema"} <= set(dir(pyodps.tunnel.TableDownloadSession))
    assert list(pyodps.types.PartitionSpec("day=1,at=eu").values()) == ["1", "eu"]


def test_pyodps_own_schema_and_reader_serve_as_the_fakes_do(pyodps, odps):
    def session(table):
        kinds = ["bigint" if kind == pa.int64() else "string" for kind in table.schema.types]
        schema = pyodps.models.TableSchema.from_lists(
            table.column_names, kinds, ["day"], ["string"]
        )

        def open_arrow_reader(start, count, columns):
            write_stream(table.select(columns).slice(start, count), sent := io.BytesIO())
            sent.seek(0)
            reader = pyodps.tunnel.TunnelArrowReader
            return reader(schema, lambda _: sent, columns=columns, use_ipc_stream=True)

        return SimpleNamespace(count=len(table), schema=schema, open_arrow_reader=open_arrow_reader)

    odps.session = session
    check(load(f"{URL}edges", f"{URL}nodes", reader_threads=3))
