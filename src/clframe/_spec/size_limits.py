"""Limits on the size of a request, so that one that is too large fails early and with advice."""

from math import prod

from clframe.errors import DataError

MAX_THRESHOLDS = 100_000
"""The most thresholds in a grid, and the most edges of calibration bins."""
MAX_CLASSES = 10_000
MAX_RESULT_ROWS = 50_000_000
MAX_REPEATED_ROWS = 500_000_000
"""The most rows to work through, when each counts once for every window that holds it."""
MAX_BATCH_ROWS = 100_000_000
"""The most rows to take out of an engine, such as Spark or DuckDB, at one time."""
MAX_LAZY_ROWS = 250_000_000
"""The most rows of a lazy polars frame to load into memory."""

_WHAT_HOLDS_ROWS = "Ranking metrics, at=, cluster= and intervals of score metrics hold"
_RANK_FROM_COUNTS_ADVICE = (
    "rank from counts, which has no such limit: call sweep('logit'), and then "
    "report(metrics='roc_auc') on that table."
)


def refuse_huge_result(**factors: int) -> None:
    """Refuse a table with too many rows. Their number is the product of the factors.

    The keywords, as in `slices=200, thresholds=101`, name the factors in the error message.
    """
    n_rows = prod(factors.values())
    if n_rows > MAX_RESULT_ROWS:
        product = " x ".join(f"{n:,} {name.replace('_', ' ')}" for name, n in factors.items())
        raise DataError(
            f"The result would have {n_rows:,} rows ({product}); the limit is {MAX_RESULT_ROWS:,}. "
            "Use fewer keys in by=, a longer every=, a shorter period= or fewer thresholds, "
            "or filter the frame first."
        )


def refuse_huge_batch(rows: int) -> None:
    """Refuse to take more rows out of an engine than one machine is likely to hold."""
    if rows > MAX_BATCH_ROWS:
        raise DataError(
            f"{_WHAT_HOLDS_ROWS} a slice's rows on one machine: {rows:,} here, and the limit is "
            f"{MAX_BATCH_ROWS:,}. Divide them with by= or every= (without totals=). Or "
            + _RANK_FROM_COUNTS_ADVICE
        )


def refuse_huge_scan(rows: int) -> None:
    """Refuse to load more rows of a lazy frame than one machine is likely to hold."""
    if rows > MAX_LAZY_ROWS:
        raise DataError(
            f"{_WHAT_HOLDS_ROWS} every row in memory: {rows:,} here, and the limit for a lazy "
            f"frame is {MAX_LAZY_ROWS:,}. With about 100 bytes to spare for each, collect it "
            "first. Or " + _RANK_FROM_COUNTS_ADVICE
        )


def refuse_huge_window_overlap(repeated: int, rows: int, result: int) -> None:
    """Refuse trailing windows that repeat the rows so often that the call would run for minutes.

    `repeated` counts each of the `rows` once for every window that holds it, and `result` is the
    number of rows in the result. Work that is in proportion to either of those is always allowed.
    """
    if repeated > max(MAX_REPEATED_ROWS, 100 * rows, 10 * result):
        raise DataError(
            f"These metrics need each row in every window that holds it: {repeated:,} rows in all, "
            f"and the limit is {MAX_REPEATED_ROWS:,} or 100 times the frame. Use a longer every= "
            "or a shorter period=. Count metrics of raw rows, without cluster= or at=, have no "
            "such limit."
        )
