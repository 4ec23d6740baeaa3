"""The names of node and edge types."""

from typing import Any, TypeAlias

NodeType: TypeAlias = str
EdgeType: TypeAlias = tuple[str, str, str]

TensorDataType: TypeAlias = Any
"""A tensor or a NumPy array."""

NodeLabel: TypeAlias = TensorDataType | dict[NodeType, TensorDataType]
NodeIndex: TypeAlias = TensorDataType | dict[NodeType, TensorDataType]
InputNodes: TypeAlias = TensorDataType | tuple[NodeType, TensorDataType]
NumNeighbors: TypeAlias = list[int] | dict[EdgeType, list[int]]


def as_str(type: NodeType | EdgeType) -> str:
    return type if isinstance(type, str) else "__".join(type)


def reverse_edge_type(etype: EdgeType) -> EdgeType:
    """Swap the ends. Between two types of node, the relation gains or loses `rev_`."""
    source, relation, destination = etype
    if source != destination:
        relation = relation[4:] if relation.startswith("rev_") else f"rev_{relation}"
    return destination, relation, source
