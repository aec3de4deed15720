"""Summing into many groups in memory that follows the groups.

Past about 60,000 groups, polars' streaming `group_by` holds a share of every row that it has seen.
"""

from collections.abc import Callable
from threading import Lock
from typing import TypeAlias, cast

import polars as pl

from clframe._spec.types import AnyFrame

Summed: TypeAlias = Callable[[AnyFrame], AnyFrame]
"""An aggregation that keeps its columns, and gives the same when some rows are summed first."""

_CHUNK_ROWS = 1_000_000


def summed_in_chunks(terms: pl.LazyFrame, summed: Summed) -> pl.DataFrame:
    lock, held = Lock(), [pl.DataFrame(schema=terms.collect_schema())]

    def merged(chunk: list[pl.DataFrame]) -> pl.DataFrame:
        # A streaming query inside this one could wait forever for a thread.
        return cast(pl.DataFrame, summed(pl.concat(chunk).lazy()).collect(engine="in-memory"))

    def take(rows: pl.DataFrame) -> pl.DataFrame:
        chunk = []
        with lock:
            held.append(rows)
            if sum(sizes := list(map(len, held))) > max(_CHUNK_ROWS, 3 * max(sizes)):
                chunk, held[:] = held[:], []
        if chunk:
            sums = merged(chunk)
            with lock:
                held.append(sums)
        return rows.clear()

    terms.map_batches(take, streamable=True).collect(engine="streaming")
    return merged(held)
