"""The rows of a monitor's table that say how things stand now."""

from datetime import timedelta

import polars as pl

from clframe._methods.monitor.monitor import SCHEMA
from clframe._metrics.uncertainty.proportions import critical_value
from clframe._spec.schema import MODEL, WINDOW
from clframe._spec.slices import checked_duration
from clframe.errors import SchemaError

_STATUS = pl.col("status")
_RECENT, _STANDS = "(is recent)", "(an alarm stands)"
_NUMBERS = ("value", "expected", "expected_low", "expected_high", "q_value")
_ODDS_OF_RECOVERY = 10
_GREATEST_FAULT = 4
"""In a window's standard deviations. Else half a recovery from a great fall would end its alarm."""


def latest_windows(table: pl.DataFrame, latest: str | timedelta) -> tuple[pl.DataFrame, pl.Expr]:
    """Return the rows of a monitor's table that bear on the gate, and the condition for passing.

    For each slice and metric, those are its last judged windows within `latest` of the table's end,
    and any alarm that still stands. What could not be judged gets a row with status "not_judged".
    """
    length = checked_duration(latest, "latest")
    if not {"metric", "n", "status", "notes", *_NUMBERS} <= set(table.columns):
        raise SchemaError("latest= takes a whole table from monitor. For any other, leave it out.")
    if WINDOW[1] in table and not table.schema[WINDOW[1]].is_temporal():
        raise SchemaError(f"latest= needs {WINDOW[1]} as dates or times. Parse that column first.")
    # In a CSV file, a column that is all null has no type.
    table = table.with_columns(
        pl.col("status", "notes").cast(pl.String), pl.col(_NUMBERS).cast(pl.Float64)
    )
    end = pl.col(WINDOW[1]) if WINDOW[1] in table else pl.col("status").is_null().cast(pl.Int8)
    recent = end > end.max().dt.offset_by(f"-{length}") if WINDOW[1] in table else pl.lit(True)
    table, is_recent = table.with_columns(recent.alias(_RECENT)), pl.col(_RECENT)
    series = pl.struct(pl.selectors.by_name(*SCHEMA.key_names(table.schema), "metric"))
    # A small slice may never be judged again, and its outage is over once labelled rows are back.
    back = pl.when(_STATUS == "no_evidence", pl.col("n") > 0).then(end).max().over(series)
    table = table.filter(~((_STATUS == "missing") & (end < back)).fill_null(False))
    alpha = 1 - (pl.col("ci") if "ci" in table else pl.lit(0.99))
    could_be_chance = pl.col("q_value") * table["metric"].n_unique() > alpha
    is_alarm = _STATUS.is_in(["worse", "changed"]) & ~could_be_chance
    # An alarm does not lapse with age, unless a later reference has taken it for ordinary.
    is_later = (end > pl.when(_STATUS == "reference").then(end).max()).fill_null(True)
    is_judged = ~_STATUS.is_in(["reference", "unlabelled", "no_evidence"])
    judged = table.filter(is_recent | is_later, is_judged)
    # A window that has only begun says too little to take the place of the one before it.
    is_whole = ~pl.col("notes").str.contains("partial_window").fill_null(False)
    judged = _with_standing_alarms(judged, is_alarm, alpha, series, end)
    has_moved_on = is_whole & (_STATUS != "missing") & (is_alarm | ~pl.col(_STANDS))
    since = pl.when(has_moved_on).then(end).max().over(series)
    judged = judged.filter((end >= since).fill_null(True), is_recent | is_alarm)
    unjudged = _not_judged(table, judged.filter(is_recent), series)
    rows = pl.concat([judged, unjudged], how="diagonal").drop(_RECENT, _STANDS)
    passes = _STATUS.is_in(["steady", "better"]) | (
        _STATUS.is_in(["worse", "changed"]) & could_be_chance
    )
    return rows, passes


def _not_judged(table: pl.DataFrame, judged: pl.DataFrame, series: pl.Expr) -> pl.DataFrame:
    """Return a row for each metric judged nowhere, and each slice unjudged for want of labels."""
    figures = [name for name in (MODEL, "metric") if name in table]
    nowhere = table.select(figures).unique(maintain_order=True).join(judged, figures, "anti")
    is_reference, has_expected = _STATUS == "reference", pl.col("expected").is_not_null()
    is_now = pl.col(_RECENT) & ~is_reference
    has_stopped = ((_STATUS == "unlabelled") & has_expected).filter(is_now).all()
    is_short = pl.col("notes").str.contains("unlabelled").fill_null(False)
    has_no_reference = (is_short.filter(is_reference).mean() == 1) & ~has_expected.any()
    slices = table.filter(is_now, (has_stopped | has_no_reference).over(series))
    slices = slices.filter(series.is_last_distinct()).join(nowhere, figures, "anti")
    return pl.concat([nowhere, slices], how="diagonal").with_columns(status=pl.lit("not_judged"))


def _with_standing_alarms(
    judged: pl.DataFrame, is_alarm: pl.Expr, alpha: pl.Expr, series: pl.Expr, end: pl.Expr
) -> pl.DataFrame:
    """Return the judged windows, with a column that says whether an alarm still stands at each.

    An alarm stands until the windows after it favour the expected value over its own. That is
    Page's cumulative sum of the log-likelihood ratio, so small windows count for little.
    """
    expected, gap = pl.col("expected"), pl.col("value") - pl.col("expected")
    below, above = expected - pl.col("expected_low"), pl.col("expected_high") - expected
    critical = pl.Series(critical_value(judged.with_columns(alpha=alpha)["alpha"].to_numpy() / 2))

    def in_deviations(change: pl.Expr) -> pl.Expr:
        # On the scale of a root, a side under a third of the other was cut off by the range.
        sides = pl.max_horizontal(below, above / 3), pl.max_horizontal(above, below / 3)
        return change * critical / pl.when(change < 0).then(sides[0]).otherwise(sides[1])

    # The mildest alarm so far, so that a worse one does not make it easier to pass.
    alarm = pl.when(is_alarm).then(gap)
    mildest = (alarm.abs().cum_min() * alarm.sign()).forward_fill().over(series, order_by=end)
    fault = in_deviations(mildest).clip(-_GREATEST_FAULT, _GREATEST_FAULT)
    tells = ~(is_alarm | _STATUS.is_in(["missing", "inconclusive"]))
    steps = judged.select(
        series=series,
        end=end,
        alarms=is_alarm.cum_sum().over(series, order_by=end),
        ratio=pl.when(tells).then(fault * (fault / 2 - in_deviations(gap))),
    )
    total = pl.col("ratio").fill_nan(None).fill_null(0).cum_sum()
    # Each window is one more at which a recovery could seem to begin by chance.
    needed = (_ODDS_OF_RECOVERY * pl.col("ratio").cum_count().clip(1)).log()
    has_recovered = (total - total.cum_min() - needed).cum_max() >= 0
    stands = (pl.col("alarms") > 0) & ~has_recovered.over("series", "alarms", order_by="end")
    return judged.with_columns(steps.select(stands.alias(_STANDS)))
