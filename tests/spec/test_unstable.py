"""What polars marks as unstable is used in one module, and each use is named here."""

import re
from pathlib import Path

import polars as pl
import pytest

from clframe import DataError
from clframe._spec import unstable

_NAMES = r"Categories\.|Int128|concat_arr|bin_intervals|build_side|Frame\(.*height=|io_source"


def test_no_other_module_uses_them():
    files = Path(unstable.__file__).parents[1].rglob("*.py")
    assert [f.name for f in files if re.search(_NAMES, f.read_text("utf-8"))] == ["unstable.py"]


def test_categories_random_gives_codes_from_zero():
    pl.Series(["x", "y"], dtype=pl.Categorical)
    assert pl.Series(["z"]).cast(unstable.private_categorical()).to_physical().to_list() == [0]


def test_int128_holds_both_kinds_of_wide_integer():
    both = pl.concat(
        pl.Series([n], dtype=d).cast(unstable.WIDEST_INTEGER)
        for n, d in ((-1, pl.Int64), (2**64 - 1, pl.UInt64))
    )
    assert both.to_list() == [-1, 2**64 - 1]


def test_concat_arr_keeps_nulls_in_their_places():
    frame = pl.DataFrame({"a": [1, None], "b": [3, 4]})
    assert frame.select(unstable.concat_to_array(["a", "b"]))["a"].to_list() == [[1, 3], [None, 4]]


def test_height_gives_rows_without_columns():
    assert unstable.frame_with_height(3).select(pl.int_range(pl.len())).height == 3


def test_register_io_source_gives_parts_in_order_and_keeps_the_type_of_an_error():
    def parts(rows):
        yield from (rows.head(1), rows.slice(1))
        if rows["a"].has_nulls():
            raise DataError("a gap")

    table = unstable.map_whole_frame_in_parts(pl.LazyFrame({"a": [1, 2, 3]}), parts)
    assert table.collect().to_dict(as_series=False) == {"a": [1, 2, 3]}
    with pytest.raises(DataError, match="a gap"):
        unstable.map_whole_frame_in_parts(pl.LazyFrame({"a": [1, None]}), parts).collect()
