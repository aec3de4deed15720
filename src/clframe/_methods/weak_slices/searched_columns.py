"""The columns that `weak_slices` searches, with a code for each value and each range of values.

A *finest group* is one combination of values of all the searched columns, and is a slice of the
summary. A value's *code* is the position of the first finest group that has that value, so even a
null value has one. A range's code is that of its lowest value.

A column is searched in one of three ways:

- Text, and a column with at most 10 values, by value.
- Numbers with 11 to 100 values both by value and by range, since they may be ids or measurements.
- Numbers and times with more values by range. The scan has replaced those by their lower edges.
"""

from dataclasses import dataclass

import polars as pl

from clframe._spec.ranges import N_RANGES
from clframe._stats.summary import Summary


@dataclass(frozen=True, eq=False)
class SearchedColumn:
    """One searched column. Each series has an entry for each finest group."""

    name: str
    values: pl.Series
    value_codes: pl.Series
    """The codes of the values. With `range_codes`, a value that is a range by itself has null."""
    range_codes: pl.Series | None = None
    """The codes of the ranges, if the column is searched both by value and by range."""
    upper_edges: pl.Series | None = None
    """The upper edges, if `values` are the lower edges of ranges."""

    @property
    def codes(self) -> list[pl.Series]:
        """Return its code columns, under names that no other searched column uses."""
        return [codes for codes in (self.range_codes, self.value_codes) if codes is not None]

    @property
    def levels(self) -> list[list[str]]:
        """Return the sets of code columns that can define a group, the coarser one first."""
        names = [codes.name for codes in self.codes]
        return [names[: end + 1] for end in range(len(names))]

    @property
    def is_ordered(self) -> bool:
        """Return whether weak neighbours are joined into one range."""
        return self.range_codes is not None or self.upper_edges is not None

    def is_range(self, grouping: list[str]) -> bool:
        """Return whether these code columns use its range, and not a single value within that."""
        if self.range_codes is None:
            return False
        return self.range_codes.name in grouping and self.value_codes.name not in grouping

    def first_and_last_codes(self, groups: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
        """Return the codes of each group's lowest and highest value, or null if it has neither."""
        value_codes = groups[self.value_codes.name]
        if self.range_codes is None:
            return value_codes, value_codes
        range_codes = groups[self.range_codes.name]
        finest = pl.DataFrame({"value": self.values, "range": self.range_codes}).with_row_index()
        highest = finest.select(pl.col("index").sort_by("value").last().over("range")).to_series()
        return value_codes.fill_null(range_codes), value_codes.fill_null(
            highest.gather(range_codes)
        )


def read_searched_columns(summary: Summary, range_positions: list[int]) -> list[SearchedColumn]:
    """Return the searched columns of a summary.

    Its keys are those columns, and then an upper edge for each one at `range_positions`. If all
    upper edges of a column are null, it had too few values to be cut into ranges.
    """
    keys = [key.alias("value") for key in summary.keys.group_keys()]
    n_searched = len(keys) - len(range_positions)
    edges_by_position = dict(zip(range_positions, keys[n_searched:], strict=True))
    columns = []
    for position, values in enumerate(keys[:n_searched]):
        name = summary.plan.slicing.keys[position].name
        codes, distinct_values = _encode(values)
        codes = codes.alias(f"column_{position}")
        upper_edges = edges_by_position.get(position)
        if upper_edges is not None and upper_edges.count():
            columns.append(SearchedColumn(name, values, codes, upper_edges=upper_edges))
        elif values.dtype.is_numeric() and distinct_values.count() > N_RANGES:
            columns.append(_by_value_and_range(name, values, codes, summary))
        else:
            columns.append(SearchedColumn(name, values, codes))
    return columns


def _encode(values: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return the code of each of these values, and the distinct ones among them."""
    finest = values.to_frame().with_row_index()
    codes = finest.select(pl.col("index").first().over("value")).to_series()
    return codes, values.filter(codes == finest["index"])


def _by_value_and_range(
    name: str, values: pl.Series, codes: pl.Series, summary: Summary
) -> SearchedColumn:
    """Return a column of few numbers, with ranges that hold about equal numbers of rows."""
    finest = pl.DataFrame({"value": values, "code": codes, "n": summary.n_all_rows})
    distinct = finest.group_by("code").agg(pl.col("value").first(), pl.col("n").sum()).sort("value")
    n_rows = pl.col("n") * pl.col("value").is_not_null()
    share_below = (n_rows.cum_sum() - n_rows) / n_rows.sum()
    # The null value is in no range with others.
    range_number = pl.when(pl.col("value").is_not_null()).then((share_below * N_RANGES).floor())
    distinct = distinct.with_columns(number=range_number).select(
        "code",
        range_code=pl.col("code").first().over("number"),
        value_code=pl.when(pl.len().over("number") > 1).then("code"),
    )
    finest = finest.join(distinct, on="code", how="left", maintain_order="left")
    range_codes = finest["range_code"].alias(f"{codes.name}_range")
    return SearchedColumn(name, values, finest["value_code"].alias(codes.name), range_codes)
