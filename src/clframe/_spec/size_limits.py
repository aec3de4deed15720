"""How large a request may be."""

from math import prod

from clframe.errors import DataError

MAX_THRESHOLDS = 100_000
MAX_CLASSES = 10_000
MAX_RESULT_ROWS = 50_000_000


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
