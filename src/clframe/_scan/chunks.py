"""Shrinking the terms of a histogram as they stream past, so that memory follows its bins.

When rows spread evenly over more than about 60,000 groups, polars' streaming `group_by` holds many.
"""

from threading import Lock

import numpy as np
import polars as pl

_CHUNK_ROWS = 1_000_000


def merged_in_chunks(terms: pl.LazyFrame) -> pl.DataFrame:
    """With most rows of one bin merged into one: their greatest `edge` and their total `weight`.

    The other columns name the bin.
    """
    terms = terms.with_columns(bin=pl.struct(pl.exclude("edge", "weight")).hash())
    lock, held = Lock(), [pl.DataFrame(schema=terms.collect_schema())]

    def take(rows: pl.DataFrame) -> pl.DataFrame:
        chunk: list[pl.DataFrame] = []
        with lock:
            held.append(rows)
            if sum(sizes := list(map(len, held))) > max(_CHUNK_ROWS, 3 * max(sizes)):
                chunk, held[:] = held[:], []
        if chunk:
            merged = _merged(pl.concat(chunk, rechunk=True))
            with lock:
                held.append(merged)
        return rows.clear()

    terms.map_batches(take, streamable=True).collect(engine="streaming")
    return pl.concat(held).drop("bin")


def _merged(rows: pl.DataFrame) -> pl.DataFrame:
    # In numpy, because a `group_by` inside a streaming query can wait forever for a thread.
    order = np.argsort(bins := rows["bin"].to_numpy())
    bins = bins[order]
    starts = np.flatnonzero(np.r_[True, bins[1:] != bins[:-1]])
    merges = {"edge": np.maximum, "weight": np.add}
    columns = [
        pl.Series(column.name, merges[column.name].reduceat(column.to_numpy()[order], starts))
        if column.name in merges
        else column.gather(order[starts])
        for column in rows
    ]
    return pl.DataFrame(columns)
