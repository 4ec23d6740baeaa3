"""The counters of a table that stays on disk."""

from typing import NamedTuple


class CacheStats(NamedTuple):
    """Counts since the table was opened, over all threads and processes that share its cache.

    Attributes:
        hits, misses: Ids whose rows came from the cache, and from the file.
        reads, bytes_read: What was asked of the file for the misses. Neighbours share a read.
        rows, capacity: The rows that the cache holds now, and at most.
        nbytes: The most memory that it takes, with its index.
    """

    hits: int
    misses: int
    reads: int
    bytes_read: int
    rows: int
    capacity: int
    nbytes: int

    @property
    def hit_rate(self) -> float:
        """The share of ids that were hits; 0 before the first gather."""
        return self.hits / max(self.hits + self.misses, 1)
