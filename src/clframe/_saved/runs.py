"""Finding distinct rows quickly, where equal rows tend to be neighbours.

A sweep repeats each slice's keys at every threshold, in one run of rows. Comparing a row with the
one before it costs far less than hashing it, so only the first row of each run is hashed. The
results are right for rows in any order, which merely have shorter runs.
"""

from collections.abc import Sequence

import polars as pl

from clframe._spec import unstable


def first_rows_of_runs(
    rows: pl.DataFrame, columns: Sequence[str], *, rising: str | None = None
) -> pl.DataFrame:
    """Return these columns of the first row of each run of neighbours that agree in them.

    If `rising` names another column, a run also ends wherever that fails to rise. Without any
    `columns` all rows agree, and the result has a constant column.
    """
    breaks = [pl.col(name).ne_missing(pl.col(name).shift()) for name in columns]
    if rising is not None:
        breaks.append((pl.col(rising) <= pl.col(rising).shift()).fill_null(True))
    starts_run = pl.any_horizontal(pl.col("position") == 0, *breaks)
    query = rows.lazy().with_row_index("position").filter(starts_run)
    return unstable.collect_by_size(query.select(columns or pl.col("position") * 0), len(rows))


def distinct_rows(rows: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    """Return each combination of these columns once, in no particular order."""
    candidates = first_rows_of_runs(rows, columns)
    return unstable.collect_by_size(candidates.lazy().unique(), len(candidates))
