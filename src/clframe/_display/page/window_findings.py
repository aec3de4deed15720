"""What the first screen says of the windows."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl
from markupsafe import Markup

from clframe._display import column_formats, words
from clframe._display.page.alarms import Watch
from clframe._display.page.finding import MOST_NAMED, Finding, Kind, named, some, strong, terms
from clframe._display.page.outliers import FLOOD

_STATUS, _METRIC, _IS_TOTAL = pl.col("status"), pl.col("metric"), pl.col("name").is_null()
_IS_JUDGED, _RATE = pl.col("q_value").is_not_null(), "total_alert_rate"
_FAULTS = {
    "unscored": "The model lacks scores",
    "worse_than_chance": "The model does worse than chance",
    "": "There are no alerts, no positives or no negatives",
}


def of_windows(watch: Watch, pooled: Watch | None) -> list[Finding]:
    """A slow decline may show only in all later rows together."""
    alarms = list(_alarms(watch)) or list(_alarms(pooled or watch)) or list(_many_alarms(watch))
    return [*alarms, *_unjudged(watch), *(() if alarms else _all_clear(watch))]


def _said(kind: Kind, text: str, *values: object) -> Finding:
    return Finding.of(kind, "changes", text, *values)


def _episodes(episodes: pl.DataFrame, metric: str | None = None) -> Markup:
    parts = []
    first = episodes.head(MOST_NAMED)
    for name, start, end, value, expected, windows, _, is_unbroken in first.rows():
        when = "since the reference" if start is None else words.span(start, end)
        when = when if is_unbroken else f"{windows} windows within {when}"
        parts.append(Markup("{}, {}").format(strong(name), when))
        if metric:
            text = " (" + "a shift of " * (metric == "psi") + "{} where {} was expected)"
            parts[-1] += text.format(*column_formats.apart(metric, value, expected))
    return some(parts, len(episodes))


def _metrics(watch: Watch, *holds: pl.Expr) -> Markup:
    return terms(watch.rows.filter(*holds)["metric"].unique(maintain_order=True))


def _alarms(watch: Watch) -> Iterator[Finding]:
    """What else moves in a window that has been told of follows from that, as does the total."""
    is_out, is_sure = _STATUS == "missing", pl.col("is_sure")
    if len(found := watch.episodes(is_out)):
        text = "There is an outage: rows or scores are missing in {}."
        yield _said(Kind.OUTAGE, text, _episodes(found))
    moves = is_sure & _STATUS.eq("changed") & _METRIC.eq(_RATE)
    floods = moves & (pl.col("value") > FLOOD * pl.col("expected"))
    if len(found := watch.episodes(floods)):
        text = "There is a flood of alerts. The share of rows that get one has jumped in {}."
        yield replace(_said(Kind.FLOOD, text, _episodes(found, _RATE)), about=set(found["name"]))
    told, watch = pl.col("is_told"), watch.with_told(floods | is_out)
    follows = told.any().over("name", "window_start") | (
        _IS_TOTAL & told.any().over("window_start")
    )
    for status, kind, verb in (
        ("worse", Kind.FALL, "got worse"),
        ("changed", Kind.CHANGE, "changed"),
    ):
        for metric in watch.rows["metric"].unique(maintain_order=True):
            holds = is_sure & _STATUS.eq(status) & _METRIC.eq(metric)
            if len(found := watch.episodes(holds, ~follows)):
                stops = metric == _RATE and (FLOOD * found["value"] < found["expected"]).any()
                where = _episodes(found, metric)
                yield _said(
                    Kind.FALL if stops else kind, "{} {} in {}.", terms([metric]), verb, where
                )
            watch = watch.with_told(told | holds)


def _many_alarms(watch: Watch) -> Iterator[Finding]:
    """None is sure alone. By luck, about one window in twenty has an alarm on all rows."""
    is_alarm = _IS_TOTAL & _STATUS.is_in(["worse", "changed"])
    alarmed, judged = (
        watch.rows.filter(each)["window_start"].n_unique() for each in (is_alarm, _IS_JUDGED)
    )
    if alarmed >= max(3, 2 + judged / 8):
        text = "{} of {} windows have an alarm, more than luck gives: in {}, {}."
        yield _said(
            Kind.CHANGE, text, alarmed, judged, _metrics(watch, is_alarm), watch.span(is_alarm)
        )


def _unjudged(watch: Watch) -> Iterator[Finding]:
    is_later, is_late = _STATUS != "reference", _STATUS == "unlabelled"
    if len(late := watch.episodes(is_late)):
        whole = watch.episodes(is_late, _IS_TOTAL)
        text = "{} cannot be judged yet, for want of labels, in {}."
        where = _episodes(whole if len(whole) else late)
        yield _said(Kind.UNJUDGED, text, _metrics(watch, is_late), where)
    is_open = _STATUS.eq("inconclusive") & ~_STATUS.eq("missing").any().over("window_start")
    for note, fault in _FAULTS.items():
        has_it = pl.col("notes").str.contains(note).fill_null(not note)
        if len(found := watch.episodes(is_open, has_it)):
            yield _said(Kind.UNJUDGED, "{} in {}.", fault, _episodes(found))
        is_open &= ~has_it
    is_thin = _STATUS == "no_evidence"
    if watch.rows.filter(is_later).is_empty():
        yield _said(Kind.UNJUDGED, "No window comes after the reference, so none is judged.")
    elif never := _metrics(watch, is_later, (is_thin | ~is_later).all().over("metric")):
        text = (
            "No window can be judged on {}: rows or labels are few, or none follow the reference."
        )
        yield _said(Kind.UNJUDGED, text, never)
    elif len(found := watch.episodes(is_thin)):
        text = "Some windows have too few rows or positives to be judged, in {}."
        are_most = watch.rows.filter(is_later, _IS_TOTAL).select(is_thin.mean() > 0.25).item()
        yield _said(Kind.UNJUDGED if are_most else Kind.CAUTION, text, named(found["name"]))
    # Luck puts a single window there too often to name it.
    is_apart = pl.col("notes").str.contains("outlier").fill_null(False)
    if len(found := watch.episodes(is_apart, is_apart.sum().over("name", "metric") > 1)):
        text = "Part of the reference is far from the rest of it, and is left out: {}."
        yield _said(Kind.CHANGE, text, _episodes(found))


def _all_clear(watch: Watch) -> Iterator[Finding]:
    """Only for what was judged in every window."""
    is_judged = (_IS_JUDGED | _STATUS.eq("reference")).all().over("metric", _IS_TOTAL)
    if metrics := _metrics(watch, _IS_TOTAL, is_judged, _IS_JUDGED):
        text = "Against the reference ({}), there is no clear change for the worse in {}."
        if lone := len(watch.rows.filter(_STATUS.is_in(["worse", "changed"]))):
            text += f" Of {watch.judged:,} figures, {lone:,} would be an alarm if taken alone."
        yield _said(Kind.FACT, text, watch.reference or "as given", metrics)
