import math

import polars as pl
import pytest
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from clframe._metrics.registry import METRICS
from clframe._stats.confusion import CONFUSION

CELLS = ("tp", "fp", "fn", "tn")
COUNT_METRICS = [
    metric.name for metric in METRICS if metric.statistic == CONFUSION and not metric.population
]
BINARY_METRICS = [m.name for m in METRICS if not m.multiclass_only and not m.population]


def from_counts(tp, fp, fn, tn):
    return {
        "y_true": [1] * tp + [0] * fp + [1] * fn + [0] * tn,
        "y_pred": [1] * (tp + fp) + [0] * (fn + tn),
    }


def counts(table):
    return table.select(CELLS).rows()


def one(table):
    assert len(table) == 1
    return table.row(0, named=True)


def close(expected, tolerance=1e-9):
    """Matches a number, or null where a reference gives NaN or infinity."""
    if expected is None or not math.isfinite(expected):
        return None
    return pytest.approx(expected, rel=tolerance, abs=tolerance)


def assert_same(left, right, tolerance=1e-9, **options):
    assert_frame_equal(left, right, rel_tol=tolerance, abs_tol=tolerance, **options)


def with_released_columns(table, released):
    """A report never gains a column. Other tables may, at their end."""
    return table if "tp" in released else table[:, : released.width]


def without_wider_money_bounds(table, released):
    """Both tables without the bounds that now allow for a larger miss. None may be narrower."""
    money = "^amount_(recall|missed)_(low|high)$"
    for name in released.select(money).columns:
        outwards = (table[name] - released[name]) * (1 if name.endswith("_high") else -1)
        assert (outwards >= -1e-7 * released[name].abs()).all()
        assert table[name].is_null().equals(released[name].is_null())
    return table.drop(money), released.drop(money)


@st.composite
def scored_rows(draw, min_size=1, max_size=40, scores=None):
    """Small frames with many ties, two keys, weights and amounts."""
    if scores is None:
        scores = st.sampled_from([i / 10 for i in range(11)]) | st.floats(0, 1)
    row = st.tuples(
        st.sampled_from(["a", "b", None]),
        st.integers(0, 1),
        st.integers(0, 1),
        scores,
        st.sampled_from([0.0, 0.5, 1.0, 2.0, 7.0]),
        st.integers(0, 20),
    )
    schema = {"g": str, "h": int, "y_true": int, "y_score": float, "w": float, "amount": int}
    rows = draw(st.lists(row, min_size=min_size, max_size=max_size))
    return pl.DataFrame(rows, schema=schema, orient="row")


def rows_of(frame, row, keys):
    """The raw rows behind a row of a result."""
    in_force = [key for key in keys if key in row.get("grouped_by", key).split(", ")]
    return frame.filter(pl.lit(True), *(pl.col(key).eq_missing(row[key]) for key in in_force))
