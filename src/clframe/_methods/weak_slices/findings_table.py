"""The table of `weak_slices`: the findings of a search, with weak neighbours joined.

Here a finding has two columns for each searched column: `first_<i>` and `last_<i>`, the codes of
its lowest and its highest value or range. They are null if the column is not part of the finding.
"""

import numpy as np
import polars as pl

from clframe._call.assembly import assemble
from clframe._inference import notes
from clframe._methods.weak_slices.errors_by_group import SUMS
from clframe._methods.weak_slices.searched_columns import SearchedColumn
from clframe._methods.weak_slices.slice_search import OTHER_SIZE, ROW_COUNTS, SIZE
from clframe._spec.schema import Schema

SCHEMA = Schema(
    "weak_slices",
    ("n", "value", "rest", "p_value", "q_value", "excess_errors", "slice", "notes"),
    identifying_columns=("n", "slice", "value", "rest"),
)


def join_neighbours(findings: pl.DataFrame, columns: list[SearchedColumn]) -> pl.DataFrame:
    """Return the findings, with each run of neighbouring values or ranges as one."""
    for position, column in enumerate(columns):
        first, last = column.first_and_last_codes(findings)
        findings = findings.with_columns(
            first.alias(f"first_{position}"), last.alias(f"last_{position}")
        )
    for position, column in enumerate(columns):
        if column.is_ordered:
            findings = _join_runs(findings, column, position)
    return findings


def _join_runs(findings: pl.DataFrame, column: SearchedColumn, position: int) -> pl.DataFrame:
    """Return the findings, joined where they differ only by adjacent values of this column.

    A joined finding has the sums of its parts, and the smallest of their p- and q-values.
    """
    first, last = f"first_{position}", f"last_{position}"
    other_codes = findings.select(r"^(first|last)_\d+$").drop(first, last).columns
    # Neighbours differ in rank by 1. A null value has no rank, and so no neighbour.
    ranks = column.values.rank("dense").cast(pl.Int64)
    findings = findings.with_columns(
        first_rank=ranks.gather(findings[first]), last_rank=ranks.gather(findings[last])
    )
    findings = findings.sort(*other_codes, "first_rank", -pl.col("last_rank"))
    # A value that stands out within a weak range is a finding beside it, and must not count twice.
    rank_reached = pl.col("last_rank").cum_max().shift().over(other_codes or pl.lit(0))
    findings = findings.with_columns(
        is_inside=(pl.col("last_rank") <= rank_reached).fill_null(False)
    )

    same_in_run = [*other_codes, "is_inside"]
    continues_run = pl.all_horizontal(
        pl.col("first_rank") == pl.col("last_rank").shift() + 1,
        *(pl.col(name).eq_missing(pl.col(name).shift()) for name in same_in_run),
    )
    return (
        findings.sort(*same_in_run, "first_rank")
        .group_by(run=(~continues_run.fill_null(False)).cum_sum(), maintain_order=True)
        .agg(
            pl.col(*other_codes, first).first(),
            pl.col(last).last(),
            pl.col(*SUMS, *ROW_COUNTS).sum(),
            pl.col("p_value", "q_value").min(),
        )
    )


def result_table(
    findings: pl.DataFrame,
    columns: list[SearchedColumn],
    class_keys: list[pl.Series],
    *,
    higher_is_better: bool,
    worst_loss: float,
) -> pl.DataFrame:
    """Return the table for findings that are set against all other rows, the most errors first.

    `class_keys` has the column `class_label`, if the search was of one class. For a mean loss,
    `wrong` is in units of `worst_loss`, so multiplying by that restores the metric's scale.
    """
    n_rows, n_unlabelled, n_unscored = (findings[name].to_numpy() for name in ROW_COUNTS)
    note_bits = notes.bits_where(
        unlabelled=notes.are_labels_scarce(n_unlabelled, n_rows), unscored=n_unscored > 0
    )
    keys = [key.gather(np.zeros(len(findings), int)) for key in class_keys]
    conditions = []
    for position, column in enumerate(columns):
        first, last = findings[f"first_{position}"], findings[f"last_{position}"]
        keys.append(column.values.gather(first).alias(column.name))
        condition = pl.lit(f"{column.name}=") + _describe(column, first, last)
        conditions.append(pl.when(first.is_not_null()).then(condition))

    numerator = "right" if higher_is_better else "wrong"
    wrong_at_other_rate = SIZE * pl.col("other_wrong") / OTHER_SIZE
    figures = findings.select(
        n=n_rows,
        notes=notes.bits_to_text(note_bits),
        value=pl.col(numerator) / SIZE * worst_loss,
        rest=pl.col(f"other_{numerator}") / OTHER_SIZE * worst_loss,
        p_value="p_value",
        q_value="q_value",
        excess_errors=(pl.col("wrong") - wrong_at_other_rate) * worst_loss,
        slice=pl.concat_str(conditions, separator=", ", ignore_nulls=True),
    )
    table = assemble(SCHEMA, keys, np.arange(len(findings)), more=(), **figures.to_dict())
    table = table.insert_column(0, table.drop_in_place("slice"))
    return table.sort("excess_errors", "slice", descending=[True, False])


def _describe(column: SearchedColumn, first: pl.Series, last: pl.Series) -> pl.Expr:
    """Return each finding's value or range in one column as text, such as "[10.0, 25.0)"."""
    lowest = column.values.gather(first)
    if column.upper_edges is None:
        highest = column.values.gather(last)
        is_one_value = lowest.eq_missing(highest)
    else:
        highest = column.upper_edges.gather(last)
        is_one_value = highest.is_null()
    # A range of floats ends before its upper edge, and any other range ends at its last value.
    bracket = ")" if column.upper_edges is not None and highest.dtype.is_float() else "]"
    interval = "[" + _as_text(lowest) + ", " + _as_text(highest) + bracket
    return pl.when(is_one_value).then(_as_text(lowest)).otherwise(interval)


def _as_text(values: pl.Series) -> pl.Expr:
    """Return the values as a literal column of text, with "null" for a missing one."""
    if values.dtype == pl.Duration:
        values = values.dt.to_string("polars")
    elif values.dtype == pl.Binary:
        values = values.bin.encode("hex")
    return pl.lit(values.cast(pl.String).fill_null("null"))
