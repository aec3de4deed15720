"""A frame as the reference, whose columns need not have the types of the frame's."""

from datetime import UTC, datetime

import polars as pl
import pytest

import clframe
from clframe._backends.frames import table_to_polars

ROWS = pl.DataFrame(
    {
        "y_true": [1, 0, 1],
        "y_score": [0.7, 0.1, 0.2],
        "g": ["a", "a", "b"],
        "t": datetime(2025, 3, 1, 23),
        "unused": [1, 2, 3],
    }
)
OTHER_TYPES = {
    "float32": pl.col("y_score").cast(pl.Float32),
    "boolean labels": pl.col("y_true") == 1,
    "float labels": pl.col("y_true") * 1.0,
    "unused text": pl.col("unused").cast(pl.String),
    "unused zone": pl.col("t").dt.replace_time_zone("UTC"),
}


def recalls(place, frame, reference, **options):
    model = clframe.evaluate(place(frame))
    table = model.explain_change(place(reference), threshold=0.7, metric="recall", **options)
    return table_to_polars(table).select(*options.values(), "before", "after").rows()


@pytest.fixture(params=[pl.DataFrame.clone, pl.DataFrame.lazy, pl.DataFrame.to_pandas])
def place(request):
    return request.param


def assert_either_side_may_differ(place, change):
    other = ROWS.with_columns(OTHER_TYPES[change])
    assert recalls(place, ROWS, other) == recalls(place, other, ROWS) == [(0.5, 0.5)]


def assert_a_zone_on_one_side_is_refused(place):
    zoned = ROWS.with_columns(t=datetime(2025, 2, 1, 23, tzinfo=UTC))
    with pytest.raises(clframe.SchemaError, match=r"in the reference frame. Give both one type"):
        clframe.evaluate(place(ROWS)).monitor(place(zoned), every="1d", time="t")


@pytest.mark.parametrize("change", OTHER_TYPES)
def test_another_type(place, change):
    assert_either_side_may_differ(place, change)


@pytest.mark.parametrize("change", OTHER_TYPES)
def test_another_type_in_an_engine(load, change):
    assert_either_side_may_differ(load, change)


def test_naive_times_beside_zoned_ones(place):
    assert_a_zone_on_one_side_is_refused(place)


def test_naive_times_beside_zoned_ones_in_an_engine(load):
    assert_a_zone_on_one_side_is_refused(load)


def test_an_enum_with_one_more_value(place):
    frame = ROWS.cast({"g": pl.Enum(["b", "a"])})
    reference = pl.concat([ROWS, ROWS[:1].with_columns(g=pl.lit("c"))])
    actual = recalls(place, frame, reference.cast({"g": pl.Enum(["b", "a", "c"])}), by="g")
    assert sorted(actual[:3]) == [("a", 1, 1), ("b", 0, 0), ("c", 1, None)]
