"""Chooses where work runs."""

from hopstore.blocks import waiting
from hopstore.blocks.cluster import Cluster
from hopstore.blocks.jobs import Runner
from hopstore.blocks.threads import Threads


def current() -> Runner:
    """Return the workers of the active Dask client, or else this process's threads."""
    client = waiting.active_client()
    return Threads() if client is None else Cluster(client)
