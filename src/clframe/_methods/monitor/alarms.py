"""The last step of `monitor`, which settles each status from the rows of all batches.

`table` has the rows of the result, and `alternatives` has for each of them the columns that
`statuses.py` left to settle it. A *family* is the rows that share an error rate: those of one
metric in one window, over all slices and models. With totals, each value of `grouped_by` has
families of its own.

A row has an alarm if its own q-value is significant, or else if a cumulative sum over its windows
so far has passed its threshold. An alarm of the second kind has the note `lasting`.
"""

from typing import Literal

import numpy as np
import polars as pl

from clframe._call.call import Provisional
from clframe._inference import notes
from clframe._inference.significance import q_values
from clframe._methods.monitor import cumulative_sum
from clframe._spec.schema import GROUPED_BY, MODEL
from clframe._spec.types import Array

_MOST_WITHOUT_REFERENCE = 0.1
"""Slices that have no reference may together hold this share of a window's rows."""


def settle(
    rows: Provisional, level: float, until: int | Literal["last"] | None, are_defaults: bool
) -> pl.DataFrame:
    """Return the finished table.

    `level` is the confidence level. `until` is the present in microseconds since 1970, "last" for
    the time of the frame's last row, or None if the user gave none. `are_defaults` says that the
    user did not name the metrics.
    """
    table, alternatives = rows
    alpha = 1 - level
    is_outage = (_q_values(table, alternatives["outage_p_value"]) <= alpha).fill_null(False)
    p_values = table["p_value"].set(is_outage, None)
    table = table.with_columns(p_value=p_values, q_value=_q_values(table, p_values))

    is_significant = (table["q_value"] <= alpha).fill_null(False).to_numpy()
    rises_alone = alternatives["rises"].to_numpy()
    has_fallen, has_risen = _lasting_changes(table, alternatives, is_outage, alpha)
    falls = np.where(is_significant, ~rises_alone, has_fallen)
    rises = np.where(is_significant, rises_alone, has_risen)

    def chosen(name: str) -> pl.Series:
        """Return each row's "status" or "notes" for what it shows: a fall, a rise or neither."""
        if_no_fall = alternatives[f"{name}_if_rise"].zip_with(
            pl.Series(rises), alternatives[f"{name}_if_none"]
        )
        return alternatives[f"{name}_if_fall"].zip_with(pl.Series(falls), if_no_fall)

    status = chosen("status")
    is_unseen = (status == "no_evidence") & _has_too_many_rows_without_reference(
        table, alternatives
    )
    status = status.set(is_unseen, "inconclusive").set(is_outage, "missing")
    is_alarm = status.is_in(["worse", "better", "changed"]).to_numpy()
    note_bits = chosen("notes").to_numpy() | notes.bits_where(lasting=is_alarm & ~is_significant)

    table = table.with_columns(
        status=status,
        notes=notes.bits_to_text(note_bits),
        ci=pl.lit(level),
        until=_until_column(table, alternatives, until),
    )
    table = table.filter(is_outage | alternatives["is_shown"])
    if are_defaults:
        table = _without_unexpected_traffic(table)
    if GROUPED_BY in table:
        table = table.select(pl.exclude(GROUPED_BY), GROUPED_BY)
    return table


def _existing_columns(table: pl.DataFrame, *names: str) -> list[str]:
    """Return those of the names that are columns of the table."""
    return [name for name in names if name in table]


def _q_values(table: pl.DataFrame, p_values: pl.Series) -> pl.Series:
    """Return the p-values of the table's rows, adjusted within each family."""
    family = _existing_columns(table, "metric", "window_start", GROUPED_BY)
    tests = table.select(*family, p_value=p_values)
    return tests.select(q_values(pl.col("p_value")).over(family)).to_series()


def _lasting_changes(
    table: pl.DataFrame, alternatives: pl.DataFrame, is_outage: pl.Series, alpha: float
) -> tuple[Array, Array]:
    """Return where the cumulative sums show a fall, and where they show a rise.

    The threshold grows with the number of slices that have an expected value. A window with an
    outage leaves the sums as they are.
    """
    # The windows of one slice and metric are identified by the position of the first of them.
    series = np.arange(len(table)) - alternatives["rows_since_series_began"].to_numpy()
    metric_and_grouping = _existing_columns(table, "metric", GROUPED_BY)
    members = table.select(*metric_and_grouping, "expected", series=pl.Series(series))
    n_slices = pl.col("series").filter(pl.col("expected").is_not_null()).n_unique().clip(1)
    thresholds = cumulative_sum.threshold(
        members.select(n_slices.over(metric_and_grouping)).to_series().to_numpy(), alpha
    )
    steps = alternatives.select("fall_step", "rise_step").to_numpy().T * ~is_outage.to_numpy()
    fall_sums, rise_sums = cumulative_sum.accumulate(steps, series, thresholds)
    return fall_sums > thresholds, rise_sums > thresholds


def _has_too_many_rows_without_reference(
    table: pl.DataFrame, alternatives: pl.DataFrame
) -> pl.Series:
    """Return which rows are of slices without a reference, in a window where those are many.

    Rows without a time could be of any window, so they are set against the rows of all.
    """
    grouping = _existing_columns(table, MODEL, "metric", GROUPED_BY)
    window = _existing_columns(table, *grouping, "window_start")
    slices = table.select(window).hstack(alternatives.select("later_rows", "lacks_reference"))
    rows = pl.col("later_rows")
    n_all = rows.sum().over(window)
    if "window_start" in table:
        has_time = pl.col("window_start").is_not_null()
        n_all = pl.when(has_time).then(n_all).otherwise(rows.sum().over(grouping))
    n_without_reference = (rows * pl.col("lacks_reference")).sum().over(window)
    are_many = n_without_reference > _MOST_WITHOUT_REFERENCE * n_all
    return slices.select(pl.col("lacks_reference") & are_many).to_series()


def _until_column(
    table: pl.DataFrame, alternatives: pl.DataFrame, until: int | Literal["last"] | None
) -> pl.Expr:
    """Return the column `until`: the present in the zone of the windows, or null if not given."""
    microseconds = alternatives["covered_to"].max() if until == "last" else until
    window_dtype = table.schema.get("window_end")
    zone = window_dtype.time_zone if isinstance(window_dtype, pl.Datetime) else None
    return pl.lit(microseconds).cast(pl.Int64).cast(pl.Datetime("us", zone))


def _without_unexpected_traffic(table: pl.DataFrame) -> pl.DataFrame:
    """Return the table without `total_scored` if the reference has no times to expect it by."""
    is_traffic = pl.col("metric") == "total_scored"
    return table.filter(~is_traffic | (is_traffic & pl.col("expected").is_not_null()).any())
