"""`assert_passed`, the gate that stops a test or a release unless a table of verdicts passes.

It works on the result tables of `check`, `disparity`, `monitor` and `compare`, which may have been
read back from a file, so it tells them apart by their columns alone.
"""

from dataclasses import dataclass
from datetime import timedelta

import polars as pl

from clframe._backends.frames import table_to_polars
from clframe._methods.monitor import gate as monitor_gate
from clframe._metrics import registry
from clframe._spec.schema import ALL_KEYS_POOLED, GROUPED_BY
from clframe._spec.slices import checked_duration, with_times_as_text
from clframe._spec.types import Table
from clframe.errors import CheckFailed, SchemaError, listing

_MAX_ROWS_SHOWN = 20
_LASTING_ADVICE = (
    "An alarm with the note 'lasting' rests on earlier windows too, so the latest may look "
    "ordinary. After a repair it ends within a few windows."
)
# Each text says what evidence is missing and what to do. It is shown if a row that did not pass has
# this status and this note. The empty note matches every row.
_ADVICE = {
    ("missing", ""): (
        "Scored rows are missing that the reference says there should be. If a segment has been "
        "retired, filter it out of the frame."
    ),
    ("not_judged", ""): (
        "A metric was judged nowhere in the latest stretch, or not in some slice. Have the labels "
        "stopped coming? If they take longer than that, lengthen latest=. If no window after "
        "the reference has all of them yet, end the reference earlier. If the reference itself is "
        "missing labels at random, pass allow_unlabelled=True."
    ),
    ("feed_stopped", ""): (
        "A whole window has passed on the clock since the last row. Has the feed stopped? To judge "
        "old rows as of their end, pass until='last'."
    ),
    ("no_evidence", "noisy_reference"): (
        "The reference windows differ so much that even a large change would look ordinary. Choose "
        "a calmer reference or longer windows, or hold that metric to a fixed bound with check."
    ),
    ("inconclusive", "no_reference"): (
        "Many rows are in slices that the reference lacks. Is a key or a time null or "
        "misspelt after a join? If the segment is new, move the reference to include it."
    ),
    ("worse", "lasting"): _LASTING_ADVICE,
    ("changed", "lasting"): _LASTING_ADVICE,
    ("unlabelled", ""): (
        "Labels are missing that could change the verdict. If they come late, say until when they "
        "are complete with labelled_until=. If they are missing at random, pass "
        "allow_unlabelled=True, or the share of rows to allow."
    ),
    ("inconclusive", "never_alerts"): "A slice has no alerts at all. Is the model alive there?",
    ("inconclusive", "no_positives"): "A slice has no positives at all. Are its labels whole?",
    ("inconclusive", "unscored"): (
        "A model gave no answer on some rows, which could change the verdict. A floor on coverage "
        "excuses abstentions only if it holds in each true class. If the answers are missing "
        "at random, pass allow_unscored=True, or the share of rows to allow."
    ),
    ("inconclusive", "worse_than_chance"): (
        "A model does worse than chance. Its scores, labels or order of classes may be reversed."
    ),
    ("inconclusive", "coarse_grid"): (
        "Many scores lie between the same two saved thresholds. Save a finer grid, or use the rows."
    ),
    ("inconclusive", "could_be_worse"): (
        "Rows without a label or an answer, or a class that the frame lacks, could hide a loss. "
        "Add them. If they are missing at random, pass allow_unlabelled=True or "
        "allow_unscored=True."
    ),
    ("inconclusive", "within_chance"): (
        "A calibrated model could show this error by chance on so few rows. Pool more rows."
    ),
    ("inconclusive", "few_large_amounts"): (
        "A few amounts hold much of the total, so no interval can be trusted. Pool more rows, or "
        "cap the amounts."
    ),
    ("no_evidence", "coarse_grid"): (
        "The saved thresholds cannot rank the rows. Save a sweep with thresholds='logit', or use "
        "the rows."
    ),
    ("no_evidence", "no_data"): (
        "A slice has no rows that count. If its segment has been retired, remove it from the "
        "policy."
    ),
    ("no_evidence", "one_class"): (
        "All labels in the frame are of one class, as after an inner join with the positives."
    ),
}
_NO_MARGIN_ADVICE = (
    "A metric without a margin stops the gate whenever it is clearly worse. If some loss in it can "
    "be borne, add it to margin=."
)
_ALARM_ADVICE = (
    "To see which segments and errors moved, use explain_change. If a change of this size can be "
    "borne, widen margin=. If the new level is ordinary, move the reference past it."
)


def assert_passed(table: Table, *, latest: str | timedelta | None = None) -> None:
    """Stop a test or a pipeline unless a table has rows, and all of them pass.

    Parameters
    ----------
    table : frame
        A table from `check`, `disparity`, `monitor` or `compare`. One from `monitor` passes if
        any row could be judged, and none is "worse", "changed", "missing" or "inconclusive", and
        the reference of all slices together is not too noisy to show a large change. One
        from `compare` with a `margin` passes if each metric that has one is "better" or
        "no_worse", and no other is "worse", or could be once the missing rows are known.
    latest : str or timedelta, optional
        A stretch at the end of a table by windows, such as "60d". Only the windows that end within
        it are judged. For `monitor`, each slice and metric is held to the latest window that it
        could judge, and to any outage since. The gate also stops if a metric is judged nowhere in
        the stretch, or if the table has no `until` and its last window is over a window ago.

    Returns
    -------
    None
        Nothing is returned if the table passes.

    Raises
    ------
    CheckFailed
        If the table does not pass. The message lists the rows at fault, and says what evidence is
        missing for them.
    SchemaError
        If the table does not come from one of those methods.

    Examples
    --------
    >>> import clframe, polars as pl
    >>> df = pl.DataFrame({"y_true": [1, 1, 0], "y_score": [0.9, 0.2, 0.1]})
    >>> clframe.assert_passed(df.clf.check(at_least={"precision": 0.9}))
    >>> clframe.assert_passed(df.clf.check(at_least={"recall": 0.9}))
    Traceback (most recent call last):
    clframe.errors.CheckFailed: 1 of 1 checks did not pass:
      metric=recall, bound=0.9, value=0.5, status=fail, n=3, notes=few_positives, few_negatives
    """
    # This makes pytest report the failure at the line of the caller.
    __tracebackhide__ = True
    failure = judge(table, latest)
    if failure is not None:
        listed_rows = "\n  ".join([f"{failure.summary}:", *_describe_failures(failure.rows)])
        raise CheckFailed("\n".join([listed_rows, *failure.advice]))


@dataclass(frozen=True)
class Failure:
    """Why a table does not pass."""

    summary: str
    """How many of its checks did not pass, as a clause."""
    rows: pl.DataFrame
    advice: list[str]


def judge(table: Table, latest: str | timedelta | None) -> Failure | None:
    """Return why a table does not pass, or None if it does. One with nothing to judge raises."""
    rows = table_to_polars(table)
    is_comparison = "margin" in rows and "verdict" in rows
    status = pl.col("verdict" if is_comparison else "status").cast(pl.String)
    is_from_monitor = {"metric", "value", "expected", "status"} <= set(rows.columns) and (
        "bound" not in rows and "ratio" not in rows
    )
    if not is_from_monitor:
        recent_rows = rows if latest is None else rows.filter(_is_recent(rows, latest))
        rows, passes = _rows_to_judge(recent_rows, status)
    elif latest is None:
        rows, passes = monitor_gate.rows_of_all_windows(rows), monitor_gate.PASSES
    else:
        # Without windows, all rows outside the reference are the latest.
        is_recent = _is_recent(rows, latest) if "window_end" in rows else pl.lit(True)
        rows, passes = monitor_gate.rows_of_latest_windows(rows, is_recent), monitor_gate.PASSES
    if rows.is_empty():
        raise CheckFailed(
            "The table has no rows to judge, so nothing was checked. Was the frame empty, or "
            "without labels or reference windows?"
        )
    failures = rows.filter(~passes.fill_null(False))
    if failures.is_empty():
        return None
    summary = f"{len(failures):,} of {len(rows):,} checks did not pass"
    return Failure(summary, failures, _advice_for(failures, status))


def _is_recent(rows: pl.DataFrame, latest: str | timedelta) -> pl.Expr:
    """Return whether each row's window ends within `latest` of the table's last, or is unknown."""
    length = checked_duration(latest, "latest")
    if "window_end" not in rows:
        raise SchemaError("latest= needs a table by windows. Add every=, or leave latest= out.")
    if not rows.schema["window_end"].is_temporal():
        raise SchemaError(
            "latest= needs window_end as dates or times. Parse that column first, as with "
            "try_parse_dates=True."
        )
    end = pl.col("window_end")
    return (end > end.max().dt.offset_by(f"-{length}")).fill_null(True)


def _rows_to_judge(rows: pl.DataFrame, status: pl.Expr) -> tuple[pl.DataFrame, pl.Expr]:
    """Return the rows that bear on the gate, and an expression for whether such a row passes.

    `status` reads the table's verdict as text. A table of an unknown kind is refused.
    """
    is_from_compare = {"metric", "verdict", "margin"} <= set(rows.columns)
    if is_from_compare:
        has_margin = pl.col("margin").is_not_null()
        passes = (
            pl.when(has_margin)
            .then(status.is_in(["better", "no_worse"]))
            .otherwise(~_looks_worse(rows, status))
        )
        # Without any row that has a margin, nothing shows that the challenger is good enough.
        return rows.filter(has_margin.any()), passes

    absent_columns = [name for name in ("metric", "value", "status") if name not in rows]
    if absent_columns:
        raise SchemaError(
            "assert_passed takes a table from check, disparity or monitor, or from compare with "
            f"margin=; this one lacks {listing(absent_columns)}."
        )
    # Reference rows are what the other rows are judged against.
    return rows.filter(status.ne_missing("reference")), status == "pass"


def _looks_worse(rows: pl.DataFrame, status: pl.Expr) -> pl.Expr:
    """Return whether each row of a comparison is "worse", or could be but for missing rows.

    Missing labels or scores withhold the verdict "worse" too, and that must not open the gate. So
    such a row counts as worse if the whole interval of its difference is on the bad side of zero.
    So does one with the note `could_be_worse`, where the loss may lie in the missing rows alone.
    """
    if not {"difference_low", "difference_high", "notes"} <= set(rows.columns):
        return status == "worse"
    metrics = {name: registry.lookup(str(name)) for name in rows["metric"].unique()}
    # A direction is 1 if higher is better, -1 if lower is, and 0 if neither is known to be.
    directions = {name: metric.direction if metric else 0 for name, metric in metrics.items()}
    direction = pl.col("metric").replace_strict(directions, return_dtype=pl.Int8)
    best_gain = pl.max_horizontal(pl.col("difference_low", "difference_high") * direction)
    notes = pl.col("notes").cast(pl.String)
    has_withholding_note = notes.str.contains("unscored|worse_than|one_class")
    is_worse_but_withheld = (best_gain < 0) & ((status == "unlabelled") | has_withholding_note)
    could_be_worse = notes.str.contains("could_be_worse")
    return (status == "worse") | (is_worse_but_withheld | could_be_worse).fill_null(False)


def _describe_failures(failures: pl.DataFrame) -> list[str]:
    """Return a line of `column=value` pairs for each of the first rows, and a count of the rest.

    Nulls are left out, except in a key or in `value`, where a null says something. A row that is
    about all slices shows none, and `grouped_by` is shown only where it explains a null key.
    """
    key_names = failures.columns[: failures.columns.index("metric")]
    first_rows = failures.drop("ci", strict=False).head(_MAX_ROWS_SHOWN)
    lines = []
    for row in with_times_as_text(first_rows).to_dicts():
        if all(row[name] is not None for name in key_names):
            row.pop(GROUPED_BY, None)
        is_total = row.get(GROUPED_BY) == ALL_KEYS_POOLED
        is_about_all = is_total or row.get("status") in ("not_judged", "feed_stopped")
        shown_if_null = [] if is_about_all else [*key_names, "value"]
        pairs = [
            f"{name}={value}"
            for name, value in row.items()
            if value is not None or name in shown_if_null
        ]
        lines.append(", ".join(pairs))
    if len(failures) > _MAX_ROWS_SHOWN:
        lines.append(f"and {len(failures) - _MAX_ROWS_SHOWN:,} more")
    return lines


def _advice_for(failures: pl.DataFrame, status: pl.Expr) -> list[str]:
    """Return each piece of advice that applies to any of the rows that did not pass."""
    notes = pl.col("notes").cast(pl.String).fill_null("") if "notes" in failures else pl.lit("")
    advice = []
    for (status_word, note), text in _ADVICE.items():
        matching_rows = failures.filter(status == status_word, notes.str.contains(note))
        if not matching_rows.is_empty():
            advice.append(text)
    if "verdict" in failures and "margin" in failures and failures["margin"].has_nulls():
        advice.append(_NO_MARGIN_ADVICE)
    if "expected" in failures and len(failures.filter(status.is_in(["worse", "changed"]))):
        advice.append(_ALARM_ADVICE)
    return list(dict.fromkeys(advice))
