"""`assert_passed`: from a table of verdicts to a release that goes on or stops."""

from datetime import timedelta

import polars as pl

from clframe._backends.frames import table_to_polars
from clframe._methods.monitor.latest import latest_windows
from clframe._metrics import registry
from clframe._spec.slices import with_times_as_text
from clframe._spec.types import Table
from clframe.errors import CheckFailed, SchemaError, listing

_ROWS_SHOWN = 20
# For a status and a note: what is missing, and what to do.
_ADVICE = {
    ("missing", ""): (
        "Scored rows are missing that the reference says there should be. If a segment has been "
        "retired, filter it out of the frame."
    ),
    ("not_judged", ""): (
        "A metric was judged nowhere in the latest stretch, or not in some slice. Have the labels "
        "stopped coming? If they take longer than that, lengthen latest=. If no window after "
        "the reference has all of them yet, end the reference earlier. If the reference itself is "
        "short of labels at random, pass allow_unlabelled=True."
    ),
    ("unlabelled", ""): (
        "Labels are missing that could change the verdict. If they come late, say until when they "
        "are complete with labelled_until=. If they are missing at random, pass "
        "allow_unlabelled=True, or the share of rows to allow."
    ),
    ("inconclusive", "never_alerts"): "A slice has no alerts at all. Is the model alive there?",
    ("inconclusive", "no_positives"): "A slice has no positives at all. Are its labels whole?",
    ("inconclusive", "unscored"): (
        "A model gave no answer on some rows, which could change the verdict. If those are missing "
        "at random, pass allow_unscored=True, or the share of rows to allow."
    ),
    ("inconclusive", "worse_than_chance"): (
        "A model does worse than chance. Its scores, labels or order of classes may be reversed."
    ),
    ("inconclusive", "coarse_grid"): (
        "Many scores lie between the same two saved thresholds. Save a finer grid, or use the rows."
    ),
    ("no_evidence", "one_class"): (
        "All labels in the frame are of one class, as after an inner join with the positives."
    ),
}
_STANDING_ALARM = (
    "An alarm stands until later windows show a return to the expected value. If the new level is "
    "ordinary, move the reference past it."
)


def assert_passed(table: Table, *, latest: str | timedelta | None = None) -> None:
    """Stop a test or a pipeline unless a table has rows, and all of them pass.

    Parameters
    ----------
    table : frame
        From `check` or `disparity`. One from `monitor` passes if any row could be judged, and
        none is "worse", "changed", "missing" or "inconclusive". One from `compare` with a `margin`
        passes if each metric that has one is "better" or "no_worse", and no other is "worse", or
        would be but for missing rows.
    latest : str or timedelta, optional
        For a table from `monitor`, a stretch at its end, such as "60d". Within it, each slice and
        metric is held only to the latest window that it could judge, and to any outage since.
        Alarms allow for the number of metrics, and stand at any age until later windows show a
        recovery. A metric that is judged nowhere in it fails.

    Returns
    -------
    None
        If it passes.

    Raises
    ------
    CheckFailed
        If not. It lists the rows at fault, and says what evidence they lack.
    SchemaError
        For any other table.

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
    __tracebackhide__ = True
    rows = table_to_polars(table)
    is_comparison = "margin" in rows and "verdict" in rows
    status = pl.col("verdict" if is_comparison else "status").cast(pl.String)
    if latest is None:
        rows, passes = _to_judge(rows, status)
    else:
        rows, passes = latest_windows(rows, latest)
    if rows.is_empty():
        raise CheckFailed(
            "The table has no rows to judge, so nothing was checked. Was the frame empty, or "
            "without labels or reference windows?"
        )
    if (faults := rows.filter(~passes.fill_null(False))).is_empty():
        return
    keys = [*faults.columns[: faults.columns.index("metric")], "value"]
    faults = faults.drop("ci", strict=False)
    lines = [
        ", ".join(
            f"{k}={v}"
            for k, v in row.items()
            if v is not None or (k in keys and row.get("status") != "not_judged")
        )
        for row in with_times_as_text(faults.head(_ROWS_SHOWN)).to_dicts()
    ]
    lines += [f"and {len(faults) - _ROWS_SHOWN:,} more"] if len(faults) > _ROWS_SHOWN else []
    notes = pl.col("notes").cast(pl.String).fill_null("") if "notes" in faults else pl.lit("")
    advice = [
        text
        for (word, note), text in _ADVICE.items()
        if len(faults.filter(status == word, notes.str.contains(note)))
    ]
    if latest is not None and len(faults.filter(status.is_in(["worse", "changed"]))):
        advice.append(_STANDING_ALARM)
    listed = "\n  ".join([f"{len(faults):,} of {len(rows):,} checks did not pass:", *lines])
    raise CheckFailed("\n".join([listed, *advice]))


def _to_judge(rows: pl.DataFrame, status: pl.Expr) -> tuple[pl.DataFrame, pl.Expr]:
    """The rows that bear on the gate, and what makes one pass."""
    if {"metric", "verdict", "margin"} <= set(rows.columns):
        has_margin = pl.col("margin").is_not_null()
        passes = pl.when(has_margin).then(status.is_in(["better", "no_worse"]))
        # Without any row that has a margin, nothing shows that the challenger is good enough.
        return rows.filter(has_margin.any()), passes.otherwise(~_looks_worse(rows, status))
    if absent := [name for name in ("metric", "value", "status") if name not in rows]:
        raise SchemaError(
            "assert_passed takes a table from check, disparity or monitor, or from compare with "
            f"margin=; this one lacks {listing(absent)}."
        )
    rows = rows.filter(status.ne_missing("reference"))
    if "expected" in rows and "bound" not in rows and "ratio" not in rows:
        is_judged = ~status.is_in(["unlabelled", "no_evidence"]).fill_null(False)
        return rows.filter(is_judged), status.is_in(["steady", "better"])
    return rows, status == "pass"


def _looks_worse(rows: pl.DataFrame, status: pl.Expr) -> pl.Expr:
    """Missing rows withhold "worse" too, and that must not open the gate."""
    if not {"difference_low", "difference_high", "notes"} <= set(rows.columns):
        return status == "worse"
    metrics = {name: registry.lookup(str(name)) for name in rows["metric"].unique()}
    directions = {name: metric.direction if metric else 0 for name, metric in metrics.items()}
    direction = pl.col("metric").replace_strict(directions, return_dtype=pl.Int8)
    best = pl.max_horizontal(pl.col("difference_low", "difference_high") * direction)
    is_doubted = pl.col("notes").cast(pl.String).str.contains("unscored|worse_than|one_class")
    is_withheld = (best < 0) & ((status == "unlabelled") | is_doubted)
    return (status == "worse") | is_withheld.fill_null(False)
