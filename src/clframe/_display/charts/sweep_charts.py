"""Charts of a sweep: metrics against the threshold, the ROC, gains and PR curves, and the scores.

A sweep has a row for each slice (a combination of the keys of `by=`) and threshold, with the counts
tp, fp, fn and tn at that threshold. For a model whose low scores alert, the curves and the
histogram work on negated thresholds, so that a higher threshold always means fewer alerts. The
column `sign` is then -1, and multiplying by it gives back the user's threshold.
"""

import math
from collections.abc import Mapping, Sequence

import altair as alt
import numpy as np
import polars as pl

from clframe._display import words
from clframe._display.charts import drawing, several_metrics
from clframe._display.charts.areas import AVERAGE_PRECISION, ROC_AUC, Area, area_labels
from clframe._display.charts.drawing import Chart
from clframe._display.charts.threshold_marks import marked_thresholds, threshold_mark_layers
from clframe._display.result import ResultTable, read_result_for_plot, wrong_table_error
from clframe._spec.schema import CELLS

_ZERO_TO_ONE = alt.Scale(domain=[0, 1])
# An infinite score offers the largest float as its threshold, and no axis can hold that either.
_THRESHOLD_FITS_AXIS = pl.col("threshold").abs() < np.finfo(float).max
_N_HISTOGRAM_BARS = 50


def sweep(table: object, metric: str | Sequence[str] | None, threshold: object = None) -> Chart:
    """Return one or several metrics against the threshold, with a mark at `threshold` if given."""
    result = _read_sweep(table, "sweep", needs_counts=False)
    usual: list[str] = [name for name in ("recall", "precision", "mcc") if name in result.metrics]
    metrics = several_metrics.choose("sweep", metric, usual or [result.default_metric()])
    lines = several_metrics.MetricLines("sweep", result, metrics)
    points = lines.points(threshold=result["threshold"], mark=marked_thresholds(result, threshold))
    points = drawing.sort_within_curves(points.filter(_THRESHOLD_FITS_AXIS), "threshold")
    points = drawing.prepare_curves(points.rename({"threshold": "x"}))

    x = alt.X("x:Q", title="Threshold", scale=alt.Scale(zero=False), axis=alt.Axis(tickCount=6))
    tooltips = lines.tooltips(points, alt.Tooltip("x:Q", title="Threshold", format=".7~g"))
    colour = lines.colour(points)
    layers = drawing.curve_layers(points, x, lines.y, colour, tooltips)
    remarks = []
    if threshold is not None:
        differs_by_line = points.n_unique(["panel", "mark"]) > points["panel"].n_unique()
        layers += threshold_mark_layers(colour if differs_by_line else None)
        remarks.append("A dashed line marks the chosen threshold.")
        if points["mark"].has_nulls():
            remarks.append("A slice without one has no threshold, or never alerts.")
    title = f"{lines.title} by threshold"
    return drawing.assemble_chart(layers, points, title, remarks, drawing.WIDE)


def roc(table: object) -> Chart:
    """Return recall against the false positive rate."""
    result = _read_sweep(table, "roc")
    return _recall_curve(
        result, "roc", "fpr", title="ROC curve", slice_needs="both classes", area=ROC_AUC
    )


def gains(table: object) -> Chart:
    """Return recall against the share of rows that alert."""
    result = _read_sweep(table, "gains")
    x_metric = "total_alert_rate" if "total_alert_rate" in result.metrics else "alert_rate"
    return _recall_curve(
        result, "gains", x_metric, title="Cumulative gains", slice_needs="a positive"
    )


def _recall_curve(
    result: ResultTable,
    plot: str,
    x_metric: str,
    *,
    title: str,
    slice_needs: str,
    area: Area | None = None,
) -> Chart:
    """Return recall against `x_metric`, as a curve from (0, 0) to (1, 1) for each slice.

    `slice_needs` says what a slice must have to get a curve, for a remark if one has none.
    """
    points = _curve_points(result, plot, x_metric, "recall")
    # Alerting on nothing and on everything are on every curve, whatever the thresholds.
    curves = points.drop_nulls("value").select("panel", "line", "segment", "sign")
    curves = curves.unique(maintain_order=True)
    no_alerts = curves.with_columns(x=0.0, value=0.0, threshold=np.inf)
    all_alerts = curves.with_columns(x=1.0, value=1.0, threshold=-np.inf)
    points = pl.concat([points, no_alerts, all_alerts], how="diagonal")
    points = _prepare_curve_points(points, result, area)

    layers = [
        drawing.dashed_diagonal(),
        *_curve_layers(result, points, x_metric, "recall", "linear"),
    ]
    remarks = [
        "The dashed line is chance.",
        area.remark(result) if area else None,
        _missing_curve_remark(points, slice_needs),
    ]
    return drawing.assemble_chart(layers, points, title, remarks, drawing.SQUARE)


def pr(table: object) -> Chart:
    """Return precision against recall, with each slice's base rate as a dashed line."""
    result = _read_sweep(table, "pr")
    points = _curve_points(result, "pr", "recall", "precision")
    points = points.with_columns(chance=result.values_with_interval("prevalence")["value"])

    # The first step runs from a recall of 0, at the precision of the first alerts.
    threshold = pl.col("threshold")
    highest_with_alerts = threshold.filter(pl.col("value").is_not_null()).max().over("segment")
    starts = points.filter(threshold == highest_with_alerts, pl.col("x") > 0).with_columns(x=0.0)
    points = _prepare_curve_points(pl.concat([starts, points]), result, AVERAGE_PRECISION)

    colour = _curve_colour(result, points)
    chance_lines = (
        alt.Chart()
        .transform_aggregate(chance="mean(chance)", groupby=["line"])
        .mark_rule(strokeDash=[4, 4], aria=False)
        .encode(y=alt.Y("chance:Q", title="Precision"), color=colour)
    )
    # It is drawn in steps, as average precision is summed. Straight lines would flatter the model.
    layers = [chance_lines, *_curve_layers(result, points, "recall", "precision", "step-before")]
    remarks = [
        "The dashed line is chance: the base rate.",
        AVERAGE_PRECISION.remark(result),
        _missing_curve_remark(points, "a positive and an alert"),
    ]
    return drawing.assemble_chart(layers, points, "Precision-recall curve", remarks, drawing.SQUARE)


def _read_sweep(table: object, plot: str, *, needs_counts: bool = True) -> ResultTable:
    """Return the table if it has several thresholds for a slice, and refuse it otherwise."""
    result = read_result_for_plot(table, plot, kind="report", example_call="sweep()")
    needed = ("threshold", *CELLS) if needs_counts else ("threshold",)
    if not result.has(*needed):
        raise wrong_table_error(plot, "sweep()", f"lacks some of {', '.join(needed)}")
    rows = pl.DataFrame({"slice": result.slice_names(), "threshold": result["threshold"]})
    if rows["threshold"].is_not_null().any() and rows["slice"].is_unique().all():
        raise wrong_table_error(plot, "sweep()", "has only one threshold per slice")
    # In a sweep over operating points, two targets may well lead to the same threshold.
    if rows.is_duplicated().any() and not result.has("target"):
        raise wrong_table_error(
            plot, "sweep()", "repeats a threshold without a key to tell which is which"
        )
    return result


def _curve_points(result: ResultTable, plot: str, x_metric: str, y_metric: str) -> pl.DataFrame:
    """Return a point for each row, with `x_metric` as `x` and `y_metric` as `value`.

    `threshold` is the user's times `sign`. Where `x` is undefined, `value` is made null too.
    """
    points = result.values_with_interval(y_metric).with_columns(
        **drawing.assign_lines_and_panels(plot, result),
        x=result.values_with_interval(x_metric)["value"],
        threshold=result["threshold"].cast(pl.Float64) * result.score_sign,
        sign=result.score_sign,
    )
    has_x = pl.col("x").is_not_null()
    return points.with_columns(pl.when(has_x).then(pl.col("value", "low", "high")))


def _prepare_curve_points(
    points: pl.DataFrame, result: ResultTable, area: Area | None
) -> pl.DataFrame:
    """Return the points from the fewest alerts to the most, thinned, with the user's thresholds."""
    points = drawing.sort_within_curves(points, "threshold", descending=True)
    if area:
        points = area.named_in(points, result)
    points = drawing.prepare_curves(points)
    # The threshold becomes text, because JSON has no infinity.
    threshold_text = _on_user_scale(pl.col("threshold")).round_sig_figs(7).cast(pl.String)
    return points.with_columns(threshold_text).drop("sign")


def _on_user_scale(threshold: pl.Expr) -> pl.Expr:
    """Return a threshold multiplied by the column `sign`. Adding zero turns -0.0 into 0.0."""
    return threshold * pl.col("sign") + 0.0


def _curve_layers(
    result: ResultTable,
    points: pl.DataFrame,
    x_metric: str,
    y_metric: str,
    interpolate: drawing.Interpolation,
) -> list[alt.Chart]:
    """Return the layers for curves of one metric against another, with both axes from 0 to 1."""
    x_title = words.heading(x_metric)
    y_title = words.heading(y_metric)
    x = alt.X("x:Q", title=x_title, scale=_ZERO_TO_ONE, axis=drawing.metric_axis(x_metric))
    y = alt.Y("value:Q", title=y_title, scale=_ZERO_TO_ONE, axis=drawing.metric_axis(y_metric))
    tooltips = [
        *drawing.segment_tooltips(result.slice_title()),
        alt.Tooltip("threshold:N", title="Threshold"),
        drawing.number_tooltip("x", x_metric),
        *drawing.value_tooltips(points, y_metric),
    ]
    colour = _curve_colour(result, points)
    layers = drawing.curve_layers(points, x, y, colour, tooltips, interpolate)
    if "area" in points:
        layers.append(area_labels(colour))
    return layers


def _curve_colour(result: ResultTable, points: pl.DataFrame) -> alt.Color:
    """Return the colour of each curve, with a legend even for one if that gives its area."""
    names_area = "is_area_in_legend" in points
    return drawing.line_colour(points, result.slice_title() or None, legend_for_one=names_area)


def _missing_curve_remark(points: pl.DataFrame, slice_needs: str) -> str | None:
    """Return a remark on why a slice has no curve, or None if every slice has one."""
    slices = points.group_by("segment").agg(has_no_curve=pl.col("value").is_null().all())
    if slices["has_no_curve"].any():
        return f"A slice needs {slice_needs} to have a curve."
    return None


def scores(table: object) -> Chart:
    """Return overlaid histograms of the scores of both classes, with a panel for each slice."""
    result = _read_sweep(table, "scores")
    layout = drawing.assign_lines_and_panels("scores", result, is_colour_taken=True)
    counts = (
        result.table.select("threshold", *CELLS)
        .with_columns(**layout, sign=result.score_sign)
        .filter(_THRESHOLD_FITS_AXIS)
        .with_columns(pl.col("threshold") * pl.col("sign"))
    )
    bars = _histogram_bars(drawing.sort_within_curves(counts, "threshold"))

    colours = alt.Scale(domain=["negative", "positive"], range=[drawing.BLUE, drawing.VERMILION])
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
            color=alt.Color("actual:N", title="Actual", scale=colours),
            tooltip=[
                *drawing.segment_tooltips(result.slice_title()),
                alt.Tooltip("actual:N", title="Actual"),
                alt.Tooltip("scores:N", title="Scores"),
                drawing.number_tooltip("count", "count"),
                drawing.number_tooltip("share", "recall", "Share of the class"),
            ],
        )
    )
    remarks = ["Each class adds up to 100%. Heights are on a square-root scale."]
    return drawing.assemble_chart([layer], bars, "Scores of the two classes", remarks, drawing.WIDE)


def _histogram_bars(counts: pl.DataFrame) -> pl.DataFrame:
    """Return bars for the rows between thresholds, and for those beyond the first and the last.

    `counts` has each `panel`'s tp, fp, fn and tn at finite, ascending thresholds. The result has a
    row for each panel, `actual` class and bar that is not empty. A bar runs from `x` to `x2` on the
    user's scale, and has a `count`, its `share` of the class, and its range as the text `scores`.
    """
    counts = counts.cast({"threshold": pl.Float64}).with_row_index("row")
    counts = counts.with_columns(panel_order=pl.col("row").min().over("panel"))
    threshold = pl.col("threshold")
    lowest, span = counts.select(threshold.min(), span=threshold.max() - threshold.min()).row(0)
    lowest = lowest or 0.0
    span = span or 1.0
    n_thresholds = counts["threshold"].n_unique()

    bar_columns = _bar_columns(counts, lowest, span, n_thresholds)
    negatives = _class_counts(counts, "negative", "fp", "tn", bar_columns)
    positives = _class_counts(counts, "positive", "tp", "fn", bar_columns)

    start = pl.col("start")
    stop = pl.col("stop")
    # Going back to the user's scale may swap the two edges of a bar.
    user_edges = [_on_user_scale(start), _on_user_scale(stop)]
    # A bar that reaches to infinity is drawn about as wide as the others.
    open_bar_width = span / min(max(n_thresholds - 1, 1), _N_HISTOGRAM_BARS)
    return (
        pl.concat([negatives, positives])
        .group_by("panel_order", "panel", "segment", "actual", "bar", "sign")
        .agg(start.min(), stop.max(), pl.col("count").sum(), pl.col("total").first())
        .filter(pl.col("count") > 0)
        .sort("panel_order", "actual", "bar")
        .with_columns(start=pl.min_horizontal(user_edges), stop=pl.max_horizontal(user_edges))
        .select(
            "panel",
            "segment",
            "actual",
            "count",
            share=pl.col("count") / pl.col("total"),
            x=pl.when(start.is_finite()).then(start).otherwise(stop - open_bar_width),
            x2=pl.when(stop.is_finite()).then(stop).otherwise(start + open_bar_width),
            scores=pl.format("{} up to {}", start.round_sig_figs(7), stop.round_sig_figs(7)),
        )
    )


def _bar_columns(
    counts: pl.DataFrame, lowest: float, span: float, n_thresholds: int
) -> dict[str, pl.Expr]:
    """Return expressions for the `bar` that each threshold is in, and the range that it covers.

    The thresholds run from `lowest` to `lowest + span`. The range is from `start` to `stop`.
    """
    threshold = pl.col("threshold")
    # The nudge keeps a threshold that is a rounding error short of a bar's edge in that bar.
    bar = ((threshold - lowest) / span * _N_HISTOGRAM_BARS + 1e-9).floor()

    has_rows = _rows_until_next_threshold("tp") + _rows_until_next_threshold("fp") > 0
    if n_thresholds > _N_HISTOGRAM_BARS and counts.select(has_rows.all()).item():
        # Every threshold is a score, so the rows lie at it and not on the way to the next.
        bar = bar.clip(upper_bound=_N_HISTOGRAM_BARS - 1)
        return {
            "bar": bar,
            "start": lowest + bar * span / _N_HISTOGRAM_BARS,
            "stop": lowest + (bar + 1) * span / _N_HISTOGRAM_BARS,
        }
    next_threshold = threshold.shift(-1).over("panel").fill_null(math.inf)
    return {"bar": bar, "start": threshold, "stop": next_threshold}


def _class_counts(
    counts: pl.DataFrame,
    actual: str,
    alerted: str,
    not_alerted: str,
    bar_columns: Mapping[str, pl.Expr],
) -> pl.DataFrame:
    """Return the `count` of one class below the first threshold, and from each one to the next.

    `alerted` and `not_alerted` name the class's two columns, such as "tp" and "fn".
    """
    counts = counts.with_columns(actual=pl.lit(actual), total=pl.col(alerted) + pl.col(not_alerted))
    below_first = counts.filter(pl.col("panel").is_first_distinct()).with_columns(
        bar=-1.0, start=-math.inf, stop=pl.col("threshold"), count=pl.col(not_alerted)
    )
    from_first = counts.with_columns(**bar_columns, count=_rows_until_next_threshold(alerted))
    return pl.concat([below_first, from_first])


def _rows_until_next_threshold(alerted: str) -> pl.Expr:
    """Return how many of the rows in "tp" or "fp" no longer alert at the panel's next threshold."""
    return pl.col(alerted) - pl.col(alerted).shift(-1, fill_value=0).over("panel")
