"""Select the rows of a finished monitor's table on which its gate is decided.

The *gate* is the check that raises `CheckFailed` unless every selected row satisfies `PASSES`. A
*series* is the windows of one slice and metric. A window is *judged* unless its status is
"reference", "unlabelled" or "no_evidence". It was *tested* if it is judged, or if it is
"no_evidence" but has both a value and an expected value.

The table may have been read back from a file, so all that is needed is taken from its columns. The
rows gain `since`, the start of the run of windows that have had their status. What the gate cannot
see in the latest windows gets a failing row with the status "not_judged" or "feed_stopped", or
"no_evidence" if the reference is noisy. Working columns have names in parentheses, to set them
apart from the user's keys.
"""

from datetime import UTC, datetime, timedelta

import polars as pl

from clframe._methods.monitor.statuses import SCHEMA
from clframe._spec.schema import ALL_KEYS_POOLED, CLASS, GROUPED_BY, MODEL
from clframe.errors import SchemaError

PASSES = pl.col("status").is_in(["steady", "better"])

_NUMBERS = ("value", "expected")
_STATUS, _START, _END = pl.col("status"), pl.col("window_start"), pl.col("window_end")
_IS_RECENT = pl.col("(is recent)")
_IS_UNJUDGED = _STATUS.is_in(["reference", "unlabelled", "no_evidence"])
# A window that is too small or too noisy to be called steady can still show that an alarm is over.
_WAS_TESTED = ~_IS_UNJUDGED | (
    (_STATUS == "no_evidence") & pl.all_horizontal(pl.col(_NUMBERS).is_not_null())
)


def rows_of_all_windows(table: pl.DataFrame) -> pl.DataFrame:
    """Return the judged rows, and those for all slices together whose reference is too noisy."""
    table = _prepared(table)
    return _for_reading(table.filter(~_IS_UNJUDGED.fill_null(False) | _is_noisy_whole(table)))


def rows_of_latest_windows(table: pl.DataFrame, is_recent: pl.Expr) -> pl.DataFrame:
    """Return the latest judged rows of each series, and a failing row for whatever is unseen.

    `is_recent` is true for the windows that end within `latest=` of the table's last.
    """
    if not {"n", "notes"} <= set(table.columns):
        raise SchemaError("latest= takes a whole table from monitor, with all its columns.")
    table = _prepared(table).with_columns(is_recent.alias("(is recent)"))
    if "window_end" not in table:
        # All rows outside the reference are then one window, which comes after it.
        table = table.with_columns((_STATUS != "reference").cast(pl.Int8).alias("window_end"))
    last_tested = _last_tested_windows(_without_ended_incidents(table))
    is_judged = ~_IS_UNJUDGED | _is_noisy_whole(table)
    recently_judged = table.filter(_IS_RECENT, is_judged)
    unseen = [
        _stopped_feed(table),
        _metrics_judged_nowhere(table, recently_judged),
        _slices_without_labels(table, recently_judged),
    ]
    rows = pl.concat([last_tested.filter(is_judged), *unseen], how="diagonal_relaxed")
    return _for_reading(rows)


def _prepared(table: pl.DataFrame) -> pl.DataFrame:
    """Return the table with types for columns that a CSV file left all null.

    A table with windows also gains `(since)`. An untested window has none, and does not break a run
    of one status.
    """
    if "notes" not in table:
        table = table.with_columns(notes=None)
    table = table.with_columns(
        pl.col("status", "notes").cast(pl.String), pl.col(_NUMBERS).cast(pl.Float64)
    )
    if "window_start" not in table:
        return table
    series = _series(table)
    status = pl.when(_WAS_TESTED).then(_STATUS).forward_fill()
    table = table.with_columns(status.rle_id().over(series, order_by=_START).alias("(run)"))
    since = pl.when(_WAS_TESTED).then(_START.min().over(series, "(run)"))
    return table.with_columns(since.alias("(since)")).drop("(run)")


def _for_reading(rows: pl.DataFrame) -> pl.DataFrame:
    """Return only the columns that a reader needs to find a fault."""
    keys = SCHEMA.key_names(rows.schema)
    if "(since)" in rows:
        rows = rows.rename({"(since)": "since" if "since" not in keys else "(since)"})
    shown = [
        GROUPED_BY,
        *keys,
        "window_start",
        "metric",
        "status",
        "since",
        "(since)",
        *_NUMBERS,
        "notes",
    ]
    rows = rows.with_columns(pl.col(_NUMBERS).round_sig_figs(4))
    return rows.select(pl.selectors.by_name(*dict.fromkeys(shown), require_all=False))


def _series(table: pl.DataFrame) -> pl.Expr:
    """Return a struct of the columns that identify a series, for use as a key to group by."""
    names = [*SCHEMA.key_names(table.schema), "metric", GROUPED_BY]
    return pl.struct(pl.selectors.by_name(*names, require_all=False))


def _has_note(note: str) -> pl.Expr:
    """Return whether each row's notes contain this text."""
    return pl.col("notes").str.contains(note).fill_null(False)


def _is_noisy_whole(table: pl.DataFrame) -> pl.Expr:
    """Return whether a row is about all slices together, and unjudged for a noisy reference.

    Such a row fails the gate, whereas that of a single slice is left out.
    """
    if GROUPED_BY in table:
        is_whole = pl.col(GROUPED_BY).cast(pl.String) == ALL_KEYS_POOLED
    else:
        is_whole = pl.lit(set(SCHEMA.key_names(table.schema)) <= {MODEL, CLASS})
    return is_whole & (_STATUS == "no_evidence") & _has_note("noisy_reference")


def _without_ended_incidents(table: pl.DataFrame) -> pl.DataFrame:
    """Return the table without past incidents of slices that may never be tested again."""
    # The outage of a small slice is over once labelled rows are back.
    has_rows_again = pl.when(_STATUS == "no_evidence", pl.col("n") > 0).then(_END)
    is_ended_outage = (_STATUS == "missing") & (has_rows_again.max().over(_series(table)) > _END)
    # A slice without a reference matters only while it lasts.
    last_whole_window = pl.when(~_has_note("partial_window")).then(_END).max()
    is_past_newcomer = _has_note("no_reference") & (last_whole_window > _END)
    return table.filter(~(is_ended_outage | is_past_newcomer).fill_null(False))


def _last_tested_windows(table: pl.DataFrame) -> pl.DataFrame:
    """Return each series' last whole window that was tested, and any outage or window since.

    They must be recent, except that an alarm does not lapse with age unless the reference has
    moved past it.
    """
    end_of_reference = pl.when(_STATUS == "reference").then(_END).max()
    is_after_reference = (end_of_reference < _END).fill_null(True)
    tested = table.filter(_WAS_TESTED, _IS_RECENT | is_after_reference)
    # A window that has only begun says too little to take the place of the one before it.
    replaces_earlier = (_STATUS != "missing") & ~_has_note("partial_window")
    # A later window that was tested but not judged ends an alarm, but leaves a pass as it is.
    last_tested_end = pl.when(replaces_earlier).then(_END).max().over(_series(table))
    last_judged_end = pl.when(replaces_earlier, ~_IS_UNJUDGED).then(_END).max().over(_series(table))
    last_end = pl.when(PASSES).then(last_judged_end).otherwise(last_tested_end)
    is_alarm = _STATUS.is_in(["worse", "changed"])
    return tested.filter((last_end <= _END).fill_null(True), _IS_RECENT | is_alarm)


def _stopped_feed(table: pl.DataFrame) -> pl.DataFrame:
    """Return a "feed_stopped" row if the last window ended a window's length ago or more.

    That is measured by this machine's clock, and only if the monitor was given no `until`.
    Otherwise the result is empty.
    """
    end_dtype = table.schema["window_end"]
    if "until" not in table or table["until"].count() or not end_dtype.is_temporal():
        return pl.DataFrame()
    # Times without a zone are taken to be those of this machine's clock.
    has_zone = isinstance(end_dtype, pl.Datetime) and end_dtype.time_zone is not None
    now = datetime.now(UTC if has_zone else None).replace(tzinfo=None)
    now_microseconds = (now - datetime(1970, 1, 1)) // timedelta(microseconds=1)
    start, end = (pl.col(name).dt.epoch("us") for name in ("window_start", "window_end"))
    overdue = table.filter(_END.max() == _END, end + (end - start) <= now_microseconds).head(1)
    return overdue.select(_END.alias("(since)"), status=pl.repeat("feed_stopped", pl.len()))


def _metrics_judged_nowhere(table: pl.DataFrame, recently_judged: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each metric that no recent window judges, in any slice."""
    names = [name for name in (MODEL, "metric") if name in table]
    is_noisy = (_IS_RECENT & _has_note("noisy_reference")).any()
    metrics = table.group_by(names, maintain_order=True).agg(
        status=pl.when(is_noisy).then(pl.lit("no_evidence")).otherwise(pl.lit("not_judged")),
        notes=pl.when(is_noisy).then(pl.lit("noisy_reference")),
    )
    return metrics.join(recently_judged, names, "anti")


def _slices_without_labels(table: pl.DataFrame, recently_judged: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each slice that lacks labels, lately or all through its reference.

    Metrics that are judged nowhere are left out, since they have a row already.
    """
    series = _series(table)
    is_reference = _STATUS == "reference"
    is_now = _IS_RECENT & ~is_reference
    has_expected = pl.col("expected").is_not_null()
    labels_stopped = ((_STATUS == "unlabelled") & has_expected).filter(is_now).all()
    reference_lacks_labels = _has_note("unlabelled").filter(is_reference).mean() == 1
    lacks_labels = labels_stopped | (reference_lacks_labels & ~has_expected.any())

    last_rows = table.filter(is_now, lacks_labels.over(series)).filter(series.is_last_distinct())
    names = [name for name in (MODEL, "metric") if name in table]
    last_rows = last_rows.join(recently_judged, names, "semi")
    return last_rows.with_columns(status=pl.lit("not_judged"))
