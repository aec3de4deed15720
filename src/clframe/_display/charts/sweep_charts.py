"""Charts of a sweep: metrics against the threshold, the two curves, and the scores."""

import math
from collections.abc import Sequence

import altair as alt
import numpy as np
import polars as pl

from clframe._display import words
from clframe._display.charts import drawing
from clframe._display.charts.drawing import Chart
from clframe._display.result import POOLED, ResultTable, read_kind, wrong_table
from clframe._spec.options import is_list
from clframe._spec.schema import CELLS
from clframe.errors import SchemaError

_UNIT = alt.Scale(domain=[0, 1])
# An infinite score offers the largest float as its threshold, and no axis can hold that either.
_ON_AN_AXIS = pl.col("threshold").abs() < np.finfo(float).max


def sweep(table: object, metric: str | Sequence[str] | None) -> Chart:
    result = _read_sweep(table, "sweep", counts=False)
    if metric is None:
        usual = [name for name in ("recall", "precision", "mcc") if name in result.metrics]
        metric = usual or result.default_metric()
    names = list(map(str, metric)) if is_list(metric) else [str(metric)]
    if not 0 < len(names) <= len(drawing.COLOURS):
        raise SchemaError(
            f"plot.sweep draws 1 to {len(drawing.COLOURS)} metrics, not {len(names)}. Name them, "
            "as in plot.sweep(table, ['recall', 'precision'])."
        )
    several = len(names) > 1
    places = drawing.lay_out("sweep", result, colour_taken=several and result.models is None)

    def of_metric(name: str) -> pl.DataFrame:
        rows = result.measure(name).with_columns(**places, threshold=result["threshold"])
        if several and result.models is not None:
            segment = pl.when(pl.col("panel") != POOLED).then("panel")
            return rows.with_columns(
                panel=pl.concat_str(
                    pl.lit(words.heading(name)), segment, separator=", ", ignore_nulls=True
                )
            )
        return rows.with_columns(line=pl.lit(words.heading(name))) if several else rows

    stacked = pl.concat(map(of_metric, names)).filter(_ON_AN_AXIS)
    points = drawing.drawable(drawing.in_order(stacked, "threshold").rename({"threshold": "x"}))
    spelt_as = names[0] if not several or all(map(words.is_percentage, names)) else "value"
    x = alt.X("x:Q", title="Threshold", scale=alt.Scale(zero=False), axis=alt.Axis(tickCount=6))
    label = "Value" if several else drawing.plain(words.heading(names[0]))
    y = alt.Y("value:Q", title=label, axis=drawing.axis(spelt_as))
    value, *limits = drawing.value_tips(points, spelt_as)
    tips = [
        *drawing.segment_tips(result.segment_title()),
        alt.Tooltip("x:Q", title="Threshold", format=".7~g"),
        *([alt.Tooltip("line:N", title="Metric")] if several and result.models is None else []),
        drawing.tip("value", spelt_as, "Value") if several else value,
        *limits,
    ]
    color = drawing.colour(
        points, None if several and result.models is None else result.segment_title()
    )
    title = f"{', '.join(map(words.heading, names))} by threshold"
    return drawing.finish(
        drawing.curves(points, x, y, color, tips), points, title, [], drawing.WIDE
    )


def roc(table: object) -> Chart:
    return _from_corner_to_corner(
        _read_sweep(table, "roc"), "roc", "fpr", "ROC curve", "both classes"
    )


def gains(table: object) -> Chart:
    result = _read_sweep(table, "gains")
    across = "total_alert_rate" if "total_alert_rate" in result.metrics else "alert_rate"
    return _from_corner_to_corner(result, "gains", across, "Cumulative gains", "a positive")


def _from_corner_to_corner(
    result: ResultTable, plot: str, across: str, title: str, needs: str
) -> Chart:
    rows = _curve(result, plot, across, "recall")
    # Alerting on nothing and on everything are on every curve, whatever the grid.
    drawn = (
        rows.drop_nulls("value")
        .select("panel", "line", "segment", "sign")
        .unique(maintain_order=True)
    )
    corners = [
        drawn.with_columns(x=pl.lit(place), value=pl.lit(place), threshold=pl.lit(threshold))
        for place, threshold in ((0.0, np.inf), (1.0, -np.inf))
    ]
    points = _drawable_curve(pl.concat([rows, *corners], how="diagonal"))
    layers = _curve_layers(result, points, across, "recall", "linear")
    remarks = ["The dashed line is chance.", _undefined_remark(points, needs)]
    return drawing.finish([drawing.diagonal(), *layers], points, title, remarks, drawing.SQUARE)


def pr(table: object) -> Chart:
    result = _read_sweep(table, "pr")
    rows = _curve(result, "pr", "recall", "precision")
    rows = rows.with_columns(chance=result.measure("prevalence")["value"])
    # The first step runs from a recall of 0, at the precision of the first alerts.
    first = pl.col("threshold") == pl.col("threshold").filter(
        pl.col("value").is_not_null()
    ).max().over("segment")
    starts = rows.filter(first, pl.col("x") > 0).with_columns(x=0.0)
    points = _drawable_curve(pl.concat([starts, rows]))
    chance = (
        alt.Chart()
        .transform_aggregate(chance="mean(chance)", groupby=["line"])
        .mark_rule(strokeDash=[4, 4], aria=False)
        .encode(y=alt.Y("chance:Q", title="Precision"), color=_by_segment(result, points))
    )
    # Steps, as in average precision: a straight line between two points would flatter.
    layers = [chance, *_curve_layers(result, points, "recall", "precision", "step-before")]
    remarks = [
        "The dashed line is chance: the base rate.",
        _undefined_remark(points, "a positive and an alert"),
    ]
    return drawing.finish(layers, points, "Precision-recall curve", remarks, drawing.SQUARE)


def scores(table: object) -> Chart:
    result = _read_sweep(table, "scores")
    places = drawing.lay_out("scores", result, colour_taken=True)
    rows = result.table.select("threshold", *CELLS).with_columns(**places, sign=result.sign)
    rows = rows.filter(_ON_AN_AXIS).with_columns(pl.col("threshold") * pl.col("sign"))
    bars = histogram(drawing.in_order(rows, "threshold"))
    classes = alt.Scale(domain=["negative", "positive"], range=[drawing.BLUE, drawing.VERMILION])
    layer = (
        alt.Chart()
        .mark_rect(opacity=0.55)
        .encode(
            x=alt.X("x:Q", title="Score", scale=alt.Scale(zero=False), axis=alt.Axis(tickCount=6)),
            x2="x2:Q",
            # A rare-event model piles one class into one bar, which would flatten the rest.
            y=alt.Y(
                "share:Q",
                title="Share of the class",
                scale=alt.Scale(type="sqrt"),
                axis=alt.Axis(format="%", values=[0, 0.01, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1]),
            ),
            y2=alt.datum(0),
            color=alt.Color("actual:N", title="Actual", scale=classes),
            tooltip=[
                *drawing.segment_tips(result.segment_title()),
                alt.Tooltip("actual:N", title="Actual"),
                alt.Tooltip("scores:N", title="Scores"),
                drawing.tip("count", "count"),
                drawing.tip("share", "recall", "Share of the class"),
            ],
        )
    )
    remarks = ["Each class adds up to 100%. Heights are on a square-root scale."]
    return drawing.finish([layer], bars, "Scores of the two classes", remarks, drawing.WIDE)


def _read_sweep(table: object, plot: str, *, counts: bool = True) -> ResultTable:
    result = read_kind(table, plot, "report", "sweep()")
    needed = ("threshold", *(CELLS if counts else ()))
    if not result.has(*needed):
        raise wrong_table(plot, "sweep()", f"lacks some of {', '.join(needed)}")
    places = pl.DataFrame({"segment": result.segments(), "threshold": result["threshold"]})
    if places["threshold"].is_not_null().any() and places["segment"].is_unique().all():
        raise wrong_table(plot, "sweep()", "has only one threshold per slice")
    if places.is_duplicated().any() and not result.has("target"):
        raise wrong_table(
            plot, "sweep()", "repeats a threshold without a key to tell which is which"
        )
    return result


def _curve(result: ResultTable, plot: str, across: str, up: str) -> pl.DataFrame:
    """With thresholds that rise as the alerts fall."""
    rows = result.measure(up).with_columns(
        **drawing.lay_out(plot, result),
        x=result.measure(across)["value"],
        threshold=result["threshold"].cast(pl.Float64) * result.sign,
        sign=result.sign,
    )
    return rows.with_columns(
        pl.when(pl.col("x").is_not_null()).then(pl.col("value", "low", "high"))
    )


def _drawable_curve(rows: pl.DataFrame) -> pl.DataFrame:
    thinned = drawing.drawable(drawing.in_order(rows, "threshold", descending=True))
    shown = pl.col("threshold") * pl.col("sign") + 0.0
    # As text, because JSON has no infinity.
    return thinned.with_columns(shown.round_sig_figs(7).cast(pl.String)).drop("sign")


def _curve_layers(
    result: ResultTable,
    points: pl.DataFrame,
    across: str,
    up: str,
    interpolate: drawing.Interpolation,
) -> list[alt.Chart]:
    label = "False positive rate" if across == "fpr" else words.heading(across)
    x = alt.X("x:Q", title=label, scale=_UNIT, axis=drawing.axis(across))
    y = alt.Y("value:Q", title=words.heading(up), scale=_UNIT, axis=drawing.axis(up))
    tips = [
        *drawing.segment_tips(result.segment_title()),
        alt.Tooltip("threshold:N", title="Threshold"),
        drawing.tip("x", across, label),
        *drawing.value_tips(points, up),
    ]
    return drawing.curves(points, x, y, _by_segment(result, points), tips, interpolate)


def _by_segment(result: ResultTable, points: pl.DataFrame) -> alt.Color:
    return drawing.colour(points, result.segment_title())


def _undefined_remark(points: pl.DataFrame, needs: str) -> str | None:
    blank = points.group_by("segment").agg(pl.col("value").is_null().all())["value"].any()
    return f"A slice needs {needs} to have a curve." if blank else None


_BARS = 50


def histogram(rows: pl.DataFrame) -> pl.DataFrame:
    """Bars from `x` to `x2` for what lies between thresholds, and beyond the first and the last.

    `rows` has each `panel`'s counts at finite, ascending thresholds, which are the user's times
    `sign`.
    """
    rows = rows.cast({"threshold": pl.Float64}).with_row_index("row")
    rows = rows.with_columns(order=pl.col("row").min().over("panel"))
    threshold, start, stop = pl.col("threshold"), pl.col("start"), pl.col("stop")
    lowest, span = rows.select(threshold.min(), span=threshold.max() - threshold.min()).row(0)
    lowest, span, distinct = lowest or 0.0, span or 1.0, rows["threshold"].n_unique()
    # The nudge keeps a threshold that is a last digit short of a bar's edge in that bar.
    bar = ((threshold - lowest) / span * _BARS + 1e-9).floor()
    extent = {"start": threshold, "stop": threshold.shift(-1).over("panel").fill_null(math.inf)}
    if distinct > _BARS and rows.select((_step("tp") + _step("fp") > 0).all()).item():
        # Every threshold is a score, so the rows lie at it and not on the way to the next.
        bar = bar.clip(upper_bound=_BARS - 1)
        extent = {"start": lowest + bar * span / _BARS, "stop": lowest + (bar + 1) * span / _BARS}

    def of_class(actual: str, above: str, below: str) -> pl.DataFrame:
        whose = rows.with_columns(actual=pl.lit(actual), total=pl.col(above) + pl.col(below))
        under = whose.filter(pl.col("panel").is_first_distinct()).with_columns(
            bar=-1.0, start=-math.inf, stop=threshold, count=below
        )
        return pl.concat([under, whose.with_columns(bar=bar, **extent, count=_step(above))])

    ends = [end * pl.col("sign") + 0.0 for end in (start, stop)]
    open_width = span / min(max(distinct - 1, 1), _BARS)
    return (
        pl.concat([of_class("negative", "fp", "tn"), of_class("positive", "tp", "fn")])
        .group_by("order", "panel", "segment", "actual", "bar", "sign")
        .agg(start.min(), stop.max(), pl.col("count").sum(), pl.col("total").first())
        .filter(pl.col("count") > 0)
        .sort("order", "actual", "bar")
        .with_columns(start=pl.min_horizontal(*ends), stop=pl.max_horizontal(*ends))
        .select(
            *("panel", "segment", "actual", "count"),
            share=pl.col("count") / pl.col("total"),
            x=pl.when(start.is_finite()).then(start).otherwise(stop - open_width),
            x2=pl.when(stop.is_finite()).then(stop).otherwise(start + open_width),
            scores=pl.format("{} up to {}", start.round_sig_figs(7), stop.round_sig_figs(7)),
        )
    )


def _step(alerts: str) -> pl.Expr:
    return pl.col(alerts) - pl.col(alerts).shift(-1, fill_value=0).over("panel")
