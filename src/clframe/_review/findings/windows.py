"""The findings about time, from the tables "windows", "monitor" and "traffic".

An *episode* is the windows in which one slice had some status in one metric. Its finding gives the
figures of the window that is furthest from what was expected.
"""

from collections.abc import Iterator

import polars as pl

from clframe._display import column_formats, words
from clframe._inference.notes import MAX_MISSING_SHARE
from clframe._review.findings.finding import (
    WHOLE,
    Finding,
    Row,
    Severity,
    has_note,
    some_names,
    term,
    terms,
    with_names,
)
from clframe._review.findings.segments import is_dead_beside
from clframe._review.material import Material
from clframe._review.public_tables import whole_rows
from clframe._spec.schema import WINDOW

_STATUS = pl.col("status").cast(pl.String)
_METRIC = pl.col("metric")
_START = pl.col("window_start")
_END = pl.col("window_end")
_VALUE = pl.col("value")
_EXPECTED = pl.col("expected")
_IS_WHOLE = pl.col("slice") == WHOLE
_IS_LATER = _STATUS != "reference"

_GRAVE_FACTOR = 2
"""Alerts that double or halve are a fault. A smaller change is a warning."""
_TRAFFIC_FACTOR = 1.5
_WORKING_MCC = 0.2
_MIN_ROWS_TO_NOTE_GAPS = 30
"""Where the median window has fewer rows than this, an empty one is nothing to point out."""


def _rows(material: Material, name: str) -> pl.DataFrame:
    """Return a table by time with named slices, and with null windows if it has none.

    The first and the last window are cut to the days that have rows.
    """
    rows = with_names(material.tables[name])
    if "window_start" not in rows:
        return rows.with_columns(pl.lit(None, pl.Date).alias(edge) for edge in WINDOW)
    rows = rows.filter(words.fits_python_date(rows["window_start"]) | _START.is_null())
    days = material.tables["days"].drop_nulls("window_start")
    edges = pl.lit(days["window_start"]).min(), pl.lit(days["window_end"]).max()
    # An outage of all segments goes on after the last row.
    is_silent = _IS_WHOLE & (_STATUS == "missing")
    has_rows = ~is_silent.any().over("window_start") if "status" in rows else pl.lit(True)
    return rows.with_columns(
        pl.when(edge.is_between(_START, _END, "none"), has_rows)
        .then(edge)
        .otherwise(name)
        .alias(name)
        for name, edge in zip(WINDOW, edges, strict=True)
    )


def _episodes(rows: pl.DataFrame, *conditions: pl.Expr, by: str = "metric") -> pl.DataFrame:
    """Return a row for each slice and value of `by` with matching rows, the largest gap first."""
    gap = (_VALUE - _EXPECTED).abs()
    return (
        rows.filter(*conditions)
        .group_by("slice", "where", by, maintain_order=True)
        .agg(
            _START.min(),
            _END.max(),
            pl.col("value", "expected").sort_by(gap, maintain_order=True).last(),
            n_windows=_START.n_unique(),
            is_unbroken=(_START.sort() <= _END.sort().shift()).all(),
            gap=(gap / _EXPECTED.abs()).fill_nan(0).max(),
        )
        .sort("gap", descending=True, nulls_last=True, maintain_order=True)
    )


def _when(episode: Row) -> str:
    """Return the time of an episode, as in "from 3 March to 9 March 2025"."""
    if episode["window_start"] is None:
        return "since the reference"
    span = words.format_window_span(episode["window_start"], episode["window_end"])
    if not episode["is_unbroken"]:
        return f"in {episode['n_windows']} windows from {span}"
    return f"from {span}" if " to " in span else f"on {span}"


def _finding(severity: Severity, kind: str, table: str, episode: Row, message: str) -> Finding:
    fields = ("slice", "metric", "value", "expected", *WINDOW)
    return Finding(severity, kind, table, message, **{name: episode[name] for name in fields})


def _describe_change(episode: Row, verb: str) -> str:
    metric = episode["metric"]
    value, expected = column_formats.format_pair(metric, episode["value"], episode["expected"])
    if metric == "total_scored":
        value, expected = f"{episode['value']:,.0f}", f"{episode['expected']:,.0f}"
    extent = "as far as" if episode["n_windows"] > 1 else "to"
    return (
        f"{words.capitalise(term(metric))} {verb} in {episode['where']} {_when(episode)}, "
        f"{extent} {value} where {expected} was expected."
    )


def _alarms(rows: pl.DataFrame, status: str, *conditions: pl.Expr) -> Iterator[tuple[Row, str]]:
    """Yield each episode of alarms, with a sentence to add if it is part of a change in the whole.

    That is so if most segments moved beyond their margin in the same windows, alarm or not. The
    whole then comes first. Otherwise the segments do, as they are the cause.
    """
    is_beyond_margin = ~_VALUE.is_between("margin_low", "margin_high")
    # An alarm may outlast its cause by a window or two, which are no part of the episode.
    is_alarm = (status == _STATUS) & (is_beyond_margin | ~has_note("lasting"))
    rows = rows.filter(pl.lit(True), *conditions).with_columns(side=(_VALUE - _EXPECTED).sign())
    whole_alarms = rows.filter(_IS_WHOLE, is_alarm).select(
        "metric", "window_start", whole_side="side"
    )
    alongside = rows.filter(~_IS_WHOLE).join(
        whole_alarms, on=["metric", "window_start"], nulls_equal=True
    )
    moves_along = (is_beyond_margin & (pl.col("side") == pl.col("whole_side"))).mean() > 0.5
    general_metrics = (
        alongside.group_by("metric").agg(is_general=moves_along).filter("is_general")["metric"]
    )

    is_general = _METRIC.is_in(general_metrics.implode())
    episodes = _episodes(rows, is_alarm).with_columns(is_general=is_general)
    for episode in episodes.sort(is_general != _IS_WHOLE, maintain_order=True).to_dicts():
        if not episode["is_general"]:
            yield episode, ""
        elif episode["slice"] == WHOLE:
            yield episode, " Most segments share in it."
        else:
            yield episode, " That is part of a change in the whole."


def outages(material: Material) -> Iterator[Finding]:
    """Yield a finding for each slice with windows in which far too few rows were scored."""
    names = [name for name in ("traffic", "monitor") if name in material.tables]
    if not names:
        return
    # Both tables test for outages, each against its own reference. Only the first counts the rows.
    has_count = _METRIC == "total_scored"
    missing = pl.concat(
        _rows(material, name)
        .filter(_STATUS == "missing")
        .select(
            "slice",
            "where",
            *WINDOW,
            pl.when(has_count).then(pl.col("value", "expected").cast(pl.Float64)),
        )
        for name in names
    )
    missing = missing.unique(["slice", "window_start"], keep="first", maintain_order=True)
    episodes = _episodes(missing.with_columns(metric=pl.lit("total_scored")), pl.lit(True))
    for episode in episodes.sort(~_IS_WHOLE, maintain_order=True).to_dicts():
        count = "far fewer rows were scored than expected"
        if episode["value"] is not None and episode["expected"] is not None:
            count = (
                f"a window has {episode['value']:,.0f} scored rows where "
                f"{episode['expected']:,.0f} were expected"
            )
        message = f"There is an outage in {episode['where']} {_when(episode)}: {count}."
        yield _finding("fault", "outage", names[0], episode, message)


def falls(material: Material) -> Iterator[Finding]:
    """Yield a finding for each slice and metric that got worse than in the reference."""
    if "monitor" in material.tables:
        for episode, remark in _alarms(_rows(material, "monitor"), "worse"):
            message = _describe_change(episode, "fell") + remark
            kind = "unanswered" if episode["metric"] == "coverage" else "fall"
            yield _finding("fault", kind, "monitor", episode, message)


def class_falls(material: Material) -> Iterator[Finding]:
    """Yield a finding for each class or tag that is found less often than in the reference."""
    if "class_monitor" not in material.tables:
        return
    noun = material.setting.class_noun
    for episode, _ in _alarms(_rows(material, "class_monitor"), "worse"):
        label = episode["slice"].partition("=")[2]
        message = _describe_change({**episode, "where": f"the {noun} {label}"}, "fell")
        yield _finding("fault", "fall", "class_monitor", episode, message)


def dead_windows(material: Material) -> Iterator[Finding]:
    """Yield a finding for the windows in which a model that works at other times does not.

    This needs no reference, so it also covers the reference's own windows.
    """
    if "windows" not in material.tables:
        return
    attainable_mcc = pl.col("mcc_low").max().over("slice")
    works_at_times = attainable_mcc > _WORKING_MCC
    is_reversed = has_note("worse_than_chance")
    # The segments' windows are so many that some would look dead by chance.
    is_dead = _IS_WHOLE & is_dead_beside(attainable_mcc, material) & ~is_reversed
    rows = _rows(material, "windows").with_columns(
        metric=pl.lit("mcc"), value="mcc", expected=pl.col("mcc").max().over("slice")
    )
    for kind, verdict, condition in (
        ("reversed", "does worse than chance", is_reversed),
        ("fall", "is little or no better than a guess", is_dead),
    ):
        episodes = _episodes(rows, works_at_times, condition, _START.is_not_null())
        for episode in episodes.sort(~_IS_WHOLE, maintain_order=True).to_dicts():
            value, best = column_formats.format_pair("mcc", episode["value"], episode["expected"])
            message = (
                f"In {episode['where']} the model {verdict} {_when(episode)}: its MCC is {value}, "
                f"against {best} in its best window."
            )
            yield _finding("fault", kind, "windows", episode, message)


def changes(material: Material) -> Iterator[Finding]:
    """Yield a finding for each slice whose share of alerts or of positives changed."""
    if "monitor" not in material.tables:
        return
    for episode, remark in _alarms(_rows(material, "monitor"), "changed"):
        value, expected = episode["value"], episode["expected"]
        message = _describe_change(episode, "rose" if value > expected else "fell") + remark
        is_of_alerts = episode["metric"] == "total_alert_rate"
        if is_of_alerts and value > _GRAVE_FACTOR * expected:
            yield _finding("fault", "flood", "monitor", episode, message)
        elif is_of_alerts and value < expected / _GRAVE_FACTOR:
            yield _finding("fault", "fall", "monitor", episode, message)
        else:
            yield _finding("warning", "change", "monitor", episode, message)


def traffic_changes(material: Material) -> Iterator[Finding]:
    """Yield a finding for each slice whose number of rows rose or fell by much."""
    if "traffic" not in material.tables:
        return
    is_large = ~_VALUE.is_between(_EXPECTED / _TRAFFIC_FACTOR, _EXPECTED * _TRAFFIC_FACTOR)
    for episode, remark in _alarms(_rows(material, "traffic"), "changed", is_large):
        verb = "rose" if episode["value"] > episode["expected"] else "fell"
        yield _finding(
            "warning", "change", "traffic", episode, _describe_change(episode, verb) + remark
        )


def odd_reference_windows(material: Material) -> Iterator[Finding]:
    """Yield a finding where part of the reference is far from the rest, as a past fault is."""
    if "monitor" not in material.tables:
        return
    # A single window is an outlier by chance too often to be worth naming.
    is_outlier = has_note("outlier")
    is_repeated = is_outlier.sum().over("slice", "metric") > 1
    for episode in _episodes(_rows(material, "monitor"), is_outlier, is_repeated).to_dicts():
        verb = "rose" if episode["value"] > episode["expected"] else "fell"
        message = _describe_change(episode, verb) + " Those windows are left out of the reference."
        is_collapse = episode["value"] < episode["expected"] / _GRAVE_FACTOR
        if is_collapse and episode["metric"] in ("recall", "precision"):
            yield _finding("fault", "fall", "monitor", episode, message)
        else:
            yield _finding("warning", "change", "monitor", episode, message)


def _why_unjudged() -> pl.Expr:
    """Return a clause for each row of `monitor` that says why it was not judged, or else null."""
    is_inconclusive = _STATUS == "inconclusive"
    conditions = {
        "too many labels are missing": _STATUS == "unlabelled",
        "the model lacks scores": is_inconclusive & has_note("unscored"),
        "the model does worse than chance": is_inconclusive & has_note("worse_than_chance"),
        "the reference lacks many of the segments": is_inconclusive & has_note("no_reference"),
        "there are no alerts, no positives or no negatives": is_inconclusive,
        "the rows are too few or the reference is too unsteady": _STATUS == "no_evidence",
    }
    return pl.coalesce(pl.when(holds).then(pl.lit(why)) for why, holds in conditions.items())


def unjudged_windows(material: Material) -> Iterator[Finding]:
    """Yield a finding for each reason why some windows could not be held to the reference."""
    if "monitor" in material.skipped:
        message = (
            "Nothing was checked for outages or changes. That needs a reference, and "
            f"{material.skipped['monitor']}."
        )
        yield Finding("warning", "unjudged", "monitor", message)
    if "monitor" not in material.tables:
        return
    rows = _rows(material, "monitor")
    if rows.filter(_IS_LATER).is_empty():
        yield Finding(
            "warning",
            "unjudged",
            "monitor",
            "No window comes after the reference, so none is judged.",
        )
    unjudged = rows.with_columns(reason=_why_unjudged()).drop_nulls("reason")
    for (why,), part in unjudged.group_by("reason", maintain_order=True):
        if part.select(_IS_WHOLE.any()).item():
            part = part.filter(_IS_WHOLE)
        span = _episodes(
            part.with_columns(slice=pl.lit(WHOLE), where=pl.lit("")), pl.lit(True), by="reason"
        ).row(0, named=True)
        when = _when(span)
        if span["n_windows"] > 1 and span["is_unbroken"] and part["slice"].n_unique() > 1:
            when = f"in some windows {when}"
        message = (
            f"{words.capitalise(terms(part['metric']))} cannot be judged in "
            f"{some_names(part['where'])} {when}, as {why}."
        )
        # A small segment's windows are expected to say little.
        is_expected = part.select((_STATUS == "no_evidence").all() & ~_IS_WHOLE.any()).item()
        edges = {edge: span[edge] for edge in WINDOW}
        yield Finding("note" if is_expected else "warning", "unjudged", "monitor", message, **edges)


def rows_outside_windows(material: Material) -> Iterator[Finding]:
    """Yield findings for rows without a time or before the reference, and for empty windows."""
    if "windows" not in material.tables:
        return
    windows = whole_rows(material.tables["windows"], material.keys)
    n_undated = windows.filter(_START.is_null())["n"].sum()
    if n_undated > MAX_MISSING_SHARE * material.overall["n"]:
        yield Finding(
            "warning",
            "unjudged",
            "windows",
            f"{n_undated:,} rows have no time, and are in no window.",
            value=float(n_undated),
        )
    dated = windows.drop_nulls("window_start")
    before_gaps = dated.filter(_START.shift(-1) > _END, pl.median("n") >= _MIN_ROWS_TO_NOTE_GAPS)
    if len(before_gaps):
        message = (
            "Some windows have no row at all, the first from "
            f"{words.key_text(before_gaps['window_end'])[0]}."
        )
        # Many gaps are a pattern, such as weekends.
        yield Finding(
            "warning" if len(before_gaps) <= 3 else "note", "unjudged", "windows", message
        )
    monitored_starts = material.tables.get("monitor", dated)["window_start"]
    if monitored_starts.count() and (dated["window_start"][1:] < monitored_starts.min()).any():
        message = "The rows from before the reference are in the totals, and are not held to it."
        yield Finding("note", "unjudged", "monitor", message)


def reference_period(material: Material) -> str | None:
    """Return the time that the reference covers as text, or None if it has no windows."""
    rows = _rows(material, "monitor").filter(~_IS_LATER)
    start, end = rows.select(_START.min(), _END.max()).row(0)
    return None if start is None else words.format_window_span(start, end)


def steady_metrics(material: Material) -> Iterator[Finding]:
    """Yield a finding that names the metrics which held in every later window and segment."""
    if "monitor" not in material.tables:
        return
    later = _rows(material, "monitor").filter(_IS_LATER)
    is_sound = _STATUS.is_in(["steady", "better"])
    is_harmless = is_sound | ((_STATUS == "no_evidence") & ~_IS_WHOLE)
    steady = later.filter(is_harmless.all().over("metric"))
    if any(class_falls(material)):
        steady = steady.filter(_METRIC != "recall")
    if len(steady):
        period = reference_period(material) or "as given"
        message = (
            f"After the reference ({period}), there is no clear change for the worse in "
            f"{terms(steady['metric'])}."
        )
        yield Finding("note", "sound", "monitor", message)
