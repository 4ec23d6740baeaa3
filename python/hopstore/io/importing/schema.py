"""Makes a plan from a schema. Flags come here too, as the keys of a graph without types."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hopstore.io.importing.plan import EdgePlan, Files, NodePlan, Plan, TimeColumn
from hopstore.io.sheets.opening import expand
from hopstore.io.sheets.rows import is_position, show
from hopstore.io.sheets.sheet import ReadOptions, Role

_DECIMALS = {".": ".", "point": ".", ",": ",", "comma": ","}


class Keys:
    """One entry's keys, with checks of their types. `where` starts each message."""

    def __init__(self, values: Any, where: str, base: Path = Path()) -> None:
        self.where = where
        self._base = base
        self._asked: list[str] = []
        if not isinstance(values, Mapping):
            raise self.error(f"Expected keys with values, got {show(values)}.")
        self._values = {str(key).replace("_", "-"): value for key, value in values.items()}
        if len(self._values) < len(values):
            raise self.error(f"Expected each key once, got {show(list(values))}.")

    def error(self, problem: str) -> ValueError:
        return ValueError(f"[import] {self.where}{problem}")

    def get(self, key: str, kinds: tuple[type, ...], expected: str) -> Any:
        self._asked.append(key)
        value = self._values.get(key)
        if value is not None and type(value) not in kinds:
            raise self.error(f"Expected {key} to be {expected}, got {show(value)}.")
        return value

    def switch(self, key: str) -> bool | None:
        value: bool | None = self.get(key, (bool,), "true or false")
        return value

    def text(self, key: str) -> str | None:
        value = self.get(key, (str, int), "a name or a number")
        return None if value is None else str(value)

    def texts(self, key: str, expected: str) -> list[str] | None:
        value = self.get(key, (str, int, list, tuple), expected)
        if value is None:
            return None
        values = value if isinstance(value, list | tuple) else [value]
        if not all(type(each) in (str, int) for each in values):
            raise self.error(f"Expected {key} to be {expected}, got {show(value)}.")
        return [str(each) for each in values]

    def columns(self, key: str) -> str | None:
        values = self.texts(key, "a list of columns")
        return None if values is None else ",".join(values)

    def time(self, key: str) -> TimeColumn | None:
        column, unit, pattern = self.text(key), self.text("time-unit"), self.text("time-format")
        return None if column is None else TimeColumn(column, unit, pattern)

    def files(self, key: str, role: Role, *, is_main: bool = False) -> Files | None:
        """The options for an entry's main files need no prefix."""
        names = self.texts(key, "a file, a glob or a list of them")
        options = self._options(role, is_main=is_main)
        if not names:
            return None
        paths = [path for name in names for path in expand(name, self._base)]
        if len(set(paths)) < len(paths):
            twice = next(path for i, path in enumerate(paths) if path in paths[:i])
            raise self.error(f"Expected each file of {key} once, got {twice} twice.")
        return Files(paths, options)

    def refuse_others(self) -> None:
        for key in self._values.keys() - self._asked:
            near = difflib.get_close_matches(key, self._asked, 1)
            advice = f" Is {near[0]!r} meant?" if near else f" It takes {', '.join(self._asked)}."
            raise self.error(f"Expected a known key, got {key!r}.{advice}")

    def _options(self, role: Role, *, is_main: bool) -> ReadOptions:
        def key(name: str) -> str:
            return name if is_main and name in self._values else ReadOptions(role).flag(name)

        decimal, skip = self.text(key("decimal")), self.get(key("skip"), (int,), "a count of lines")
        if decimal is not None and decimal not in _DECIMALS:
            raise self.error(f"Expected {key('decimal')} to be point or comma, got {decimal!r}.")
        if skip is not None and skip < 0:
            raise self.error(f"Expected {key('skip')} to be a count of lines, got {skip}.")
        return ReadOptions(
            role,
            header=self.switch(key("header")),
            delimiter=self.text(key("delimiter")),
            skip=skip,
            comments=self.switch("comments"),
            encoding=self.text(key("encoding")),
            decimal=None if decimal is None else _DECIMALS[decimal],
            transposed=self.switch("transposed") if role == "edges" else None,
            indices=self.switch("features-indices") if role == "features" else None,
        )


def plan_of_flags(flags: Mapping[str, Any]) -> Plan:
    keys = Keys(flags, "")
    nodes = node_plan("node", keys, files="nodes", time="node-time")
    edges = edge_plan(("node", "to", "node"), keys, files="edges")
    if not nodes.time and not edges.time and (keys.text("time-unit") or keys.text("time-format")):
        raise keys.error("Expected --time along with --time-unit or --time-format, got none.")
    return Plan([nodes], [edges])


def plan_of_schema(path: Path) -> Plan:
    top = Keys(_load(path), f"{path}: ")
    listed = top.get("nodes", (dict,), "a mapping from each type's name to its keys") or {}
    entries = top.get("edges", (list,), "a list of edge types") or []
    top.refuse_others()

    nodes = {}
    for name, values in listed.items():
        keys = Keys(values or {}, f"{path}, nodes, {name}: ", path.parent)
        if type(name) is not str or not name:
            raise keys.error(f"Expected the type's name to be a word, got {name!r}. Quote it.")
        nodes[name] = node_plan(name, keys, files="files", time="time")
        keys.refuse_others()
    edges = []
    for number, values in enumerate(entries):
        keys = Keys(values, f"{path}, edges[{number}]: ", path.parent)
        kind = keys.texts("type", "[source type, name, destination type]") or []
        if len(kind) != 3 or not all(kind):
            raise keys.error(
                f"Expected type to be [source type, name, destination type], got {kind}."
            )
        for end in kind[::2]:
            if listed and end not in listed:
                raise keys.error(
                    f"Expected one of the node types {list(listed)}, got {end!r}. A type without "
                    f"files is listed as `{end}: {{}}`."
                )
            nodes.setdefault(end, NodePlan(end))
        edges.append(edge_plan((kind[0], kind[1], kind[2]), keys, files="files"))
        keys.refuse_others()
    if not edges:
        raise top.error("Expected at least one edge type under edges, got none.")
    return Plan(list(nodes.values()), edges)


def node_plan(name: str, keys: Keys, *, files: str, time: str) -> NodePlan:
    return NodePlan(
        name,
        files=keys.files(files, "nodes", is_main=files == "files"),
        id=keys.text("id"),
        label=keys.text("label"),
        targets=keys.columns("targets"),
        feature_columns=keys.columns("feature-columns"),
        time=keys.time(time),
        features=keys.files("features", "features"),
        features_id=keys.text("features-id"),
        split=keys.files("split", "split"),
        count=keys.get("num-nodes", (int,), "a count"),
    )


def edge_plan(kind: tuple[str, str, str], keys: Keys, *, files: str) -> EdgePlan:
    reverse = keys.get("reverse", (bool, str), "true, false or the reverse type's name")
    if (sources := keys.files(files, "edges", is_main=True)) is None:
        raise keys.error(f"Expected {files}, got none.")
    return EdgePlan(
        sources,
        kind,
        src=keys.text("src"),
        dst=keys.text("dst"),
        weight=keys.text("weight"),
        time=keys.time("time"),
        edge_features=keys.columns("edge-features"),
        undirected=bool(keys.switch("undirected")),
        reverse=f"rev_{kind[1]}" if reverse is True else reverse or None,
    )


def _load(path: Path) -> Any:
    import yaml

    class Loader(yaml.SafeLoader):
        """Refuses a repeated key, and reads 1:5 as a slice and `on` as a word, as YAML 1.2 does."""

        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            seen = set()
            for key, _ in node.value:
                if isinstance(key, yaml.ScalarNode) and key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"{key.value} twice", key.start_mark)
                seen.add(key.value if isinstance(key, yaml.ScalarNode) else None)
            return super().construct_mapping(node, deep)

    def read_plainly(loader: Loader, node: Any) -> Any:
        text = node.value
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        return int(text) if is_position(text) and text == str(int(text)) else text

    for tag in ("bool", "int", "float", "timestamp"):
        Loader.add_constructor(f"tag:yaml.org,2002:{tag}", read_plainly)
    try:
        with path.open("rb") as stream:
            return yaml.load(stream, Loader)
    except OSError as error:
        raise type(error)(f"[import] {path}: Expected a schema, got: {error.strerror}.") from None
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        problem = getattr(error, "problem", None) or getattr(error, "reason", "one nested too deep")
        raise ValueError(f"[import] {place}: Expected a schema in YAML, got: {problem}.") from None
