"""How large a request may be."""

from math import prod

from clframe.errors import DataError

MAX_THRESHOLDS = 100_000
MAX_CLASSES = 10_000
MAX_RESULT_ROWS = 50_000_000
MAX_REPEATED_ROWS = 500_000_000
MAX_BATCH_ROWS = 100_000_000
MAX_LAZY_ROWS = 250_000_000

_HOLD_ROWS = "Ranking metrics, at=, cluster= and intervals of score metrics hold"
_FROM_COUNTS = (
    "rank from counts, which has no such limit: call sweep('logit'), and then "
    "report(metrics='roc_auc') on that table."
)


def refuse_huge_result(**factors: int) -> None:
    """Stop before building a table of `slices=..., thresholds=...` rows that is over the limit."""
    rows = prod(factors.values())
    if rows > MAX_RESULT_ROWS:
        product = " x ".join(f"{n:,} {name.replace('_', ' ')}" for name, n in factors.items())
        raise DataError(
            f"The result would have {rows:,} rows ({product}); the limit is {MAX_RESULT_ROWS:,}. "
            "Use fewer keys in by=, a longer every=, a shorter period= or fewer thresholds, "
            "or filter the frame first."
        )


def refuse_huge_batch(rows: int) -> None:
    """Stop before taking more rows out of an engine than one machine is likely to hold."""
    if rows > MAX_BATCH_ROWS:
        raise DataError(
            f"{_HOLD_ROWS} a slice's rows on one machine: {rows:,} here, and the limit is "
            f"{MAX_BATCH_ROWS:,}. Divide them with by= or every= (without totals=). Or "
            + _FROM_COUNTS
        )


def refuse_huge_scan(rows: int) -> None:
    """Stop before loading more rows of a lazy frame than one machine is likely to hold."""
    if rows > MAX_LAZY_ROWS:
        raise DataError(
            f"{_HOLD_ROWS} every row in memory: {rows:,} here, and the limit for a lazy frame is "
            f"{MAX_LAZY_ROWS:,}. With about 100 bytes to spare for each, collect it first. Or "
            + _FROM_COUNTS
        )


def refuse_huge_window_overlap(repeated: int, rows: int, result: int) -> None:
    """Stop before trailing windows take the rows so many times that it would run for minutes."""
    if repeated > max(MAX_REPEATED_ROWS, 100 * rows, 10 * result):
        raise DataError(
            f"These metrics need each row in every window that holds it: {repeated:,} rows in all, "
            f"and the limit is {MAX_REPEATED_ROWS:,} or 100 times the frame. Use a longer every= "
            "or a shorter period=. Count metrics of raw rows, without cluster= or at=, have no "
            "such limit."
        )
