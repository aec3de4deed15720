"""The findings of the first screen that are about time windows, from the results of `monitor`.

An episode is the windows in which one segment, or all rows together, had some status.
"""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl
from markupsafe import Markup

from clframe._display import column_formats, words
from clframe._review.page.alarms import Monitoring
from clframe._review.page.finding import (
    MAX_NAMED,
    Finding,
    Kind,
    join_clauses,
    list_names,
    metric_terms,
    strong,
)
from clframe._review.page.outliers import FLOOD_RATIO

_STATUS, _METRIC, _IS_TOTAL = pl.col("status"), pl.col("metric"), pl.col("name").is_null()
_IS_JUDGED, _ALERT_RATE = pl.col("q_value").is_not_null(), "total_alert_rate"
_FAULTS = {
    "unscored": "The model lacks scores",
    "worse_than_chance": "The model does worse than chance",
    "no_reference": "Many rows are in segments that the reference lacks, and cannot be judged",
    "": "There are no alerts, no positives or no negatives",
}


def window_findings(monitoring: Monitoring, pooled: Monitoring | None) -> list[Finding]:
    """Return the alarms or else an all-clear, and what could not be judged.

    A slow decline may show only in all later rows together, which `pooled` holds.
    """
    alarms = (
        list(_alarms(monitoring))
        or list(_alarms(pooled or monitoring))
        or list(_many_alarms(monitoring))
    )
    return [*alarms, *_unjudged(monitoring), *(() if alarms else _all_clear(monitoring))]


def _finding(kind: Kind, text: str, *values: object) -> Finding:
    """Return a finding that links to the section on changes."""
    return Finding.from_template(kind, "changes", text, *values)


def _describe_episodes(episodes: pl.DataFrame, metric: str | None = None) -> Markup:
    """Return where and when the first few episodes were and, given a metric, its values."""
    parts = []
    first = episodes.head(MAX_NAMED)
    for name, start, end, value, expected, windows, _, is_unbroken in first.rows():
        when = "since the reference" if start is None else words.format_window_span(start, end)
        when = when if is_unbroken else f"{windows} windows within {when}"
        parts.append(Markup("{}, {}").format(strong(name), when))
        if metric:
            text = " (" + "a shift of " * (metric == "psi") + "{} where {} was expected)"
            parts[-1] += text.format(*column_formats.format_pair(metric, value, expected))
    return join_clauses(parts, len(episodes))


def _metrics_where(monitoring: Monitoring, *conditions: pl.Expr) -> Markup:
    """Return the metrics of the matching rows, as words for a sentence."""
    return metric_terms(monitoring.rows.filter(*conditions)["metric"].unique(maintain_order=True))


def _alarms(monitoring: Monitoring) -> Iterator[Finding]:
    """Yield findings for outages, floods of alerts, and then other significant changes.

    Once a window of a segment is reported, whatever else moves there or in the total of that window
    is taken to follow from it, and is not reported again.
    """
    is_outage, is_significant = _STATUS == "missing", pl.col("is_significant")
    if len(episodes := monitoring.episodes(is_outage)):
        text = "There is an outage: rows or scores are missing in {}."
        yield _finding(Kind.OUTAGE, text, _describe_episodes(episodes))
    alert_rate_changed = is_significant & _STATUS.eq("changed") & _METRIC.eq(_ALERT_RATE)
    floods = alert_rate_changed & (pl.col("value") > FLOOD_RATIO * pl.col("expected"))
    if len(episodes := monitoring.episodes(floods)):
        text = "There is a flood of alerts. The share of rows that get one has jumped in {}."
        yield replace(
            _finding(Kind.FLOOD, text, _describe_episodes(episodes, _ALERT_RATE)),
            about=set(episodes["name"]),
        )
    is_reported, monitoring = pl.col("is_reported"), monitoring.mark_reported(floods | is_outage)
    is_consequence = is_reported.any().over("name", "window_start") | (
        _IS_TOTAL & is_reported.any().over("window_start")
    )
    for status, kind, verb in (
        ("worse", Kind.FALL, "got worse"),
        ("changed", Kind.CHANGE, "changed"),
    ):
        for metric in monitoring.rows["metric"].unique(maintain_order=True):
            matches = is_significant & _STATUS.eq(status) & _METRIC.eq(metric)
            if len(episodes := monitoring.episodes(matches, ~is_consequence)):
                alerts_stopped = (
                    metric == _ALERT_RATE
                    and (FLOOD_RATIO * episodes["value"] < episodes["expected"]).any()
                )
                where = _describe_episodes(episodes, metric)
                yield _finding(
                    Kind.FALL if alerts_stopped else kind,
                    "{} {} in {}.",
                    metric_terms([metric]),
                    verb,
                    where,
                )
            monitoring = monitoring.mark_reported(is_reported | matches)


def _many_alarms(monitoring: Monitoring) -> Iterator[Finding]:
    """Yield a finding if too many windows have an alarm, though none is significant alone.

    By chance, about one window in twenty has an alarm on all rows.
    """
    is_alarm = _IS_TOTAL & _STATUS.is_in(["worse", "changed"])
    n_alarmed, n_judged = (
        monitoring.rows.filter(condition)["window_start"].n_unique()
        for condition in (is_alarm, _IS_JUDGED)
    )
    if n_alarmed >= max(3, 2 + n_judged / 8):
        text = "{} of {} windows have an alarm, more than chance gives: in {}, {}."
        yield _finding(
            Kind.CHANGE,
            text,
            n_alarmed,
            n_judged,
            _metrics_where(monitoring, is_alarm),
            monitoring.period(is_alarm),
        )


def _unjudged(monitoring: Monitoring) -> Iterator[Finding]:
    """Yield findings for windows that could not be judged, and for outliers in the reference."""
    is_later, has_too_few_labels = _STATUS != "reference", _STATUS == "unlabelled"
    if len(unlabelled := monitoring.episodes(has_too_few_labels)):
        whole = monitoring.episodes(has_too_few_labels, _IS_TOTAL)
        text = "{} cannot be judged yet, for want of labels, in {}."
        where = _describe_episodes(whole if len(whole) else unlabelled)
        yield _finding(Kind.UNJUDGED, text, _metrics_where(monitoring, has_too_few_labels), where)
    is_inconclusive = _STATUS.eq("inconclusive") & ~_STATUS.eq("missing").any().over("window_start")
    for note, fault in _FAULTS.items():
        has_note = pl.col("notes").str.contains(note).fill_null(not note)
        if len(episodes := monitoring.episodes(is_inconclusive, has_note)):
            yield _finding(Kind.UNJUDGED, "{} in {}.", fault, _describe_episodes(episodes))
        is_inconclusive &= ~has_note
    has_no_evidence = _STATUS == "no_evidence"
    if monitoring.rows.filter(is_later).is_empty():
        yield _finding(Kind.UNJUDGED, "No window comes after the reference, so none is judged.")
    elif unjudged_metrics := _metrics_where(
        monitoring, is_later, (has_no_evidence | ~is_later).all().over("metric")
    ):
        text = (
            "No window can be judged on {}: rows or labels are few, or none follow the reference."
        )
        yield _finding(Kind.UNJUDGED, text, unjudged_metrics)
    elif len(episodes := monitoring.episodes(has_no_evidence)):
        text = "Some windows have too few rows or positives to be judged, in {}."
        are_most = (
            monitoring.rows.filter(is_later, _IS_TOTAL).select(has_no_evidence.mean() > 0.25).item()
        )
        yield _finding(
            Kind.UNJUDGED if are_most else Kind.CAUTION, text, list_names(episodes["name"])
        )
    # A single window is an outlier by chance too often to be worth naming.
    is_outlier = pl.col("notes").str.contains("outlier").fill_null(False)
    if len(
        episodes := monitoring.episodes(is_outlier, is_outlier.sum().over("name", "metric") > 1)
    ):
        text = "Part of the reference is far from the rest of it, and is left out: {}."
        yield _finding(Kind.CHANGE, text, _describe_episodes(episodes))


def _all_clear(monitoring: Monitoring) -> Iterator[Finding]:
    """Yield a finding that nothing got worse, for the metrics that were judged in every window."""
    is_judged = (_IS_JUDGED | _STATUS.eq("reference")).all().over("metric", _IS_TOTAL)
    if metrics := _metrics_where(monitoring, _IS_TOTAL, is_judged, _IS_JUDGED):
        text = "Against the reference ({}), there is no clear change for the worse in {}."
        if n_lone_alarms := len(monitoring.rows.filter(_STATUS.is_in(["worse", "changed"]))):
            text += (
                f" Of {monitoring.n_judged:,} figures, {n_lone_alarms:,} would be an alarm if "
                "taken alone."
            )
        yield _finding(Kind.FACT, text, monitoring.reference_period or "as given", metrics)
